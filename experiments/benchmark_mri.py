"""Time `interp mri` on real scans, as whole commands, and take its peak memory.

The scans are every T1 below --data, which is $INTERP_TEST_DATA by default. Pinning to one core needs Linux.
"""

import argparse
import gzip
import json
import os
import struct
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def mri(scans, folder, store, cores):
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    out = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "interp", "mri", *scans, "--out", out, "--store", folder / store]
    start = time.perf_counter()
    process = subprocess.Popen(
        command,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: os.sched_setaffinity(0, allowed),
    )
    peak = os.wait4(process.pid, 0)[2].ru_maxrss / 2**10
    seconds, summary = time.perf_counter() - start, json.loads((out / "summary.json").read_text())
    result = {"seconds": round(seconds, 1), **{name: summary[name] for name in ("passed", "unreadable")}}
    result |= {"peak_mb": round(peak)} if cores == 1 else {}
    print(store, result, file=sys.stderr)
    return result


def bad_files(scan, folder):
    packed = scan.read_bytes()
    header = gzip.decompress(packed)[:352]
    contents = {
        "truncated": packed[: len(packed) // 2],
        "absurd": gzip.compress(header[:42] + struct.pack("<3h", 30000, 30000, 30000) + header[48:]),
    }
    for name, data in contents.items():
        (folder / f"{name}.nii.gz").write_bytes(data)
        yield name, folder / f"{name}.nii.gz"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("INTERP_TEST_DATA"))
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results") / "benchmark_mri.json")
    args = parser.parse_args()
    if args.data is None or not (scans := sorted(args.data.glob("**/*_T1w.nii.gz"))):
        sys.exit("This benchmark needs real scans: name their folder with --data.")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        results = {
            "each_alone_on_one_core": [mri([scan], folder, f"alone{at}", 1) for at, scan in enumerate(scans)],
            "all_on_one_core": mri(scans, folder, "one", 1),
            "all_on_two_cores": mri(scans, folder, "two", 2),
            "all_from_the_store": mri(scans, folder, "two", 1),
            **{name: mri([path], folder, name, 1) for name, path in bad_files(scans[-1], folder)},
        }
    args.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
