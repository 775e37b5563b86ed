#!/usr/bin/env python3
"""check_ptx.py PTX_FILE...: checks that the kernels order memory at system scope.

A narrower scope passes every test on one GPU, and fails between two. Atomics are not judged, since
they are all in a rank's own memory.
"""
import re
import sys
from collections import Counter
from typing import Iterator

# The first pattern that an opcode matches gives its kind. Other opcodes need no scope.
KINDS = {
    "multicast access": r"multimem\.",
    # Those left out order a block's own copy engine and barriers, or aliases, and have no scope.
    "fence": r"(fence|membar)\.(?!proxy\.async|mbarrier_init|proxy\.alias$)",
    "ordered store": r"st.*\.(relaxed|release)\.",
    "relaxed load": r"ld.*\.relaxed\.",
    "acquiring load": r"ld.*\.acquire\.",
}


def list_opcodes(files: list[str]) -> Iterator[tuple[str, str, str]]:
    """The place of its kernel, its own place, and the opcode of each access or fence."""
    opcodes = re.compile(r"(?<![^\s;{}])(?:ld|st|fence|membar|multimem)\.[^\s;{}]*")
    for file in files:
        kernel = file
        with open(file, encoding="utf-8") as lines:
            for number, line in enumerate(lines, 1):
                if ".entry " in line:
                    kernel = f"{file}:{number}"
                for opcode in opcodes.findall(line.partition("//")[0]):
                    yield kernel, f"{file}:{number}", opcode


def list_problems(files: list[str]) -> Iterator[str]:
    seen, multicasting = {"multicast access"}, set()
    alias_fences: Counter[str] = Counter()
    for kernel, place, opcode in list_opcodes(files):
        if re.match(r"ld\.(.*\.)?nc\.", opcode):
            yield f"{place}: {opcode} may return stale data of a peer"
        alias_fences[kernel] += opcode == "fence.proxy.alias"
        kind = next((kind for kind, pattern in KINDS.items() if re.match(pattern, opcode)), None)
        if kind == "multicast access":
            multicasting.add(kernel)
        if kind and "sys" in opcode.split("."):
            seen.add(kind)
        elif kind:
            yield f"{place}: {opcode} lacks system scope"
    yield from (f"there is no {kind} with system scope" for kind in KINDS if kind not in seen)
    yield from (f"{kernel}: this kernel multicasts without an alias fence at each barrier"
                for kernel in sorted(multicasting) if alias_fences[kernel] < 2)


problems = list(list_problems(sys.argv[1:]))
sys.stdout.writelines(problem + "\n" for problem in problems)
sys.exit(bool(problems))
