"""Judges the runs of inject-cuts: did each cut lead to the right failover, and soon enough?"""
from datetime import datetime, timedelta
from typing import Any, Iterable, Iterator, Optional

from dev.summary import Key, Samples, Summary

NAMES = {"down": "NIC down", "cable": "cable out", "drop": "silent drop", "drop-in": "lost acks",
         "drop-data": "no data", "drop-data-in": "no data in", "drop-data-out": "no data out",
         "mtu": "small MTU", "loss": "40% loss"}
PORT_DOWN = ("down", "cable")
TIMES = ("silent_us", "switch_us", "since_cut_us", "since_event_us")


def bound_us(kind: str, timeout: int) -> float:
    if kind in PORT_DOWN:
        return 10_000
    periods = 3 * 4.096 * (1 << timeout)
    # A rail that is not silent gets three seconds at least, and the next few checks then find it.
    return periods if kind in ("drop", "drop-in") else max(periods, 3e6) + 5e5


def list_losses(run: Any) -> list[Any]:
    """A port that is down from the start is a fallback, and no failover."""
    muster = (run["results"] or {}).get("muster", {})
    return ([each for each in muster.get("failovers", []) if each["event"] != "restored"]
            + [{**each, "event": "port_down", "cause": "port down", "rank": each["ranks"][0],
                "unix_us": 1} for each in muster.get("fallbacks", [])
               if each["kind"] == "port_down" and each["degrades"]])


def find_cut(run: Any, loss: Any) -> Optional[int]:
    """The index of the last cut before the loss whose NIC is at either end of the lost rail."""
    hosts = [host for host, count in enumerate(run["shape"]) for _ in range(count)]
    # Verbs add the port's number to the name.
    ends = [(hosts[loss[rank]], loss[nic].split(":")[0])
            for rank, nic in (("rank", "nic"), ("peer", "peer_nic"))
            if rank in loss and nic in loss]
    return max((index for index, cut in enumerate(run["cuts"])
                if 0 < cut["start_us"] <= loss["unix_us"] and (cut["host"], cut["nic"]) in ends),
               default=None)


def list_problems(run: Any, losses: list[Any]) -> Iterator[str]:
    results = run["results"] or {}
    if "out_of_bounds" not in results:
        yield "the run did not finish"
    elif results["out_of_bounds"]["count"] != 0:
        yield "#wrong is not 0"
    status = int("--allow_degraded" not in run["command"]
                 and any(loss["degrades"] for loss in losses))
    if set(run["statuses"]) != {status}:
        yield f"the ranks exited with {run['statuses']}, not {status}"
    lines = [*run["comments"], *(line for stream in run["stderr"] for line in stream)]
    if "out_of_bounds" in results and (len(results["muster"]["failovers"])
                                       != sum(line.startswith("# Failover") for line in lines)):
        yield "the text and the JSON differ in their failovers"
    for loss in losses:
        if loss["cut"] is None:
            yield f"rank {loss['rank']} gave up {loss['nic']}, which was not cut: {loss['cause']}"
    for index, cut in enumerate(run["cuts"]):
        where = f"{NAMES[cut['kind']]} at {cut['nic']} of host {cut['host']}"
        if cut["outcome"] not in ("done", "interrupted"):
            yield f"{where}: {cut['outcome']}"
        elif cut["outcome"] == "done" and not any(
                loss["cut"] == index and loss["degrades"]
                and (cut["before_start"] or loss["event"] == "lost") for loss in losses):
            yield f"{where}: no failover names the NIC"


def list_port_events(monitors: list[list[str]]) -> Iterator[tuple[int, str, int]]:
    """The host, interface and Unix time in us of each port that `ip monitor` saw down."""
    for host, lines in enumerate(monitors):
        for words in (line.split() for line in lines if "LOWER_UP" not in line):
            if len(words) > 2 and words[0].startswith("[") and words[1].rstrip(":").isdecimal():
                since_1970 = datetime.fromisoformat(words[0].strip("[]")) - datetime(1970, 1, 1)
                yield host, words[2].rstrip(":").split("@")[0], since_1970 // timedelta(0, 0, 1)


def add_cut(samples: Samples, run: Any, cut: Any, lost: list[Any],
            events: list[tuple[int, str, int]]) -> None:
    """A cut's times are those of the last link to move."""
    kind = cut["kind"]
    if cut["before_start"] or kind == "loss" or run["slowed"]:
        subset = ("before the start" if cut["before_start"]
                  else "on slowed rails" * (kind != "loss"))
        samples.add(Key("untimed_cuts", fault=kind, subset=subset))
        return
    moved = max(loss["unix_us"] + loss["switch_us"] for loss in lost)
    event = cut["end_us"]
    if kind in PORT_DOWN:
        event = min((time for host, interface, time in events if time >= cut["start_us"]
                     and (host, interface) == (cut["host"], cut["interface"])),
                    default=cut["start_us"])
    key = Key("since_event_us", fault=kind, timeout=0 if kind in PORT_DOWN else run["timeout"])
    times = (max(loss["silent_us"] or 0 for loss in lost), max(loss["switch_us"] for loss in lost),
             moved - cut["start_us"], moved - event)
    for name, time in zip(TIMES, times):
        if name != "silent_us" or kind not in PORT_DOWN:
            samples.add(key._replace(measurement=name), time)
    if moved - event > bound_us(kind, run["timeout"]):
        samples.add(key._replace(subset="late"), moved - event)


def add_runs(samples: Samples, runs: Iterable[Any]) -> None:
    for run in runs:
        samples.add(Key("jobs"))
        losses: list[Any] = [{**loss, "cut": find_cut(run, loss)} for loss in list_losses(run)]
        problems = list(list_problems(run, losses))
        if problems:
            details = [line for line in run["comments"] if line.startswith("# Wrong data")]
            details += [line for stream in run["stderr"] for line in stream]
            for line in (f"FAILED run {run['number']}, on hosts of {run['shape']} ranks and "
                         f"{run['rails']} rails",
                         f"  NCCL_IB_TIMEOUT={run['timeout']} {' '.join(run['command'])}",
                         *(f"  {problem}" for problem in problems),
                         *(f"    {line}" for line in details[:10]), ""):
                samples.note("failure", line)
            continue
        events = list(list_port_events(run["monitors"]))
        for index, cut in enumerate(run["cuts"]):
            # A cut that the end of its run interrupted is made again in the next run.
            if cut["outcome"] == "done":
                add_cut(samples, run, cut, [loss for loss in losses if loss["cut"] == index
                                            and loss["event"] == "lost"], events)


def print_table(summary: Summary, keys: list[Key]) -> None:
    print(f"{'':30}reported by Muster (ms){'':12}seen from outside (ms)")
    print(f"{'':29}silent           switch     since the cut   since the event")
    print("cut             count" + "   median   worst" * 4 + "    bound")
    for key in sorted(keys, key=lambda key: (bound_us(key.fault, key.timeout), key.fault)):
        line = (NAMES[key.fault] + f" ({key.timeout})" * bool(key.timeout)).ljust(16)
        line += f"{summary.runs(key):5}"
        for name in TIMES:
            figures = summary.figures.get(key._replace(measurement=name))
            line += (f"{figures.median / 1000:9.1f}{figures.most / 1000:8.1f}" if figures
                     else f"{'-':>17}")
        late = summary.runs(key._replace(subset="late"))
        print(f"{line}{bound_us(key.fault, key.timeout) / 1000:9.1f} ",
              f"MISSED by {late}" if late else "met")
    print("\nThe cut is timed from the start of its command. The event is the kernel's news that\n"
          "the port is down, or the end of the command that starts a drop.\n"
          "In brackets is NCCL_IB_TIMEOUT.")


def report(summary: Summary, timed: bool) -> tuple[bool, str]:
    print(f"Cuts over {summary.note('transport')}, seed {summary.note('seed')}\n")
    failures = summary.notes_named("failure")
    print(*failures, sep="\n", end="\n" * bool(failures))
    measured = [key for key in summary.keys("since_event_us") if not key.subset]
    untimed = summary.keys("untimed_cuts")
    if measured:
        print_table(summary, measured)
    for key in sorted(untimed, key=lambda key: (key.subset == "before the start", key.fault)):
        print(f"Not timed: {summary.runs(key)} of {NAMES[key.fault]}"
              + f", {key.subset}" * bool(key.subset))
    survived, wanted = sum(map(summary.runs, measured + untimed)), int(summary.note("wanted"))
    late = sum(summary.runs(key._replace(subset="late")) for key in measured)
    return (survived == wanted and not failures and not (late and timed),
            f"{survived} of {wanted} cuts survived, in {summary.runs(Key('jobs'))} runs; "
            f"{late} took too long")
