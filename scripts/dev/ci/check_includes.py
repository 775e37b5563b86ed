#!/usr/bin/env python3
"""check_includes.py docs/internals/architecture.md FILE...

Checks the files' includes against the page's table of folders.
"""
import re
import sys
from pathlib import Path
from typing import Iterator


def read_table(page: str) -> dict[str, list[str]]:
    """What each folder may include."""
    table = re.findall(r"^\| Folder .*\n((?:\|.*\n)*)", Path(page).read_text("utf-8"), re.MULTILINE)
    rows = [line.split("|") for line in "".join(table).splitlines() if line.startswith("| `")]
    return {re.sub("[` ]|src/|include/", "", cells[1]): re.sub("[`,]", "", cells[3]).split()
            for cells in rows}


def is_within(path: str, place: str) -> bool:
    return path == place or path.startswith(place + "/")


def list_problems(file: str, table: dict[str, list[str]], page: str) -> Iterator[str]:
    path = re.sub("^(src|include)/", "", file)
    folder = max((each for each in table if is_within(path, each)), key=len, default=None)
    if folder is None:
        yield f"{file}:1: its folder is not in the table of {page}"
        return
    for number, line in enumerate(Path(file).read_text("utf-8").splitlines(), 1):
        for header in re.findall('^ *# *include *"([^"]*)"', line):
            if ".." in header.split("/"):
                yield f"{file}:{number}: name {header} from the top of src"
            elif not any(is_within(header, each) for each in [folder, "muster.h", *table[folder]]):
                yield f"{file}:{number}: {folder} may not include {header}; see {page}"


def main(page: str, *files: str) -> bool:
    table = read_table(page)
    problems = [problem for file in files for problem in list_problems(file, table, page)]
    sys.stdout.writelines(problem + "\n" for problem in problems)
    return not problems


sys.exit(not main(*sys.argv[1:]))
