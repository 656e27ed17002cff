"""Time and peak memory of whole commands as their input grows. Run with `python -m benchmarks.growth`; Linux only."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

HELD_OUT = "data.target=-1 data.task=classification cv=holdout metric=euclidean scaling=none baselines=false"
# name, rows, classes, arguments
COMMANDS = [
    ("held-out sweep", 100_000, 10, f"{HELD_OUT} k=10"),
    ("10x the classes", 100_000, 100, f"{HELD_OUT} k=10"),
    ("10x the configurations", 100_000, 10, f"{HELD_OUT} k=range(1,11)"),
    ("100x the configurations", 100_000, 10, f"{HELD_OUT} k=range(1,101)"),
    ("10x the rows", 1_000_000, 10, f"{HELD_OUT} k=10"),
    ("recall", 100_000, 10, "recall data.target=-1"),
    ("recall, 10x the rows", 1_000_000, 10, "recall data.target=-1"),
]


def write(path: Path, n_rows: int, n_classes: int) -> None:
    """128 columns near a 16-dimensional subspace, as embeddings are, and a label."""
    rng = np.random.default_rng(0)
    latent = rng.standard_normal((n_rows, 16), np.float32)
    rows = latent @ rng.standard_normal((16, 129), np.float32) + 0.3 * rng.standard_normal((n_rows, 129), np.float32)
    rows[:, -1] = (latent @ rng.standard_normal((16, n_classes), np.float32)).argmax(axis=1)
    np.save(path, rows)


def measure(arguments: list[str], folder: str) -> tuple[float, float]:
    """Seconds, and the peak of resident memory that no file backs, in MB."""
    start, peak = time.perf_counter(), 0
    child = psutil.Popen([sys.executable, "-m", "nearlab", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    while child.poll() is None:
        memory = child.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.01)
    assert child.returncode == 0
    return time.perf_counter() - start, peak / 1e6


if __name__ == "__main__":
    print("| Command | File | Time | Peak memory |\n|---|--:|--:|--:|")
    for name, n_rows, n_classes, arguments in COMMANDS:
        if re.search(sys.argv[1] if sys.argv[1:] else "", name):
            with tempfile.TemporaryDirectory() as folder:
                write(path := Path(folder, "rows.npy"), n_rows, n_classes)
                seconds, peak = measure([*arguments.split(), f"data.path={path}"], folder)
                print(f"| {name} | {path.stat().st_size / 1e6:.0f} MB | {seconds:.1f} s | {peak:,.0f} MB |", flush=True)
