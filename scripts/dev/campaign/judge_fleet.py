"""Judges the runs of inject-fleet: did muster fleet run name the faulty parts, and nothing else?"""
from typing import Any, Iterable, Iterator

from dev.campaign import judge_accept
from dev.summary import Samples, Summary


def part_of(finding: Any, first_of_second_leaf: int) -> str:
    """As inject-fleet names it. A trunk must have each leaf's hosts on a side of their own."""
    if finding["in_doubt"] or finding["outcome"] != "fail":
        return f"{finding['part']}, with doubt"
    if finding["blame"] != "trunk":
        return " ".join([finding["blame"], *finding["hosts"], *finding["devices"]])
    sides = [{int(host.removeprefix("host")) >= first_of_second_leaf for host in finding[side]}
             for side in ("hosts", "other_hosts")]
    is_right = sides == [{False}, {True}]
    return " ".join(["trunk", *finding["devices"]] if is_right else [finding["part"]])


def list_problems(run: Any) -> Iterator[str]:
    said, judged = run["run"] or {}, run["judged"] or {}
    if run["status"] != judge_accept.EXIT_STATUSES[run["verdict"]]:
        yield f"it exited with {run['status']}"
    if judged.get("verdict") != run["verdict"]:
        yield f"the verdict was {judged.get('verdict')}: {judged.get('summary')}"
    named = {part_of(finding, run["first_of_second_leaf"]): finding["text"]
             for finding in said.get("findings", [])}
    yield from (f"no finding names the {part}" for part in run["must_name"] if part not in named)
    yield from (f"it also says: {text}" for part, text in named.items()
                if part not in run["must_name"])
    failed = {host["host"] for host in judged.get("hosts", []) if host["verdict"] != "PASS"}
    if failed != {part.split()[1] for part in run["must_name"] if not part.startswith("trunk")}:
        yield f"these hosts did not pass: {sorted(failed)}"


def add_runs(samples: Samples, runs: Iterable[Any]) -> None:
    for run in runs:
        seconds = (run["run"] or {}).get("seconds", 0)
        judge_accept.add_run(samples, run, seconds, list(list_problems(run)))


def report(summary: Summary, timed: bool) -> tuple[bool, str]:
    print(f"muster fleet run under Slurm, on {summary.note('hosts')} hosts with two leaves and two "
          f"rails, seed {summary.note('seed')}")
    return judge_accept.print_kinds(summary)
