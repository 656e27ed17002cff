"""Running units on a Dask cluster."""

import logging
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from nearlab import __version__
from nearlab.errors import InputError
from nearlab.runs.plan import Unit
from nearlab.runs.problem import Problem
from nearlab.runs.work import Outcome
from nearlab.search.threads import thread_limit

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 20
_ATTEMPTS = 3


class ClusterError(RuntimeError):
    """The cluster is gone. Finished units are saved."""


def _keep(problem: Problem) -> Problem:
    return problem


def _on_worker(perform: Callable[[Problem, Unit], Outcome], unit: Unit, version: str, problem: Problem) -> Outcome:
    from distributed import get_worker

    if version != __version__:
        return f"The worker has nearlab {__version__}, and the client {version}."
    with thread_limit(get_worker().state.nthreads):
        return perform(problem, unit)


class Cluster:
    """An executor. Each worker has one unit at a time, so that its timings are uncontended."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError('cluster needs Dask. In nearlab\'s folder, run: pip install ".[dask]"') from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self.address, self._data = address, None
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at cluster={address} ({error}).") from None

    def close(self) -> None:
        self._client.close(timeout=2)

    def _workers(self) -> set[str]:
        try:
            if self._client.status == "running":
                return set(self._client.sync(self._client.scheduler.ncores, callback_timeout=3 * CONNECT_SECONDS))
        except (OSError, AttributeError):
            pass
        raise ClusterError(f"Lost the Dask scheduler at {self.address}.")

    def __call__(
        self, perform: Callable[[Problem, Unit], Outcome], problem: Problem, units: list[Unit]
    ) -> Iterator[tuple[Unit, Outcome]]:
        if self._data is None and units:
            # As a task, the data travels once to each worker, and outlives the loss of them all.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._data = self._client.submit(_keep, problem, key=f"nearlab-data-{uuid.uuid4().hex}")
        waiting, attempts, last_seen = deque(units), Counter[Unit](), time.monotonic()
        running: dict[str, tuple[Unit, Any]] = {}
        while waiting or running:
            workers = self._workers()
            last_seen = time.monotonic() if workers else last_seen
            if time.monotonic() - last_seen > WORKERLESS_SECONDS:
                raise ClusterError(
                    f"The Dask scheduler at {self.address} has had no workers for {WORKERLESS_SECONDS} s."
                )
            for worker, (unit, future) in list(running.items()):
                if worker in workers and not future.done():
                    continue
                del running[worker]
                outcome, cause = self._collect(future)
                attempts[unit] += 1
                if outcome is None and attempts[unit] < _ATTEMPTS:
                    waiting.append(unit)
                else:
                    yield unit, outcome or f"Failed {_ATTEMPTS} times on the cluster: {cause}"
            for worker in sorted(workers - running.keys())[: len(waiting)]:
                unit = waiting.popleft()
                task = partial(_on_worker, perform, unit, __version__)
                running[worker] = unit, self._client.submit(task, self._data, workers=[worker], pure=False)
            time.sleep(0.01)

    @staticmethod
    def _collect(future: Any) -> tuple[Outcome | None, str]:
        try:
            if future.done():
                return future.result(timeout=WORKERLESS_SECONDS), ""
            return None, "its worker died"
        except Exception as error:  # Dask has several ways to say that a worker is gone
            return None, f"{type(error).__name__}: {error}"
        finally:
            future.cancel()
