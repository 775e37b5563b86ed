"""How scripts/campaign and scripts/bench-rails judge runs. Each case edits good runs as JSON."""
import io
import json
import re
import tempfile
import unittest
from contextlib import redirect_stdout
from pathlib import Path

from dev import summary
from dev.bench import rails
from dev.bench.verdicts import Verdicts
from dev.campaign import judge_accept, judge_cuts, judge_faults
from dev.command import RunError


def edited(runs, edits):
    text = json.dumps(runs)
    for pattern, replacement in edits:
        text, count = re.subn(pattern, replacement, text)
        assert count, f"there is no {pattern}"
    return json.loads(text)


def saved_and_read(samples):
    with tempfile.TemporaryDirectory() as folder:
        summary.write(samples.summarize(), Path(folder, "runs.csv"))
        return summary.read(Path(folder, "runs.csv"))


class Case(unittest.TestCase):
    def expect(self, passes, edits, *texts, **options):
        """`judge` prints a report and returns its verdict. Runs of spaces count as one."""
        with redirect_stdout(io.StringIO()) as output:
            verdict = self.judge(edited(self.runs, edits), **options)
        report = re.sub(" +", " ", output.getvalue())
        self.assertEqual(verdict, passes, report)
        for text in texts:
            self.assertIn(text, report)


class Campaign(Case):
    def judge(self, runs, timed=True):
        samples = summary.Samples("campaign")
        samples.notes += [("transport", "tcp"), ("seed", "7"), ("wanted", str(self.wanted))]
        self.module.add_runs(samples, runs)
        passed, text = self.module.report(saved_and_read(samples), timed)
        print(text)
        return passed


def cut(kind, nic, start_us, end_us):
    return dict(kind=kind, host=1, nic=nic, interface=nic, before_start=False, start_us=start_us,
                end_us=end_us, outcome="done")


def loss(nic, unix_us, silent_us, switch_us):
    return dict(event="lost", rank=2, nic=nic, peer=0, peer_nic=nic, cause="why", degrades=True,
                unix_us=unix_us, silent_us=silent_us, switch_us=switch_us)


class Cuts(Campaign):
    """Two cuts at host 1, which has rank 2."""

    module, wanted = judge_cuts, 2
    runs = [dict(
        number=1, timeout=15, shape=[2, 1], rails=2, slowed=False, command=["all_reduce_perf"],
        cuts=[cut("down", "rail0", 1000000, 1030000), cut("drop", "rail1", 2000000, 2050000)],
        monitors=[["[1970-01-01T00:00:01.001000] 3: rail0@if4: <BROADCAST> mtu 1500"],
                  ["[1970-01-01T00:00:01.010000] 3: rail0@if4: <BROADCAST,UP,LOWER_UP> mtu 1500",
                   "[1970-01-01T00:00:01.020000] 3: rail0@if4: <BROADCAST> mtu 1500"]],
        statuses=[1, 1, 1], comments=["# Failover: one", "# Failover: two"], stderr=[[], [], []],
        results=dict(out_of_bounds=dict(count=0), muster=dict(
            failovers=[loss("rail0", 1021000, 0, 2000), loss("rail1", 2400000, 320000, 1500)])))]

    def test_times_count_from_the_cut_and_from_the_kernels_event(self):
        self.expect(True, [], "NIC down 1 - 2.0 2.0 23.0 23.0 3.0 3.0 10.0 met",
                    "silent drop (15) 1 320.0 320.0 1.5 1.5 401.5 401.5 351.5 351.5 402.7 met",
                    "2 of 2 cuts survived")

    def test_a_late_failover_fails_unless_untimed(self):
        self.expect(False, [("1021000", "1029000")], "11.0 10.0 MISSED by 1",
                    "2 of 2 cuts survived, in 1 runs; 1 took too long")
        self.expect(False, [("2400000", "2460000")], "411.5 402.7 MISSED by 1")
        self.expect(True, [("2400000", "2460000")], "MISSED by 1", timed=False)
        self.expect(True, [("2400000", "2460000"), ('"slowed": false', '"slowed": true')],
                    "Not timed: 1 of silent drop, on slowed rails")
        self.expect(True, [("2400000", "5540000"), ('"drop"', '"mtu"')], "3491.5 3500.0 met")

    def test_a_cut_before_the_start_must_be_named_by_a_failover_or_a_fallback(self):
        early = [('false, "start_us": 1000000', 'true, "start_us": 1'), ('"# Failover: one", ', ""),
                 ('{"event": "lost", "rank": 2, "nic": "rail0"[^}]*}, ', "")]
        fallback = '"fallbacks": [{"kind": "port_down", "ranks": [2], "nic": "rail0", ' \
                   '"degrades": true}], "failovers"'
        self.expect(False, early, "NIC down at rail0 of host 1: no failover names the NIC")
        self.expect(True, [*early, ('"failovers"', fallback)],
                    "Not timed: 1 of NIC down, before the start")

    def test_each_way_in_which_a_cut_can_go_wrong(self):
        for pattern, replacement, *texts in [
            ('"count": 0', '"count": 1', "#wrong is not 0"),
            ("1, 1, 1", "1, 0, 1", "the ranks exited with [1, 0, 1], not 1"),
            ('_perf"', '_perf", "--allow_degraded"', "exited with [1, 1, 1], not 0"),
            ('"rail1", "interface"', '"rail2", "interface"',
             "silent drop at rail2 of host 1: no failover names the NIC",
             "rank 2 gave up rail1, which was not cut"),
            ('"rank": 2', '"rank": 1', "NIC down at rail0 of host 1: no failover names the NIC"),
            (', "# Failover: two"', "", "the text and the JSON differ"),
            ('done"}]', 'the rail was not taken back"}]',
             "silent drop at rail1 of host 1: the rail was not taken back"),
            ('"results": .*', '"results": null}]', "the run did not finish"),
            ('done"}]', 'interrupted"}]', "1 of 2 cuts"),
        ]:
            self.expect(False, [(pattern, replacement)], *texts)


def fault(kind, culprit, statuses, **rest):
    return dict(dict(number=1, kind=kind, culprit=culprit, shape="2,1", timeout=2, command=[],
                     took_ms=300, statuses=statuses, comments=[], stderr=[[], [], []],
                     analysis=None, records_left=0), **rest)


class Faults(Campaign):
    module, wanted = judge_faults, 3
    cause = "rank 1 (host0, pid 8) is alive but stopped"
    runs = [
        fault("stop", 1, [3, 137, 3], took_ms=3300, records_left=3,
              stderr=[[f"cause: {cause}"], [], [f"cause: {cause}"]],
              analysis=dict(communicators=[dict(causes=[dict(kinds=["frozen"], text=cause)])])),
        fault("slow", 0, [0, 0, 0], comments=["# Straggler: rank 0 (host0, pid 9) is 2 ms late"]),
        fault("healthy", 0, [0, 0], analysis=dict(communicators=[dict(causes=[], stragglers=[])]))]

    def test_a_late_diagnosis_fails_unless_untimed(self):
        self.expect(True, [], "SIGSTOP 1 0 1 3.3", "slow rank 1 1 1 -", "3 of 3")
        self.expect(False, [("3300", "7001")], "it took 7001 ms", "2 of 3")
        self.expect(True, [("3300", "7001")], "3 of 3", timed=False)

    def test_a_dropped_link_is_named_by_its_host(self):
        link = [('"stop"', '"link"'), ('"frozen"', '"link"'), (r"3, 137, 3", "3"),
                (re.escape(self.cause), "rank 2 (host1, pid 8), NIC rail0, delivers nothing")]
        self.expect(True, link, "dropped link 1 0 1")
        self.expect(False, [*link, ("host1", "host0")], "process 0 said: cause: rank 2")

    def test_each_way_in_which_a_diagnosis_can_go_wrong(self):
        for pattern, replacement, *texts in [
            (r'\[\], \["cause: rank 1', '[], ["cause: rank 0', "process 2 said: cause: rank 0",
             "2 of 3"),
            (r'\[\["cause[^]]*', "[[", "process 0 named no cause"),
            ('"frozen"', '"died"', "muster analyze said: rank 1"),
            ('{"kinds[^}]*}', "", "muster analyze named no cause"),
            ("3, 137, 3", "3, 137, 137", "the processes exited with [3, 137, 137], not 3"),
            ("Straggler: rank 0", "Straggler: rank 2", "no comment names the rank",
             "it said: # Straggler: rank 2"),
            (r'"stragglers": \[', '"stragglers": [{"text": "rank 1 is late"}',
             "muster analyze said: rank 1 is late"),
            ('"records_left": 0', '"records_left": 2', "it left 2 records behind"),
            (', {"number": 1, "kind": "healthy".*', "]", "2 of 3"),
        ]:
            self.expect(False, [(pattern, replacement)], *texts)


class Accept(Campaign):
    module, wanted = judge_accept, 2
    runs = [
        dict(number=1, kind="dead-nic", verdict="FAIL", how="", must_name=["host2 rail1"],
             may_name=[], statuses=[1, 1, 1, 1], accept=dict(verdict="FAIL", findings=[
                 dict(part="host2 rail1", in_doubt=False), dict(part="host0", in_doubt=True)])),
        dict(number=2, kind="healthy", verdict="PASS", how="", must_name=[], may_name=[],
             statuses=[0, 0, 0, 0], accept=dict(verdict="PASS", findings=[]))]

    def test_each_way_in_which_an_acceptance_can_go_wrong(self):
        self.expect(True, [], "2 of 2")
        for pattern, replacement, text in [
            ('"part": "host2 rail1"', '"part": "host2 rail0"', "no finding names host2 rail1"),
            ("true", "false", "it blames host0"),
            ('{"verdict": "PASS"', '{"verdict": "INCONCLUSIVE"', "the verdict was INCONCLUSIVE"),
            ('{"verdict": "PASS"[^}]*}', "null", "the verdict was None"),
            ("1, 1, 1, 1", "1, 1, 0, 1", "the processes exited with [1, 1, 0, 1]"),
        ]:
            self.expect(False, [(pattern, replacement)], text, "1 of 2")


def result(size):
    return dict(results=[dict(size=size, in_place=dict(time=1))],
                muster=dict(transports=[dict(kind="rdma")]))


class Rails(Case):
    """Three runs of every part, whose medians are those of the second."""

    runs = [run for factor in (9, 2, 1) for run in [
        ["rails", dict(rails=1, results=result(100 * factor))],
        ["rails", dict(rails=2, results=result(190 * factor))],
        ["verbs", dict(results=result(9 * factor),
                       ib_write_bw=["#bytes", f" {9 * factor} 8 1 {factor * 0.08} 1"])],
        *(["growth", dict(statuses=[0] * n, stderr=[
            ["used 1 1 0", "peak 1"],
            [f"used {factor * n * n} {factor * n - 1} 1", f"peak {factor * 1024}"]])]
          for n in (8, 16, 32, 64))]]

    def judge(self, runs):
        samples, verdicts = summary.Samples("bench-rails"), Verdicts()
        samples.note("cores", 2)
        for part, run in runs:
            rails.PARTS[part].add_run(samples, run)
        for part in rails.PARTS.values():
            part.report(saved_and_read(samples), verdicts)
        return verdicts.print_targets()

    def test_the_targets_are_judged_by_medians(self):
        self.expect(True, [], "met two rails give 1.8x one: 1.90x", "met 80% of ib_write_bw: 90.0%",
                    "64 8192.00 256.000 128.000 2.0", "met the time of a rank grows at most 8x")
        self.expect(False, [("380", "350")], "MISSED two rails give 1.8x one: 1.75x")
        self.expect(False, [("0.16", "0.192")], "MISSED 80% of ib_write_bw: 75.0%")
        self.expect(False, [(r'((8192|4096) \d+ 1", "peak) \d+', r"\1 20480")],
                    "MISSED its memory grows at most 8x from 8 to 64 ranks: 10.00x")

    def test_the_large_job_needs_its_ranks_and_right_values(self):
        def run(ranks, wrong):
            row = dict(out_of_place=dict(nwrong=0), in_place=dict(nwrong=wrong))
            return ["scale", dict(
                stderr=[["used 9 1 2 1048576"]] * 2,
                traffic=[f"# h:1 [{rank}] 3000000 bytes with the root, 500000 in the tree"
                         for rank in (0, 10)],
                results=dict(config=dict(devices=[0] * ranks), results=[row]))]
        good = self.runs
        for ranks, wrong, verdict in (2048, 0, "met"), (2048, 1, "MISSED"), (2047, 0, "MISSED"):
            self.runs = [*good, run(ranks, wrong)]
            self.expect(verdict == "met", [], f"{verdict} 2,048 ranks pass",
                        "9 s, 6 s of CPU time, at most 2.0 GiB, and 6.5 MB")

    def test_too_few_runs_or_another_transport_give_no_verdict(self):
        with self.assertRaisesRegex(ValueError, "needs 3 runs"):
            self.judge(self.runs[1:])
        with self.assertRaisesRegex(RunError, "did not use RDMA"):
            self.judge(edited(self.runs, [("rdma", "tcp")]))


if __name__ == "__main__":
    unittest.main()
