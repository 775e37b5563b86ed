"""Judges the record of campaign-accept, whose head comment describes it, from the standard input.

The last line of the report begins with "passed:" or "FAILED:".
"""
import json
import sys
from dataclasses import dataclass, field
from typing import Any, Iterable, Iterator

EXIT_STATUSES = {"PASS": 0, "FAIL": 1, "INCONCLUSIVE": 3}


@dataclass
class Run:
    title: str
    kind: str
    verdict: str
    must: list[str] = field(default_factory=list)
    may: list[str] = field(default_factory=list)
    statuses: list[int] = field(default_factory=list)
    said: dict[str, Any] = field(default_factory=dict)

    def complaints(self) -> Iterator[str]:
        if set(self.statuses) != {EXIT_STATUSES[self.verdict]}:
            yield f"the processes exited with {self.statuses}"
        if self.said.get("verdict") != self.verdict:
            yield f"the verdict was {self.said.get('verdict')}: {self.said.get('summary')}"
        findings = self.said.get("findings", [])
        for part in self.must:
            if all(finding["part"] != part for finding in findings):
                yield f"no finding names {part}"
        for finding in findings:
            if finding["part"] not in self.must + self.may and not finding["in_doubt"]:
                yield f"it blames {finding['part']}"


def read_runs(lines: Iterable[str]) -> list[Run]:
    runs: list[Run] = []
    for line in lines:
        word, _, rest = line.rstrip("\n").partition(" ")
        if word == "run":
            _, kind, verdict = rest.split()[:3]
            runs.append(Run(rest, kind, verdict))
        elif word in ("must", "may"):
            getattr(runs[-1], word).append(rest)
        elif word == "statuses":
            runs[-1].statuses = [int(status) for status in rest.split()]
        elif word == "said" and rest:
            runs[-1].said = json.loads(rest)
    return runs


def count_right(runs: list[Run]) -> int:
    return sum(not any(run.complaints()) for run in runs)


def main() -> None:
    seed, faults, healthy = sys.stdin.readline().split()[3:6]
    runs, wanted = read_runs(sys.stdin), int(faults) + int(healthy)
    print(f"muster accept on three to six hosts with two rails each, seed {seed}\n")
    print("kind           runs  right  longest (s)")
    for kind in sorted({run.kind for run in runs}):
        alike = [run for run in runs if run.kind == kind]
        longest = max(run.said.get("seconds", 0) for run in alike)
        print(f"{kind:13}{len(alike):6}{count_right(alike):7}{longest:13.0f}")
    print()
    for run in runs:
        if any(run.complaints()):
            print(f"run {run.title}", *run.complaints(), sep="\n  ")
    right = count_right(runs)
    print(f"{'passed' if right == wanted else 'FAILED'}:",
          f"{right} of {wanted} runs were judged rightly")


if __name__ == "__main__":
    main()
