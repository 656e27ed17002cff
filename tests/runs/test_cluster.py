"""Workers that are paused for memory, on a Dask cluster in this process."""

import time
from contextlib import closing, nullcontext

import pytest
from distributed import LocalCluster, get_worker
from distributed.core import Status

from nearlab.runs import cluster
from nearlab.runs.cluster import Cluster, ClusterError

WORKERS = 7  # more than the scheduler's identity lists


@pytest.fixture
def dask(monkeypatch):
    monkeypatch.setattr(cluster, "_PAUSE_SECONDS", 0.1)
    monkeypatch.setattr(cluster, "thread_limit", nullcontext)  # the workers share one process
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, processes=False, memory_limit=0, **local) as running,
        closing(Cluster(running.scheduler_address)) as executor,
    ):
        yield executor, list(running.workers.values())


def pause(worker):
    """As Dask's memory monitor does."""
    worker.loop.add_callback(setattr, worker, "status", Status.paused)


def test_data_that_waits_on_a_paused_worker_goes_to_another(dask, monkeypatch):
    executor, (stuck, *_) = dask
    submit = executor._client.submit

    def submit_too_late(*arguments, **options):
        monkeypatch.setattr(executor._client, "submit", submit)
        stuck.state.running = False  # paused, and the scheduler has yet to hear of it
        future = submit(*arguments, workers=[stuck.address], **options)
        while future.key not in stuck.state.tasks:
            time.sleep(0.01)
        pause(stuck)
        return future

    monkeypatch.setattr(executor._client, "submit", submit_too_late)
    assert dict(executor(lambda problem, unit: problem * unit, "a", [1, 2])) == {1: "a", 2: "aa"}


def test_a_paused_worker_is_absent_but_finishes_what_it_started(dask, monkeypatch):
    def where(problem, unit):
        return get_worker().address

    def pause_and_go_on(problem, unit):
        pause(get_worker())
        time.sleep(1)
        return "finished"

    executor, workers = dask
    assert {address for _, address in executor(where, None, list(range(WORKERS)))} == {w.address for w in workers}

    # Each of these pauses just after it is chosen, so a unit waits on it.
    *pausing, last = workers
    submit = executor._client.submit

    def submit_too_late(*arguments, workers, **options):
        for worker in pausing:
            if worker.address in workers:
                pause(worker)
        return submit(*arguments, workers=workers, **options)

    monkeypatch.setattr(executor._client, "submit", submit_too_late)
    monkeypatch.setattr(cluster, "_ATTEMPTS", 1)
    assert dict(executor(where, None, list(range(WORKERS)))) == dict.fromkeys(range(WORKERS), last.address)

    monkeypatch.setattr(cluster, "WORKERLESS_SECONDS", 0.7)
    outcomes = executor(pause_and_go_on, None, [0, 1])
    assert next(outcomes) == (0, "finished")
    with pytest.raises(ClusterError, match=f"no workers.*{WORKERS} paused for lack of memory"):
        next(outcomes)
