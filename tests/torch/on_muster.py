"""Checks that Muster did the work: only its engine counts operations in a flight record."""
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np


def operations():
    """How many operations this process has run on Muster."""
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    count = 0
    for record in (path for path in mapped if path.endswith(".flight")):
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(record, folder)
            report = subprocess.run([os.environ["TEST_MUSTER"], "analyze", "--json", folder],
                                    stdout=subprocess.PIPE, check=False).stdout
        count += sum(comm["operations"] for comm in json.loads(report)["communicators"])
    return count


def check(name, run, wanted):
    """Requires that run() returns the wanted values, and that it runs an operation on Muster."""
    before = operations()
    np.testing.assert_array_equal(run(), wanted, err_msg=name)
    assert operations() > before, f"{name} did not run on Muster"
    sys.stdout.write(f"{name} is right, through Muster\n")


def inputs(ranks, count):
    """A row for each rank. No two rows agree anywhere, and all sums are exact."""
    return (np.arange(count) % 251 + 256 * np.arange(ranks)[:, None]).astype(np.float32)
