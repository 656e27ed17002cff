"""Running units on a Dask cluster."""

import logging
import pickle
import sys
import time
import uuid
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import cloudpickle

from nearlab.errors import InputError
from nearlab.evaluation import Unit, own_modules
from nearlab.runs.problem import Problem
from nearlab.runs.work import Outcome
from nearlab.search import thread_limit
from nearlab.version import __version__

CONNECT_SECONDS = 10
WORKERLESS_SECONDS = 20
_ATTEMPTS = 3
_PAUSE_SECONDS = 1  # a shorter pause moves no unit, and a finished unit's result has time to arrive


class ClusterError(RuntimeError):
    """The cluster is gone. Finished units are saved."""


def _keep(problem: Problem) -> Problem:
    return problem


def send_as_code(kinds: Iterable[type]) -> None:
    """Workers have the installed packages, but not the user's folder. So a class from there is pickled whole."""
    for kind in kinds:
        for module in own_modules(kind):
            cloudpickle.register_pickle_by_value(sys.modules[module.__name__.partition(".")[0]])


def _on_worker(perform: Callable[[Problem, Unit], Outcome], unit: bytes, version: str, problem: Problem) -> Outcome:
    from distributed import get_worker

    if version != __version__:
        return f"The worker has nearlab {__version__}, and the client {version}."
    with thread_limit(get_worker().state.nthreads):
        return perform(problem, pickle.loads(unit))


class Cluster:
    """An executor. Each worker has one unit at a time, so that its timings are uncontended."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise InputError('cluster needs Dask. In nearlab\'s folder, run: pip install ".[dask]"') from None
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self.address = address
        self._data: Any = None
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at cluster={address} ({error}).") from None

    def close(self) -> None:
        self._client.close(timeout=2)

    def _ask(self, question: str, **arguments: Any) -> Any:
        try:
            if self._client.status == "running":
                handler = getattr(self._client.scheduler, question)
                return self._client.sync(handler, callback_timeout=3 * CONNECT_SECONDS, **arguments)
        except (OSError, AttributeError):
            pass
        raise ClusterError(f"Lost the Dask scheduler at {self.address}.")

    def _is_executing(self, worker: str, future: Any) -> bool:
        try:
            return worker in self._ask("call_stack", keys=[future.key])
        except (KeyError, ClusterError):  # the task is yet to arrive, or the worker is gone
            return False

    def _workers(self, running: dict[str, tuple[Unit, Any]]) -> tuple[set[str], set[str]]:
        """Those that are at work or take it, and those that are paused for memory and will start nothing.

        A pause does not stop a unit that has started, and often it is that unit's own memory that causes it.
        """
        active = set(self._ask("ncores_running"))
        paused = set(self._ask("ncores")) - active
        finishing = {worker for worker in paused & running.keys() if self._is_executing(worker, running[worker][1])}
        return active | finishing, paused - finishing

    def _place_data(self, problem: Problem, paused: set[str]) -> bool:
        """Whether a worker has it. As a task, it travels once to each worker, and outlives the loss of them all."""
        if self._data is not None and not self._data.done() and paused:
            queues = self._ask("processing")
            if any(self._data.key in queues.get(worker, ()) for worker in paused):
                self._data.cancel()
                self._data = None
        if self._data is None:
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                self._data = self._client.submit(_keep, problem, key=f"nearlab-data-{uuid.uuid4().hex}")
        return bool(self._data.done())

    def __call__(
        self, perform: Callable[[Problem, Unit], Outcome], problem: Problem, units: list[Unit]
    ) -> Iterator[tuple[Unit, Outcome]]:
        waiting, attempts, began = deque(units), Counter[Unit](), time.monotonic()
        running: dict[str, tuple[Unit, Any]] = {}
        seen: dict[str, float] = {}
        while waiting or running:
            workers, paused = self._workers(running)
            seen |= dict.fromkeys(workers, time.monotonic())
            if time.monotonic() - max(seen.values(), default=began) > WORKERLESS_SECONDS:
                but = f", but for {len(paused)} paused for lack of memory. Raise --memory-limit" if paused else ""
                raise ClusterError(
                    f"The Dask scheduler at {self.address} has had no workers for {WORKERLESS_SECONDS} s{but}."
                )
            for worker, (unit, future) in list(running.items()):
                in_grace = worker in paused and time.monotonic() - seen[worker] < _PAUSE_SECONDS
                if (worker in workers or in_grace) and not future.done():
                    continue
                del running[worker]
                attempts[unit] += future.done() or worker not in paused  # waiting in vain is no attempt
                outcome, cause = self._collect(future)
                if outcome is None and attempts[unit] < _ATTEMPTS:
                    waiting.append(unit)
                else:
                    yield unit, outcome or f"Failed {_ATTEMPTS} times on the cluster: {cause}"
            idle = workers - running.keys() if self._place_data(problem, paused) else set()
            for worker in sorted(idle)[: len(waiting)]:
                unit = waiting.popleft()
                task = partial(_on_worker, perform, cloudpickle.dumps(unit), __version__)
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
