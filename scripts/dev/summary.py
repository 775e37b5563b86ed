"""The summary CSV in which every benchmark and campaign saves its runs.

docs/internals/benchmarking.md describes the format.
"""
import csv
import math
import statistics
from pathlib import Path
from typing import Any, NamedTuple


class Key(NamedTuple):
    """What a figure is of. A file has only the columns that its experiment uses."""

    measurement: str  # ends in its unit
    benchmark: str = ""
    ranks: int = 0
    datatype: str = ""
    operator: str = ""
    launch: str = ""
    configuration: str = ""
    buffers: str = ""
    method: str = ""
    blocks: int = 0  # the most that one rank may launch
    size: int = 0  # as asked for
    actual_size: int = 0  # after the benchmark has rounded it
    fault: str = ""
    timeout: int = 0
    subset: str = ""
    in_place: bool = False  # no column: both placements share a row


class Figures(NamedTuple):
    """NaN stands for an empty field."""

    runs: int
    median: float
    least: float
    most: float


class Summary:
    def __init__(self) -> None:
        self.notes: list[tuple[str, str]] = []
        self.figures: dict[Key, Figures] = {}

    def notes_named(self, name: str) -> list[str]:
        return [text for each, text in self.notes if each == name]

    def note(self, name: str) -> str:
        if not self.notes_named(name):
            raise ValueError(f"there is no note '{name}'")
        return self.notes_named(name)[0]

    def keys(self, measurement: str) -> list[Key]:
        return [key for key in self.figures if key.measurement == measurement]

    def runs(self, key: Key) -> int:
        return self.figures[key].runs if key in self.figures else 0

    def median(self, key: Key) -> float:
        """Of a time or a rate, on which a verdict may rest."""
        name = " ".join(str(part) for part in key[:-1] if part) + " in place" * key.in_place
        if self.runs(key) < 3:
            raise ValueError(f"a median needs 3 runs, but there are {self.runs(key)} of {name}")
        if self.figures[key].least <= 0 or not 0 < self.figures[key].median < math.inf:
            raise ValueError(f"{name} is not a positive number")
        return self.figures[key].median


class Samples:
    """The runs of an experiment while it goes on."""

    def __init__(self, experiment: str) -> None:
        self.notes = [("experiment", experiment)]
        self.values: dict[Key, list[float]] = {}

    def note(self, name: str, text: object) -> None:
        self.notes.append((name, str(text)))

    def add(self, key: Key, value: float = math.nan) -> None:
        """Without a value, the run is only counted."""
        self.values.setdefault(key, []).append(value)

    def summarize(self) -> Summary:
        summary = Summary()
        summary.notes = self.notes
        for key, values in self.values.items():
            summary.figures[key] = Figures(len(values), statistics.median(values), min(values),
                                           max(values))
        return summary


def figure_columns(in_place: bool) -> list[str]:
    return ["in_place_" * in_place + name for name in Figures._fields[1:]]


def write(summary: Summary, path: Path, complete: bool = True) -> None:
    rows: dict[Key, dict[str, Any]] = {}
    for key, figures in summary.figures.items():
        row = rows.setdefault(key._replace(in_place=False), {"runs": figures.runs})
        row["runs"] = min(row["runs"], figures.runs)
        row.update((name, part) for name, part in zip(Key._fields[:-1], key) if part)
        row.update((name, f"{value:.4f}".rstrip("0").rstrip("."))
                   for name, value in zip(figure_columns(key.in_place), figures[1:])
                   if not math.isnan(value))
    lines = [{"measurement": name, "note": text} for name, text in summary.notes]
    lines += rows.values()
    if complete:
        lines.append({"measurement": "rows", "note": str(len(lines))})
    used = {"runs", *figure_columns(False)}.union(*lines)
    columns = [*Key._fields, "runs", *figure_columns(False), *figure_columns(True), "note"]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [name for name in columns if name in used],
                                lineterminator="\n")
        writer.writeheader()
        writer.writerows(lines)


def read(path: Path) -> Summary:
    """Raises ValueError or csv.Error if the file is damaged or incomplete."""
    with path.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, restval=""))
    if not rows or (rows[-1]["measurement"], rows[-1]["note"]) != ("rows", str(len(rows) - 1)):
        raise ValueError("the runs are incomplete")
    summary = Summary()
    for row in rows[:-1]:
        if not row.get("runs"):
            summary.notes.append((row["measurement"], row["note"]))
            continue
        key = Key(**{name: kind(row[name]) for name, kind in Key.__annotations__.items()
                     if row.get(name)})
        for in_place in False, True:
            fields = [row.get(name) for name in figure_columns(in_place)]
            if any(fields) or not in_place:
                summary.figures[key._replace(in_place=in_place)] = Figures(
                    int(row["runs"]), *(float(field or "nan") for field in fields))
    return summary
