"""What scripts/first-contact runs, in the order of importance."""
import json
import shlex
import shutil
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Optional

from dev.bench import collectives
from dev.bench.configurations import (CHOOSING, LAST_LL_SIZE, Forced, list_forced, list_launchers,
                                      list_sweeps)
from dev.bench.curves import size_name
from dev.bench.jobs import (GIB, KIB, MIB, JobError, Launcher, Setup, Sweep, TimeLimitError,
                            mps_if_shared, run_program)
from dev.command import SCRIPTS, shell_command
from dev.contact.schedule import NotApplicable, Phase, Skipped, Step
from dev.summary import Key, Samples

# These tests spread their ranks over all GPUs. None expects a certain method, as the choice depends
# on the links.
GPU_TESTS = [
    "gpu_perf/wrong_data_is_found_and_located",
    "gpu_perf/eight_ranks_reduce_every_type_with_every_operator",
    "gpu_property/every_collective_is_exact_in_each_of_its_algorithms",
    "gpu_engine/groups_of_large_repeated_and_many_messages_arrive",
    "gpu_graph/replays_are_exact_between_plain_launches",
    "gpu_property/every_type_and_operator_is_exact_in_every_kernel",
    "gpu_engine_failure/a_timeout_names_the_absent_rank",
    "gpu_perf/without_peer_access_links_use_host_memory",
    "gpu_perf/sendrecv_moves_every_size",
    "gpu_fifo_sequence/mixed_calls_and_sizes_stay_exact",
    "gpu_property/random_calls_are_exact_under_every_algorithm_and_protocol",
]
CPU_TESTS = ["fixed_shape/small_calls_of_every_kind_are_exact"]

GPU_FIELDS = "name,driver_version,memory.total,clocks.max.sm,power.limit,mig.mode.current"

DUMP = "topology/topology.xml"


def run_into(file: Path, command: list[str], seconds: float) -> str:
    """Only stdout goes to the file, so that a warning does not damage its JSON."""
    run_program(["sh", "-c", 'exec "$@" >"$0"', str(file), *command], seconds, file.name,
                file.parent)
    return file.read_text(errors="replace").strip()


def write_json(file: Path, value: Any) -> None:
    file.write_text(json.dumps(value, indent=1))


class Server:
    """Each method that takes a folder and seconds is the action of a step."""

    def __init__(self, options: Namespace, programs: Path, folder: Path) -> None:
        self.options, self.programs, self.folder = options, programs, folder
        self.on_gpus: bool = options.device == "gpu"
        self.gpus = self.ranks = 0  # no ranks if no job can run
        self.choosing = [name for name in CHOOSING if name in options.benchmark]
        self.samples = Samples("first-contact")
        self.facts: Optional[Any] = None  # the key "muster" of a job with the default settings
        self.muster = str(programs / "muster")
        # A program that ends a stall by its own -T gives a diagnosis.
        self.job_options = ["-T", str(max(10, options.seconds // 10))]
        self.device = ["--device", options.device] + ["--oversubscribe"] * options.oversubscribe

    # ---- Describing the server

    def choose_ranks(self, folder: Path, seconds: float) -> None:
        if not self.on_gpus:
            self.ranks = self.options.ranks or 2
            return
        self.gpus = int(run_into(folder / "gpus.txt", shell_command("count_gpus"), seconds))
        ranks = self.options.ranks or max(self.gpus, 8 if self.options.oversubscribe else 2)
        if not self.gpus:
            raise JobError("nvidia-smi shows no GPU; --device cpu tries out this script", "")
        if ranks > self.gpus and not self.options.oversubscribe:
            raise JobError(f"{ranks} ranks need {ranks} GPUs, but it sees {self.gpus}; "
                           "--oversubscribe lets ranks share them", "")
        self.ranks = ranks

    def save_versions(self, folder: Path, seconds: float) -> None:
        """A version is null where its program is missing, or the source is no git repository."""
        commands = {
            "muster": [str(self.programs / "all_reduce_perf"), "--version"],
            "commit": ["git", "-C", str(SCRIPTS), "describe", "--always", "--dirty", "--exclude=*"],
            "kernel": ["uname", "-srm"],
            "system": ["sed", "-n", "s/^PRETTY_NAME=//p", "/etc/os-release"],
            "cpu": ["sh", "-c", "lscpu | sed -n 's/^Model name: *//p'"],
            "mpi": ["sh", "-c", "mpirun --version | grep -m 1 ."],
        }
        if self.on_gpus:
            commands["gpus"] = ["nvidia-smi", f"--query-gpu={GPU_FIELDS}", "--format=csv"]
        versions: dict[str, Optional[str]] = dict.fromkeys(commands)
        end = time.monotonic() + seconds
        try:
            for name, words in commands.items():
                try:
                    versions[name] = run_program(words, max(0, end - time.monotonic()), name,
                                                 folder).strip()
                except TimeLimitError:
                    raise TimeLimitError(f"{words[0]} did not answer in time", name)
                except JobError:
                    pass
        finally:
            write_json(folder / "versions.json", versions)
            (folder / "log.txt").unlink(missing_ok=True)

    def dump_topology(self, folder: Path, seconds: float) -> None:
        """A job in host memory also dumps the GPUs, and does so even if CUDA is broken."""
        run_program(["env", f"NCCL_TOPO_DUMP_FILE={self.folder / DUMP}",
                     str(self.programs / "all_reduce_perf"), *"--device cpu -b 8 -e 8".split()],
                    seconds, "the dump", folder)

    def run_subcommand(self, words: list[str], folder: Path, seconds: float) -> None:
        file = folder / f"{words[0]}.json"
        try:
            run_into(file, [self.muster, *words, "--json"], seconds)
        except JobError as error:
            with suppress(ValueError, LookupError, OSError):
                # Every finding of links is a fault.
                faults = [finding.get("text") or f"{finding['check']}: {finding['evidence']}"
                          for finding in json.loads(file.read_bytes())["findings"]
                          if finding.get("outcome", "fault") == "fault"]
                error.reason += f": {faults[0]}"
            raise

    def measure_copies(self, folder: Path, seconds: float) -> None:
        if not self.on_gpus:
            raise NotApplicable("the model has no such rate for host memory")
        run_program([str(self.programs / "copy_rate"), "gpu"], seconds, "copy_rate", folder)

    # ---- Tests

    def run_main_command(self, folder: Path, seconds: float) -> None:
        last = "64K" if not self.on_gpus else "1G" if self.ranks > self.gpus else "8G"
        file = folder / "all_reduce.json"
        run_program([str(self.programs / "all_reduce_perf"), "-b", "8", "-e", last, "-f", "2",
                     "-g", str(self.ranks), *self.device, *self.job_options, "-J", str(file)],
                    seconds, "all_reduce_perf", folder)
        self.facts = json.loads(file.read_bytes())["muster"]

    def run_test(self, name: str, folder: Path, seconds: float) -> None:
        program = self.programs / "muster_tests"
        if not program.exists():
            raise Skipped("there is no muster_tests; install libcriterion-dev, and run make tests")
        text = run_program(["env", "TALLY=/dev/null", str(SCRIPTS / "dev/ci/run-test"), "test",
                            name, str(program)], seconds, name, folder)
        results = {line.split(" ")[0]: line for line in text.splitlines()}
        if "skipped" in results:
            raise Skipped(results["skipped"].partition(f"{name}:")[2].strip())
        if "passed" not in results:
            raise JobError("it did not pass; log.txt in its folder says why", name)

    # ---- Sweeps

    def setup(self) -> Setup:
        thorough = self.options.seconds >= 300
        return Setup(self.programs, self.gpus, False, [], [], [], [self.ranks],
                     runs=3 if thorough else 1, iterations=None if self.on_gpus else 2,
                     factor=2 if thorough and self.on_gpus else 8, timeout=0)

    def list_sweeps(self, benchmarks: list[str], last: int = GIB) -> list[Sweep]:
        setup, last = self.setup(), min(last, GIB if self.on_gpus else 32 * KIB)
        sweeps = [Sweep(name, [size for size in sweep.sizes if size <= last],
                        [*sweep.options, "-N", str(setup.runs)])
                  for name in benchmarks for sweep in list_sweeps(setup, name, "float", "stream")]
        return [sweep for sweep in sweeps if sweep.sizes]

    def run_series(self, launcher: Launcher, sweeps: list[Sweep], folder: Path,
                   seconds: float) -> None:
        if not shutil.which("mpirun"):
            raise Skipped("there is no mpirun; install the package openmpi-bin")
        # The first sweep gives the buffers their size. A degraded job would end after that sweep.
        first = Sweep("all_reduce", [max(sweep.sizes[-1] for sweep in sweeps)], ["-n", "1"])
        launcher = replace(launcher,
                           options=[*launcher.options, *self.job_options, "--allow_degraded"])
        try:
            results = launcher.run(self.programs / "perf_series", [first, *sweeps], seconds, folder)
        except JobError:
            if "cannot load NCCL" in (folder / "log.txt").read_text(errors="replace"):
                raise Skipped("NCCL is not installed, or cannot be loaded; set MUSTER_NCCL_LIB to "
                              "the path of libnccl.so.2")
            raise
        for sweep, result in zip(sweeps, results[1:]):
            key = Key("time_us", sweep.benchmark, launcher.ranks, configuration=launcher.name)
            collectives.add_rows(self.samples, key, sweep, result)
        facts = results[0]["muster"]  # only the first sweep has the job's records
        if launcher.name == "muster-registered":
            self.facts = facts
        for fallback in facts["fallbacks"]:
            if fallback["degrades"]:
                raise JobError(f"it ran, but was degraded: {fallback['text']}", launcher.name)

    def require_links(self, forced: Forced) -> None:
        """If no job has told which links there are, the engine's own refusal will say why."""
        if self.facts is None:
            return
        transports = {transport["kind"] for transport in self.facts["transports"]}
        if forced.protocol == "LL128" and not transports <= {"nvlink", "nvls", "same_gpu"}:
            raise NotApplicable("LL128 needs NVLink between all GPUs")
        if forced.algorithm == "NVLS" and "nvls" not in transports:
            for fallback in self.facts["fallbacks"]:
                if fallback["kind"] in ("no_nvls", "nvls_test_failed"):
                    raise Skipped(fallback["text"])
            raise NotApplicable("these ranks have no NVLS")

    def launcher(self, name: str, buffers: str, variables: list[str], ranks: int = 0) -> Launcher:
        [base] = [launcher for launcher in list_launchers(self.setup(), ranks or self.ranks)
                  if launcher.name == f"muster-{buffers}"]
        return replace(base, name=name, command=["env", *variables, *base.command])

    def list_forced(self) -> dict[Forced, list[Sweep]]:
        """One job runs all collectives that have the method."""
        sweeps: dict[Forced, list[Sweep]] = {}
        for name in self.choosing:
            for forced in list_forced(name, self.ranks, nvlink=True):
                last = LAST_LL_SIZE if forced.protocol == "LL" else GIB
                sweeps.setdefault(forced, []).extend(self.list_sweeps([name], last))
        return sweeps

    def run_forced(self, forced: Forced, sweeps: list[Sweep], folder: Path, seconds: float) -> None:
        self.require_links(forced)
        launcher = self.launcher("-".join(forced), forced.buffers, variables_of(forced))
        self.run_series(launcher, sweeps, folder, seconds)

    def list_comparisons(self) -> list[Step]:
        sweeps = self.list_sweeps([name for name in self.options.benchmark
                                   if name != "hypercube" or not self.ranks & (self.ranks - 1)])
        return [Step(f"compare/{launcher.name}", partial(self.run_series, launcher, sweeps))
                for launcher in list_launchers(self.setup(), self.ranks)]

    def list_variations(self) -> list[Step]:
        """Two ranks tell a hop's cost from a peer's. Few channels show what one channel moves."""
        if self.ranks > self.gpus:
            return []
        launchers = []
        for buffers in "registered", "plain":
            if self.ranks > 2:
                launchers.append(self.launcher(f"{buffers}-2-ranks", buffers, [], ranks=2))
            launchers.append(self.launcher(f"{buffers}-8-channels", buffers,
                                           ["NCCL_MAX_NCHANNELS=8"]))
        sweeps = self.list_sweeps(["all_reduce"])
        return [Step(f"varied/{launcher.name}", partial(self.run_series, launcher, sweeps))
                for launcher in launchers]

    # ---- Predictions

    def predict(self, folder: Path, seconds: float) -> None:
        """Reading the dump is much quicker than asking NVML for each prediction."""
        if self.on_gpus and not (self.folder / DUMP).exists():
            raise Skipped("it needs the dump of the topology")
        where = (["--topo", str(self.folder / DUMP), "-g", str(min(self.ranks, self.gpus))]
                 if self.on_gpus else ["--server", "hgx-h100"])
        cases = [(Forced(buffers, "", ""), name)
                 for buffers in ("registered", "plain") for name in self.choosing]
        cases += [(forced, name) for name in self.choosing
                  for forced in list_forced(name, min(self.ranks, self.gpus), nvlink=True)]
        # One shell runs them all. A method that this server lacks is refused, and has no file.
        script = []
        for forced, name in cases if self.on_gpus else cases[:1]:
            for size in 4 * KIB, 2 * MIB, GIB:
                words = ["env", *variables_of(forced), self.muster, "plan", name, *where, "--json",
                         "--size", str(size), *["--plain"] * (forced.buffers == "plain")]
                file = folder / f"{'-'.join(filter(None, forced))}-{name}-{size}.json"
                script.append(f"{shlex.join(words)} >{shlex.quote(str(file))}"
                              + " || [ $? = 2 ]" * bool(forced.algorithm))
        (folder / ".script").write_text("\n".join(script))
        run_program(["sh", "-e", str(folder / ".script")], seconds, "muster plan", folder)

    # ---- The whole

    def list_phases(self) -> list[Phase]:
        describing = [Step("versions", self.save_versions), Step("topology", self.dump_topology),
                      Step("topo", partial(self.run_subcommand, ["topo"])),
                      Step("doctor", partial(self.run_subcommand, ["doctor", *self.job_options]))]
        if not self.ranks:
            return [Phase(1, describing)]
        links = ["links", "-g", str(self.ranks), *self.device, *self.job_options]
        links += ["--quick"] * (self.options.seconds < 300 or self.ranks > self.gpus)
        tests = GPU_TESTS if self.on_gpus else CPU_TESTS
        forced = [Step(f"forced/{'-'.join(forced)}", partial(self.run_forced, forced, sweeps))
                  for forced, sweeps in self.list_forced().items()]
        mps = partial(mps_if_shared, self.ranks, self.gpus)
        return [
            Phase(0.2, [*describing, Step("plan", self.predict),
                        Step("main-command", self.run_main_command),
                        Step("copy-rate", self.measure_copies),
                        Step("links", partial(self.run_subcommand, links))]),
            Phase(0.4, [Step(f"tests/{name}", partial(self.run_test, name)) for name in tests]),
            Phase(0.65, self.list_comparisons(), mps),
            Phase(1, forced + self.list_variations(), mps),
        ]

    def print_comparison(self) -> None:
        figures = self.samples.summarize().figures
        names = [launcher.name for launcher in list_launchers(self.setup(), self.ranks or 2)]
        times: dict[tuple[str, int], dict[str, float]] = {}
        for key, figure in figures.items():
            if key.configuration in names and not key.in_place:
                times.setdefault((key.benchmark, key.size), {})[key.configuration] = figure.median
        if not times:
            return
        print(f"\nTimes in us, out of place, with {self.ranks} ranks"
              + ("" if self.ranks <= self.gpus else "; they measure memory, and no GPU link"))
        print(" " * 23, *(f"{name:>20}" for name in names))
        last = max(size for _, size in times)
        for (benchmark, size), row in times.items():
            if size in (4 * KIB, 2 * MIB, last):
                print(f"{benchmark:15}{size_name(size):>8}",
                      *(f"{row[name]:20.2f}" if name in row else f"{'-':>20}" for name in names))


def variables_of(forced: Forced) -> list[str]:
    """Where nothing is forced, the user's own settings apply."""
    variables = [f"NCCL_ALGO={forced.algorithm}", f"NCCL_PROTO={forced.protocol}"]
    return variables if forced.algorithm else []
