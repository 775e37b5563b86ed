#!/usr/bin/env python3
"""check_sweep.py FILE RANKS ROWS: checks that a benchmark's JSON has that many verified rows."""
import json
import sys
from pathlib import Path

result = json.loads(Path(sys.argv[1]).read_bytes())
ranks = result["muster"]["config"]["ranks"]
rows = sum(row["out_of_place"]["nwrong"] == 0 == row["in_place"]["nwrong"]
           for row in result["results"])
if [str(ranks), str(rows)] != sys.argv[2:]:
    sys.exit(f"{ranks} ranks verified {rows} rows")
