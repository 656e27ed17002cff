"""Print a table of speed ratios against the fastest peer, worst first."""

import argparse
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

SUITES = ("exact", "kinds", "estimators", "approximate", "partition", "service", "reading")
HELD_TO_AVX2 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "OPENBLAS_CORETYPE": "Haswell",
    "FAISS_OPT_LEVEL": "avx2",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def best_environment(portable: bool) -> dict[str, str]:
    """The OpenBLAS inside FAISS misses newer CPUs, and runs several times slower unless it is told."""
    from llvmlite.binding import get_host_cpu_features

    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    features = get_host_cpu_features()
    if features.get("avx2"):
        environment["OPENBLAS_CORETYPE"] = "SkylakeX" if features.get("avx512bw") else "Haswell"
    return environment | (HELD_TO_AVX2 if portable else {}) | {"NEARLAB_BENCHMARK": "1"}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--data", type=Path, help="folder with the files that docs/benchmarks.md lists")
    parser.add_argument("--suite", choices=SUITES, nargs="+", default=SUITES)
    parser.add_argument("--only", default="", help="a regular expression that cases must match")
    parser.add_argument("--quick", action="store_true", help="small cases only")
    parser.add_argument("--portable", action="store_true", help="hold every contender to AVX2")
    parser.add_argument("--checks", action="store_true", help="measure memory and Fashion-MNIST accuracy instead")
    parser.add_argument("--curves", type=Path, help="draw recall against speed to this picture instead")
    parser.add_argument("--accuracy", action="store_true", help="score the default run against other models instead")
    options = parser.parse_args()
    if "NEARLAB_BENCHMARK" not in os.environ:  # the libraries read their settings when they load
        command = [sys.executable, "-m", "benchmarks", *sys.argv[1:]]
        return subprocess.run(command, env=best_environment(options.portable), check=False).returncode

    if options.checks:
        import_module("benchmarks.estimators").checks(options.data)
        return 0
    if options.accuracy:
        import_module("benchmarks.accuracy").main(options.data, options.only)
        return 0
    if options.curves:
        import_module("benchmarks.curves").main(options.data, options.only or "glosses|fashion", options.curves)
        return 0
    rows = []
    for suite in options.suite:
        for name, measure in import_module(f"benchmarks.{suite}").cases(options.data, options.quick, options.portable):
            if re.search(options.only, name):
                rows.append(measure(name))
                print(rows[-1], file=sys.stderr, flush=True)
    print("| Case | Ratio | Target | nearlab | Fastest peer | Note |\n|---|--:|--:|--:|---|---|")
    print(*sorted(rows, key=lambda row: row.ratio), sep="\n")
    return 0


sys.exit(main())
