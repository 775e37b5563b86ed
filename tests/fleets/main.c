/* fleet_campaign: runs the isolation on generated fleets, for scripts/campaign --isolation. */
#include <stdio.h>

#include "common/parse.h"
#include "formats/json_build.h"
#include "tests/fleets/fleet.h"

static const char help[] =
    "usage: fleet_campaign SEED FIRST COUNT MOST_HOSTS\n"
    "Prints a line of JSON for each fleet, with its faults, its findings and their scores.\n"
    "\n"
    "A fault is serious unless it leaves over 80% of a rate, or no rate can be compared with it.\n"
    "A trunk must fall 20% below what --blocking allows, under the load that the hosts without a\n"
    "fault can put on it. A fault of a host's collectives is not serious if the host has,\n"
    "or hangs on, another faulty part. A PASS with a serious fault is false.\n"
    "\n"
    "A part is named exactly by a finding of its kind, without doubt, that has its hosts and no\n"
    "others. It is named loosely by any other finding that has one of its hosts and rails, except\n"
    "that a host does not stand for a switch. Blame is false if a FAIL without doubt names a host\n"
    "that has no fault of its own on those rails, or a part of the network with no fault near "
    "it.\n";

static json_t *faults_json(const struct fleet *fleet, const struct isolation *isolation)
{
    static const char *const namings[] = {"not serious", "not named", "loosely", "exactly"};
    json_t *list = json_array();
    for (const struct fleet_fault *fault = fleet->faults;
         fault < fleet->faults + fleet->fault_count; fault++)
        list = json_appended(list, json_pack("{s:s, s:i, s:I, s:f, s:s}", "kind",
                                             fleet_fault_names[fault->kind], "where", fault->where,
                                             "rails", (json_int_t)fault->rails, "level",
                                             fault->level, "named",
                                             namings[fleet_score_fault(fleet, fault, isolation)]));
    return list;
}

static json_t *findings_json(const struct fleet *fleet, const struct isolation *isolation)
{
    json_t *list = json_array();
    for (int i = 0; i < isolation->finding_count; i++) {
        const struct fleet_finding *finding = &isolation->findings[i];
        int first = 0;
        while (!host_set_has(&finding->hosts[0], first) && first + 1 < fleet->hosts)
            first++;
        list = json_appended(
            list, json_pack("{s:s, s:s, s:b, s:i, s:i, s:[i, i], s:I, s:b}", "blame",
                            blame_names[finding->blame], "outcome", verdict_keys[finding->outcome],
                            "in_doubt", finding->in_doubt, "round", finding->job.round, "first",
                            first, "hosts", host_set_count(&finding->hosts[0]),
                            host_set_count(&finding->hosts[1]), "rails", (json_int_t)finding->rails,
                            "false", fleet_is_false_blame(fleet, finding)));
    }
    return list;
}

int main(int count, char **words)
{
    enum { SEED, FIRST, COUNT, HOSTS, NUMBERS };
    int64_t numbers[NUMBERS] = {0};
    bool is_valid = count == 1 + NUMBERS;
    for (int i = 0; i < NUMBERS && is_valid; i++)
        is_valid = parse_integer("", words[1 + i], i == HOSTS ? 4 : 1,
                                 i == HOSTS ? MAX_FLEET_HOSTS : 1000000000, &numbers[i],
                                 &(muster_error){""}) == MUSTER_OK;
    if (!is_valid) {
        fputs(help, stderr);
        return EXIT_BAD_USAGE;
    }
    static struct fleet fleet;
    for (int number = (int)numbers[FIRST]; number < numbers[FIRST] + numbers[COUNT]; number++) {
        struct isolation isolation;
        fleet_generate(&fleet, (uint64_t)numbers[SEED], number, (int)numbers[HOSTS]);
        fleet_simulate(&fleet, &isolation);
        json_t *line = json_pack(
            "{s:i, s:i, s:i, s:i, s:i, s:f, s:b, s:b, s:b, s:b, s:i, s:o, s:o}", "number", number,
            "hosts", fleet.hosts, "rails", fleet.rails, "leaf_size", fleet.leaf_size, "pod_size",
            fleet.pod_size, "blocking", fleet.blocking, "hashed", fleet.is_hashed, "rated",
            fleet.is_rated, "layout", fleet.has_layout, "shuffled", fleet.is_shuffled, "rounds",
            isolation.rounds, "faults", faults_json(&fleet, &isolation), "findings",
            findings_json(&fleet, &isolation));
        isolation_close(&isolation);
        const bool is_printed =
            json_dumpf(line, stdout, JSON_REAL_PRECISION(3)) == 0 && putchar('\n') != EOF;
        json_decref(line);
        if (!is_printed)
            return EXIT_UNFINISHED;
    }
    return EXIT_PASSED;
}
