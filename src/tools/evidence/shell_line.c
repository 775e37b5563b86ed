/* Writing a command for a POSIX shell, of any length. */
#include "tools/evidence/shell_line.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "perf/output/environment.h"

/* Takes over `more`, which is NULL if memory has run out. */
static void append(struct shell_line *line, char *more)
{
    char *joined = NULL;
    if (!more || asprintf(&joined, "%s%s%s", line->text ? line->text : "", line->text ? " " : "",
                          more) < 0) {
        joined = NULL;
        line->out_of_memory = true;
    }
    free(line->text);
    free(more);
    line->text = joined;
}

void shell_line_add(struct shell_line *line, const char *format, ...)
{
    char *more = NULL;
    va_list arguments;
    va_start(arguments, format);
    const int length = vasprintf(&more, format, arguments);
    va_end(arguments);
    append(line, length < 0 ? NULL : more);
}

void shell_line_add_word(struct shell_line *line, const char *word)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/%@";
    static const char quote[] = "'\\''";
    if (*word && !word[strspn(word, plain)]) {
        shell_line_add(line, "%s", word);
        return;
    }
    char *quoted = malloc(strlen(word) * strlen(quote) + sizeof "''");
    if (quoted) {
        char *end = stpcpy(quoted, "'");
        for (; *word; word++)
            end = stpcpy(end, *word == '\'' ? quote : (char[]){*word, '\0'});
        memcpy(end, "'", sizeof "'");
    }
    append(line, quoted);
}

void shell_line_add_command(struct shell_line *line, const struct command_line *command,
                            bool with_output)
{
    shell_line_add(line, "muster %s", command->command->name);
    for (int i = 0; i < command->command->flag_count; i++) {
        const struct command_flag *flag = &command->command->flags[i];
        const char *value = command->values[i];
        if (!value || (!with_output && strcmp(flag->name, "out") == 0))
            continue;
        shell_line_add(line, "--%s", flag->name);
        if (flag->value)
            shell_line_add_word(line, environment_looks_secret(value) ? "HIDDEN" : value);
    }
    if (with_output && command->json)
        shell_line_add(line, "--json");
}

json_t *shell_line_finish(struct shell_line *line)
{
    json_t *text = line->out_of_memory ? NULL : json_text(line->text);
    free(line->text);
    *line = (struct shell_line){0};
    return text;
}
