/*
 * The uplinks, under load. A unit is the hosts below one switch of the present level, and a section
 * is the units below one switch of the next level. The first round is a bisection of each section:
 * each host of its first half exchanges data with a host of its second half, and all at once. A
 * unit is good on a rail once its flows have had their rate, on average, with all its hosts
 * sending. A slow round with good partners is a strike against it.
 *
 * Without a layout, each host is a unit. Every round is then a bisection, because the hosts that
 * share an uplink are not known, and all must send. The second round repeats the first, and later
 * rounds turn one half against the other. A list that is not in rack order loads each uplink only
 * by chance, so if all this finds nothing, a second pass divides the hosts in another way.
 */
#include <math.h>

#include "common/list.h"
#include "tools/judge/fleet/stage.h"

/* The pairs of so many hosts always fit into one word of a command. */
enum { MAX_LOAD_HOSTS = 2000 };
enum { MAX_FAILED_ROUNDS = 3, MIN_HOSTS_OF_SET = 3, MIN_HOSTS_OF_SECOND_PASS = 8, NEVER = -1 };

static const float MIN_TOLERANCE = 0.15F;

struct unit_rail {
    int hosts;   /* that are good on this rail */
    int good_in; /* the first round that showed it good; or NEVER */
    int slow_rounds, strikes;
    float share; /* in its last slow round; a round with a strike is preferred */
    struct fleet_job_id job;

    /* Of the round that is being counted. */
    int flows;
    float sum;
    bool has_bad_partner;
    struct fleet_job_id round_job;
};

struct unit {
    int first, size; /* in `members` */
    int section;
    struct unit_rail *rails;
    uint64_t open; /* the rails that need more tries */
    bool is_blamed;
    float share; /* of its worst open rail */
};

struct section {
    int first, unit_count;
    int size, size_not_blamed; /* in hosts */
};

struct load_flow {
    struct fleet_flow flow;
    int round; /* of this stage */
    struct fleet_job_id job;
};

struct load {
    int *members; /* hosts, by section and by unit */
    int member_count;
    int *unit_of; /* by host */
    int *pool;    /* hosts that may become partners */
    struct unit *units, **order;
    int unit_count;
    struct unit_rail *unit_rails;
    struct section *sections;
    int section_count;
    struct load_flow *flows;
    int flow_count;
    int rounds, failed_rounds;
    struct fleet_job_id failed_job; /* of the last round; or zeros */
};

static bool has_layout(const struct isolation *isolation)
{
    return isolation->setup.levels > 0;
}

/* A flow passes the uplinks of all lower levels too. Without a layout, it may pass any level. */
static double blocking_of(const struct isolation *isolation)
{
    const int top = has_layout(isolation) ? isolation->state->level : FLEET_MAX_LEVELS - 1;
    double blocking = 1;
    for (int level = 0; level <= top; level++)
        blocking = fmax(blocking, isolation->setup.blocking[level]);
    return blocking;
}

/* ---- Units and sections */

static int section_key(const struct isolation *isolation, int host)
{
    const int above = isolation->state->level + 1;
    return above < isolation->setup.levels ? isolation->setup.domains[above][host] : 0;
}

static int unit_key(const struct isolation *isolation, int host)
{
    return has_layout(isolation) ? isolation->setup.domains[isolation->state->level][host] : host;
}

static int compare_members(const void *one, const void *other, void *isolation)
{
    const int a = *(const int *)one, b = *(const int *)other;
    const int sections = section_key(isolation, a) - section_key(isolation, b);
    const int units = unit_key(isolation, a) - unit_key(isolation, b);
    return sections ? sections : units ? units : a - b;
}

static uint64_t rails_of(const struct isolation *isolation, int host)
{
    const struct fleet_host *own = &isolation->state->hosts[host];
    return own->is_excluded || own->is_behind_trunk
               ? 0
               : own->good_rails & ~isolation->state->bad_rails;
}

static void add_member(const struct isolation *isolation, struct load *load, int index)
{
    const int host = load->members[index], before = load->members[index ? index - 1 : 0];
    const int rail_count = isolation->state->rail_count;
    if (index == 0 || section_key(isolation, host) != section_key(isolation, before))
        load->sections[load->section_count++] = (struct section){.first = load->unit_count};
    struct section *section = &load->sections[load->section_count - 1];
    if (index == 0 || unit_key(isolation, host) != unit_key(isolation, before)) {
        struct unit_rail *rails = load->unit_rails + (size_t)load->unit_count * rail_count;
        memset(rails, 0, rail_count * sizeof *rails);
        load->units[load->unit_count++] =
            (struct unit){.first = index, .section = load->section_count - 1, .rails = rails};
        section->unit_count++;
    }
    struct unit *unit = &load->units[load->unit_count - 1];
    load->unit_of[host] = load->unit_count - 1;
    unit->size++;
    section->size++;
    for (int rail = 0; rail < rail_count; rail++)
        unit->rails[rail].hosts += (rails_of(isolation, host) & rail_bit(rail)) != 0;
}

/* If uplinks block, neighbours that have slowed each other show that the list is out of order. */
static bool needs_second_pass(const struct isolation *isolation, const struct load *load)
{
    for (int i = 0; i < isolation->finding_count; i++)
        if (isolation->findings[i].kind == JOB_LOAD)
            return false;
    bool is_crowded = false;
    for (int rail = 0; rail < isolation->state->rail_count; rail++)
        is_crowded |= isolation->state->rails[rail].crowding.job.round > 0;
    return load->member_count >= MIN_HOSTS_OF_SECOND_PASS &&
           (is_crowded || blocking_of(isolation) <= 1);
}

/* The second quarter of the list changes places with the third. */
static void swap_quarters(struct load *load)
{
    const int half = load->member_count / 2, quarter = half / 2;
    for (int i = half - quarter; i < half; i++) {
        const int host = load->members[i];
        load->members[i] = load->members[i + quarter];
        load->members[i + quarter] = host;
    }
}

/* Begins the stage, or begins it again after a job has failed. */
static void list_members(const struct isolation *isolation, struct load *load)
{
    load->member_count = load->unit_count = load->section_count = 0;
    load->flow_count = load->rounds = 0;
    for (int host = 0; host < isolation->setup.host_count; host++)
        if (rails_of(isolation, host) && unit_key(isolation, host) != NO_HOST)
            load->members[load->member_count++] = host;
    /* A bisection of an odd number leaves out the middle host, which may be of either side. */
    if (!has_layout(isolation) && load->member_count % 2) {
        load->member_count--;
        load->members[load->member_count / 2] = load->members[load->member_count];
    }
    if (!has_layout(isolation) && load->member_count < 4)
        load->member_count = 0;
    qsort_r(load->members, (size_t)load->member_count, sizeof *load->members, compare_members,
            (void *)isolation);
    if (!has_layout(isolation) && isolation->state->level > 0) {
        load->member_count = needs_second_pass(isolation, load) ? load->member_count : 0;
        swap_quarters(load);
    }
    for (int index = 0; index < load->member_count; index++)
        add_member(isolation, load, index);
}

static muster_status open_stage(struct isolation *isolation, void *context, muster_error *error)
{
    struct load *load = context;
    const size_t count = (size_t)isolation->setup.host_count;
    load->members = calloc(count, sizeof *load->members);
    load->unit_of = calloc(count, sizeof *load->unit_of);
    load->pool = calloc(count, sizeof *load->pool);
    load->units = calloc(count, sizeof *load->units);
    load->order = (struct unit **)calloc(count, sizeof(struct unit *));
    load->unit_rails = calloc(count * isolation->state->rail_count + 1, sizeof *load->unit_rails);
    load->sections = calloc(count, sizeof *load->sections);
    if (!load->members || !load->unit_of || !load->pool || !load->units || !load->order ||
        !load->unit_rails || !load->sections)
        return FAIL_MEMORY(error, "out of host memory");
    list_members(isolation, load);
    return MUSTER_OK;
}

static void close_stage(void *context)
{
    struct load *load = context;
    free(load->members);
    free(load->unit_of);
    free(load->pool);
    free(load->units);
    free((void *)load->order);
    free(load->unit_rails);
    free(load->sections);
    free(load->flows);
}

static muster_status record(struct isolation *isolation, void *context, const struct fleet_job *job,
                            const struct fleet_result *result, muster_error *error)
{
    struct load *load = context;
    if (result->end != END_DONE)
        load->failed_job = job->id;
    for (const struct fleet_flow *flow = result->flows; flow < result->flows + result->flow_count;
         flow++) {
        const struct load_flow kept = {*flow, load->rounds - 1, job->id};
        if (flow->rails[0] < isolation->state->rail_count &&
            flow->rails[1] < isolation->state->rail_count)
            TRY(list_append(&load->flows, &load->flow_count, &kept, sizeof kept, error));
        if (flow->problem != PROBLEM_WRONG)
            continue;
        struct fleet_finding finding = {.kind = JOB_LOAD,
                                        .symptom = SYMPTOM_FLOW,
                                        .problem = PROBLEM_WRONG,
                                        .blame = BLAME_LINK,
                                        .outcome = VERDICT_FAIL,
                                        .in_doubt = true,
                                        .rails = rail_bit(flow->rails[0]),
                                        .level = NO_LEVEL,
                                        .job = job->id};
        for (int end = 0; end < 2; end++)
            host_set_add(&finding.hosts[end], flow->hosts[end]);
        TRY(stage_add_finding(isolation, &finding, error));
    }
    return MUSTER_OK;
}

/* ---- What the rounds so far show */

/*
 * The more units and rails there are, the likelier one is slow by chance several times in a row.
 * Where uplinks are blocking, flows may be hashed onto them, and then that chance is far higher.
 */
static int strikes_needed(const struct isolation *isolation, const struct load *load)
{
    const int doublings = stage_log2(load->unit_count * isolation->state->rail_count);
    if (blocking_of(isolation) <= 1)
        return has_layout(isolation) ? 2 + (doublings > 4) : 4;
    return 3 + (has_layout(isolation) ? doublings / 2 : doublings);
}

/* The flows that load a unit as much as the other units of its section can. */
static int full_load(const struct load *load, const struct unit *unit, int rail)
{
    const int others =
        load->sections[unit->section].size_not_blamed - (unit->is_blamed ? 0 : unit->size);
    return others < unit->rails[rail].hosts ? others : unit->rails[rail].hosts;
}

static struct unit_rail *rail_at(const struct load *load, const struct fleet_flow *flow, int end)
{
    return &load->units[load->unit_of[flow->hosts[end]]].rails[flow->rails[end]];
}

static void judge_round(const struct isolation *isolation, struct load *load, int round)
{
    const int rail_count = isolation->state->rail_count;
    for (int i = 0; i < load->unit_count * rail_count; i++) {
        struct unit_rail *own = &load->unit_rails[i];
        const int rail = i % rail_count, flows = own->flows;
        const float share = flows ? own->sum / (float)flows : 0;
        const float tolerance = fmaxf(isolation->state->rails[rail].tolerance, MIN_TOLERANCE);
        const bool is_slow = flows > 0 && share * blocking_of(isolation) <= 1 - tolerance;
        /* Without a layout, two suspects may be fast with each other because they share a leaf. */
        const bool may_not_cross = !has_layout(isolation) && round >= 2 && own->has_bad_partner;
        if (flows > 0 && !is_slow && !may_not_cross && own->good_in == NEVER &&
            flows >= full_load(load, &load->units[i / rail_count], rail))
            own->good_in = round;
        if (is_slow && (!own->has_bad_partner || own->strikes == 0)) {
            own->share = share;
            own->job = own->round_job;
        }
        own->slow_rounds += is_slow;
        own->strikes += is_slow && !own->has_bad_partner;
        own->sum = 0;
        own->flows = 0;
        own->has_bad_partner = false;
    }
}

static void count_rounds(const struct isolation *isolation, struct load *load)
{
    for (int i = 0; i < load->unit_count * isolation->state->rail_count; i++)
        load->unit_rails[i].slow_rounds = load->unit_rails[i].strikes = 0;
    for (int i = 0; i < load->flow_count; i++) {
        const struct load_flow *kept = &load->flows[i];
        for (int end = 0; end < 2; end++) {
            struct unit_rail *own = rail_at(load, &kept->flow, end);
            own->flows++;
            own->sum += stage_flow_share(isolation, &kept->flow, end);
            own->has_bad_partner |= rail_at(load, &kept->flow, !end)->good_in == NEVER;
            own->round_job = kept->job;
        }
        if (i + 1 == load->flow_count || kept[1].round != kept->round)
            judge_round(isolation, load, kept->round);
    }
}

static bool is_bad(const struct unit *unit, int rail)
{
    return unit->rails[rail].hosts > 0 && unit->rails[rail].good_in == NEVER;
}

static int count_good(const struct load *load, const struct section *section, int rail)
{
    int good = 0;
    for (int i = 0; i < section->unit_count; i++)
        good += load->units[section->first + i].rails[rail].good_in != NEVER;
    return good;
}

static void find_open_rails(const struct isolation *isolation, struct load *load,
                            struct section *section)
{
    struct unit *const first = &load->units[section->first], *const end =
                                                                 first + section->unit_count;
    const int needed = strikes_needed(isolation, load);
    for (struct unit *unit = first; unit < end; unit++) {
        unit->open = 0;
        unit->is_blamed = false;
        unit->share = 1;
    }
    for (int rail = 0; rail < isolation->state->rail_count && section->unit_count > 1; rail++) {
        const bool has_no_good_unit =
            load->rounds >= (has_layout(isolation) ? needed : 2) +
                                (has_layout(isolation) && section->unit_count > 2) &&
            count_good(load, section, rail) == 0;
        for (struct unit *unit = first; unit < end && !has_no_good_unit; unit++) {
            const struct unit_rail *own = &unit->rails[rail];
            if (!is_bad(unit, rail))
                continue;
            unit->is_blamed |= own->strikes >= needed;
            unit->open |= own->strikes < needed ? rail_bit(rail) : 0;
            unit->share = own->slow_rounds ? fminf(unit->share, own->share) : unit->share;
        }
    }
    section->size_not_blamed = 0;
    for (const struct unit *unit = first; unit < end; unit++)
        section->size_not_blamed += unit->is_blamed ? 0 : unit->size;
}

/* The first count finds the good units, and the second the strikes that come from them. */
static void assess(const struct isolation *isolation, struct load *load)
{
    for (int i = 0; i < load->unit_count * isolation->state->rail_count && !load->rounds; i++)
        load->unit_rails[i].good_in = NEVER;
    count_rounds(isolation, load);
    count_rounds(isolation, load);
    for (int i = 0; i < load->section_count; i++)
        find_open_rails(isolation, load, &load->sections[i]);
}

/* ---- Choosing partners */

/* `first_job` is the section's. A section may need several jobs, which do not wait for each other.
 */
static void add_pair(struct isolation *isolation, int first_job, int one, int other)
{
    const int most =
        stage_max_hosts(isolation) < MAX_LOAD_HOSTS ? stage_max_hosts(isolation) : MAX_LOAD_HOSTS;
    const bool has_job = isolation->job_count > first_job;
    if (!has_job || isolation->jobs[isolation->job_count - 1].host_count + 2 > most) {
        isolation->notes[NOTE_SPLIT_JOB] |= has_job;
        stage_add_job(isolation, JOB_LOAD);
    }
    stage_add_host(isolation, one);
    stage_add_host(isolation, other);
}

/* 0, 1/2, 1/4, 3/4, 1/8 and so on of `count`, so that each turn is far from all earlier turns. */
static int turn_of(int number, int count)
{
    double share = 0;
    for (int bit = 0; number >> bit > 0; bit++)
        share += ldexp(number >> bit & 1, -1 - bit);
    return (int)ceil(share * count);
}

static void plan_bisection(struct isolation *isolation, const struct load *load,
                           const struct section *section)
{
    const int *members = load->members + load->units[section->first].first;
    const int half = section->size / 2, first_job = isolation->job_count;
    const int turn = turn_of(load->rounds ? load->rounds - 1 : 0, half);
    for (int i = 0; i < half; i++) {
        const int other = members[section->size - half + (i + turn) % half];
        if (load->unit_of[members[i]] != load->unit_of[other])
            add_pair(isolation, first_job, members[i], other);
    }
}

/* Good units come first, and then the suspects that are likeliest to be good. */
static int compare_units(const void *one, const void *other)
{
    const struct unit *a = *(const struct unit *const *)one,
                      *b = *(const struct unit *const *)other;
    const int rails = __builtin_popcountll(a->open) - __builtin_popcountll(b->open);
    return rails                  ? rails
           : a->share != b->share ? (a->share < b->share) - (a->share > b->share)
                                  : a->first - b->first;
}

/* The first `good` hosts of the pool are turned, so that a suspect gets other partners each round.
 */
static void load_unit(struct isolation *isolation, const struct load *load, const struct unit *unit,
                      int first_job, int good, int pool_size)
{
    const struct fleet_host *hosts = isolation->state->hosts;
    const int turn = turn_of(load->rounds, good);
    const int *own = load->members + unit->first, *const end = own + unit->size;
    for (int i = 0; i < pool_size; i++) {
        while (own < end && hosts[*own].is_busy)
            own++;
        if (own == end)
            return;
        const int partner = load->pool[i < good ? (i + turn) % good : i];
        if (!hosts[partner].is_busy && &load->units[load->unit_of[partner]] != unit)
            add_pair(isolation, first_job, *own, partner);
    }
}

/*
 * Where good hosts are scarce, rounds take turns: one tries to show the best suspects good, with
 * any partners, and the next tries the worst suspects with only good partners.
 */
static void plan_suspects(struct isolation *isolation, struct load *load,
                          const struct section *section)
{
    const int count = section->unit_count, first_job = isolation->job_count;
    for (int i = 0; i < count; i++)
        load->order[i] = &load->units[section->first + i];
    qsort((void *)load->order, (size_t)count, sizeof(struct unit *), compare_units);
    int good = 0, pool_size = 0;
    for (int i = 0; i < count; i++) {
        const struct unit *unit = load->order[i];
        for (int member = 0; member < unit->size && !unit->is_blamed; member++)
            load->pool[pool_size++] = load->members[unit->first + member];
        good = unit->open ? good : pool_size;
    }
    const bool tries_worst = good > 0 && load->rounds % 2 == 0;
    for (int i = 0; i < count; i++) {
        const struct unit *unit = load->order[tries_worst ? count - 1 - i : i];
        if (unit->open)
            load_unit(isolation, load, unit, first_job, good, tries_worst ? good : pool_size);
    }
}

static bool has_open_unit(const struct load *load, const struct section *section)
{
    for (int i = 0; i < section->unit_count; i++)
        if (load->units[section->first + i].open)
            return true;
    return false;
}

static muster_status plan(struct isolation *isolation, void *context, muster_error *error)
{
    (void)error;
    struct load *load = context;
    if (load->failed_job.round && ++load->failed_rounds < MAX_FAILED_ROUNDS) {
        load->failed_job = (struct fleet_job_id){0};
        list_members(isolation, load);
    }
    assess(isolation, load);
    if (load->failed_job.round ||
        load->rounds >= 2 * strikes_needed(isolation, load) + 2 + stage_log2(load->unit_count))
        return MUSTER_OK;
    for (const struct section *section = load->sections;
         section < load->sections + load->section_count; section++) {
        if (!has_open_unit(load, section))
            continue;
        if (load->rounds == 0 || !has_layout(isolation))
            plan_bisection(isolation, load, section);
        else
            plan_suspects(isolation, load, section);
    }
    load->rounds++;
    return MUSTER_OK;
}

/* ---- Findings */

static struct fleet_finding trunk_finding(const struct isolation *isolation, int rail)
{
    return (struct fleet_finding){.kind = JOB_LOAD,
                                  .symptom = SYMPTOM_FLOW,
                                  .problem = PROBLEM_CONGESTED,
                                  .blame = BLAME_TRUNK,
                                  .outcome = VERDICT_FAIL,
                                  .rails = rail_bit(rail),
                                  .level =
                                      has_layout(isolation) ? isolation->state->level : NO_LEVEL};
}

/* The fraction becomes the mean of the units' hosts. */
static void add_unit(struct fleet_finding *finding, int side, const struct load *load,
                     const struct unit *unit, int rail)
{
    const int before = host_set_count(&finding->hosts[0]) + host_set_count(&finding->hosts[1]);
    finding->fraction =
        (finding->fraction * before + (double)unit->rails[rail].share * unit->size) /
        (before + unit->size);
    finding->job = unit->rails[rail].job;
    for (int member = 0; member < unit->size; member++)
        host_set_add(&finding->hosts[side], load->members[unit->first + member]);
}

/* Whether it is about a pair whose link has failed, though its NICs are good, behind such a trunk.
 */
static bool is_explained(const struct isolation *isolation, const struct fleet_finding *earlier,
                         uint64_t rails)
{
    if (earlier->kind != JOB_PAIR || earlier->blame != BLAME_LINK ||
        earlier->outcome == VERDICT_FAIL || !(earlier->rails & rails))
        return false;
    for (int host = 0; host < isolation->setup.host_count; host++)
        if (isolation->state->hosts[host].is_behind_trunk &&
            (host_set_has(&earlier->hosts[0], host) || host_set_has(&earlier->hosts[1], host)))
            return true;
    return false;
}

static muster_status add_finding(struct isolation *isolation, const struct fleet_finding *finding,
                                 muster_error *error)
{
    if (finding->outcome != VERDICT_FAIL)
        return stage_add_finding(isolation, finding, error);
    for (int host = 0; host < isolation->setup.host_count; host++)
        isolation->state->hosts[host].is_behind_trunk |=
            host_set_has(&finding->hosts[0], host) || host_set_has(&finding->hosts[1], host);
    int kept = 0;
    for (int i = 0; i < isolation->finding_count; i++)
        if (!is_explained(isolation, &isolation->findings[i], finding->rails))
            isolation->findings[kept++] = isolation->findings[i];
    isolation->finding_count = kept;
    return stage_add_finding(isolation, finding, error);
}

static muster_status blame_unit(struct isolation *isolation, const struct load *load,
                                const struct unit *unit, int rail, muster_error *error)
{
    struct fleet_finding finding = trunk_finding(isolation, rail);
    add_unit(&finding, 0, load, unit, rail);
    finding.in_doubt = unit->rails[rail].strikes < strikes_needed(isolation, load);
    if (unit->rails[rail].slow_rounds < 2) {
        finding.symptom = SYMPTOM_UNTESTED;
        finding.outcome = VERDICT_INCONCLUSIVE;
        finding.fraction = 0;
    }
    return add_finding(isolation, &finding, error);
}

static muster_status blame_units(struct isolation *isolation, const struct load *load,
                                 const struct section *section, int rail, muster_error *error)
{
    const struct unit *const first = &load->units[section->first], *const end =
                                                                       first + section->unit_count;
    const int good = count_good(load, section, rail);
    struct fleet_finding shared = trunk_finding(isolation, rail);
    int slow = 0;
    for (const struct unit *unit = first; unit < end; unit++) {
        isolation->notes[NOTE_PARTLY_LOADED] |= section->size - unit->size < unit->size * 3 / 4;
        if (is_bad(unit, rail) && unit->rails[rail].slow_rounds >= 2)
            add_unit(&shared, section->unit_count == 2 ? slow : 0, load, unit, rail);
        slow += is_bad(unit, rail) && unit->rails[rail].slow_rounds >= 2;
    }

    /* Two units have only the trunk between them. More may have the switches above in common. */
    const bool is_shared = slow > good && (good == 0 ? slow > 1 : slow > 2);
    shared.blame = section->unit_count == 2 ? BLAME_TRUNK : BLAME_RAIL;
    if (is_shared)
        TRY(add_finding(isolation, &shared, error));
    for (const struct unit *unit = first; unit < end; unit++)
        if (is_bad(unit, rail) && !(is_shared && unit->rails[rail].slow_rounds >= 2))
            TRY(blame_unit(isolation, load, unit, rail, error));
    return MUSTER_OK;
}

static bool was_slow_twice(const struct load *load, int unit, int rail)
{
    const struct unit_rail *own = &load->units[unit].rails[rail];
    return own->slow_rounds >= 2 && (own->good_in == NEVER || own->good_in >= 2);
}

/* Whether a pair of the first two rounds was slow in both, though both its hosts were good later.
 */
static bool is_unexplained(const struct load *load, int pair, int rail)
{
    return was_slow_twice(load, pair, rail) && !is_bad(&load->units[pair], rail) &&
           !is_bad(&load->units[pair + load->unit_count / 2], rail);
}

/* Hosts that were slow with every partner form sets. A gap in the list ends a set of some size. */
static muster_status blame_slow_hosts(struct isolation *isolation, const struct load *load,
                                      int rail, muster_error *error)
{
    struct fleet_finding set = trunk_finding(isolation, rail), rest = set;
    for (int first = 0, end = 0; first < load->unit_count; first = end + 1) {
        for (end = first; end < load->unit_count && is_bad(&load->units[end], rail);)
            end++;
        const bool is_set = end - first >= MIN_HOSTS_OF_SET;
        for (int unit = first; unit < end; unit++)
            if (load->units[unit].rails[rail].slow_rounds < 2)
                TRY(blame_unit(isolation, load, &load->units[unit], rail, error));
            else
                add_unit(is_set ? &set : &rest, 0, load, &load->units[unit], rail);
        if (set.job.round) {
            TRY(add_finding(isolation, &set, error));
            set = trunk_finding(isolation, rail);
        }
    }
    rest.in_doubt = host_set_count(&rest.hosts[0]) < MIN_HOSTS_OF_SET;
    return rest.job.round ? add_finding(isolation, &rest, error) : MUSTER_OK;
}

/* If no set of hosts explains the slow pairs of the first bisection, their two sides are named. */
static muster_status blame_sets(struct isolation *isolation, const struct load *load, int rail,
                                muster_error *error)
{
    const int half = load->unit_count / 2, good = count_good(load, load->sections, rail);
    int unexplained = 0, bad = 0;
    bool has_neighbours = false;
    for (int unit = 0; unit < load->unit_count; unit++)
        bad += is_bad(&load->units[unit], rail);
    for (int pair = 0; pair < half && blocking_of(isolation) <= 1; pair++) {
        unexplained += is_unexplained(load, pair, rail);
        has_neighbours |=
            pair > 0 && is_unexplained(load, pair - 1, rail) && is_unexplained(load, pair, rail);
    }
    if (good > 0 && !(has_neighbours && (bad == 0 || 4 * unexplained > half)))
        return blame_slow_hosts(isolation, load, rail, error);
    struct fleet_finding finding = trunk_finding(isolation, rail);
    for (int unit = 0; unit < load->unit_count; unit++)
        if (was_slow_twice(load, unit, rail))
            add_unit(&finding, unit >= half, load, &load->units[unit], rail);
    return finding.job.round ? add_finding(isolation, &finding, error)
                             : blame_slow_hosts(isolation, load, rail, error);
}

/* Hosts whose uplinks are untested: the layout lacks them, or the jobs have failed. */
static muster_status report_untested(struct isolation *isolation, const struct load *load,
                                     muster_error *error)
{
    struct fleet_finding finding = {.kind = JOB_LOAD,
                                    .symptom = SYMPTOM_NOT_IN_LAYOUT,
                                    .blame = BLAME_SOFTWARE,
                                    .outcome = VERDICT_INCONCLUSIVE,
                                    .level = NO_LEVEL};
    for (int host = 0; host < isolation->setup.host_count && isolation->state->level == 0; host++)
        if (rails_of(isolation, host) && unit_key(isolation, host) == NO_HOST)
            host_set_add(&finding.hosts[0], host);
    if (host_set_count(&finding.hosts[0]) > 0)
        TRY(stage_add_finding(isolation, &finding, error));
    finding.symptom = SYMPTOM_NO_RESULT;
    finding.blame = BLAME_FABRIC;
    finding.in_doubt = true;
    finding.job = load->failed_job;
    finding.hosts[0] = (struct host_set){0};
    for (int i = 0; i < load->member_count; i++)
        host_set_add(&finding.hosts[0], load->members[i]);
    return load->failed_job.round ? stage_add_finding(isolation, &finding, error) : MUSTER_OK;
}

/*
 * Pairs cannot slow each other in a fabric that does not block. If they did, and the bisection has
 * found nothing, then the order of the list may have kept it from loading that trunk.
 */
static muster_status report_crowding(struct isolation *isolation, muster_error *error)
{
    uint64_t explained = 0;
    for (int i = 0; i < isolation->finding_count; i++)
        explained |= isolation->findings[i].kind == JOB_LOAD ? isolation->findings[i].rails : 0;
    for (int rail = 0; rail < isolation->state->rail_count; rail++)
        if (isolation->state->rails[rail].crowding.job.round && !(explained & rail_bit(rail)))
            TRY(stage_add_finding(isolation, &isolation->state->rails[rail].crowding, error));
    return MUSTER_OK;
}

static muster_status conclude(struct isolation *isolation, void *context, muster_error *error)
{
    const struct load *load = context;
    TRY(report_untested(isolation, load, error));
    isolation->notes[NOTE_NO_LAYOUT] = !has_layout(isolation) && isolation->setup.host_count > 2;
    for (const struct section *section = load->sections;
         section < load->sections + load->section_count && !load->failed_job.round; section++)
        for (int rail = 0; rail < isolation->state->rail_count && section->unit_count > 1; rail++)
            TRY(has_layout(isolation) ? blame_units(isolation, load, section, rail, error)
                                      : blame_sets(isolation, load, rail, error));
    const bool is_last = !has_layout(isolation) && isolation->state->level > 0;
    return is_last && blocking_of(isolation) <= 1 ? report_crowding(isolation, error) : MUSTER_OK;
}

const struct fleet_stage stage_load = {sizeof(struct load), open_stage, plan, record, conclude,
                                       close_stage};
