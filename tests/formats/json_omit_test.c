/* Loading JSON without some members must agree with Jansson on all the rest. */
#include "formats/json_omit.h"

#include <criterion/criterion.h>
#include <string.h>

#include "formats/text_file.h"

#define SAMPLE                                                                                    \
    "{\"a\": [1, -2.5e3, true, false, null, {}, [], \"\\u00e9\\\"\\\\\"], \"skip\": {\"]\": [\"}" \
    "\\\"\", {}]},\n\"rows\": [{\"skip\": 1, \"in\": 2}, {\"in\": [3, 4], \"b\": "                \
    "9007199254740993}]}"

static const struct json_omission row_omissions[] = {{.key = "in"}, {0}};
static const struct json_omission omissions[] = {{.key = "skip"}, {"rows", row_omissions}, {0}};

static void require_loaded(char *text, const struct json_omission *omitted, const char *expected)
{
    json_t *wanted = json_loads(expected, 0, NULL), *loaded;
    cr_assert_eq(json_load_omitting(text, omitted, &loaded, NULL), MUSTER_OK);
    cr_assert(json_equal(loaded, wanted), "%s", text);
    json_decref(loaded);
    json_decref(wanted);
}

Test(json_omit, only_the_named_members_are_omitted_and_the_text_stays)
{
    char text[] = SAMPLE, *saved;
    require_loaded(text, NULL, SAMPLE);
    require_loaded(text, omissions,
                   "{\"a\": [1, -2.5e3, true, false, null, {}, [], \"\\u00e9\\\"\\\\\"], "
                   "\"rows\": [{\"skip\": 1}, {\"b\": 9007199254740993}]}");
    cr_assert_str_eq(text, SAMPLE);
    cr_assert_eq(text_file_load("tests/tools/saved/released/accept.json", 1 << 20, &saved, NULL),
                 MUSTER_OK);
    require_loaded(saved, NULL, saved);
    free(saved);
}

Test(json_omit, a_text_that_is_cut_anywhere_or_broken_is_refused)
{
    static const char *const broken[] = {
        "{\"a\": 1,}", "[1 2]", "{\"a\" 1}", "{a: 1}", "[1}",       "[nan]",        "[-]",
        "[1e999]",     "{} {}", "[,1]",      "[0x10]", "[\"\\q\"]", "{\"skip\": [}"};
    json_t *loaded;
    for (size_t length = 0; length < strlen(SAMPLE); length++) {
        char *text = strndup(SAMPLE, length);
        cr_assert_eq(json_load_omitting(text, omissions, &loaded, NULL), MUSTER_INVALID, "%s",
                     text);
        free(text);
    }
    for (size_t i = 0; i < sizeof broken / sizeof *broken; i++) {
        char *text = strdup(broken[i]);
        cr_assert_eq(json_load_omitting(text, omissions, &loaded, NULL), MUSTER_INVALID, "%s",
                     text);
        free(text);
    }
    static char deep[1 << 20];
    memset(deep, '[', sizeof deep - 1);
    cr_assert_eq(json_load_omitting(deep, NULL, &loaded, NULL), MUSTER_INVALID);
}
