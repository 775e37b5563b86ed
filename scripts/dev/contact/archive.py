"""Writes the archive of scripts/first-contact, in the format "muster-first-contact".

docs/reference/tested-hardware.md describes the format.
"""
import gzip
import io
import json
import tarfile
import time
from pathlib import Path

from dev import summary
from dev.command import SCRIPTS
from dev.contact.redact import Redactor
from dev.contact.schedule import Step
from dev.contact.steps import Server

# Of a longer log, as with NCCL_DEBUG=TRACE, the archive has only the beginning and the end.
LOG_BYTES = 128 << 10

HOLDS = ("The results and logs of the steps. They give the models of the GPUs, CPUs and NICs; PCI "
         "addresses; the names of network interfaces; the versions of Muster, the driver, CUDA, "
         "NCCL, MPI and Linux; limits, process ids and times; and the names of the NCCL_, MUSTER_ "
         "and CUDA_ variables, with their values where those are numbers or NCCL's own words.")
REPLACED = ("HOST, USER, ADDRESS (IP, MAC or GUID), URL and PATH stand for what was there, and "
            "$NAME for the value of that variable. BUILD, SOURCE and ARCHIVE stand for Muster's "
            "folders. UUIDs are numbered from 1.")


def read_text(file: Path) -> str:
    size = file.stat().st_size
    if file.suffix != ".txt" or size <= LOG_BYTES:
        return file.read_text(errors="replace")
    # Only whole lines are kept, because half of a secret might not be recognised.
    with file.open("rb") as log:
        head = log.read(LOG_BYTES // 2).rpartition(b"\n")[0]
        log.seek(size - LOG_BYTES // 2)
        tail = log.read(LOG_BYTES // 2).partition(b"\n")[2]
    return (head + b"\n[lines were left out]\n" + tail).decode(errors="replace")


def write(path: Path, server: Server, steps: list[Step], stopped_by: str) -> None:
    redactor = Redactor({"ARCHIVE": server.folder, "BUILD": server.programs,
                         "SOURCE": SCRIPTS.parent})
    # Hidden files are scripts, or shadow files that a killed benchmark left.
    texts = {str(file.relative_to(server.folder)): redactor.file(file.name, read_text(file))
             for file in sorted(server.folder.rglob("[!.]*"))
             if file.is_file() and file.stat().st_size}
    index = {
        "format": "muster-first-contact",
        "version": 1,
        "time": time.strftime("%FT%TZ", time.gmtime()),
        "device": server.options.device,
        "gpus": server.gpus,
        "ranks": server.ranks,
        "measures_gpu_links": 0 < server.ranks <= server.gpus,
        "time_limit_s": server.options.seconds,
        "stopped_by": stopped_by or None,
        "holds": HOLDS,
        "replaced": REPLACED,
        "steps": [{"step": step.name, "outcome": step.outcome,
                   "reason": redactor.text(step.reason) or None, "seconds": round(step.seconds, 2),
                   "files": [name for name in texts if name.startswith(f"{step.name}/")]}
                  for step in steps],
    }
    # It has only figures, and names that this script made.
    summary.write(server.samples.summarize(), server.folder / "summary.csv")
    texts = {"index.json": json.dumps(index, indent=1) + "\n",
             "summary.csv": (server.folder / "summary.csv").read_text(), **texts}

    # In this way neither tar nor gzip saves a user's name or the archive's own.
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, text in texts.items():
            data = text.encode(errors="replace")
            entry = tarfile.TarInfo(f"first-contact/{name}")
            entry.size, entry.mtime = len(data), int(time.time())
            tar.addfile(entry, io.BytesIO(data))
    path.write_bytes(gzip.compress(content.getvalue(), compresslevel=6))
