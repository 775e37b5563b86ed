/* The command line that the subcommands of `muster` share. */
#include "tools/command.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/settings/conf_file.h"
#include "tools/json_fields.h"

enum { HELP_COLUMN = 28, JSON_FORMAT_VERSION = 1, MAX_HOSTS_INDENTED = 16 };

static const struct command_flag json_flag = {"json", NULL,
                                              "print one JSON object in place of text", 0};
static const struct command_flag help_flag = {"help", NULL, "print this", 'h'};

static void print_flag(const struct command_flag *flag)
{
    const int used =
        printf("  %c%c%c --%s %s", flag->letter ? '-' : ' ', flag->letter ? flag->letter : ' ',
               flag->letter ? ',' : ' ', flag->name, flag->value ? flag->value : "");
    printf("%*s%s\n", used < HELP_COLUMN ? HELP_COLUMN - used : 1, "", flag->help);
}

static void print_help(const struct subcommand *entry)
{
    printf("Usage: muster %s%s%s [OPTION]...\n%s.\n\nOptions:\n", entry->name,
           entry->operand ? " " : "", entry->operand ? entry->operand : "", entry->summary);
    for (int i = 0; i < entry->flag_count; i++)
        print_flag(&entry->flags[i]);
    print_flag(&json_flag);
    print_flag(&help_flag);
    if (entry->verbs)
        fputs("\nCommands:\n", stdout);
    for (const struct subcommand *const *verb = entry->verbs; verb && *verb; verb++)
        printf("  %-8s %s\n", strchr((*verb)->name, ' ') + 1, (*verb)->summary);
    printf("\n%s", entry->details);
}

/* Whether a word names the flag. `attached_value` is then the value in the same word, or NULL. */
static bool names_flag(const struct command_flag *flag, const char *word,
                       const char **attached_value)
{
    if (word[1] != '-') {
        *attached_value = word[2] ? word + 2 : NULL;
        return word[1] == flag->letter;
    }
    word += 2;
    for (const char *name = flag->name; *name; name++, word++)
        if (*word != *name && !(strchr("-_", *name) && (*word == '-' || *word == '_')))
            return false;
    *attached_value = *word == '=' ? word + 1 : NULL;
    return *word == '=' || *word == '\0';
}

/* Takes the flag at `*words`, and its value. */
static muster_status read_flag(struct command_line *line, char ***words, bool *help,
                               muster_error *error)
{
    const struct subcommand *entry = line->command;
    const char *word = **words;
    const char *attached_value = NULL;
    int index = 0;
    while (index < entry->flag_count && !names_flag(&entry->flags[index], word, &attached_value))
        index++;
    const struct command_flag *flag = index < entry->flag_count ? &entry->flags[index]
                                      : names_flag(&json_flag, word, &attached_value) ? &json_flag
                                      : names_flag(&help_flag, word, &attached_value) ? &help_flag
                                                                                      : NULL;
    if (!flag)
        return FAIL(error, MUSTER_INVALID, "there is no option %.80s; see --help", word);
    if (!flag->value && attached_value)
        return FAIL(error, MUSTER_INVALID, "--%s takes no value", flag->name);
    const char *value = !flag->value     ? ""
                        : attached_value ? attached_value
                        : (*words)[1]    ? *++*words
                                         : NULL;
    if (!value || (flag->value && !*value))
        return FAIL(error, MUSTER_INVALID, "--%s needs a value: %s", flag->name, flag->value);
    line->json |= flag == &json_flag;
    *help |= flag == &help_flag;
    if (index < entry->flag_count)
        line->values[index] = value;
    return MUSTER_OK;
}

static muster_status read_words(struct command_line *line, char **words, bool *help,
                                muster_error *error)
{
    const struct subcommand *entry = line->command;
    char **next_operand = line->operands = words;
    muster_status status = MUSTER_OK;

    /* The words after a bad one are read too, so that `on_refusal` knows the command's files. */
    for (; *words; words++) {
        muster_error *const first = status == MUSTER_OK ? error : NULL;
        if ((*words)[0] == '-' && (*words)[1])
            status = read_flag(line, &words, help, first) == MUSTER_OK ? status : MUSTER_INVALID;
        else if (entry->takes_many_operands || (entry->operand && next_operand == line->operands))
            *next_operand++ = *words;
        else
            status =
                FAIL(first, MUSTER_INVALID, "'%.80s' is neither an option nor its value", *words);
    }
    *next_operand = NULL;
    TRY(status);
    if (entry->operand && !entry->takes_many_operands && !*line->operands && !*help)
        return FAIL(error, MUSTER_INVALID, "the %s is missing; see --help", entry->operand);
    return MUSTER_OK;
}

static enum exit_status refuse(const struct command_line *line, enum exit_status refusal)
{
    if (line->command->on_refusal)
        line->command->on_refusal(line);
    return refusal;
}

static enum exit_status run(const struct command_line *line)
{
    struct conf_notes notes;
    muster_error error;
    const muster_status status = conf_files_load("", &notes, &error);
    if (status == MUSTER_OK && notes.taken.text[0])
        fprintf(stderr, "muster %s: %s\n", line->command->name, notes.taken.text);
    for (int i = 0; i < notes.warning_count; i++)
        fprintf(stderr, "muster %s: %s\n", line->command->name, notes.warnings[i].text);
    const enum exit_status refusal =
        status == MUSTER_OK ? EXIT_PASSED : command_fail(line, status, &error);
    return refusal == EXIT_PASSED || line->command->runs_with_bad_settings
               ? line->command->run(line)
               : refuse(line, refusal);
}

static const struct subcommand *find_verb(const struct subcommand *entry, const char *word)
{
    for (const struct subcommand *const *verb = entry->verbs; word && verb && *verb; verb++)
        if (strcmp(strchr((*verb)->name, ' ') + 1, word) == 0)
            return *verb;
    return NULL;
}

enum exit_status command_main(const struct subcommand *entry, char **words)
{
    const struct subcommand *verb = find_verb(entry, *words);
    if (verb) {
        entry = verb;
        words++;
    }
    struct command_line line = {.command = entry};
    muster_error error;
    bool help = false;
    muster_status status = read_words(&line, words, &help, &error);
    if (entry->verbs && !help)
        status =
            FAIL(&error, MUSTER_INVALID, "the first word must be a %s; see --help", entry->operand);
    if (status != MUSTER_OK)
        return refuse(&line, command_fail(&line, status, &error));
    if (help)
        print_help(entry);
    const enum exit_status verdict = help               ? EXIT_PASSED
                                     : entry->supervise ? entry->supervise(&line, run)
                                                        : run(&line);
    if (fflush(stdout) != 0 || ferror(stdout))
        return command_fail(&line, FAIL_ERRNO(&error, "cannot write to the standard output"),
                            &error);
    return verdict;
}

enum exit_status command_fail(const struct command_line *line, muster_status status,
                              const muster_error *error)
{
    fprintf(stderr, "muster %s: %s\n", line->command->name, error->text);
    return exit_status_of_failure(status);
}

muster_status command_set_output_aside(int *output, muster_error *error)
{
    *output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return *output < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0
               ? FAIL_ERRNO(error, "cannot use the standard output")
               : MUSTER_OK;
}

json_t *command_json(const struct command_line *line, json_t *members)
{
    const char *name = line->command->name;
    return json_merged(json_pack("{s:s+%, s:i, s:s}", "format", "muster-", name, strcspn(name, " "),
                                 "version", JSON_FORMAT_VERSION, "muster_version", MUSTER_VERSION),
                       members);
}

bool command_json_is_large(const json_t *document)
{
    return json_field_count(json_object_get(document, "inventory"), "hosts") > MAX_HOSTS_INDENTED;
}

enum exit_status command_print_json(const struct command_line *line, json_t *members,
                                    enum exit_status verdict)
{
    json_t *document = command_json(line, members);
    const size_t layout = command_json_is_large(document) ? JSON_COMPACT : JSON_INDENT(2);
    char *text = json_dumps(document, layout | JSON_REAL_PRECISION(8));
    json_decref(document);
    if (!text)
        return command_fail(line, MUSTER_NO_MEMORY, &(muster_error){"out of memory"});
    puts(text);
    free(text);
    return verdict;
}
