/* Reading NCCL_ALGO and NCCL_PROTO. */
#include "common/settings/algo_proto_filter.h"

#include <ctype.h>
#include <string.h>

#include "common/error.h"

struct token {
    const char *name;
    uint8_t choices;
};

struct token_table {
    const char *variable;
    const struct token *tokens; /* ends with a NULL name */
    const char *known;
    uint8_t on_request;
};

/* Across hosts NCCL's Ring is a ring on every rail. */
static const struct token algorithm_tokens[] = {
    {"ring", 1 << ALGORITHM_RING | 1 << ALGORITHM_RAIL_RINGS},
    {"single-ring", 1 << ALGORITHM_RING},
    {"hierarchical", 1 << ALGORITHM_HIERARCHICAL},
    {"tree", 1 << ALGORITHM_TREE},
    {"nvls", 1 << ALGORITHM_NVLS},
    {"one-shot", 1 << ALGORITHM_ONE_SHOT},
    {"two-shot", 1 << ALGORITHM_TWO_SHOT},
    {"collnet", 0},
    {"collnetchain", 0},
    {"collnetdirect", 0},
    {"nvlstree", 1 << ALGORITHM_NVLS_TREE},
    {"pat", 0},
    {0},
};

static const struct token protocol_tokens[] = {{"ll", 1 << PROTOCOL_LL},
                                               {"simple", 1 << PROTOCOL_SIMPLE},
                                               {"ll128", 1 << PROTOCOL_LL128},
                                               {0}};

struct substring {
    const char *text;
    size_t length;
};

static bool is_separator(char letter)
{
    return letter == '-' || letter == '_' || isspace((unsigned char)letter);
}

/* Ignores case, and the separators between or around the parts of a name. */
static bool matches_name(struct substring word, const char *name)
{
    for (const char *letter = word.text; letter < word.text + word.length; letter++) {
        if (is_separator(*letter))
            continue;
        name += is_separator(*name);
        if (tolower((unsigned char)*letter) != *name++)
            return false;
    }
    return *name == '\0';
}

/* Removes and returns the text before `separator`, or all the text if there is no separator. */
static struct substring take_until(struct substring *rest, char separator)
{
    const char *end = memchr(rest->text, separator, rest->length);
    const struct substring first = {rest->text, end ? (size_t)(end - rest->text) : rest->length};
    rest->text += first.length + (end != NULL);
    rest->length -= first.length + (end != NULL);
    return first;
}

static muster_status fail_token(const struct token_table *table, struct substring word,
                                const char *known, muster_error *error)
{
    return FAIL(error, MUSTER_INVALID, "%s has '%.*s' where it takes %s", table->variable,
                (int)size_min(word.length, 60), word.text, known);
}

static muster_status read_list(const struct token_table *table, struct substring list,
                               uint8_t *banned, uint8_t *named, muster_error *error)
{
    const bool inverted = list.length > 0 && *list.text == '^';
    uint8_t listed = 0;
    uint8_t all = 0;
    list = (struct substring){list.text + inverted, list.length - inverted};
    do {
        const struct substring word = take_until(&list, ',');
        const struct token *token = table->tokens;
        while (token->name && !matches_name(word, token->name))
            token++;
        if (!token->name)
            return fail_token(table, word, table->known, error);
        listed |= token->choices;
    } while (list.length > 0);
    for (const struct token *token = table->tokens; token->name; token++)
        all |= token->choices;
    const uint8_t left = inverted ? all & ~listed : listed;
    *banned = all & ~left;
    *named = !inverted || !(left & ~table->on_request) ? left : 0;
    return MUSTER_OK;
}

/* An entry replaces what earlier entries said about its operations. */
static muster_status read_entry(const struct token_table *table, struct substring entry,
                                struct selection *selection, muster_error *error)
{
    const bool has_prefix = memchr(entry.text, ':', entry.length) != NULL;
    int first = 0;
    if (has_prefix) {
        const struct substring prefix = take_until(&entry, ':');
        while (first < COLLECTIVE_COUNT && !matches_name(prefix, operation_names[first]))
            first++;
        if (first == COLLECTIVE_COUNT)
            return fail_token(table, prefix, "a collective, such as allreduce", error);
    }
    for (int i = first; i < (has_prefix ? first + 1 : OPERATION_COUNT); i++) {
        TRY(read_list(table, entry, &selection->banned[i], &selection->named[i], error));
        selection->own_list[i] = has_prefix;
    }
    return MUSTER_OK;
}

static muster_status read_all(const struct token_table *table, const char *text,
                              struct selection *selection, muster_error *error)
{
    struct selection read = {0};
    for (struct substring rest = {text, strlen(text)}; rest.length > 0;) {
        const struct substring entry = take_until(&rest, ';');
        if (entry.text != text && !memchr(entry.text, ':', entry.length))
            return fail_token(table, entry, "COLLECTIVE:LIST; only its first list is for all",
                              error);
        TRY(read_entry(table, entry, &read, error));
    }
    *selection = read;
    return MUSTER_OK;
}

muster_status selection_read_algorithms(const char *name, const char *text,
                                        struct selection *selection, muster_error *error)
{
    const struct token_table table = {
        name, algorithm_tokens,
        "Ring, Tree, NVLS, NVLSTree, one-shot, two-shot, single-ring or hierarchical",
        NVLS_FAMILIES};
    TRY(read_all(&table, text, selection, error));
    for (int operation = 0; operation < OPERATION_COUNT; operation++)
        if (selection_names_nvls(selection, operation))
            selection->banned[operation] &= ~NVLS_FAMILIES;
    return MUSTER_OK;
}

muster_status selection_read_protocols(const char *name, const char *text,
                                       struct selection *selection, muster_error *error)
{
    const struct token_table table = {name, protocol_tokens, "LL, LL128 or Simple",
                                      1 << PROTOCOL_LL128};
    return read_all(&table, text, selection, error);
}

bool selection_ever_names(const struct selection *selection, int choice)
{
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++)
        if (selection_names(selection, operation, choice))
            return true;
    return false;
}
