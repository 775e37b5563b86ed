#!/usr/bin/env python3
"""check_multimem.py NVCC PTX_FILE...

Checks that each type and operator compiles to its multimem instructions, that the real kernels
hold all of those instructions, and that ptxas takes them for every generation that has a switch.
"""
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def intended() -> set[str]:
    """The name, reduction and store of each probe that does anything."""
    probes = {"FLOAT_SUM add.v4.f32 v4.f32", "DOUBLE_SUM add.f64 b64"}
    for name, kind in ("INT32", "s32"), ("INT64", "s64"), ("UINT32", "u32"), ("UINT64", "u64"):
        probes.add(f"{name}_SUM add.u{kind[1:]} b{kind[1:]}")
        probes.update(f"{name}_{op.upper()} {op}.{kind} b{kind[1:]}" for op in ("min", "max"))
    for name, pair in ("HALF", "f16x2"), ("BFLOAT16", "bf16x2"):
        probes.add(f"{name}_SUM add.acc::f32.v4.{pair} v4.f32")
        probes.update(f"{name}_{op.upper()} {op}.v4.{pair} v4.f32" for op in ("min", "max"))
    return probes


def compiled(ptx: str) -> set[str]:
    probes = set()
    for kernel in ptx.split(".entry probe_")[1:]:
        found = [re.sub(r"^multimem\.(ld_reduce|st)\.relaxed\.sys\.global\.", "", opcode)
                 for opcode in re.findall(r"^\s*((?:multimem|trap)\S*)", kernel, re.MULTILINE)]
        if found:
            probes.add(" ".join([kernel.partition("(")[0], *found]))
    return probes


def opcodes(ptx: str) -> set[str]:
    return set(re.findall(r"multimem\.[a-z_]+\.\S+", ptx))


def are_equal(what: str, wanted: set[str], found: set[str]) -> bool:
    for each in sorted(wanted ^ found):
        print(f"{what} {'lack' if each in wanted else 'should not have'} {each}")
    return wanted == found


def main(nvcc: str, *files: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder, "probe.ptx")
        subprocess.check_call([nvcc, "-std=c++17", f"-I{ROOT}/include", f"-I{ROOT}/src",
                               "-arch=compute_90", "-ptx", "-o", str(probe),
                               f"{ROOT}/tests/scripts/multimem_probe.cu"])
        # CUDA knows sm_100 from 12.8.
        known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
        for gpu in {"sm_90", "sm_100"}.intersection(known):
            subprocess.check_call([nvcc, f"-arch={gpu}", "-cubin", str(probe),
                                   "-o", f"{folder}/probe.cubin"])
        ptx = probe.read_text("utf-8")
    real = {opcode for file in files for opcode in opcodes(Path(file).read_text("utf-8"))}
    return all([are_equal("the probes", intended(), compiled(ptx)),
                are_equal("the kernels", opcodes(ptx), real)])


sys.exit(not main(*sys.argv[1:]))
