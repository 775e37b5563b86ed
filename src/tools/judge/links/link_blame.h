/* Explaining the links that show one problem by as few parts as possible. */
#ifndef MUSTER_TOOLS_JUDGE_LINKS_LINK_BLAME_H
#define MUSTER_TOOLS_JUDGE_LINKS_LINK_BLAME_H

#include "tools/links/link_graph.h"

enum link_state { LINK_UNKNOWN, LINK_GOOD, LINK_BAD };

/* What else would explain the same links. */
enum blame_doubt {
    DOUBT_NONE,
    DOUBT_EITHER_END, /* of a link */
    DOUBT_ONLY_NIC,   /* its host has no other */
    DOUBT_SHARED,     /* a switch or a bus that it shares with parts that are equally bad */
    DOUBT_MEMBERS,    /* the smaller parts that it is made of */
    DOUBT_FEW_LINKS   /* too few links show it, or they miss their limit too narrowly */
};

/* The bad links that one part explains. */
struct link_group {
    enum blame blame;
    int index; /* of the rank, NIC, host, rail or NVLink domain; or of a link, for the other kinds
                */
    enum link_kind kind;
    enum blame_doubt doubt;
    bool all_links_bad;       /* the part has no good link */
    float level;              /* its best link's fraction of a healthy rate */
    struct host_set sides[2]; /* only for a trunk */
};

enum { NO_GROUP = -1 };

/* How one link stands with the problem. link_blame_find sets `group`. */
struct link_evidence {
    enum link_state state;
    float fraction; /* of a healthy link's rate; 0 for a bad link without a rate */
    int group;
    bool raw_is_bad; /* plain copies have shown this problem or an earlier one */
};

/* The caller sets the first group of fields, and frees `groups`. */
struct link_blame {
    const struct link_graph *graph;
    enum link_method method;
    bool is_rare; /* a faulty part may have good links too, as with wrong data */
    struct link_evidence *links;

    struct link_group *groups;
    int group_count;
};

muster_status link_blame_find(struct link_blame *blame, muster_error *error);

#endif
