"""Runs a shell script in a test bed, and reads the JSON objects that it prints with json.sh."""
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, Iterator

from dev.command import SCRIPTS, RunError


def launcher(transport: str, hosts: int, rails: int, seconds: int, programs: Path) -> list[str]:
    """The guest of `verbs` always has two hosts on two rails, and only it has a time limit."""
    if transport == "tcp":
        return [str(SCRIPTS / "netns-bed"), "-n", str(hosts), "-r", str(rails), "run"]
    if transport == "gpu" or os.environ.get("RXE_VM"):
        return []
    settings = [f"{name}={value}" for name, value in os.environ.items()
                if name.startswith(("NCCL_", "MUSTER_"))]
    return ["env", f"BUILDDIR={os.environ.get('BUILDDIR') or programs}",
            f"RXE_VM_TIMEOUT={seconds}", str(SCRIPTS / "rxe-vm"), "env", *settings]


def run_script(bed: list[str], script: str, *words: object) -> Iterator[Any]:
    return read_objects([*bed, SCRIPTS / "dev" / script, *words], script)


def read_objects(command: list[object], script: str) -> Iterator[Any]:
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, encoding="utf-8",
                          errors="replace") as process:
        for line in process.stdout or ():
            if not line.startswith("{"):
                sys.stderr.write(line)  # the guest's stderr arrives on stdout
                continue
            try:
                yield json.loads(line, strict=False)
            except json.JSONDecodeError as error:
                raise RunError(f"{script} printed bad JSON ({error}): {line[:200]}")
    if process.returncode != 0:
        raise RunError(f"{script} exited with status {process.returncode}")
