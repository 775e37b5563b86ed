/* Walking an XML document with Expat. */
#include "topology/nccl_xml/xml.h"

#include <expat.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "common/parse.h"

struct xml_walk_state {
    XML_Parser parser;
    xml_visitor *visit;
    void *context;
    int depth;
    muster_status status;
    muster_error why;
    unsigned long line;
};

static void stop_on_failure(struct xml_walk_state *walk, muster_status status)
{
    walk->status = status;
    walk->line = XML_GetCurrentLineNumber(walk->parser);
    if (status != MUSTER_OK)
        XML_StopParser(walk->parser, XML_FALSE);
}

static void on_open(void *data, const char *name, const char **attributes)
{
    struct xml_walk_state *walk = data;
    const struct xml_element element = {name, attributes, walk->depth++, &walk->why};
    if (walk->status == MUSTER_OK)
        stop_on_failure(walk, element.depth < XML_MAX_DEPTH
                                  ? walk->visit(walk->context, &element)
                                  : FAIL(&walk->why, MUSTER_INVALID,
                                         "elements are nested more than %d deep", XML_MAX_DEPTH));
}

static void on_close(void *data, const char *name)
{
    (void)name;
    ((struct xml_walk_state *)data)->depth--;
}

/* Entities can grow a small file without bound, or name other files. NCCL knows none. */
static void on_markup(void *data, const char *text, int length)
{
    struct xml_walk_state *walk = data;
    if (walk->status == MUSTER_OK && length == 8 && memcmp(text, "<!ENTITY", 8) == 0)
        stop_on_failure(walk,
                        FAIL(&walk->why, MUSTER_INVALID, "a topology cannot declare entities"));
}

muster_status xml_walk(const char *bytes, size_t size, xml_visitor *visit, void *context,
                       muster_error *error)
{
    struct xml_walk_state walk = {
        .parser = XML_ParserCreate(NULL), .visit = visit, .context = context};
    if (!walk.parser)
        return FAIL_MEMORY(error, "no memory to read XML");
    XML_SetUserData(walk.parser, &walk);
    XML_SetElementHandler(walk.parser, on_open, on_close);
    XML_SetDefaultHandler(walk.parser, on_markup);
    if (XML_Parse(walk.parser, bytes, (int)size, XML_TRUE) != XML_STATUS_OK &&
        walk.status == MUSTER_OK) {
        const enum XML_Error code = XML_GetErrorCode(walk.parser);
        const bool cut =
            code == XML_ERROR_UNCLOSED_TOKEN || (code == XML_ERROR_NO_ELEMENTS && walk.depth);
        walk.line = XML_GetCurrentLineNumber(walk.parser);
        walk.status = FAIL(&walk.why, MUSTER_INVALID, "bad XML: %s",
                           cut ? "the file is cut short" : XML_ErrorString(code));
    }
    XML_ParserFree(walk.parser);
    if (walk.status != MUSTER_OK)
        error_format(error, "line %lu: %s", walk.line, walk.why.text);
    return walk.status;
}

const char *xml_text(const struct xml_element *element, const char *name)
{
    for (const char **pair = element->attributes; *pair; pair += 2)
        if (strcmp(pair[0], name) == 0 && pair[1][0])
            return pair[1];
    return NULL;
}

muster_status xml_number(const struct xml_element *element, const char *name, int low, int high,
                         int *value)
{
    const char *text = xml_text(element, name);
    if (!text)
        return MUSTER_OK;
    uint64_t size = 0;
    const bool negative = text[0] == '-';
    const bool valid = parse_digits(text + negative, 10, &size) && size <= INT32_MAX;
    const int number = !valid ? 0 : negative ? -(int)size : (int)size;
    if (!valid || number < low || number > high)
        return FAIL(element->error, MUSTER_INVALID,
                    "<%s> has %s=\"%.40s\", which is not a whole number from %d to %d",
                    element->name, name, text, low, high);
    *value = number;
    return MUSTER_OK;
}

muster_status xml_uuid(const struct xml_element *element, const char *name, uint8_t uuid[16])
{
    const char *text = xml_text(element, name);
    if (text && (strspn(text, "0123456789abcdefABCDEF") != 32 || text[32]))
        return FAIL(element->error, MUSTER_INVALID,
                    "<%s> has %s=\"%.40s\", which is not 32 hexadecimal digits", element->name,
                    name, text);
    for (size_t i = 0; text && i < 16; i++)
        uuid[i] = (uint8_t)strtoul((char[]){text[2 * i], text[2 * i + 1], '\0'}, NULL, 16);
    return MUSTER_OK;
}
