/* Reading NCCL_ALGO and NCCL_PROTO. */
#include "common/settings/selection.h"

#include <ctype.h>
#include <string.h>

#include "common/error.h"

struct token {
    const char *name;
    uint8_t choices;
};

struct vocabulary {
    const char *variable;
    const struct token *tokens; /* ends with a NULL name */
    const char *known;
    uint8_t on_request;
};

/* Across hosts NCCL's Ring is a ring on every rail, and here that is called hierarchical. */
static const struct token algorithm_tokens[] = {
    {"ring", 1 << ALGORITHM_RING | 1 << ALGORITHM_HIERARCHICAL},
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

struct word {
    const char *text;
    size_t length;
};

static bool is_filler(char letter)
{
    return letter == '-' || letter == '_' || isspace((unsigned char)letter);
}

/* In either case, and whatever joins or surrounds the parts of a name. */
static bool spells(struct word word, const char *name)
{
    for (const char *letter = word.text; letter < word.text + word.length; letter++) {
        if (is_filler(*letter))
            continue;
        name += is_filler(*name);
        if (tolower((unsigned char)*letter) != *name++)
            return false;
    }
    return *name == '\0';
}

/* Takes what comes before `separator`, or else all, off the front. */
static struct word take(struct word *rest, char separator)
{
    const char *end = memchr(rest->text, separator, rest->length);
    const struct word first = {rest->text, end ? (size_t)(end - rest->text) : rest->length};
    rest->text += first.length + (end != NULL);
    rest->length -= first.length + (end != NULL);
    return first;
}

static muster_status refuse(const struct vocabulary *words, struct word word, const char *known,
                            muster_error *error)
{
    return FAIL(error, MUSTER_INVALID, "%s has '%.*s' where it takes %s", words->variable,
                (int)size_min(word.length, 60), word.text, known);
}

static muster_status read_list(const struct vocabulary *words, struct word list, uint8_t *banned,
                               uint8_t *named, muster_error *error)
{
    const bool inverted = list.length > 0 && *list.text == '^';
    uint8_t listed = 0;
    uint8_t all = 0;
    list = (struct word){list.text + inverted, list.length - inverted};
    do {
        const struct word word = take(&list, ',');
        const struct token *token = words->tokens;
        while (token->name && !spells(word, token->name))
            token++;
        if (!token->name)
            return refuse(words, word, words->known, error);
        listed |= token->choices;
    } while (list.length > 0);
    for (const struct token *token = words->tokens; token->name; token++)
        all |= token->choices;
    const uint8_t left = inverted ? all & ~listed : listed;
    *banned = all & ~left;
    *named = !inverted || !(left & ~words->on_request) ? left : 0;
    return MUSTER_OK;
}

/* An entry replaces what earlier ones said about its operations. */
static muster_status read_entry(const struct vocabulary *words, struct word entry,
                                struct selection *selection, muster_error *error)
{
    const bool has_prefix = memchr(entry.text, ':', entry.length) != NULL;
    int first = 0;
    if (has_prefix) {
        const struct word prefix = take(&entry, ':');
        while (first < COLLECTIVE_COUNT && !spells(prefix, operation_names[first]))
            first++;
        if (first == COLLECTIVE_COUNT)
            return refuse(words, prefix, "a collective, such as allreduce", error);
    }
    for (int i = first; i < (has_prefix ? first + 1 : OPERATION_COUNT); i++) {
        TRY(read_list(words, entry, &selection->banned[i], &selection->named[i], error));
        selection->own_list[i] = has_prefix;
    }
    return MUSTER_OK;
}

static muster_status read_all(const struct vocabulary *words, const char *text,
                              struct selection *selection, muster_error *error)
{
    struct selection read = {0};
    for (struct word rest = {text, strlen(text)}; rest.length > 0;) {
        const struct word entry = take(&rest, ';');
        if (entry.text != text && !memchr(entry.text, ':', entry.length))
            return refuse(words, entry, "COLLECTIVE:LIST; only its first list is for all", error);
        TRY(read_entry(words, entry, &read, error));
    }
    *selection = read;
    return MUSTER_OK;
}

muster_status selection_read_algorithms(const char *name, const char *text,
                                        struct selection *selection, muster_error *error)
{
    const struct vocabulary words = {
        name, algorithm_tokens, "Ring, Tree, NVLS, one-shot, two-shot, single-ring or hierarchical",
        1 << ALGORITHM_NVLS | 1 << ALGORITHM_NVLS_TREE};
    TRY(read_all(&words, text, selection, error));
    for (int operation = 0; operation < OPERATION_COUNT; operation++)
        if (selection_names(selection, operation, ALGORITHM_NVLS_TREE))
            selection->banned[operation] &= ~(1 << ALGORITHM_NVLS | 1 << ALGORITHM_HIERARCHICAL);
    return MUSTER_OK;
}

muster_status selection_read_protocols(const char *name, const char *text,
                                       struct selection *selection, muster_error *error)
{
    const struct vocabulary words = {name, protocol_tokens, "LL, LL128 or Simple",
                                     1 << PROTOCOL_LL128};
    return read_all(&words, text, selection, error);
}

bool selection_ever_names(const struct selection *selection, int choice)
{
    for (int operation = 0; operation < COLLECTIVE_COUNT; operation++)
        if (selection_names(selection, operation, choice))
            return true;
    return false;
}
