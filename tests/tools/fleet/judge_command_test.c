/* muster fleet judge, on folders as operators keep them. */
#include <stdio.h>

#include "common/error.h"
#include "common/format.h"
#include "tests/support/promtool.h"
#include "tests/support/temp_folder.h"

#define H100 "NVIDIA H100 80GB HBM3"
#define SAYS(words) REQUIRE(strstr(command.out, words))

TestSuite(fleet_judge, .timeout = 60, .fini = command_clean_up);

/* Runs shell lines in the test's folder. `accept HOST FOLDER [FILTER]` saves an acceptance. */
__attribute__((format(printf, 2, 3))) static void run(int status, const char *format, ...)
{
    char lines[1500], script[2048];
    FORMAT_INTO(lines, format);
    snprintf(script, sizeof script,
             "set -e; saved=$PWD/tests/tools/saved; cd \"$TMPDIR\"\n"
             "judge() { muster fleet judge \"$@\"; }\n"
             "accept() { mkdir -p \"$2\"; sed \"s/node1/$1/g\" \"$saved\"/released/accept.json |\n"
             "    if [ $# = 3 ]; then jq \"$3\"; else cat; fi >\"$2\"/accept.json; }\n%s\n",
             lines);
    temp_folder_write("script", script);
    command_run(status, "sh \"$TMPDIR\"/script");
}

/* Requires each host's state, as in "a:pass b:fail". */
static void require_states(int status, const char *options, const char *states)
{
    run(status, "judge %s --json >all.json", options);
    run(0, "jq -j '[.hosts[] | .host + \":\" + .state] | join(\" \")' all.json");
    cr_assert_str_eq(command.out, states);
}

struct fake_log {
    const char *hosts; /* with spaces between them */
    double busbw;
    const char *gpu;        /* or NULL for an H100 */
    int gpus;               /* of each host; or 0 for eight */
    const char *collective; /* or NULL for all_reduce */
    const char *version;    /* or NULL */
};

static void write_log(const char *file, struct fake_log log)
{
    char text[8192] = "", hosts[256], *rest = hosts;
    FILE *out = fmemopen(text, sizeof text, "w");
    const char *collective = log.collective ? log.collective : "all_reduce";
    fprintf(out,
            "# nccl-tests version 2.17.6 nccl-headers=22703 nccl-library=%s\n"
            "# Collective test starting: %s_perf\n",
            log.version ? log.version : "22703", collective);
    SET_TEXT(hosts, log.hosts);
    int rank = 0;
    for (const char *host; (host = strsep(&rest, " "));)
        for (int gpu = 0; gpu < (log.gpus ? log.gpus : 8); gpu++)
            fprintf(out, "#  Rank %d Group 0 Pid 1 on %s device %d [0x1%d] %s\n", rank++, host, gpu,
                    gpu, log.gpu ? log.gpu : H100);
    fputs("# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n", out);
    for (long bytes = 1L << 30; bytes <= 8L << 30; bytes *= 2) {
        const double time_us = 1.75 * (double)bytes / log.busbw / 1e3;
        const muster_error figures =
            phrase("%.1f %.2f %.2f 0", time_us, log.busbw / 1.75, log.busbw);
        fprintf(out, "%ld %ld float sum -1 %s %s\n", bytes, bytes / 4, figures.text, figures.text);
    }
    fprintf(out,
            "# Out of bounds values : 0 OK\n# Avg bus bandwidth : %g\n"
            "# Collective test concluded: %s_perf\n",
            log.busbw, collective);
    fclose(out);
    temp_folder_write(file, text);
}

#define LOG(file, ...) write_log(file, (struct fake_log){.hosts = __VA_ARGS__})

static void write_healthy(const char *folder, int count)
{
    for (int i = 1; i <= count; i++)
        LOG(phrase("%s/gpu%d.log", folder, i).text, phrase("gpu%d", i).text, 480);
}

/* gpu2 is slow, gpu3 is cut off, gpu4 has another NCCL, gpu5 was faster, and gpu7 is missing. */
static void write_faulty_fleet(void)
{
    write_healthy("now", 6);
    write_healthy("before", 6);
    LOG("now/gpu2.log", "gpu2", 240);
    LOG("now/gpu4.log", "gpu4", 480, .version = "22605");
    LOG("before/gpu5.log", "gpu5", 520);
    run(0, "head -n 13 before/gpu3.log >now/gpu3.log");
}

#define FAULTY "now --hosts 'gpu[1-7]' --previous before"

Test(fleet_judge, counts_come_first_and_then_the_worst_hosts)
{
    write_faulty_fleet();
    run(1, "judge " FAULTY);
    REQUIRE(strstr(command.out,
                   "hosts 7, fail 3, missing 1, inconclusive 0, pass 3\n\n"
                   "fail         gpu3 (passed before): run: did not finish") == command.out);
    REQUIRE(
        strstr(command.out, "gpu2 (passed before): past: all_reduce float sum is 50.0% slower") <
        strstr(command.out, "gpu5 (passed before): past: all_reduce float sum is 7.69% slower"));
    SAYS("peers: all_reduce float sum is 50.0% slower than the fleet");
    SAYS("\nmissing      gpu7: it has no result\n");
    SAYS("\ndiffers      gpu4: NCCL is 2.26.5, and 5 others have 2.27.3.\n");
    SAYS("\nchanged      gpu4: NCCL changed from 2.27.3 to 2.26.5\n");
    run(0, "judge before");
    run(3, "rm now/gpu[235].log; judge now --previous before");
    SAYS("gpu[2-3,5]: it has only a previous result");
}

Test(fleet_judge, the_files_hold_what_version_1_holds)
{
    write_faulty_fleet();
    run(1, "judge " FAULTY " --out now/page --prometheus now/fleet.txt");
    run(1, "judge " FAULTY " --out now/page --prometheus now/fleet.txt --json >all.json");
    run(0,
        "jq -e --slurpfile old \"$saved\"/../fleet/fleet-1.json '. as $new | $old[0] | "
        "del(.muster_version, .not_read) as $old | all($old | paths(type | IN(\"object\", "
        "\"array\") | not); . as $at | ($old | getpath($at)) == ($new | getpath($at)))' all.json");
    run(0,
        "python3 -c 'import sys, xml.dom.minidom as d; d.parse(sys.argv[1])' now/page/junit.xml\n"
        "cat now/page/junit.xml now/fleet.txt; grep -c '<tr id=' now/page/report.html");
    SAYS("tests=\"7\" failures=\"4\" errors=\"0\"");
    SAYS("\nmuster_fleet_hosts{state=\"missing\"} 1\n");
    SAYS(
        "\nmuster_fleet_host_passed{host=\"gpu1\"} 1\nmuster_fleet_host_passed{host=\"gpu2\"} 0\n");
    SAYS("\nmuster_fleet_host_peers_ratio{host=\"gpu2\"} 0.5\n");
    SAYS("\n7\n");
    run(2, "echo mine >now/page/report.html; judge now --out now/page");
    run(0, "grep -x mine now/page/report.html");
    promtool_check("$TMPDIR/now/fleet.txt");
}

Test(fleet_judge, a_run_that_is_refused_leaves_no_earlier_pass_in_the_metrics)
{
    static const char *const refusals[] = {"nowhere", "--no-such-flag now", "now --hosts 'a['"};
    write_healthy("now", 3);
    for (size_t i = 0; i < sizeof refusals / sizeof *refusals; i++) {
        run(0, "judge now --prometheus a.prom; grep -x 'muster_fleet_passed 1' a.prom");
        run(2, "judge %s --prometheus a.prom", refusals[i]);
        run(0, "grep -x 'muster_fleet_passed 0' a.prom");
    }
}

Test(fleet_judge, it_agrees_with_compare_and_check)
{
    static const int rates[] = {480, 460, 450, 300};
    for (size_t i = 0; i < sizeof rates / sizeof *rates; i++) {
        write_healthy("now", 4);
        LOG("now/gpu2.log", "gpu2", rates[i]);
        LOG("one/gpu2.log", "gpu2", rates[i]);
        run(0, "set +e; judge now; a=$?; muster compare --fleet now/*; [ $? = $a ] || exit 9\n"
               "judge one; a=$?; muster check one/*; [ $? = $a ]");
    }
    for (int i = 1; i <= 4; i++)
        LOG(phrase("now/gpu%d.log", i).text, phrase("gpu%d", i).text, 300);
    run(3, "judge now");
    SAYS("gpu[1-4]: published: all_reduce is as fast as its peers, but below the published");
}

Test(fleet_judge, a_file_that_cannot_be_read_fails_the_host_in_its_path)
{
    write_healthy("now", 3);
    run(0, "accept gpu4 now/gpu4; accept gpu5 now/gpu5; truncate -s -2 now/gpu5/accept.json\n"
           "accept gpu6 now/gpu6 '.version = 2'; mkdir now/gpu7; : >now/nccl-gpu10.log\n"
           "ln -s nowhere now/gpu11.json; mkfifo now/gpu12.log; ln -s . now/loop\n"
           "echo 'PASS after 3 s' >now/gpu4.log; : >now/gpu1.err; rm now/gpu[123].log");
    require_states(1, "now",
                   "gpu4:pass gpu5:fail gpu6:fail gpu7:fail gpu10:fail gpu11:fail gpu12:fail");
    run(1, "rm -r now/gpu[5-7] now/*gpu1[0-2]*; echo hello >now/notes.txt; judge now");
    SAYS("fail         notes.txt: result: no result was read from 'notes.txt': it holds no run");
    run(2, "rm -r now/gpu4*; judge now --hosts gpu4 --drain-list");
    REQUIRE(!*command.out && strstr(command.err, "'now' holds no result"));
}

Test(fleet_judge, a_later_pass_hides_no_fault_and_a_host_needs_all_its_files)
{
    write_healthy("now", 4);
    LOG("now/first-try/gpu2.log", "gpu2", 240);
    for (int i = 1; i <= 3; i++)
        LOG(phrase("now/%d.gather", i).text, phrase("gpu%d", i).text, 361,
            .collective = "all_gather");
    require_states(1, "now", "gpu1:pass gpu2:fail gpu3:pass gpu4:fail");
    run(1, "judge now");
    SAYS("gpu4: peers: it lacks all_gather");
}

Test(fleet_judge, each_kind_of_server_has_its_own_peers)
{
    write_healthy("now", 3);
    LOG("now/gpu4.log", "gpu4", 470, .gpus = 7);
    for (int i = 1; i <= 4; i++)
        LOG(phrase("now/l%d.log", i).text, phrase("l%d", i).text, i == 4 ? 10 : 20, "NVIDIA L40S",
            4);
    LOG("now/odd.log", "odd", 30, "NVIDIA A10", 2);
    require_states(1, "now",
                   "gpu1:pass gpu2:pass gpu3:pass gpu4:fail l1:pass l2:pass l3:pass l4:fail "
                   "odd:inconclusive");
    LOG("before/odd.log", "odd", 30, "NVIDIA A10", 2);
    require_states(0, "before --previous now --hosts odd", "odd:pass");
}

Test(fleet_judge, short_full_and_other_names_meet)
{
    LOG("now/a.log", "gpu1.dc.example", 480);
    LOG("now/b.log", "GPU1", 480);
    LOG("now/c.log", "gpu2.east", 480);
    LOG("now/d.log", "gpu2.west", 240);
    LOG("now/e.log", "10.0.0.1", 480);
    LOG("now/gpu3/f.log", "ip-10-0-0-3", 480);
    require_states(1, "now",
                   "10.0.0.1:pass gpu1:pass gpu2.east:pass gpu2.west:fail ip-10-0-0-3:pass");
    require_states(1, "now --hosts gpu1.dc.example,gpu2.east,gpu3,10.0.0.2",
                   "10.0.0.1:pass 10.0.0.2:missing gpu1.dc.example:pass gpu2.east:pass "
                   "gpu2.west:fail gpu3:pass");
    run(2, "judge now --hosts 'node[1-3]' --drain-list");
    REQUIRE(!*command.out && strstr(command.err, "no result is from a host of --hosts"));
}

Test(fleet_judge, a_slow_pair_fails_a_host_only_with_two_partners_that_pass_elsewhere)
{
    write_healthy("now", 6);
    LOG("now/pairs/1", "gpu1 gpu2", 470);
    LOG("now/pairs/2", "gpu2 gpu3", 100);
    LOG("now/pairs/3", "gpu4 gpu5", 470);
    LOG("now/pairs/4", "gpu5 gpu6", 470);
    require_states(1, "now", "gpu1:pass gpu2:pass gpu3:inconclusive gpu4:pass gpu5:pass gpu6:pass");
    run(1, "judge now --drain-list");
    REQUIRE(!*command.out && strstr(command.err, "not about a single host"));
    LOG("now/pairs/5", "gpu4 gpu3", 100);
    require_states(1, "now", "gpu1:pass gpu2:pass gpu3:fail gpu4:pass gpu5:pass gpu6:pass");
    run(3,
        "mkdir csv; sed 's/,2,2,\"muster/,16,16,\"muster/' \"$saved\"/released/run.csv >csv/a.csv\n"
        "judge csv");
    SAYS("node1: result: it ran only with other hosts");
    run(1, "mkdir one; cat now/pairs/* >one/slurm-1.out; judge one --drain-list");
    REQUIRE(strstr(command.out, "gpu3 muster FAIL ") == command.out &&
            occurrences(command.out, "\n") == 1);
}

#define FINDING(members) "'.verdict = \"FAIL\" | .findings = [{check: \"links\", " members "}]"

Test(fleet_judge, an_acceptance_keeps_its_verdict_and_its_parts)
{
    run(0, "accept a now/a; accept b now/b '(.runs[].results[] | .in_place, .out_of_place) |= "
           "{time: (.time * 2), bus_bw: (.bus_bw / 2)}'\n"
           "accept c now/c '.checks[0].outcome = \"fail\"'\n"
           "accept d now/d '.verdict = \"INCONCLUSIVE\"'\n"
           "accept e now/e " FINDING(
               "outcome: \"fail\", blame: \"nic\", hosts: [\"f\"], text: "
               "\"f mlx5_3 is slow.\"") " | .hosts = [\"e\", \"f\"]'\n"
                                        "sed s/node1/g/g \"$saved\"/released/links.json "
                                        ">now/links.json\n"
                                        "sed s/node1/h/g \"$saved\"/released/run.csv >now/run.csv\n"
                                        "jq '.ranks[].host = \"i\" | .verdict = \"FAIL\" | "
                                        "del(.inventory)' "
                                        "\"$saved\"/../burn/burn-1.json >now/burn.json");
    require_states(
        1, "now", "a:pass b:pass c:fail d:inconclusive e:inconclusive f:fail g:pass h:fail i:fail");
    run(1, "judge now");
    SAYS("\nfail         f: links: f mlx5_3 is slow.\n");
    SAYS("Speeds in host memory or on a shared GPU were not compared");
    run(0, "rm -r now/[c-e] now/*.*; judge now");
    require_states(1, "now --tolerance 20", "a:pass b:fail");
}

Test(fleet_judge, the_folder_of_fleet_run_has_its_own_names_and_findings)
{
    temp_folder_write("run/jobs/1.log", "this is no result");
    temp_folder_write(
        "run/run.json",
        "{\"format\": \"muster-fleet-run\", \"version\": 1, \"finished\": true, \"verdict\": "
        "\"FAIL\", \"hosts\": [\"n1\", \"n2\", \"n3\", \"n4\"], \"notes\": [\"A note.\"], "
        "\"findings\": [{\"check\": \"start\", \"outcome\": \"fail\", \"blame\": \"host\", "
        "\"hosts\": [\"n4\"], \"text\": \"n4 is down.\"}, {\"check\": \"network\", \"outcome\": "
        "\"fail\", \"blame\": \"nic\", \"hosts\": [\"n3\"], \"text\": \"n3 rail1 is slow.\"}, "
        "{\"check\": \"network\", \"outcome\": \"fail\", \"blame\": \"trunk\", \"part\": \"leaf\", "
        "\"hosts\": [\"n1\", \"n2\"], \"text\": \"A trunk is slow.\"}]}");
    run(0, "for n in 1 2 3; do accept same run/hosts/n$n; done");
    require_states(1, "run", "n1:pass n2:pass n3:fail n4:missing");
    run(1, "judge run");
    SAYS("\nmissing      n4: start: n4 is down.\nfail         network: A trunk is slow.\n");
    SAYS("\nnote         A note.\n");
    run(3, "jq '.finished = false | .verdict = \"PASS\" | .findings = []' run/run.json >new\n"
           "mv new run/run.json; judge run --drain-list");
    REQUIRE(!*command.out);
    run(1, "truncate -s 20 run/run.json; judge run");
}

Test(fleet_judge, hostile_text_reaches_neither_scontrol_nor_the_page)
{
    run(0, "for name in ALL 'a b' '-x' 'a[1-9]' '<img>' ok; do accept \"$name\" "
           "\"now/x$name\" " FINDING(
               "outcome: \"fail\", text: \"$(x) `y` \\\"z\\\";\\nState=DOWN \\u001b[2J <script> "
               "\\(\"w\" * 400)\"") "'; done\n"
                                    "accept late now/late '.verdict = \"INCONCLUSIVE\"'; touch "
                                    "now/xok/report.html");
    run(1, "judge now --drain-list --out page --prometheus a.prom");
    REQUIRE(strstr(command.out, "ok muster FAIL links: x y z State DOWN 2J script www") ==
            command.out);
    REQUIRE(occurrences(command.out, "\n") == 1 && strlen(command.out) <= 204);
    REQUIRE(strstr(command.err, "unsafe for scontrol: 5\n"));
    run(1, "judge now --drain-inconclusive --hosts late");
    REQUIRE(strstr(command.out, "late muster INCONCLUSIVE ") == command.out &&
            occurrences(command.out, "\n") == 1);
    run(1, "cat page/report.html page/junit.xml; judge now");
    REQUIRE(!strstr(command.out, "\033") && occurrences(command.out, "<script>") == 1);
    SAYS("<a href=\"./../now/xok/report.html\">ok</a>");
    promtool_check("$TMPDIR/a.prom");
}
