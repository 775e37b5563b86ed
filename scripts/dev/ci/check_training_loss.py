#!/usr/bin/env python3
"""check_losses.py FILE ROUNDS: checks that training lowers the loss, alike on NCCL and on Muster.

Each line of the file has the library, the kind of training, and its first and last loss.
"""
import sys
from pathlib import Path

lines = Path(sys.argv[1]).read_text("utf-8").splitlines()
if len(lines) != 4 * int(sys.argv[2]):
    sys.exit(f"there are {len(lines)} results, and each round should give 4")
with_nccl = {}
for line in lines:
    library, kind, first, last = line.split()[:4]
    if library == "nccl":
        with_nccl[kind] = float(last)
    if not float(last) < 0.9 * float(first):
        sys.exit(f"the loss did not fall by a tenth: {line}")
    if not abs(float(last) - with_nccl[kind]) <= 1e-4 * float(last):
        sys.exit(f"the loss differs from NCCL's: {line}")
