/* Deciding how each pair of ranks is linked, and saying so. All are pure functions. */
#ifndef MUSTER_ENGINE_WIRING_H
#define MUSTER_ENGINE_WIRING_H

#include "common/settings.h"
#include "engine/model.h"

/* What a rank tells the others about itself. */
struct member {
    char version[16];
    int flag_bits;
    bool on_gpu;
    struct device_info device;
    struct settings settings;
};

/* Refuses ranks that differ in anything that they must share. */
muster_status wiring_compare(const struct member *members, int ranks, muster_error *error);

struct crowding wiring_crowding(const struct member *members, int ranks);

/* Gives each pair the worse of its two directions, and applies the settings. */
muster_status wiring_settle(struct wiring *wiring, const struct settings *settings,
                            muster_error *error);

/*
 * failed[r][p] says that rank r did not get rank p's pattern. Moves such pairs to shared memory,
 * and says whether there were any; fails for a pair that was already there.
 */
muster_status wiring_demote(struct wiring *wiring, const uint8_t (*failed)[HOST_MAX_RANKS],
                            bool *changed, muster_error *error);

struct notes {
    int count;
    bool degraded;
    char lines[REACH_COUNT + 1][320];
};

void wiring_describe(const struct wiring *wiring, struct notes *notes);

#endif
