"""Saved indexes."""

import os
import resource
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from manual import HnswIndex
from oracle import embeddings, recall
from scipy.spatial.distance import cdist

from nearlab import AnnoyIndex, ExactIndex, FaissIndex, InputError, PartitionIndex, load
from nearlab.search import approximate, growing, index_file, tuning
from nearlab.search.arrays import is_read_only_map
from nearlab.search.kernels import tile

X, QUERIES = embeddings(9000, 40).astype(np.float32), embeddings(200, 40, seed=1)
INDEXES = {
    "exact": lambda: ExactIndex("mahalanobis"),
    "weighted": lambda: ExactIndex(p=3, metric_params={"w": np.arange(40)}),
    "partition": lambda: PartitionIndex("cosine"),
    "partition, manhattan": lambda: PartitionIndex(p=1, effort=900),
    "faiss": lambda: FaissIndex("ip"),
    "annoy": lambda: AnnoyIndex(n_trees=3),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "index.nearlab"


@pytest.mark.parametrize("make", INDEXES.values(), ids=INDEXES)
def test_a_changed_index_loads_with_the_same_answers_and_without_building(make, path, monkeypatch):
    names = np.array([f"é{number}" for number in range(len(X))], object)
    index = make().fit(X[:8200], ids=names[:8200]).add(X[8200:8900], names[8200:8900])
    index.add(X[8900:], names[8900:]).remove(names[::40])
    expected = [index.search(QUERIES, 10, allow) for allow in (None, names[::2])]
    index.save(path)
    with monkeypatch.context() as patched:
        patched.delattr(approximate.Approximation, "build")
        patched.delattr(tuning.Tuner, "least_effort")
        loaded = load(path)
        np.testing.assert_array_equal([loaded.search(QUERIES, 10, allow) for allow in (None, names[::2])], expected)
    assert is_read_only_map(loaded.space_.points) and loaded.settings(10) == index.settings(10)
    loaded.add(QUERIES[:1], ["new"]).save(path)  # over the file that it maps
    assert loaded.search(QUERIES[:1], 300)[1].tolist() == load(path).search(QUERIES[:1], 300)[1].tolist()
    assert load(path).ids_[-1] == "new"


@pytest.mark.slow
@pytest.mark.skipif("NUMBA_CPU_NAME" in os.environ or not tile._X86, reason="runs another x86 path")
def test_a_file_gives_the_same_answers_on_another_cpu(tmp_path):
    np.save(tmp_path / "q.npy", queries := np.concatenate([QUERIES, 2 * QUERIES[:, ::-1]]))
    indexes = [
        PartitionIndex().fit(X),
        PartitionIndex("cosine", effort=200).fit(X),
        PartitionIndex(p=1, effort=200).fit(X),
    ]
    for number, index in enumerate(indexes):
        index.save(tmp_path / str(number))
    script = "import nearlab, numpy as np; np.save('found', [nearlab.load(n).search(np.load('q.npy')) for n in '012'])"
    environment = os.environ | {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": ""}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "found.npy"), [index.search(queries) for index in indexes])


def test_names_twins_and_numbering_survive(path):
    ExactIndex().fit(pd.DataFrame({"a": [0, 1] * 200, "b": 0})).remove(range(100, 400)).save(path)
    index = load(path).add(pd.DataFrame({"B": [0], "A": [1]}))
    assert index.search(pd.DataFrame({"b": [0], "a": [1]}), 51)[1][0, [0, 49, 50]].tolist() == [1, 99, 400]


def test_saving_keeps_a_files_permissions_and_follows_a_link(path):
    path.touch(0o600)
    (link := path.with_name("link")).symlink_to(path)
    ExactIndex().fit(X[:5]).save(link)
    assert load(path).n_rows_ == 5 and path.stat().st_mode & 0o777 == 0o600


def test_a_users_backend_loads_only_if_it_is_trusted(path):
    index = HnswIndex(links=8).fit(X[:1500]).add(X[1500:1600])
    index.save(path)
    with pytest.raises(InputError, match="trust"):
        load(path)
    np.testing.assert_array_equal(load(path, trust=HnswIndex).search(QUERIES), index.search(QUERIES))


def test_any_damage_is_refused(path):
    PartitionIndex(effort=50).fit(X[:300, :4], ids=np.arange(300)[::-1]).save(path)
    whole = path.read_bytes()
    flipped = (whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in [*range(70), *range(70, len(whole), 97)])
    for damaged in (*flipped, whole + b"\0", *(whole[:size] for size in (0, 20, 64, 500, len(whole) - 1))):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match=r"damaged|newer nearlab"):
            load(path)
    path.write_bytes(whole[:16] + b"\2" + whole[17:])
    with pytest.raises(InputError, match="format 2, from a newer nearlab"):
        load(path)


@pytest.mark.parametrize("make", [ExactIndex, lambda: PartitionIndex(effort=300)])
def test_a_large_files_rows_are_checked_before_they_are_relied_on(make, path, monkeypatch):
    monkeypatch.setattr(index_file, "_CHECKED_AT_ONCE", 0)
    make().fit(X).save(path)
    with path.open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(np.float32(1e3).tobytes())
    for use in (
        lambda: load(path, check_rows=True),
        lambda: load(path).search(X[-1:], 1),
        lambda: load(path).search(X[:1], 1, allow=[0, len(X) - 1]),
        lambda: load(path).save(path),
        lambda: load(path).add(X[:600]),
    ):
        with pytest.raises(InputError, match="is damaged"):
            use()


def test_mapped_rows_stay_on_disk_as_the_index_changes(path, monkeypatch):
    monkeypatch.setattr(growing, "_KEPT_ON_DISK", 0)
    ExactIndex().fit(X[:3000]).save(path)
    index = load(path)
    for change in (lambda: index.add(X[3000:3500]), lambda: index.add(X[3500:4000]), lambda: index.remove(range(2000))):
        assert is_read_only_map(change().space_.points)
    np.testing.assert_array_equal(index.search(QUERIES)[1], 2000 + cdist(QUERIES, X[2000:4000]).argsort()[:, :10])


def test_a_full_disk_and_a_killed_save_lose_nothing(path):
    ExactIndex().fit(X[:10]).save(path)
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    index = ExactIndex().fit(X)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name):
            index.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert load(path).n_rows_ == 10 and list(path.parent.iterdir()) == [path]
    script = "import nearlab, os; os.fsync = lambda _: os.kill(os.getpid(), 9); nearlab.load(%r).remove(0).save(%r)"
    assert subprocess.run([sys.executable, "-c", script % (str(path), str(path))]).returncode == -9
    assert load(path).n_rows_ == 10


@pytest.mark.parametrize("memory_mb", [1, 2.5])
def test_a_limit_on_memory_costs_no_recall(memory_mb, path):
    rows, queries = embeddings(20_000, 96), np.concatenate([embeddings(300, 96, 1), np.full((5, 96), 1e6)])
    PartitionIndex(memory_mb=memory_mb).fit(rows).save(path)
    load(path).search(queries)  # loads the kernels
    tracemalloc.start()
    index = load(path)
    distances = index.search(queries)[0]
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert recall(distances, cdist(queries, rows)) >= 0.94
    assert held + index.nbytes - rows.nbytes <= 1e6 * memory_mb
    assert ("partitions" in index.settings(10)["index"]) == (memory_mb > 1)
