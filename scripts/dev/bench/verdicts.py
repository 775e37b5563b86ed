"""Collects verdicts. Targets must hold, and decide the exit status. Tuning aims at the goals."""


class Verdicts:
    def __init__(self) -> None:
        self.targets: list[tuple[bool, str]] = []
        self.goals: list[tuple[bool, str]] = []

    def target(self, met: bool, text: str) -> None:
        self.targets.append((met, text))

    def goal(self, reached: bool, text: str) -> None:
        self.goals.append((reached, text))

    def print_goals(self) -> None:
        if self.goals:
            print("\nGoals, which do not decide the exit status")
        for reached, text in self.goals:
            print(f"{'reached' if reached else 'short':7} {text}")

    def print_targets(self) -> bool:
        """Returns whether all are met."""
        for met, text in self.targets:
            print(f"{'met' if met else 'MISSED':6} {text}")
        missed = sum(not met for met, _ in self.targets)
        print(f"{len(self.targets) - missed} met, {missed} missed")
        return missed == 0
