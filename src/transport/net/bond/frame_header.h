/* The words that the bond puts in every frame. */
#ifndef MUSTER_TRANSPORT_NET_BOND_FRAME_HEADER_H
#define MUSTER_TRANSPORT_NET_BOND_FRAME_HEADER_H

enum bond_word {
    WORD_KIND,   /* enum bond_frame_kind */
    WORD_ACK,    /* how many fragments the frame's sender has received in order */
    WORD_NUMBER, /* of a fragment; in FRAME_CLOSED and FRAME_CLOSED_TOO, of a NIC pair */
    WORD_TAG,    /* two words */
    WORD_GENERATION = WORD_TAG,
    WORD_CAUSE /* enum bond_loss */
};

enum bond_frame_kind {
    FRAME_FRAGMENT = 1,  /* any fragment of a message but its last */
    FRAME_LAST_FRAGMENT, /* with the message's tag */
    FRAME_ACK,           /* may carry padding */
    FRAME_PROBE,
    FRAME_ECHO,       /* answers a probe, on the same conn */
    FRAME_CLOSED,     /* the sender has closed that NIC pair, up to that generation */
    FRAME_CLOSED_TOO, /* the same, as an answer */
    FRAME_GOODBYE
};

enum bond_loss {
    LOSS_NONE,
    LOSS_BROKE,
    LOSS_PORT_DOWN,
    LOSS_SILENCE,
    LOSS_NO_DATA, /* small packets pass, but data does not */
    LOSS_KINDS
};

/* No fragment is sent that lies this far beyond the last acknowledged one. A power of two. */
enum { BOND_WINDOW = 512 };

#endif
