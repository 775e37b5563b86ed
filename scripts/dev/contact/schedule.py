"""Runs the steps of scripts/first-contact within its time limit, whatever fails or hangs."""
import re
import signal
import time
from collections import Counter
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, ContextManager

from dev.bench.jobs import GRACE_SECONDS, JobError, TimeLimitError
from dev.command import RunError

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM)

# A step that is ended sooner may only have been slow, so it counts as skipped.
HANG_SECONDS = 60


class Skipped(Exception):
    """The step could not run, and the user should know why."""


class NotApplicable(Exception):
    """A healthy server of this kind has nothing for the step to measure."""


@dataclass
class Step:
    name: str  # also of its folder
    action: Callable[[Path, float], object]  # gets the folder and its time limit in seconds
    outcome: str = "skipped"  # or passed, failed or not_applicable
    reason: str = "no time was left; raise --seconds"
    seconds: float = 0
    started: bool = False


@dataclass
class Phase:
    end: float  # the fraction of the time after which later phases get their turn
    steps: list[Step]
    context: Callable[[], ContextManager[None]] = field(default=nullcontext)


def first_complaint(folder: Path) -> str:
    """The programs begin an error with their name."""
    with suppress(OSError), (folder / "log.txt").open(errors="replace") as log:
        for line in log:
            if match := re.match(r"(?:\w+_perf|perf_series|muster \w+|copy_rate|first-contact|"
                                 r"# Test failure): (.*)", line):
                return f": {match[1]}"
    return ""


class Schedule:
    def __init__(self, folder: Path, seconds: int) -> None:
        self.folder = folder
        self.start = time.monotonic()
        self.steps: list[Step] = []
        self.stopped_by = ""
        # The rest is for ending a program that hangs, and for writing the archive.
        self.seconds = seconds - GRACE_SECONDS - max(1, seconds / 30)
        # One step that hangs must leave time for the others.
        self.step_seconds = max(2, seconds / 6)

    def elapsed(self) -> float:
        return time.monotonic() - self.start

    def stop(self, number: int, _: object) -> None:
        """Later signals must not interrupt the ending of programs, or the archive."""
        for each in SIGNALS:
            signal.signal(each, lambda *_: None)
        self.stopped_by = "the time limit" if number == signal.SIGALRM else "a signal"
        raise KeyboardInterrupt

    def run_step(self, step: Step) -> None:
        start = self.elapsed()
        limit = max(0, min(self.step_seconds, self.seconds - start))
        folder = self.folder / step.name
        step.started, step.reason = True, "it was interrupted"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            step.action(folder, limit)
            step.outcome, step.reason = "passed", ""
        except Skipped as error:
            step.reason = str(error)
        except NotApplicable as error:
            step.outcome, step.reason = "not_applicable", str(error)
        except JobError as error:
            if isinstance(error, TimeLimitError) and limit < HANG_SECONDS:
                step.reason = f"{error.reason}, which was all the time for it; raise --seconds"
            else:
                step.outcome, step.reason = "failed", error.reason + first_complaint(folder)
        except Exception as error:  # damaged results must not cost the other steps
            step.outcome, step.reason = "failed", f"{type(error).__name__}: {error}"
        finally:
            step.seconds = self.elapsed() - start
        with suppress(OSError):  # the terminal may be gone
            print(f"{self.elapsed():5.0f} s  {describe(step)}", flush=True)

    def run_phase(self, phase: Phase, end: float) -> None:
        steps = [step for step in phase.steps if not step.started]
        if not steps or self.elapsed() >= end * self.seconds:
            return
        with ExitStack() as stack:
            try:
                stack.enter_context(phase.context())
            except RunError as error:
                for step in steps:
                    step.started, step.reason = True, str(error)
                return
            for step in steps:
                if self.elapsed() < end * self.seconds:
                    self.run_step(step)

    def run(self, first: Step, list_phases: Callable[[], list[Phase]]) -> None:
        """The phases depend on what the first step finds."""
        try:
            for number in SIGNALS:
                if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    signal.signal(number, self.stop)
            # Each program has a limit of its own. This one is for all else, such as MPS.
            signal.setitimer(signal.ITIMER_REAL, self.seconds + GRACE_SECONDS)
            self.steps.append(first)
            self.run_step(first)
            phases = list_phases()
            self.steps += [step for phase in phases for step in phase.steps]
            for phase in phases:
                self.run_phase(phase, phase.end)
            for phase in phases:  # with the time that is left
                self.run_phase(phase, 1)
            for number in SIGNALS:
                signal.signal(number, lambda *_: None)
        except KeyboardInterrupt:
            for step in self.steps:
                if not step.started:
                    step.reason = f"the run was ended by {self.stopped_by}"
        signal.setitimer(signal.ITIMER_REAL, 0)

    def print_outcomes(self) -> None:
        print()
        for step in self.steps:
            if step.outcome in ("failed", "skipped"):
                print(describe(step))
        counts = Counter(step.outcome for step in self.steps)
        print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped, "
              f"{counts['not_applicable']} not applicable, in {self.elapsed():.0f} s")


def describe(step: Step) -> str:
    word = {"failed": "FAILED", "not_applicable": "n/a"}.get(step.outcome, step.outcome)
    return f"{word:7} {step.name}" + f": {step.reason}" * bool(step.reason)
