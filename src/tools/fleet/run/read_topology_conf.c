/* Slurm's topology.conf, for switches or for blocks, and what `scontrol show topology` prints. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "common/sizes.h"
#include "tools/fleet/run/switch_layout.h"

enum { SWITCH_NAME, BLOCK_NAME, NODES, SWITCHES }; /* the other keys are ignored */

static const char *const keys[] = {"SwitchName", "BlockName", "Nodes",
                                   "Switches",   "LinkSpeed", "Level",
                                   "BlockIndex", "BlockSize", "BlockSizes"};

#define SPACES " \t"

/* Reads one KEY=VALUE. As in Slurm, there may be spaces around the sign, and quotes. */
static muster_status read_setting(char **text, const char *values[], muster_error *error)
{
    const char *key = *text;
    const size_t length = strcspn(key, "=" SPACES);
    size_t index = 0;
    while (index < COUNT_OF(keys) &&
           (strncasecmp(key, keys[index], length) != 0 || keys[index][length]))
        index++;
    char *value = *text + length + strspn(*text + length, SPACES);
    if (index == COUNT_OF(keys) || *value != '=')
        return FAIL(
            error, MUSTER_INVALID,
            "'%.*s' is no setting of topology.conf, and the file is not the plain output of "
            "ibnetdiscover",
            (int)size_min(strcspn(key, SPACES), 40), key);
    value += 1 + strspn(value + 1, SPACES);
    const bool is_quoted = *value == '"';
    *text = value += is_quoted;
    if (is_quoted && !strchr(value, '"'))
        return FAIL(error, MUSTER_INVALID, "a closing quote is missing");
    (void)strsep(text, is_quoted ? "\"" : SPACES);
    if (values[index] || !*value)
        return FAIL(error, MUSTER_INVALID, "%s must have one value", keys[index]);
    values[index] = value;
    return MUSTER_OK;
}

static muster_status add_children(struct switch_layout *layout, int parent, const char *text,
                                  bool are_switches, muster_error *error)
{
    struct host_list children = {0};
    muster_status status = host_list_parse(&children, text, error);
    for (int i = 0; i < children.count && status == MUSTER_OK; i++)
        status = are_switches
                     ? switch_layout_add_cable(layout, parent, children.names[i], error)
                     : switch_layout_add_port(layout, parent, children.names[i], "", error);
    host_list_free(&children);
    return status;
}

/* scontrol lists the nodes below every switch, so Switches comes before Nodes. */
static muster_status read_line(struct switch_layout *layout, char *text, int line,
                               muster_error *error)
{
    const char *values[COUNT_OF(keys)] = {0};
    for (const char *letter = text; *letter; letter++)
        if (!isprint((unsigned char)*letter) && *letter != '\t')
            return FAIL(error, MUSTER_INVALID,
                        "column %td is not plain ASCII; is it a special space or dash?",
                        letter - text + 1);
    while (text && *(text += strspn(text, SPACES)))
        TRY(read_setting(&text, values, error));
    const char *name = values[SWITCH_NAME] ? values[SWITCH_NAME] : values[BLOCK_NAME];
    const char *children = values[SWITCHES] ? values[SWITCHES] : values[NODES];
    if (!name && !children)
        return MUSTER_OK;
    if (!name || !children)
        return FAIL(error, MUSTER_INVALID, "a switch needs SwitchName, and Nodes or Switches");
    int index = 0;
    TRY(switch_layout_describe(layout, name, line, &index, error));
    return add_children(layout, index, children, values[SWITCHES], error);
}

/* Cuts off a line without its comment. A backslash at its end joins it with the next line. */
static char *take_line(char **rest, int *lines)
{
    char *const start = *rest, *end = start;
    for (bool goes_on = true; goes_on && *rest; ++*lines) {
        const char *piece = strsep(rest, "\n");
        size_t length = strcspn(piece, "#");
        while (length > 0 && strchr(SPACES, piece[length - 1]))
            length--;
        goes_on = length > 0 && piece[length - 1] == '\\';
        memmove(end, piece, length - goes_on);
        end += length - goes_on;
    }
    *end = '\0';
    return start;
}

muster_status read_topology_conf(struct switch_layout *layout, char *text, muster_error *error)
{
    for (int lines = 0; text;) {
        const int line = lines + 1;
        muster_error cause;
        const muster_status status = read_line(layout, take_line(&text, &lines), line, &cause);
        if (status != MUSTER_OK)
            return FAIL(error, status, "line %d: %s", line, cause.text);
    }
    return MUSTER_OK;
}
