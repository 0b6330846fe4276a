"""Time `interp records` on a large synthetic cohort in each kind of file, and take its peak memory."""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STUDY = """
[cohort]
tables = ["{name}"]
id = "id"
label = "status"
positive = [1]
negative = [0]
codebook = "codebook.json"
[task]
positive = "Case"
negative = "Control"
"""
FILES = (
    "plain.csv",
    "german.csv",
    "distinct.csv",
    "packed.csv.gz",
    "table.parquet",
    "table.sav",
    "table.xpt",
    "table.xlsx",
)


def write_table(path, patients, variables):
    """Half the variables are coded answers and half are measurements, with a missing code in 5% of the cells.

    In distinct.csv, all are measurements with hardly two values alike.
    """
    import numpy as np
    import pandas as pd
    import pyreadstat

    random = np.random.default_rng(0)
    columns = {"id": [f"{number:06d}" for number in range(patients)], "status": random.integers(0, 2, patients)}
    codebook = {}
    for number in range(variables):
        entry = codebook[f"v{number}"] = {"LongName": f"Synthetic variable number {number}", "Missing": [-99]}
        if path.stem == "distinct" or number % 2:
            values = random.normal(100, 15, patients).round(6 if path.stem == "distinct" else number % 3)
            entry["Units"] = "units"
        else:
            values = random.integers(1, 6, patients)
            entry["Levels"] = dict(zip("12345", ("never", "rarely", "sometimes", "often", "always"), strict=True))
        columns[f"v{number}"] = np.where(random.random(patients) < 0.05, -99, values)
    path.with_name("codebook.json").write_text(json.dumps(codebook))
    table = pd.DataFrame(columns)
    if path.stem == "german":
        table.to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n")
    elif path.suffix in (".sav", ".xpt"):
        (pyreadstat.write_sav if path.suffix == ".sav" else pyreadstat.write_xport)(table, path)
    else:
        {".parquet": table.to_parquet, ".xlsx": table.to_excel}.get(path.suffix, table.to_csv)(path, index=False)


def write_oversized(path):
    """Past the limit in bytes, in bytes once unpacked, or in cells alone."""
    row = b"1," * 999 + b"1\n"
    header = ",".join(["id", "status", *(f"v{number}" for number in range(998))]).encode() + b"\n"
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
        file.write(header)
        for _ in range(60_000 if path.stem == "cells" else 500_000):
            file.write(row)


def records(table):
    study, out = table.with_name("study.toml"), table.with_name("records.jsonl")
    study.write_text(STUDY.format(name=table.name))
    start = time.perf_counter()
    command = [sys.executable, "-m", "interp", "records", study, "--out", out]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read().strip().replace(f"{table.parent}{os.sep}", "")
        peak = os.wait4(process.pid, 0)[2].ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    result = {"seconds": round(time.perf_counter() - start, 1), "peak_mb": round(peak), "said": said}
    for name, path in (("file_mb", table), ("records_mb", out)):
        if path.exists():
            result[name] = round(path.stat().st_size / 2**20)
            path.unlink()
    print(table.name, result, file=sys.stderr)
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--patients", type=int, default=20_000)
    parser.add_argument("--variables", type=int, default=500)
    parser.add_argument("--files", nargs="*", default=FILES)
    parser.add_argument("--write", type=Path, help="only write this table")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results") / "benchmark_cohort.json")
    args = parser.parse_args()
    if args.write:
        write_table(args.write, args.patients, args.variables)
        return
    results = {"synthetic": True, "patients": args.patients, "variables": args.variables, "cores": os.cpu_count()}
    with tempfile.TemporaryDirectory() as folder:
        for table in (Path(folder) / name for name in args.files):
            # A child inherits its parent's peak memory, so this process must stay small.
            subprocess.run([sys.executable, __file__, *sys.argv[1:], "--write", table], check=True)
            results[table.name] = records(table)
        for table in (Path(folder) / name for name in ("bytes.csv", "unpacked.csv.gz", "cells.csv")):
            write_oversized(table)
            results[table.name] = records(table)
    args.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
