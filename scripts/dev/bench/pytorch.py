"""Starts torch_job.py once on each library, and reads the figures that it prints."""
import importlib.util
import json
import os
import re
import sys
import tempfile
from functools import partial
from pathlib import Path

from dev.bench.jobs import JobError, Setup, note_once, run_each, run_program
from dev.command import RunError
from dev.summary import Key, Samples

LIBRARY, PLUGIN = "libmuster-nccl.so", "libnccl-profiler-muster.so"
JOB = Path(__file__).with_name("torch_job.py")

# The first error is usually the cause, and the last lines show where the other ranks were.
FIRST_LINES, LAST_LINES = 70, 30


def require() -> None:
    if not importlib.util.find_spec("torch"):
        raise RunError(f"there is no PyTorch for {sys.executable}")


def read_log(samples: Samples, log: str, gemm_rows: list[int]) -> list[str]:
    """Returns the lines that hold no result."""
    others = []
    for line in log.splitlines():
        # Another rank may have left a part of a line before it.
        found = re.search(r'\{"(measurement|note|gemm_rows)".*\}$', line)
        if not found:
            others.append(line)
            continue
        fields = json.loads(found[0])
        if "note" in fields:
            note_once(samples, fields["note"], fields["text"])
        elif "gemm_rows" in fields:
            gemm_rows.append(fields["gemm_rows"])
        else:
            values = fields.pop("values")
            for value in values:
                samples.add(Key(**fields), value)
    return others


def run_job(setup: Setup, samples: Samples, ranks: int, parts: list[str], gemm_rows: list[int],
            library: str) -> None:
    """The job checks its results, and that `library` did the work."""
    preload = (setup.programs / LIBRARY if library == "muster"
               else os.environ.get("MUSTER_NCCL_LIB", ""))
    command = ["mpirun", "--oversubscribe", "--bind-to", "none", "-np", str(ranks),
               "env", f"LD_PRELOAD={preload}", "python3", str(JOB), library, *parts,
               *(["--plugin", str(setup.programs / PLUGIN)] if library == "profiled" else []),
               "--runs", str(setup.runs), "--gemm-rows", *map(str, gemm_rows)]
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log.txt")
        try:
            run_program(command, setup.timeout, f"PyTorch with {ranks} ranks, {library}",
                        log.parent)
        except JobError:
            others = read_log(samples, log.read_text(errors="replace"), gemm_rows)
            print(*others[:FIRST_LINES], *others[FIRST_LINES:][-LAST_LINES:], sep="\n",
                  file=sys.stderr)
            raise
        for line in read_log(samples, log.read_text(errors="replace"), gemm_rows):
            if " WARN " in line:
                print(line, file=sys.stderr)


def measure(setup: Setup, samples: Samples, parts: list[str]) -> None:
    for ranks in setup.rank_counts:
        # NCCL's job chooses the sizes of the GEMMs, and Muster's job is given the same.
        gemm_rows: list[int] = []
        jobs = [([part for part in parts if part != "profiler"], ("nccl", "muster")),
                ([part for part in parts if part == "profiler"], ("nccl", "profiled"))]
        run_each([partial(run_job, setup, samples, ranks, own, gemm_rows, library)
                  for own, libraries in jobs if own for library in libraries],
                 ranks, setup.gpus, samples)
