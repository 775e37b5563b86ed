/*
 * The output of ibnetdiscover. Only the switches' records are read, since they list every cable:
 *
 *   Switch  40 "S-0002c90300001000"     # "leaf1" enhanced port 0 lid 3 lmc 0
 *   [1]     "H-0002c90300002000"[1](2c90300002000)      # "gpu001 mlx5_0" lid 5 4xHDR
 *   [21]    "S-0002c90300003000"[1]     # "spine1" lid 2 4xHDR
 */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "common/format.h"
#include "tools/fleet/run/switch_layout.h"

enum { OUTSIDE_SWITCH = -1, MAX_DESCRIPTION = 64 };

/* The node's id is in the first quotes, and its description in the first quotes after the '#'. */
static muster_status read_node(char *line, char **id, char **description, muster_error *error)
{
    (void)strsep(&line, "\"");
    *id = strsep(&line, "\"");
    (void)strsep(&line, "#");
    (void)strsep(&line, "\"");
    *description = strsep(&line, "\"");
    if (!line || !isupper((unsigned char)**id) || (*id)[1] != '-')
        return FAIL(error, MUSTER_INVALID, "a node's id or its description is missing");
    for (char *letter = *description; *letter; letter++)
        *letter = isprint((unsigned char)*letter) ? *letter : '?';
    return MUSTER_OK;
}

/* `current` is the switch whose ports follow. */
static muster_status read_line(struct switch_layout *layout, char *line, int number, int *current,
                               muster_error *error)
{
    char *id = NULL, *description = NULL;
    line += strspn(line, " \t");
    const size_t word = strcspn(line, " \t");
    if (word == strlen("Switch") && strncmp(line, "Switch", word) == 0) {
        TRY(read_node(line, &id, &description, error));
        TRY(switch_layout_describe(layout, id, number, current, error));
        SET_TEXT(layout->switches[*current].name,
                 phrase("%.*s (%s)", MAX_DESCRIPTION, description, id).text);
    } else if (*line == '[' && *current != OUTSIDE_SWITCH) {
        TRY(read_node(line, &id, &description, error));
        if (*id == 'S')
            return switch_layout_add_cable(layout, *current, id, error);
        const char *host = strsep(&description, " ");
        return switch_layout_add_port(layout, *current, host, description ? description : "",
                                      error);
    } else if (word == 2 && (strncmp(line, "Ca", 2) == 0 || strncmp(line, "Rt", 2) == 0)) {
        *current = OUTSIDE_SWITCH;
    }
    return MUSTER_OK;
}

muster_status read_ibnetdiscover(struct switch_layout *layout, char *text, muster_error *error)
{
    int current = OUTSIDE_SWITCH;
    for (int number = 1; text; number++) {
        muster_error cause;
        const muster_status status =
            read_line(layout, strsep(&text, "\n"), number, &current, &cause);
        if (status != MUSTER_OK)
            return FAIL(error, status, "line %d: %s", number, cause.text);
    }
    return MUSTER_OK;
}
