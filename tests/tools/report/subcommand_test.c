/* muster report and the JUnit file, on good, broken and hostile input. */
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "common/sizes.h"
#include "formats/json_build.h"
#include "tests/support/command.h"
#include "tests/support/temp_folder.h"
#include "tools/report/page.h"

#define SHOWS(words) cr_assert(strstr(page, words), "the page lacks %s", words)
#define SHOWS_IN_ORDER(first, second)                                                             \
    cr_assert(strstr(page, first) && strstr(page, first) < strstr(page, second), "%s, %s", first, \
              second)
#define SAYS(words) REQUIRE(strstr(command.out, words))

#define ROW(size, time, rate) \
    size " 1 float sum -1 " time " " rate " " rate " 0 " time " " rate " " rate " 0\n"
#define LOG_HEAD(host, gpu)                                                   \
    "# Collective test starting: all_reduce_perf\n"                           \
    "#  Rank  0 Group  0 Pid  1 on " host " device  0 [0000:19:00] " gpu "\n" \
    "#  Rank  1 Group  0 Pid  1 on " host " device  1 [0000:20:00] " gpu "\n" \
    "# size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"
#define LOG_ROWS ROW("1048576", "10.5", "100") ROW("4194304", "41.9", "100")
#define LOG_END(bounds)                                                   \
    "# Out of bounds values : " bounds "\n# Avg bus bandwidth    : 100\n" \
    "# Collective test concluded: all_reduce_perf\n"
#define GOOD_LOG LOG_HEAD("a", "H100") LOG_ROWS LOG_END("0 OK")

/* It leaves an element, an attribute in either quotes, and CDATA. */
#define HOSTILE "\"'></title>]]><img/id=evil>&lt;"
#define ESCAPED "&lt;img/id=evil&gt;&amp;lt;"

static char page[1 << 20];

static void enter_folder(void)
{
    char saved[PATH_MAX];
    cr_assert_not_null(realpath("tests/tools/saved", saved));
    cr_assert_eq(chdir(temp_folder_path()), 0);
    cr_assert_eq(symlink(saved, "saved"), 0);
}

TestSuite(tools_report, .timeout = 120, .init = enter_folder, .fini = command_clean_up);

static void load(const char *path)
{
    FILE *file = fopen(path, "re");
    cr_assert_not_null(file, "there is no %s", path);
    const size_t size = fread(page, 1, sizeof page, file);
    fclose(file);
    cr_assert_lt(size, sizeof page, "%s is too large", path);
    page[size] = '\0';
}

static void report(int status, const char *operands)
{
    command_run(status, "muster report %s", operands);
    load("report.html");
}

static void save(const char *path, json_t *document)
{
    cr_assert_eq(json_dump_file(document, path, 0), 0);
    json_decref(document);
}

static json_t *check(const char *text, bool required, const char *outcome)
{
    return json_pack("{s:s, s:s, s:b, s:s, s:s+, s:s+, s:s+, s:s}", "id", text, "subject", text,
                     "required", required, "outcome", outcome, "measured", "saw ", text, "needed",
                     "wanted ", text, "source", "from ", text, "advice", text);
}

static json_t *acceptance(const char *verdict, json_t *checks)
{
    return json_pack("{s:s, s:i, s:s, s:o}", "format", "muster-accept", "version", 1, "verdict",
                     verdict, "checks", checks);
}

static json_t *link_of(const char *kind, const char *from, const char *to, const char *part,
                       double rate)
{
    return json_pack("{s:s, s:s, s:{s:s, s:s}, s:{s:s, s:s}, s:f, s:f, s:f, s:b}", "kind", kind,
                     "method", "raw", "from", "host", from, "part", part, "to", "host", to, "part",
                     part, "one_way", rate, "both_ways", rate, "usual_one_way", 48.0, "outlier",
                     rate < 48);
}

static json_t *links_of(json_t *links, json_t *findings)
{
    return json_pack("{s:s, s:i, s:o, s:o}", "format", "muster-links", "version", 1, "links", links,
                     "findings", findings);
}

/* Over 24 hours, the rank `hot` heats up and slows down. */
static json_t *burn_of(const char *text, int ranks, int times, int hot)
{
    json_t *list = json_array(), *seconds = json_array(), *pulsed = json_array();
    for (int time = 1; time <= times; time++) {
        seconds = json_appended(seconds, json_real(86400.0 * time / times));
        pulsed = json_appended(pulsed, json_boolean(time == times));
    }
    for (int rank = 0; rank < ranks; rank++) {
        json_t *rates = json_array(), *degrees = json_array();
        for (int time = 0; time < times; time++) {
            const double heat = rank == hot ? (double)time / times : 0;
            rates = json_appended(rates, json_real(600 - 300 * heat));
            degrees = json_appended(degrees, json_real(60 + 35 * heat));
        }
        list = json_appended(list, json_pack("{s:s, s:s, s:{s:{s:f, s:f}}, s:{s:o, s:o, s:[n]}}",
                                             "host", text, "bus", text, "loads", text, "rate",
                                             600.0, "of_peers", rank == hot ? 0.75 : 1, "samples",
                                             "gemm_tflops", rates, "celsius", degrees, "watts"));
    }
    return json_pack("{s:s, s:i, s:s, s:o, s:{s:o, s:o}, s:[{s:s, s:i, s:s, s:[s], s:s}]}",
                     "format", "muster-burn", "version", 1, "verdict", "FAIL", "ranks", list,
                     "samples", "seconds", seconds, "pulsed", pulsed, "findings", "outcome", "fail",
                     "rank", hot, "problem", text, "hosts", text, "text", text);
}

/* The keys that a document has for a vendor, and those that its finding has. */
static json_t *with_evidence(json_t *document, const char *text)
{
    json_t *part = json_pack("{s:s, s:s, s:s, s:s+}", "kind", "gpu", "host", text, "name", text,
                             "serial", "sn-", text);
    json_t *rise =
        json_pack("{s:s, s:s+, s:s, s:s, s:s, s:f}", "host", text, "text", "rose ", text, "counter",
                  text, "limit", text, "severity", "fault", "from_unix_us", 1e15);
    json_object_update_new(json_array_get(json_object_get(document, "findings"), 0),
                           json_pack("{s:[O], s:[O], s:[{s:s, s:s, s:s+}]}", "identity", part,
                                     "counters", rise, "reproduce", "tool", text, "host", text,
                                     "command", "run ", text));
    return json_merged(
        document,
        json_pack("{s:{s:s, s:[s], s:[{s:s, s:[O], s:[O]}], s:[{s:s, s:s, s:s, s:[o]}]}, "
                  "s:{s:[o], s:[{s:s, s:s}]}}",
                  "inventory", "command", text, "env", text, "hosts", "host", text, "gpus", part,
                  "nics", part, "differences", "item", text, "value", text, "usual", text, "parts",
                  part, "counters", "rises", rise, "unchecked", "host", text, "text", text));
}

/* With `text` wherever a document has one. */
static json_t *acceptance_full_of(const char *text)
{
    json_t *dead = json_with(link_of("rail", text, "b", text, 1), "error", json_string(text));
    json_t *links =
        links_of(json_pack("[o, o]", dead, link_of("host", text, text, "memory", 48)),
                 json_pack("[{s:s, s:s, s:s}]", "problem", text, "part", text, "text", text));
    links =
        json_merged(links, json_pack("{s:[s], s:[{s:s}]}", "notes", text, "ranks", "name", text));
    json_t *evidence = json_pack(
        "{s:O, s:[{s:s, s:s, s:s, s:s, s:s, s:b}], s:[{s:s, s:i, s:[{s:f, s:f}, {s:f, s:f}]}], "
        "s:[{s:s, s:s, s:s, s:s, s:s, s:[{s:i, s:f, s:f}]}]}",
        "links_after", links, "findings", "part", text, "blame", text, "outcome", "fail", "text",
        text, "advice", text, "in_doubt", true, "soak_series", "collective", text, "size", 1024,
        "points", "seconds", 0.0, "busbw", 40.0, "seconds", 60.0, "busbw", 20.0, "baseline_runs",
        "source", text, "collective", "all_reduce", "engine", text, "type", text, "redop", text,
        "points", "size", 1024, "busbw", 777.0, "time_us", 2.5);
    evidence = json_with(with_evidence(evidence, text), "burn", burn_of(text, 1, 2, 0));
    return json_merged(
        json_merged(acceptance("FAIL", json_pack("[o]", check(text, true, "fail"))), evidence),
        json_pack("{s:s, s:s, s:s, s:[s], s:o, s:[{s:s, s:s, s:s, s:s, s:s}]}", "summary", text,
                  "mode", text, "started", text, "hosts", text, "links", links, "doctor", "host",
                  text, "check", text, "subject", text, "evidence", text, "fix", text));
}

Test(tools_report, overlays_a_real_run_and_a_log)
{
    command_run(0, ALL_REDUCE_CPU " -g 2 -b 8 -e 512 -f 8 -n 1 -J run.json");
    temp_folder_write("good.log", GOOD_LOG);
    report(3, "run.json good.log --json");
    SAYS("\"verdict\": \"INCONCLUSIVE\"");
    SHOWS("<h1>INCONCLUSIVE</h1>");
    SHOWS("<title>4 MiB: 100 GB/s, 41.9 &micro;s</title>");
    cr_assert_eq(occurrences(page, "<figure>"), 2);
    /* Noise may give a slower placement of the real run a line too. The legend shows each line. */
    const int real_lines = occurrences(page, "aria-hidden") - 1;
    cr_assert_geq(real_lines, 1);
    cr_assert_eq(occurrences(page, "<circle"), 2 * (3 * real_lines + 2));
}

Test(tools_report, a_failed_or_unfinished_log_never_passes)
{
    temp_folder_write("good.log", GOOD_LOG);
    temp_folder_write("failed.log", LOG_HEAD("a", "H100") LOG_ROWS LOG_END("2 FAILED"));
    temp_folder_write("cut.log", LOG_HEAD("a", "H100") LOG_ROWS ROW("16777216", "1677", "10"));
    report(1, "good.log good.log cut.log");
    SHOWS("1 of 3 runs failed.");
    SHOWS("did not finish: ");
    SHOWS(", cliff</small>");
    report(1, "good.log failed.log");
    SHOWS("<h1>FAIL</h1>");

    save("accept.json", acceptance("PASS", json_pack("[o]", check("rate", true, "pass"))));
    report(0, ".");
    SHOWS("saw rate");
    SHOWS("wanted rate");
    SHOWS("from rate");
    report(1, ". failed.log");
    SHOWS("The other run failed.");
    save("accept.json", acceptance("PASS", json_pack("[o]", check("rate", true, "fail"))));
    report(1, ".");
    SHOWS("no verdict that its checks bear out");
}

Test(tools_report, is_green_only_where_speed_was_judged)
{
    temp_folder_write("empty.log", "");
    temp_folder_write("good.log", GOOD_LOG);
    temp_folder_write("slow.log", LOG_HEAD("b", "H100") ROW("1048576", "13.8", "76")
                                      ROW("4194304", "55.2", "76") LOG_END("0 OK"));
    report(1, "$(yes good.log | head -n 197) slow.log");
    SAYS("failure: slow.log: all_reduce float sum is 24.0% slower than the fleet");
    SHOWS("1 of 198 runs failed. 197 of 198 runs passed.");
    SHOWS_IN_ORDER("<b>slow.log</b><p>all_reduce float sum is 24.0% slower", "<figure>");
    SHOWS("<g class=\"reference\">");
    SHOWS("197 more");
    report(1, "good.log empty.log good.log");
    SHOWS("1 of 3 runs failed.");
    report(0, "good.log good.log");
    report(1, "slow.log good.log");
    report(1, "good.log slow.log");
    report(3, "good.log");
    SAYS("is not compared");
    report(3, "saved/one-rank.log saved/one-rank.log");
    report(1, "saved/good.log saved/in-place-slow.log");
    SHOWS("<b>in-place-slow.log</b>, in place");
}

Test(tools_report, runs_without_a_fleet_are_compared_with_the_published_figures)
{
#define EIGHT_GPUS(rate)                                                             \
    "# Collective test starting: all_reduce_perf\n"                                  \
    "#  Rank  7 Group  0 Pid  1 on a device  7 [0000:19:00] NVIDIA H100 80GB HBM3\n" \
    "8589934592 1 float sum -1 31300 274 " rate " 0 31300 274 " rate " 0\n" LOG_END("0 OK")
    temp_folder_write("normal.log", EIGHT_GPUS("480"));
    temp_folder_write("slow.log", EIGHT_GPUS("365"));
    report(0, "normal.log");
    SHOWS("GB/s that is expected from the figure for 8 x H100");
    report(1, "slow.log");
    SAYS("failure: slow.log: all_reduce is below the published figures (365 against");
    report(1, "slow.log slow.log");
    report(0, "slow.log slow.log slow.log");
    SHOWS(">warning</span><div><b>slow.log</b><p>all_reduce is below the published figures");
    report(3, "normal.log slow.log slow.log slow.log slow.log");
}

Test(tools_report, the_evidence_for_a_failure_comes_first)
{
    json_t *released = json_load_file("saved/released/accept.json", 0, NULL);
    json_t *document = json_merged(released, acceptance_full_of("x"));
    json_t *checks = json_object_get(document, "checks");
    json_array_append_new(checks, check("soak", true, "fail"));
    json_array_append_new(checks, check("data", true, "pass"));
    json_array_append_new(checks, check("curve", false, "fail"));
    save("accept.json", document);
    report(1, ".");
    SHOWS_IN_ORDER("<b>x</b> <small>x, in doubt</small>", "saw soak");
    SHOWS_IN_ORDER("<dt>Serial</dt><dd>sn-x", "rose x");
    SHOWS_IN_ORDER("rose x", "<pre>run x</pre>");
    SHOWS_IN_ORDER("<pre>run x</pre>", "saw soak");
    SHOWS("<dt>BIOS</dt><dd><i>unknown</i>");
    SHOWS("Hosts that differ");
    SHOWS_IN_ORDER("saw soak", "x of 1 KiB: bus bandwidth");
    SHOWS_IN_ORDER(">60 s</text>", "Links after the load");
    SHOWS_IN_ORDER("Links after the load", "<b>baseline</b> x");
    SHOWS_IN_ORDER("up to 777&nbsp;GB/s", "saw data");
    SHOWS(">warning</span></td><th>curve");
    SHOWS("x after the load");
}

Test(tools_report, files_of_the_first_release_open_whole)
{
    report(0, "saved/released");
    cr_assert_eq(occurrences(page, "against size"), 4 * 2);
    SHOWS("<h3>Pairs");
    cr_assert_null(strstr(page, ">fail</span>"));
    report(0, "saved/released/links.json");
    SHOWS("<h3>Pairs");
    report(3, "saved/released/run.csv");
    SHOWS("this CSV has no status column");
    SHOWS("<title>64 KiB: ");
    SHOWS("<title>1 MiB: ");
    report(0, "saved/released/run.json saved/released/run.json");
    cr_assert_eq(occurrences(page, "<circle"), 2 * 2 * 3);
}

Test(tools_report, refuses_what_it_cannot_read)
{
    temp_folder_write("newer.json", "{\"format\": \"muster-links\", \"version\": 2}");
    temp_folder_write("cut.json", "{\"format\": \"muster-accept\", \"version\": 1, \"verd");
    temp_folder_write("words.txt", "no table here\n");
    save("accept.json", acceptance("PASS", json_array()));
    command_refused(2, "at least one RUN", "muster report");
    command_refused(2, "'newer.json': it has version 2 of muster-links",
                    "muster report newer.json");
    command_refused(2, "'cut.json': its JSON is broken or cut off", "muster report cut.json");
    command_refused(2, "'words.txt': it holds no run", "muster report words.txt");
    command_refused(2, "a second acceptance", "muster report . accept.json");
    command_refused(2, "cannot create 'no/page.html'", "muster report . -o no/page.html");
    cr_assert_neq(access("report.html", F_OK), 0);
}

Test(tools_report, destroys_no_input_and_leaves_no_half_page)
{
    temp_folder_write("a.log", GOOD_LOG);
    temp_folder_write("b.log", GOOD_LOG);
    cr_assert_eq(symlink("a.log", "alias"), 0);
    command_refused(2, "'alias' is an input", "muster report a.log -o alias");
    command_refused(2, "'a.log' exists and is no HTML page", "muster report -o *.log");
    load("a.log");
    cr_assert_str_eq(page, GOOD_LOG);

    report(0, "a.log b.log");
    command_refused(3, "cannot write 'report.html'", "sh -c 'ulimit -f 2; muster report b.log'");
    load("report.html");
    SHOWS("<b>a.log</b>");
    SHOWS("</html>");
    command_run(0, "ls -A");
    REQUIRE(occurrences(command.out, "report") == 1);
}

Test(tools_report, a_large_cluster_shows_its_bad_nics_first_and_stays_small)
{
    enum { HOSTS = 128, RAILS = 8, PEERS = 5, SLOW = 77, DEAD = 99 };
    json_t *links = json_array();
    for (int i = 0; i < HOSTS * PEERS * RAILS; i++) {
        const int host = i / RAILS / PEERS, peer = (host + 1 + i / RAILS % PEERS) % HOSTS;
        char from[16], to[16], nic[16];
        snprintf(from, sizeof from, "n%d", host);
        snprintf(to, sizeof to, "n%d", peer);
        snprintf(nic, sizeof nic, "ib%d", i % RAILS);
        json_t *entry = link_of("rail", from, to, nic, host == SLOW && i % RAILS == 1 ? 24 : 48);
        entry =
            json_merged(entry, json_pack("{s:f, s:f}", "latency_us", 3.0, "usual_latency_us", 3.0));
        if ((host == DEAD || peer == DEAD) && i % RAILS == 0)
            entry = json_merged(entry, json_pack("{s:s, s:n, s:n, s:n}", "error", "port down",
                                                 "one_way", "both_ways", "latency_us"));
        links = json_appended(links, entry);
    }
    save("links.json", links_of(links, json_pack("[{s:s}]", "problem", "slow")));
    report(1, "links.json");
    SHOWS("</thead>\n<tr><th><span>n77</span> out<td class=h8>48.0<td class=slow "
          "title=\"n77 ib1: 5 of 5 links marked\"><i>\xe2\x96\xbc</i>24.0");
    SHOWS("<b>n99 ib0 to n100 ib0:</b> port down");
    /* No peer is marked: only what the slow NIC sends, but for its latency, and the dead NIC. */
    cr_assert_eq(occurrences(page, "<td class=slow"), 2);
    cr_assert_eq(occurrences(page, "<td class=bad"), 2 * 3);
    cr_assert_lt(strlen(page), 64 * KIB * 3);
}

Test(tools_report, a_day_of_a_thousand_gpus_shows_the_bad_one_and_stays_small)
{
    save("burn.json", burn_of("n", 1024, 48, 777));
    report(1, "burn.json");
    SHOWS("The burn failed.");
    SHOWS(">20 h</text>");
    SHOWS("the median of all 1024 ranks");
    SHOWS("</thead>\n<tr><td><b>n</b> n <small>rank 777</small> <span class=\"badge g3\">fail"
          "</span><td>75.0%");

    /* The power was not measured. The others have the bad GPU, the two extremes and the median. */
    cr_assert_eq(occurrences(page, "against time"), 2);
    cr_assert_eq(occurrences(strstr(page, "against time"), "class=\"line\""), 2 * 4);
    cr_assert_lt(strlen(page), 32 * KIB);

    /* A verdict that its findings contradict does not pass. */
    save("burn.json", json_with(burn_of("n", 1, 1, 0), "verdict", json_string("PASS")));
    report(1, "burn.json");
    command_refused(2, "a page shows one", "muster report burn.json burn.json");
}

/* Into `page`, and as junit.xml. */
static void write_junit(json_t *document)
{
    FILE *file = fopen("junit.xml", "we");
    cr_assert_not_null(file);
    cr_assert_eq(junit_write(file, document, NULL), MUSTER_OK);
    fclose(file);
    json_decref(document);
    load("junit.xml");
}

Test(tools_report, only_required_checks_fail_the_junit_suite)
{
    write_junit(acceptance(
        "FAIL", json_pack("[o, o, o, o, o]", check("a", true, "pass"), check("b", true, "fail"),
                          check("c", true, "inconclusive"), check("d", false, "fail"),
                          check("e", false, "inconclusive"))));
    SHOWS("tests=\"5\" failures=\"1\" errors=\"1\"");
    SHOWS("<failure message=\"FAIL: saw b\">measured: saw b\nneeded: wanted b\nsource: from b\n");
    SHOWS("<error message=\"INCONCLUSIVE: saw c\">");
    SHOWS("<skipped message=\"warning: saw d\">");
    SHOWS("<skipped message=\"warning: saw e\">");
    write_junit(acceptance("PASS", json_pack("[o]", check("d", false, "fail"))));
    SHOWS("tests=\"1\" failures=\"0\" errors=\"0\"");
    write_junit(NULL);
    SHOWS("tests=\"1\" failures=\"0\" errors=\"1\"");
}

Test(tools_report, hostile_text_stays_text_in_the_xml)
{
    json_t *document = acceptance_full_of(HOSTILE);
    json_object_set_new(document, "summary",
                        json_string_nocheck("\x01 \xff \xef\xbf\xbf \xc3\xa9"));
    write_junit(document);
    cr_assert_null(strstr(page, "<img"));
    SHOWS("measured: saw &quot;&#39;&gt;&lt;/title&gt;]]&gt;" ESCAPED);
    SHOWS("FAIL: \xef\xbf\xbd \xef\xbf\xbd \xef\xbf\xbd \xc3\xa9<");
}

static void require_whole_page(const json_t *document)
{
    FILE *stream = fmemopen(page, sizeof page, "w");
    struct saved_row row = {1024, "float", "sum", .placements = {{1, 1, 1, 0}}};
    struct saved_run run = {.collective = "all_reduce", .rows = &row, .row_count = 1};
    const struct saved_runs runs = {&run, 1};
    const muster_status status =
        page_write(stream, &(struct page_content){document, .runs = &runs}, NULL);
    fclose(stream);
    cr_assert(status == MUSTER_OK && strstr(page, "</html>") && !strstr(page, "<h1>PASS"));
}

/* Replaces each value under `node` in turn with each of the other values. */
// NOLINTNEXTLINE(misc-no-recursion): the document is a few levels deep
static void replace_each_value(json_t *document, json_t *node, const json_t *other_values)
{
    for (size_t i = 0; i < json_array_size(node); i++)
        replace_each_value(document, json_array_get(node, i), other_values);
    for (void *at = json_object_iter(node); at; at = json_object_iter_next(node, at)) {
        json_t *value = json_incref(json_object_iter_value(at));
        for (size_t i = 0; i < json_array_size(other_values); i++) {
            json_object_iter_set(node, at, json_array_get(other_values, i));
            require_whole_page(document);
        }
        json_object_iter_set_new(node, at, value);
        replace_each_value(document, value, other_values);
    }
}

Test(tools_report, values_of_the_wrong_type_are_harmless)
{
    json_t *document = acceptance_full_of("x");
    json_t *other_values = json_loads("[null, -1, 1e308, \"memory\", [7, [], {}], {}]", 0, NULL);
    replace_each_value(document, document, other_values);
    require_whole_page(NULL);
    json_decref(other_values);
    json_decref(document);
}

Test(tools_report, hostile_text_stays_text_in_a_browser)
{
    command_run(0, "sh -c 'chromium --version || true'");
    if (!strstr(command.out, "Chromium"))
        cr_skip_test("needs chromium");
    temp_folder_write("<img id=evil>.log",
                      LOG_HEAD(HOSTILE, "<script>document.title=6*7</script>\xff") LOG_ROWS);
    save("accept.json", acceptance_full_of(HOSTILE));
    report(1, "accept.json *.log");
    SHOWS("content=\"default-src 'none';");
    command_run(0, "HOME=\"$TMPDIR\" chromium --headless --no-sandbox --disable-gpu "
                   "--disable-dev-shm-usage --host-resolver-rules='MAP * ~NOTFOUND' "
                   "--disable-background-networking --dump-dom \"file://$TMPDIR/report.html\"");
    SAYS("<title>FAIL: Muster report</title>");
    SAYS("&lt;script&gt;document.title=6*7&lt;/script&gt;\xef\xbf\xbd");
    SAYS("<b>&lt;img id=evil&gt;.log</b>");
    SAYS("saw \"'&gt;&lt;/title&gt;]]&gt;" ESCAPED);
    /* A browser writes out the elements that it has made in this form. */
    REQUIRE(!strstr(command.out, "id=\"evil\"") && !strstr(command.out, "<script"));
}
