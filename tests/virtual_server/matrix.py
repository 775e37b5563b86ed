#!/usr/bin/env python3
"""Runs the product under each profile and fault of the virtual server, and judges its JSON.

It needs a GPU and `make virtual`. No speed is judged, because none means anything there.
Exit status: 0 all passed, 1 a run failed, 2 bad usage, 3 the time budget left runs out.
"""
from __future__ import annotations

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Callable, Optional, Sequence

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "scripts"))
from dev.bench.jobs import end_session  # noqa: E402

KINDS = ["planted", "mpirun", "forced", "links", "accept", "fault", "nccl", "torch", "threads"]
PLANNED = ["all_reduce", "all_gather", "reduce_scatter", "alltoall", "broadcast", "reduce",
           "gather", "scatter", "sendrecv"]
BENCHMARKS = PLANNED + ["alltoallv", "hypercube"]
SWEEP = ["-b", "1K", "-e", "32M", "-f", "32", "-n", "3"]
SWEEP_ROWS = 4
GRAPHS = ["0", "2"]
REGISTERED = ["1", "0"]

# The virtual GPUs of an H100 or H200 share this many SMs, and each channel takes one.
SHARED_SMS = 128

LINKS = ["--quick", "--json", "--tolerance", "90"]
ACCEPT = ["muster", "accept", *LINKS, "-e", "4M"]
SPEED_PROBLEMS = {"slow", "congested"}
SPEED_CHECKS = {"threshold", "curve", "agreement", "straggler"}


@dataclass(frozen=True)
class Server:
    name: str
    gpus: int  # of all hosts
    hosts: int = 1
    profile: str = ""  # if it is not the name
    settings: tuple[str, ...] = ()
    one_gpu_each: bool = False
    degraded: bool = False  # a device cgroup forbids peer memory, which `muster plan` cannot know
    tcp: bool = False  # on loopback joins the hosts, which `muster plan` cannot know

    def launcher(self, threads: bool) -> list[str]:
        """A process for each host, or else for each GPU."""
        processes = self.hosts if threads and not self.one_gpu_each else self.gpus
        return ["mpirun", "--oversubscribe", "--bind-to", "none", "-np",
                str(processes)] if processes > 1 else []


SERVERS = {server.name: server for server in [
    Server("hgx-h100", 8),
    Server("nvl72", 8, hosts=2),
    Server("hgx-pair", 8, hosts=2, tcp=True),
    Server("pcie", 4),
    Server("pcie-p2p", 4, profile="pcie", settings=("NCCL_P2P_LEVEL=SYS",)),
    Server("geforce", 2),
    Server("slurm", 8, one_gpu_each=True),
    Server("slurm-cgroup", 8, one_gpu_each=True, degraded=True),
    Server("hgx-a100", 8),
    Server("hgx-b200", 8),
    Server("hgx-guest", 4),
]}


@dataclass(frozen=True)
class Forced:
    server: str
    algorithms: str  # NCCL_ALGO
    mode: str  # -R
    methods: dict[str, str]  # by benchmark, at the largest size
    fault: str = ""  # one that makes NVLS fail


SWITCHED = ["all_reduce", "all_gather", "reduce_scatter"]
FORCED = [
    Forced("hgx-h100", "NVLS", "0", dict.fromkeys(SWITCHED, "NVLS/Simple")),
    Forced("hgx-h100", "NVLS", "1", dict.fromkeys(SWITCHED, "NVLS/zero-copy")),
    Forced("hgx-pair", "hierarchical;allreduce:NVLSTree", "0",
           {"all_reduce": "NVLSTree/Simple", "alltoall": "hierarchical/Simple"}),
    Forced("hgx-pair", "hierarchical;allreduce:NVLSTree", "1",
           {**dict.fromkeys(SWITCHED, "hierarchical/zero-copy"),
            "all_reduce": "NVLSTree/zero-copy"}),
    Forced("hgx-pair", "NVLSTree,hierarchical", "1", {"all_reduce": "hierarchical/zero-copy"},
           fault="multicast-refused:1"),
    Forced("hgx-pair", "Ring", "0",
           dict.fromkeys([*SWITCHED, "broadcast", "reduce"], "rail-rings/Simple")),
]


@dataclass(frozen=True)
class Fault:
    server: str
    name: str
    checks: tuple[str, ...]  # of `muster accept`; one of them must name the part
    gpu: Optional[int] = None
    host: str = "virtual0"
    words: str = ""


FAULTS = [
    Fault("hgx-h100", "missing-gpu:3", ("doctor", "gpus"), words="7"),
    Fault("hgx-h100", "nvlink-down:3", ("doctor",), gpu=3, words="17 of 18"),
    Fault("hgx-h100", "narrow-pcie:3", ("doctor",), gpu=3, words="x4"),
    Fault("hgx-h100", "fabric-manager", ("doctor",), words="Fabric Manager"),
    Fault("hgx-h100", "multicast-refused", ("fallback",), host="", words="NVLS"),
    Fault("hgx-guest", "peer-corrupts:2", ("links", "fallback"), gpu=2),
    Fault("hgx-guest", "peer-hangs:2", ("links", "fallback"), gpu=2),
    Fault("nvl72", "outside-clique", ("domain",), host="virtual1"),
]


class Failure(Exception):
    pass


def require(condition: object, text: str) -> None:
    if not condition:
        raise Failure(text)


class Runner:
    """Runs the commands of one line of the matrix, in a folder of their own."""

    def __init__(self, build: Path, folder: Path, seconds: float) -> None:
        self.build = build
        self.folder = folder
        self.deadline = time.monotonic() + seconds
        self.transcript = ""  # of the command that is being judged

    def run(self, server: Server, command: Sequence[str], statuses: Sequence[int] = (0,),
            fault: str = "", quiet: bool = False, may_refuse: bool = False) -> str:
        """Returns the command's standard output, without comments."""
        line = [str(ROOT / "scripts/virtual-server"), server.profile or server.name,
                "--prebuilt", str(self.build), *(["--fault", fault] if fault else []),
                "env", "-u", "MUSTER_NCCL_LIB",  # NCCL would see that the ranks share a GPU.
                f"NCCL_MAX_NCHANNELS={SHARED_SMS // server.gpus}", *server.settings, *command]
        out, err = self.folder / "out", self.folder / "err"
        with out.open("wb") as out_file, err.open("wb") as err_file:
            process = subprocess.Popen(line, stdin=subprocess.DEVNULL, stdout=out_file,
                                       stderr=err_file, cwd=self.folder, start_new_session=True)
        status = None
        try:
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(self.deadline - time.monotonic())
        finally:
            if status is None:
                os.killpg(process.pid, signal.SIGTERM)  # The scripts pass no signal on.
                end_session(process)
        lines = out.read_text(errors="replace").splitlines()
        if not quiet or status not in statuses:
            shown = [] if "--json" in command else lines[-15:]
            self.transcript = "\n".join(["$ " + shlex.join(line)[:400], *shown,
                                         *err.read_text(errors="replace").splitlines()[-15:]])
        refusals = [each for each in err.read_text(errors="replace").splitlines()
                    if each.startswith("virtual server refuses:")]
        require(may_refuse or not refusals, "; ".join(sorted(set(refusals))))
        require(status is not None, "it did not end in time")
        require(status in statuses, f"exit status {status}")
        return "\n".join(line for line in lines if not line.startswith("#"))


# ---- Sweeps

Query = tuple[str, int, bool]  # the collective, the size, and whether buffers are registered

# Lines that run at once may both add an entry. They add the same value, and none is removed.
plans: dict[tuple[Server, Query], Any] = {}


def make_plans(runner: Runner, server: Server, queries: set[Query]) -> None:
    """One start of the virtual server answers all queries."""
    missing = [query for query in queries if (server, query) not in plans]
    if not missing:
        return
    script = " && ".join(f"muster plan {name} --size {size} --hosts {server.hosts} --json"
                         f"{'' if registered else ' --plain'} >plan{i}"
                         for i, (name, size, registered) in enumerate(missing))
    settings = ["NCCL_P2P_DISABLE=1"] if server.degraded else []
    runner.run(server, [*settings, "sh", "-c", script], quiet=True)
    for i, query in enumerate(missing):
        plans[server, query] = json.loads((runner.folder / f"plan{i}").read_text())


def check_data(server: Server, name: str, result: Any) -> None:
    devices = {(each["hostname"], each["device_hex"]) for each in result["config"]["devices"]}
    require(result["muster"]["status"] == "passed", f"{name}: {result['errors']}")
    require(result["muster"]["config"]["device"] == "gpu" and len(devices) == server.gpus and
            len({host for host, _ in devices}) == server.hosts, f"{name} ran on {devices}")
    require(len(result["results"]) == SWEEP_ROWS, f"{name} has {len(result['results'])} rows")
    for row in result["results"]:
        require(row["out_of_place"]["nwrong"] == 0 and not row["in_place"]["nwrong"],
                f"{name} of {row['size']} bytes has wrong or unchecked data")


def check_degrading(result: Any, expected: set[str]) -> None:
    degrading = {each["kind"] for each in result["muster"]["fallbacks"] if each["degrades"]}
    require(degrading == expected, f"the fallbacks that degrade the run are {degrading}")


def check_transports(server: Server, result: Any, expected: set[str]) -> None:
    used = {each["kind"] for each in result["muster"]["transports"]} - {"nvls"}
    require(used == expected, f"the transports are {used}, and the plan has {expected}")
    check_degrading(result, {"hidden_gpu"} if server.degraded else set())


def sweep(runner: Runner, server: Server, sweeps: list[tuple[str, str]], mode: str, threads: bool,
          fault: str = "") -> list[Any]:
    """Each sweep is a benchmark with its -G."""
    common = [*SWEEP, "-T", "15", "-R", mode,
              *(["-g", str(server.gpus // server.hosts)] if threads else []),
              *(["--allow_degraded"] if server.degraded or fault else [])]
    words: list[str] = []
    for i, (name, graph) in enumerate(sweeps):
        words += ["--", name, *common, "-G", graph, "-J", f"{i}.json"]
    runner.run(server, [*server.launcher(threads), "perf_series", *words[1:]], fault=fault)
    results = [json.loads((runner.folder / f"{i}.json").read_text()) for i in range(len(sweeps))]
    for (name, _), result in zip(sweeps, results):
        check_data(server, name, result)
    return results


def method_of(row: Any) -> str:
    return str(row["muster"]["out_of_place"]["method"])


def list_methods(results: list[Any]) -> str:
    return " ".join(sorted({method_of(row) for result in results for row in result["results"]}))


def run_sweeps(server: Server, sweeps: list[tuple[str, str]], mode: str, threads: bool,
               runner: Runner) -> str:
    results = sweep(runner, server, sweeps, mode, threads)
    if server.tcp:
        check_transports(server, results[0], {"nvlink", "tcp"})
        return list_methods(results)
    all_pairs = ("alltoall", 1 << 20, False)
    methods = [((name, row["size"], mode == "1"), method_of(row))
               for (name, _), result in zip(sweeps, results) if name in PLANNED
               for row in result["results"]]
    make_plans(runner, server, {all_pairs, *(query for query, _ in methods)})
    links = {kind for kind in ("nvlink", "pcie", "host_memory")
             if plans[server, all_pairs]["bytes"][kind]}
    check_transports(server, results[0], links | ({"mnnvl"} if server.hosts > 1 else set()))
    differences = {f"{query[0]} of {query[1]} bytes ran {method}, and the plan has "
                   f"{plans[server, query]['method']}"
                   for query, method in methods if method != plans[server, query]["method"]}
    require(not differences, "; ".join(sorted(differences)))
    return " ".join(sorted({method for _, method in methods}))


def run_forced(forced: Forced, runner: Runner) -> str:
    server = replace(SERVERS[forced.server], settings=(f"NCCL_ALGO={forced.algorithms}",))
    sweeps = [(name, graph) for graph in GRAPHS for name in forced.methods]
    results = sweep(runner, server, sweeps, forced.mode, False, forced.fault)
    check_degrading(results[0], {"no_nvls"} if forced.fault else set())
    for (name, _), result in zip(sweeps, results):
        method = method_of(result["results"][-1])
        require(method == forced.methods[name], f"{name} ran {method}")
    return list_methods(results)


# ---- Links, verdicts and the rules of CUDA

def describe(findings: list[Any]) -> str:
    return " | ".join(f"{each.get('check') or each['problem']}: {each['text']}"
                      for each in findings[:6])


def check_links(server: Server, links: Any) -> None:
    require(links, "no link was measured")
    findings = [each for each in links["findings"] if each["problem"] not in SPEED_PROBLEMS]
    if server.degraded:
        require(findings and all(each["problem"] == "unmeasured" for each in findings),
                f"the unusable NVLinks should be unmeasured: {describe(findings)}")
    else:
        require(not findings, describe(findings))
    require(len(links["ranks"]) == server.gpus, f"it has {len(links['ranks'])} ranks")


def run_links(server: Server, runner: Runner) -> str:
    links = json.loads(runner.run(server, [*server.launcher(True), "muster", "links", *LINKS],
                                  (0, 1, 3)))
    check_links(server, links)
    require(links["kinds"]["pair"]["links"] and links["kinds"]["host"]["links"],
            f"some kinds of link are missing: {links['kinds']}")
    return f"{len(links['links'])} measurements"


def run_accept(server: Server, runner: Runner) -> str:
    """Any verdict will do if only speeds decide it."""
    report = json.loads(runner.run(server, [*server.launcher(True), *ACCEPT], (0, 1, 3)))
    failing = {each["id"]: each["measured"] for each in report["checks"]
               if each["required"] and each["outcome"] in ("fail", "inconclusive") and
               each["id"] not in SPEED_CHECKS | {"links", "engine"}}
    require(set(failing) == ({"fallback"} if server.degraded else set()),
            f"{report['verdict']}: {failing}")
    check_links(server, report["links"])
    check_links(server, report["links_after"])
    passed = {each["id"] for each in report["checks"] if each["outcome"] == "pass"}
    require({"gpus", "sweeps", "wrong"} <= passed, f"only these checks passed: {passed}")
    return f"{report['verdict']}: {report['summary']}"


def run_fault(fault: Fault, runner: Runner) -> str:
    server = SERVERS[fault.server]
    bus = None
    if fault.gpu is not None:
        bus = json.loads(runner.run(server, ["muster", "topo", "--json"]))["gpus"][fault.gpu]["bus"]
    report = json.loads(runner.run(server, [*server.launcher(True), *ACCEPT,
                                            "-T", "10"],
                                   (0, 1, 3), fault.name))
    named = [each for each in report["findings"]
             if each["check"] in fault.checks and each["outcome"] == "fail" and
             fault.words in each["text"] + each["advice"] and
             (not fault.host or fault.host in each["hosts"]) and
             (not bus or (each["bus"] or "").split(".")[0] == bus.split(".")[0])]
    require(report["verdict"] == "FAIL" and named,
            f"{report['verdict']} without the planted part: {describe(report['findings'])}")
    return f"FAIL: {named[0]['text']}"


def run_planted(runner: Runner) -> str:
    server = SERVERS["hgx-h100"]
    modes = runner.run(server, ["planted"]).split()
    require(modes, "it lists no mode")
    runner.run(server, ["sh", "-c", 'for mode; do planted "$mode" || '
                        '{ echo "$mode: exit status $?" >&2; failed=1; }; done; exit ${failed:-0}',
                        "sh", *modes], may_refuse=True)
    return " ".join(modes)


# ---- libmuster-nccl

def run_nccl(server: Server, runner: Runner) -> str:
    runner.run(server, ["one_thread"])
    library = runner.build / "virtual/libmuster-nccl.so"
    runner.run(server, [f"MUSTER_NCCL_LIB={library}", "all_reduce_perf", "--engine", "nccl", *SWEEP,
                        "-g", str(server.gpus), "-R", "2", "-G", "2", "-J", "0.json"])
    check_data(server, "all_reduce", json.loads((runner.folder / "0.json").read_text()))
    return "one thread for all GPUs, and one for each"


def run_torch(server: Server, runner: Runner) -> str:
    preload = " ".join(str(runner.build / "virtual" / name)
                       for name in ("libvirtual-server.so", "libmuster-nccl.so"))
    text = runner.run(server, [f"LD_PRELOAD={preload}", "torchrun",
                               f"--nproc_per_node={server.gpus}",
                               str(ROOT / "scripts/torch_check.py")])
    for rank in range(server.gpus):
        require(f"rank {rank} on cuda:{rank}, through Muster" in text,
                f"rank {rank} did not run on its own GPU through Muster")
    return text.splitlines()[-1]


# ---- The matrix

Line = tuple[str, Callable[[Runner], str]]


def lines_of(kind: str, server: Server, options: argparse.Namespace) -> list[Line]:
    if kind == "planted":
        return [("", run_planted)] if server.name == "hgx-h100" else []
    if kind == "torch":
        return [("", partial(run_torch, server))] if server.name == "hgx-h100" else []
    if kind == "nccl":
        sees_all_gpus = server.hosts == 1 and not server.one_gpu_each
        return [("", partial(run_nccl, server))] if sees_all_gpus else []
    if kind == "threads" and server.one_gpu_each:
        return []
    if kind in ("mpirun", "threads"):
        sweeps = [(name, graph) for graph in GRAPHS for name in options.benchmarks]
        return [(f"-R {mode}", partial(run_sweeps, server, sweeps, mode, kind == "threads"))
                for mode in REGISTERED]
    if kind == "forced":
        return [(f"{forced.algorithms} -R {forced.mode} {forced.fault}",
                 partial(run_forced, forced)) for forced in FORCED if forced.server == server.name]
    if kind == "fault":
        return [(fault.name, partial(run_fault, fault)) for fault in FAULTS
                if fault.server == server.name and fault.name.split(":")[0] in options.faults]
    if server.tcp:  # the verdicts expect RDMA of such hosts
        return []
    return [("", partial(run_links if kind == "links" else run_accept, server))]


def some_of(names: list[str], text: str) -> list[str]:
    for name in text.split(","):
        if name not in names:
            raise argparse.ArgumentTypeError(f"there is no '{name}'")
    return text.split(",")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prebuilt", type=Path, default=ROOT / "build", metavar="BUILDDIR")
    for option, names in [("kinds", KINDS), ("profiles", list(SERVERS)), ("benchmarks", BENCHMARKS),
                          ("faults", [fault.name.split(":")[0] for fault in FAULTS])]:
        parser.add_argument(f"--{option}", type=partial(some_of, names), default=names,
                            metavar="A,B", help="some of: " + " ".join(names))
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one run; 120")
    parser.add_argument("--budget", type=float, default=float("inf"),
                        help="seconds after which no further run starts")
    parser.add_argument("--list", action="store_true", help="print the runs, and start none")
    return parser.parse_args()


def run_line(title: str, judge: Callable[[Runner], str], options: argparse.Namespace) -> bool:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(options.prebuilt.resolve(), Path(folder), options.timeout)
        try:
            passed, text = True, judge(runner)
        except Failure as failure:
            passed, text = False, str(failure)
        except (OSError, ValueError, LookupError) as error:
            passed, text = False, f"its JSON cannot be read: {error!r}"
    details = "".join(f"    {each[:400]}\n" for each in runner.transcript.splitlines())
    sys.stdout.write(f"{'ok    ' if passed else 'FAILED'} {time.monotonic() - start:5.1f} s  "
                     f"{title}: {text[:160 if passed else 1200]}\n{'' if passed else details}")
    sys.stdout.flush()
    return passed


def main() -> int:
    options = read_options()
    lines = [(f"{kind} {name} {detail}".strip(), judge)
             for kind in options.kinds for name in options.profiles
             for detail, judge in lines_of(kind, SERVERS[name], options)]
    if not lines:
        print("matrix.py: these filters leave no run", file=sys.stderr)
        return 2
    if options.list:
        print("\n".join(title for title, _ in lines))
        return 0
    end = time.monotonic() + options.budget
    outcomes = [run_line(title, judge, options) for title, judge in lines if time.monotonic() < end]
    left = len(lines) - len(outcomes)
    print(f"{sum(outcomes)} passed, {outcomes.count(False)} failed, {left} not started in time")
    return 1 if not all(outcomes) else 3 if left else 0


if __name__ == "__main__":
    sys.exit(main())
