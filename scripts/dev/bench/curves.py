"""Turns the median times of a summary into ratios by size, and prints their tables.

A ratio is the peer's time over Muster's, so above 1 Muster is faster.
"""
import math
import statistics
from dataclasses import dataclass
from typing import Iterator, NamedTuple

from dev.bench.jobs import GIB, KIB, MIB
from dev.summary import Key, Summary

PLACEMENTS = {False: "out of place", True: "in place"}


class Point(NamedTuple):
    size: int
    in_place: bool
    values: dict[str, float]  # the times by configuration, and what add_ratios derives


@dataclass
class Curve:
    """One benchmark with one rank count, datatype and kind of launch."""

    key: Key
    gpus: int
    over_tcp: bool
    points: list[Point]

    @property
    def title(self) -> str:
        return (f"{self.key.benchmark}, {self.key.ranks} ranks"
                + f", {self.key.datatype}" * (self.key.datatype != "float")
                + ", in a graph" * (self.key.launch == "graph"))

    def mean(self, name: str) -> float:
        return statistics.geometric_mean(point.values[name] for point in self.points)

    def lowest(self, name: str, first: int = 0, last: float = math.inf) -> tuple[float, str]:
        """The lowest value between those sizes, and where it is."""
        points = [point for point in self.points if first <= point.size <= last]
        if not points:
            raise ValueError(f"the runs of {self.title} are incomplete")
        worst = min(points, key=lambda point: point.values[name])
        return worst.values[name], f"{size_name(worst.size)}, {PLACEMENTS[worst.in_place]}"


def size_name(size: int) -> str:
    unit, name = next(pair for pair in [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"), (1, "B")]
                      if size >= pair[0])
    return f"{size // unit} {name}"


def bytes_moved(key: Key) -> int:
    """All ranks' inputs are read and their outputs written, in the same memory."""
    if key.benchmark in ("all_reduce", "alltoall", "alltoallv", "sendrecv"):
        return 2 * key.ranks * key.actual_size
    return (2 if key.benchmark in ("gather", "scatter") else key.ranks + 1) * key.actual_size


def add_ratios(curve: Curve, values: dict[str, float], least_us: float) -> None:
    if curve.over_tcp:
        values["tcp"] = values["peer-tcp"] / values["muster-tcp"]
        return
    registered, plain = values["muster-registered"], values["muster-plain"]
    if not curve.gpus:
        values.update(registered=values["mpi"] / registered, plain=values["mpi"] / plain,
                      both=values["mpi"] / max(registered, plain))
        return
    for name in "nccl-registered", "nccl-plain":
        values[name] = min(values[name], values.get(f"{name}-wide", math.inf))
    best = values["nccl-best"] = min(values["nccl-registered"], values["nccl-plain"])
    values.update(registered=best / registered, plain=values["nccl-plain"] / plain,
                  same_mode=values["nccl-registered"] / registered,
                  limit=100 * least_us / registered)


def read_curves(summary: Summary) -> Iterator[Curve]:
    gpus = int(summary.note("gpu").split()[0]) if summary.notes_named("gpu") else 0
    bytes_per_us = 1000 * summary.median(Key("copy_rate_gb_per_s"))
    groups: dict[Key, list[Key]] = {}
    for key in summary.keys("time_us"):
        groups.setdefault(key._replace(configuration="", size=0, actual_size=0, in_place=False),
                          []).append(key)
    for group, keys in groups.items():
        curve = Curve(group, gpus, "tcp" in summary.notes_named("links"), [])
        configurations = {key.configuration for key in keys}
        sizes = sorted({(key.size, key.actual_size) for key in keys})
        # In place counts only if every configuration has checked it at every size.
        placements = [False, True] if len(keys) == 2 * len(configurations) * len(sizes) else [False]
        for in_place in placements:
            for size, actual_size in sizes:
                key = group._replace(size=size, actual_size=actual_size, in_place=in_place)
                values = {name: summary.median(key._replace(configuration=name))
                          for name in configurations}
                add_ratios(curve, values, bytes_moved(key) / bytes_per_us)
                curve.points.append(Point(size, in_place, values))
        yield curve


def list_columns(curve: Curve) -> list[tuple[str, str]]:
    """The heading of each, and the name of its value."""
    if curve.over_tcp:
        return [("Muster", "muster-tcp"), ("NCCL" if curve.gpus else "Open MPI", "peer-tcp"),
                ("ratio", "tcp")]
    if not curve.gpus:
        return [("Open MPI", "mpi"), ("registered", "muster-registered"), ("ratio", "registered"),
                ("plain", "muster-plain"), ("ratio", "plain")]
    return [("registered", "muster-registered"), ("NCCL best", "nccl-best"),
            ("ratio", "registered"), ("plain", "muster-plain"), ("NCCL -R 0", "nccl-plain"),
            ("ratio", "plain")] + [("limit", "limit")] * (curve.gpus == 1)


def print_tables(curve: Curve) -> None:
    on_gpus_of_host = curve.gpus and not curve.over_tcp
    if on_gpus_of_host and curve.key.ranks > curve.gpus:
        print(f"\n{curve.key.ranks} ranks share GPUs under MPS: that measures memory, not links")
    formats = {"ratio": "{:7.2f}", "limit": "{:6.1f}%"}
    columns = list_columns(curve)
    for point in curve.points:
        if point.size == curve.points[0].size:
            print(f"\n{curve.title}, {PLACEMENTS[point.in_place]}: median times in us")
            print("    size", *(title.rjust(7 if title in formats else 11) for title, _ in columns))
        print(f"{size_name(point.size):>8}",
              *(formats.get(title, "{:11.2f}").format(point.values[name])
                for title, name in columns))
    if on_gpus_of_host:
        print(f"\n{curve.title}, geometric means: registered {curve.mean('registered'):.3f}x, "
              f"plain {curve.mean('plain'):.3f}x")
