/* Walking an XML document with Expat, and reading its attributes. */
#ifndef MUSTER_TOPOLOGY_NCCL_XML_XML_H
#define MUSTER_TOPOLOGY_NCCL_XML_XML_H

#include <stddef.h>
#include <stdint.h>

#include "muster.h"

enum { XML_MAX_DEPTH = 32 };

struct xml_element {
    const char *name;
    const char **attributes;
    int depth; /* 0 for the root */
    muster_error *error;
};

typedef muster_status xml_visitor(void *context, const struct xml_element *element);

/* Visits each element as it opens. A failure's text begins with the line, and is MUSTER_INVALID. */
muster_status xml_walk(const char *bytes, size_t size, xml_visitor *visit, void *context,
                       muster_error *error);

/* NULL if it is absent or empty. */
const char *xml_text(const struct xml_element *element, const char *name);

/* Decimal, or hexadecimal after 0x. An absent or empty one leaves `value` as it is. */
muster_status xml_number(const struct xml_element *element, const char *name, int low, int high,
                         int *value);

/* Likewise 32 hexadecimal digits. */
muster_status xml_uuid(const struct xml_element *element, const char *name, uint8_t uuid[16]);

#endif
