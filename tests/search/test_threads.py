"""Living in someone else's process: their thread limits, their forks and their Ctrl-C."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from nearlab import FaissIndex
from nearlab.search import thread_limits
from nearlab.search.backends.faiss import structures as faiss_structures
from nearlab.search.threads import serial_blas, thread_count, thread_limit

needs_fork = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
FORKS = "ignore:.*fork:DeprecationWarning"


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(thread_limits, "_cores_given", lambda affinity: 4)
    monkeypatch.setattr(thread_limits, "_AFFINITY_SECONDS", -1)
    monkeypatch.setattr(thread_limits, "_cores_expire", 0.0)
    thread_count()
    with threadpool_limits(4):
        yield


def blas_threads():
    return {info["num_threads"] for info in threadpool_info() if info.get("threading_layer") == "pthreads"}


@contextmanager
def another_thread_in_serial_blas():
    inside, leave = threading.Event(), threading.Event()

    def stay():
        with serial_blas():
            inside.set()
            leave.wait()

    thread = threading.Thread(target=stay)
    thread.start()
    inside.wait()
    try:
        yield
    finally:
        leave.set()
        thread.join()


@pytest.mark.parametrize("api", [None, "blas", "openmp"])
def test_the_default_follows_an_outer_limit_and_an_order_overrides_it(four_cores, api):
    if api == "blas" and not blas_threads():
        pytest.skip("this BLAS has no limit of its own")
    with threadpool_limits(1, user_api=api):
        assert [thread_count(n_jobs) for n_jobs in (-1, np.int64(-1), -2, 3)] == [1, 1, 1, 3]
        with thread_limit(2):
            assert [thread_count(n_jobs) for n_jobs in (-1, -2, 3)] == [2, 1, 2]
        with serial_blas():
            assert thread_count() == 1
        assert thread_count() == 1
    with threadpool_limits(3, user_api=api):
        assert (thread_count(), thread_count(-2)) == (3, 2)
    assert thread_count() == 4


def test_our_own_limits_are_not_taken_for_outer_ones(four_cores):
    with serial_blas():
        with serial_blas():
            assert thread_count() == 4
        assert thread_count() == 4 and blas_threads() <= {1}
    with another_thread_in_serial_blas():
        assert thread_count() == 4
        with threadpool_limits(3, user_api="openmp"):
            assert thread_count() == 3
    rows = np.random.default_rng(0).normal(size=(3000, 20))
    FaissIndex(index="ivfpq", n_jobs=1).fit(rows).search(rows, 1)
    with thread_limit(1):
        assert thread_count() == 1
    assert thread_count() == 4


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_follows_the_affinity_as_it_changes(monkeypatch):
    monkeypatch.setattr(thread_limits, "_AFFINITY_SECONDS", -1)
    monkeypatch.setattr(thread_limits, "_cores_expire", 0.0)
    before, allowed = thread_count(), os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert thread_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)
    assert thread_count() == before


@needs_fork
@pytest.mark.filterwarnings(FORKS)
def test_a_child_is_free_of_the_serial_blas_of_a_thread_that_it_lacks(four_cores):
    def child():
        with serial_blas():
            pass
        with threadpool_limits(3):
            assert thread_count() == 3
        assert blas_threads() <= {4}

    with another_thread_in_serial_blas():
        process = multiprocessing.get_context("fork").Process(target=child)
        process.start()
    process.join(60)
    process.kill()
    assert process.exitcode == 0


IMPORTED_IN_THE_CHILD = """
import multiprocessing, sys
import faiss, numpy as np

rows = np.random.default_rng(0).normal(size=(2500, 16)).astype(np.float32)
faiss.omp_set_num_threads(2)
stored = faiss.index_factory(16, "IVF20,PQ4x4")
stored.train(rows)

def work():
    from nearlab import FaissIndex
    from nearlab.search.backends.faiss import structures as faiss_structures
    from nearlab.search import threads

    for index in ("ivfpq", "hnsw"):
        found = FaissIndex(index=index, n_jobs=2).fit(rows).search(rows[:100], 1)[1]
        assert (found[:, 0] == np.arange(100)).mean() > 0.9
    assert faiss_structures.deserialize(faiss.serialize_index(stored)).is_trained
    faiss.omp_set_num_threads(1)
    assert threads.thread_count() == 1

child = multiprocessing.get_context("fork").Process(target=work)
child.start()
child.join(180)
child.kill()
sys.exit(child.exitcode != 0)
"""


@needs_fork
def test_faiss_builds_in_a_child_forked_after_it_ran_and_before_nearlab_was_imported():
    finished = subprocess.run([sys.executable, "-c", IMPORTED_IN_THE_CHILD], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr


def test_the_variable_that_joblib_and_dask_set_is_a_default_only():
    script = (
        "from nearlab.search.threads import *; from joblib import cpu_count\n"
        "assert (thread_count(), thread_count(2)) == (1, 2)\n"
        "with thread_limit(2): assert thread_count() == min(2, cpu_count())"
    )
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": "1"}).returncode == 0


def test_faiss_builds_on_the_threads_that_it_is_given():
    faiss, seen = faiss_structures.library(), []

    class Spy:
        def add(self, rows):
            seen.append(faiss.omp_get_max_threads())

        train = add

    before = faiss.omp_get_max_threads()
    faiss_structures.fill(Spy(), "Flat", None, [None], 2, threads=3)
    assert seen == [3, 3] and faiss.omp_get_max_threads() == before


@needs_fork
def test_ctrl_c_stops_a_faiss_build():
    faiss, rows = faiss_structures.library(), np.random.default_rng(0).random((4000, 8), np.float32)
    index = faiss_structures.create("IVF50,Flat", 8, 2, seed=0)
    index.cp.niter = 10**6

    class Interrupted:
        def train(self, sample):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            index.train(sample)

    with pytest.raises(KeyboardInterrupt):
        faiss_structures.fill(Interrupted(), "IVF50,Flat", rows, [rows], 2, threads=1)
    assert not index.is_trained
    faiss.index_factory(8, "IVF50,Flat").train(rows)  # the timeout is gone


@pytest.mark.parametrize("factory", ["NSG16,Flat", "Flat,Refine(NSG16)", "PCA6,NSG16,Flat", "NSG16,Flat,RFlat"])
def test_graphs_that_cannot_grow_get_all_rows_at_once(factory):
    rows = np.random.default_rng(0).random((400, 8), np.float32)
    index = faiss_structures.create(factory, 8, 2, seed=0)
    faiss_structures.fill(index, factory, rows, iter(np.split(rows, 2)), 2, threads=1)
    assert index.ntotal == 400
    assert (faiss_structures.search(index, rows, 1, None)[:, 0] == np.arange(400)).mean() > 0.9
