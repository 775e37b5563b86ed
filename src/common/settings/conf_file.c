/*
 * Reading NCCL's configuration files into the environment.
 *
 * A file must mean to Muster what it means to NCCL in production, or a test would pass with
 * settings that jobs do not get. NCCL trims nothing: the name is everything before the first '=',
 * and the value is everything after it. It reads a number with strtoll, which stops at the first
 * other character.
 */
#include "common/settings/conf_file.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/error.h"
#include "common/parse.h"
#include "common/settings/settings.h"
#include "common/sizes.h"

#define BLANKS " \t\r"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

struct conf_line {
    const char *path;
    int number;
    struct conf_notes *notes;
};

/* A warning never quotes a value, which may be a secret. */
static void warn(const struct conf_line *line, muster_error text)
{
    struct conf_notes *notes = line->notes;
    const int last = COUNT_OF(notes->warnings) - 1;
    if (notes->warning_count > last)
        notes->warnings[last] =
            phrase("More lines need attention, up to line %d of %s", line->number, line->path);
    else
        notes->warnings[notes->warning_count++] =
            phrase("%s, line %d: %s", line->path, line->number, text.text);
}

static bool is_blank_or_comment(const char *text)
{
    text += strspn(text, BLANKS);
    return *text == '\0' || *text == '#';
}

/* Gives a number in decimal, which Muster and NCCL read alike. Other values stay as they are. */
static const char *read_value(const struct conf_line *line, const char *name, const char *text,
                              char digits[32])
{
    char *rest = NULL;
    errno = 0;
    const long long number = strtoll(text, &rest, 0);
    const bool is_number = rest != text && errno == 0;
    if (is_number && setting_takes_number(settings_find(name))) {
        snprintf(digits, 32, "%lld", number);
        const long long decimal = strtoll(text, NULL, 10); /* 0 for a hexadecimal number */
        const bool octal = decimal != 0 && decimal != number;
        if (octal || !is_blank_or_comment(rest))
            warn(line,
                 phrase("NCCL reads the value of %s as %s, and so does Muster", name, digits));
        return digits;
    }
    const bool padded =
        *text && (isspace((unsigned char)*text) || isspace((unsigned char)text[strlen(text) - 1]));
    if (!(is_number && is_blank_or_comment(rest)) && (padded || strpbrk(text, "#\"'")))
        warn(line, phrase("NCCL takes blanks, quotes, a comment or a Windows line end as part of "
                          "the value of %s; remove them",
                          name));
    return text;
}

/* Returns the name of the variable that the line has set, or NULL. */
static const char *export_line(const struct conf_line *line, char *text)
{
    const char *carriage_return = strchr(text, '\r');
    if (carriage_return && strchr(carriage_return, '='))
        warn(line, phrase("NCCL reads this as one line, since a carriage return ends none; save "
                          "the file with Unix line ends"));
    if (is_blank_or_comment(text))
        return NULL;
    const size_t length = strspn(text, NAME_CHARACTERS);
    if (length == 0 || text[length] != '=') {
        warn(line, phrase("NCCL ignores this line, and so does Muster; write NAME=VALUE, with no "
                          "blank, 'export' or byte-order mark before the '='"));
        return NULL;
    }
    const char *name = strsep(&text, "=");
    if (strncmp(name, "NCCL_", strlen("NCCL_")) != 0) {
        warn(line,
             phrase("Muster ignores %s, because it takes only NCCL_* variables from this file",
                    name));
        return NULL;
    }
    char digits[32];
    const char *value = read_value(line, name, text, digits);
    const char *present = getenv(name);
    if (present && strcmp(present, value) != 0)
        warn(line,
             phrase("this line is ignored, because %s is already set to another value", name));
    return !present && setenv(name, value, 0) == 0 ? name : NULL;
}

static muster_status load(const char *path, bool named, struct conf_notes *notes,
                          muster_error *error)
{
    FILE *file = fopen(path, "re");
    if (!file && named)
        return FAIL_FILE(error, "cannot read NCCL_CONF_FILE, %s", path);
    if (!file)
        return error_is_shortage(errno) ? FAIL_ERRNO(error, "cannot read %s", path) : MUSTER_OK;
    muster_status status = MUSTER_OK;
    muster_error names = {""};
    char *text = NULL;
    size_t capacity = 0;
    for (struct conf_line line = {path, 1, notes}; getline(&text, &capacity, file) >= 0;
         line.number++) {
        text[strcspn(text, "\n")] = '\0';
        const char *name = export_line(&line, text);
        if (!name)
            continue;
        const struct setting *setting = settings_find(name);
        muster_error why;
        error_format(&names, "%s %s", names.text, name);
        if (status == MUSTER_OK && setting->scope != SETTING_LENIENT &&
            setting_check(setting, parse_environment(name), &why) != MUSTER_OK)
            status = FAIL(error, MUSTER_INVALID, "%s, line %d: %s", path, line.number, why.text);
    }
    if (!feof(file))
        status = FAIL_FILE(error, "cannot read %s", path);
    free(text);
    fclose(file);
    muster_error *taken = &notes->taken;
    if (names.text[0])
        error_format(taken, "%s%s%s sets%s", taken->text, taken->text[0] ? "; " : "", path,
                     names.text);
    return status;
}

/* NCCL takes the home folder from the user database, and not from HOME. */
static muster_status load_users_file(const char *root, struct conf_notes *notes,
                                     muster_error *error)
{
    const char *named = parse_environment("NCCL_CONF_FILE");
    if (named)
        return load(named, true, notes, error);
    struct passwd entry, *user = NULL;
    char texts[4096], path[PATH_MAX];
    errno = getpwuid_r(getuid(), &entry, texts, sizeof texts, &user);
    if (!user)
        return error_is_shortage(errno) ? FAIL_ERRNO(error, "cannot look up the home folder")
                                        : MUSTER_OK;
    snprintf(path, sizeof path, "%s%s/.nccl.conf", root, user->pw_dir);
    return load(path, false, notes, error);
}

muster_status conf_files_load(const char *root, struct conf_notes *notes, muster_error *error)
{
    *notes = (struct conf_notes){0};
    const muster_status own = load_users_file(root, notes, error);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/etc/nccl.conf", root);
    const muster_status common = load(path, false, notes, own == MUSTER_OK ? error : NULL);
    return own != MUSTER_OK ? own : common;
}
