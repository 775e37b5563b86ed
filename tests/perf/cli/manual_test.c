/* The manual's tables of options and variables, against the tables of the code. */
#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "common/settings/settings.h"
#include "perf/cli/options.h"

TestSuite(perf_manual, .timeout = 30);

static char manual[1 << 16];

/* Returns the text under a heading, and cuts off what follows it. */
static const char *read_section(const char *page, const char *heading)
{
    FILE *file = fopen(page, "re");
    if (!file)
        cr_skip_test("needs the top of the source tree as the working folder");
    manual[fread(manual, 1, sizeof manual - 1, file)] = '\0';
    fclose(file);
    char *section = strstr(manual, heading);
    char *end = section ? strstr(section + 1, "\n## ") : NULL;
    cr_assert_not_null(end, "the manual lacks%s", heading);
    *end = '\0';
    return section;
}

static void require_text(const char *section, const char *text)
{
    cr_assert_not_null(strstr(section, text), "the manual lacks: %s", text);
}

static int count_rows(const char *section)
{
    int rows = 0;
    while ((section = strstr(section + 1, "\n| `")))
        rows++;
    return rows;
}

static void require_options(const char *section, bool of_comm_ops)
{
    int rows = 0;
    for (int i = 0; i < option_count; i++) {
        const struct option_entry *entry = &option_table[i];
        char text[128];
        if ((entry->scope == FOR_COMM_OPS) != of_comm_ops)
            continue;
        if (entry->kind == OPTION_UNSUPPORTED) {
            snprintf(text, sizeof text, " -%c %s", entry->letter, entry->initial);
            require_text(section, text);
        } else if (entry->name) {
            char letter[16] = "";
            if (entry->letter)
                snprintf(letter, sizeof letter, "`-%c`, ", entry->letter);
            snprintf(text, sizeof text, "\n| %s`--%s` | %s%s|", letter, entry->name,
                     entry->initial ? entry->initial : "", entry->initial ? " " : "");
            require_text(section, text);
            rows++;
        }
    }
    cr_assert_eq(count_rows(section), rows);
}

Test(perf_manual, lists_exactly_the_options_with_their_defaults)
{
    require_options(read_section("docs/reference/options.md", "\n## Options\n"), false);
    require_options(read_section("docs/reference/comm-ops.md", "\n## Options\n"), true);
}

static void require_variable(const char *section, const char *name)
{
    char text[128];
    snprintf(text, sizeof text, "\n| `%s` |", name);
    require_text(section, text);
}

Test(perf_manual, lists_exactly_the_variables)
{
    const char *section = read_section("docs/reference/environment.md", "\n## Variables\n");
    int rows = 0;
    for (int i = 0; i < option_count; i++) {
        if (option_table[i].variable) {
            require_variable(section, option_table[i].variable);
            rows++;
        }
    }
    for (const struct setting *setting = settings_table; setting->name; setting++, rows++)
        require_variable(section, setting->name);
    cr_assert_eq(count_rows(section), rows);
}
