"""What the commands that are written in Python share: options, exit statuses, and saving runs."""
import argparse
import csv
import os
import re
import subprocess
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterator, NoReturn, Optional, Sequence

from dev import summary
from dev.summary import Samples, Summary

SCRIPTS = Path(__file__).resolve().parent.parent
NAME = Path(sys.argv[0]).name


class UsageError(Exception):
    """Exit status 2."""


class RunError(Exception):
    """Exit status 3."""


def complain(text: object) -> None:
    print(f"{NAME}: {text}", file=sys.stderr)


def run_main(main: Callable[[], bool]) -> NoReturn:
    """Exits as the programs do: 0 if `main` returns true, and 1 only if it returns false."""
    # Numbers have a decimal point, and Open MPI runs as root, as under lib/common.sh.
    os.environ.update(LC_ALL="C", OMPI_ALLOW_RUN_AS_ROOT="1", OMPI_ALLOW_RUN_AS_ROOT_CONFIRM="1")
    try:
        sys.exit(0 if main() else 1)
    except (UsageError, RunError, OSError) as error:
        complain(error)
        sys.exit(2 if isinstance(error, UsageError) else 3)
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:
        traceback.print_exc()
        sys.exit(3)


def shell_command(function: str, *words: str) -> list[str]:
    """The command that calls a function of lib/, which gives its own reason if it fails."""
    code = 'set -e; . "$1/common.sh"; . "$1/packages.sh"; "${@:2}"'
    return ["bash", "-c", code, NAME, str(SCRIPTS / "lib"), function, *words]


def shell(function: str, *words: str) -> str:
    done = subprocess.run(shell_command(function, *words), stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        raise RunError(f"{function} failed")
    return done.stdout.strip()


def cores() -> int:
    return len(os.sched_getaffinity(0))


# ---- Options

class Parser(argparse.ArgumentParser):
    def __init__(self, text: Optional[str]) -> None:
        """`text` is the command's description, and its last paragraph gives the exit status."""
        description, _, epilog = (text or "").rpartition("\n\n")
        super().__init__(description=description, epilog=epilog, allow_abbrev=False,
                         formatter_class=argparse.RawDescriptionHelpFormatter)

    def add_prebuilt_option(self) -> None:
        self.add_argument("--prebuilt", type=Path, metavar="FOLDER",
                          help="uses the programs in that BUILDDIR, and builds nothing")

    def add_file_options(self, default_output: str) -> None:
        self.add_prebuilt_option()
        self.add_argument("--output", type=Path, metavar="FILE",
                          help=f"for the summary (default: BUILDDIR/{default_output}.csv)")
        self.add_argument("--report", type=Path, metavar="FILE",
                          help="prints the report of a saved summary, and runs nothing")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see --help")


def number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("[1-9][0-9]*", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(
                f"must be a whole number from {least} to {most}, not '{text}'")
        return int(text)
    return parse


def numbers(least: int, most: int) -> Callable[[str], list[int]]:
    return lambda text: list(dict.fromkeys(map(number(least, most), text.split(","))))


def names(known: Sequence[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if not set(text.split(",")) <= set(known):
            raise argparse.ArgumentTypeError(
                f"takes any of {' '.join(known)}, with commas between them; not '{text}'")
        return list(dict.fromkeys(text.split(",")))
    return parse


def find_programs(prebuilt: Optional[Path], needed: Sequence[str], *make_words: str) -> Path:
    """Returns their folder. Without `prebuilt`, it builds them."""
    folder = (prebuilt or Path(os.environ.get("BUILDDIR") or SCRIPTS.parent / "build")).resolve()
    make = ["make", "-C", str(SCRIPTS.parent), "--no-print-directory", f"-j{cores()}",
            f"BUILDDIR={folder}", *(word.format(folder=folder) for word in make_words)]
    if not prebuilt and subprocess.run(make, stdout=sys.stderr).returncode != 0:
        raise RunError("the build failed")
    for name in needed:
        if not os.access(folder / name, os.X_OK):
            raise UsageError(f"there is no program {folder / name}")
    return folder


# ---- Summaries

def create_partial(path: Path) -> Path:
    """Creates the file that will replace `path`, so that a bad path is refused before any run."""
    partial = Path(f"{path}.partial")
    try:
        if path.is_dir():
            raise IsADirectoryError
        partial.touch()
    except OSError:
        raise UsageError(f"cannot write '{path}'")
    return partial


def save_partial(samples: Samples, path: Path) -> None:
    """Keeps the runs so far, even if the script is killed later."""
    summary.write(samples.summarize(), create_partial(path), complete=False)


@contextmanager
def saving(path: Path, experiment: str) -> Iterator[Samples]:
    """Replaces the file only if the experiment ends without an error."""
    partial, samples = create_partial(path), Samples(experiment)
    try:
        yield samples
    except BaseException:
        save_partial(samples, path)
        complain(f"stopped; the runs so far are in {partial}")
        raise
    summary.write(samples.summarize(), partial)
    partial.replace(path)
    complain(f"the runs are in {path}")


@contextmanager
def reporting(path: Path, *experiments: str) -> Iterator[Summary]:
    """A figure that the report finds damaged or missing becomes a RunError."""
    try:
        with path.open(errors="replace") as file:
            header, first = file.readline(1000).rstrip(), file.readline(1000).rstrip()
    except OSError:
        raise UsageError(f"cannot read '{path}'")
    if not (re.fullmatch("measurement,.*,note", header)
            and re.fullmatch(f"experiment,+({'|'.join(experiments)})", first)):
        raise UsageError(f"'{path}' was not saved by {experiments[0].split()[0]}")
    try:
        yield summary.read(path)
    except (ValueError, LookupError, csv.Error) as error:
        raise RunError(f"cannot report '{path}': {error}")
