"""The limits that the surrounding program has put on threads."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy  # noqa: F401  (loads a BLAS)
import sklearn  # noqa: F401  (loads an OpenMP runtime, which reads OMP_NUM_THREADS)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_AFFINITY_SECONDS = 1e-3  # on many cores, reading it takes a good part of one query
_OPENBLAS_MOST_THREADS = 64  # in NumPy's and SciPy's wheels


class _Gauge(NamedTuple):
    """One library's thread count."""

    read: Callable[[], int]
    ceiling: float  # from here on, the count is the library's own default and nobody's limit
    per_thread: bool

    def frozen(self) -> "_Gauge":
        """Keep showing the count from before this thread changes it."""
        count, owner = self.read(), threading.get_ident()
        return self._replace(read=lambda: self.read() if self.per_thread and threading.get_ident() != owner else count)


_cores, _cores_expire = 1, 0.0
_frozen: list[_Gauge] | None = None  # during `serial_blas`, which must not look like an outer limit
_freezes = 0
_serial_lock = threading.RLock()
_serial_undo = ExitStack()


@cache
def _cores_given(affinity: int) -> int:
    """joblib counts the affinity and a container's quota, but slowly."""
    return int(cpu_count())


def cores() -> int:
    global _cores, _cores_expire
    if (now := time.monotonic()) > _cores_expire:
        _cores = _cores_given(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
        _cores_expire = now + _AFFINITY_SECONDS
    return _cores


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _gauge(library: Any) -> _Gauge | None:
    if library.user_api == "openmp":
        name, ceiling = "omp_get_max_threads", float("inf")
    elif library.internal_api == "openblas" and library.threading_layer == "pthreads":
        name, ceiling = "openblas_get_num_threads", _OPENBLAS_MOST_THREADS
    elif library.internal_api == "mkl" and library.threading_layer != "sequential":
        name, ceiling = "MKL_Get_Max_Threads", cpu_count(only_physical_cores=True)
    else:  # the others follow OpenMP, or have one thread without being asked
        return None
    # Called directly, the function is several times quicker than through threadpoolctl.
    symbols = (symbol for symbol in library.check_symbols if name in symbol and hasattr(library.dynlib, symbol))
    read = next((getattr(library.dynlib, symbol) for symbol in symbols), library.get_num_threads)
    return _Gauge(read, ceiling, per_thread=library.user_api == "openmp")


@cache
def _gauges() -> list[_Gauge]:
    return [gauge for library in _libraries().lib_controllers if (gauge := _gauge(library))]


def allowed_threads() -> int:
    """The cores, or fewer where BLAS or OpenMP is held to fewer, by threadpoolctl or by the environment."""
    freezes, allowed = _freezes, cores()
    for read, ceiling, _ in _frozen or _gauges():
        if (count := read()) < allowed and count < ceiling:
            allowed = count
    return allowed if freezes == _freezes else allowed_threads()  # another thread entered `serial_blas` meanwhile


@contextmanager
def held_to(threads: int, libraries: ThreadpoolController) -> Iterator[None]:
    """Restoring a BLAS that runs on OpenMP can change OpenMP's own count, so that is restored last."""
    with _libraries().select(user_api="openmp").limit(), libraries.limit(limits=threads):
        yield


def _thaw() -> None:
    global _frozen
    _serial_undo.close()
    _frozen = None


@contextmanager
def serial_blas() -> Iterator[None]:
    """On one thread, BLAS gives the same bits at any thread count, and leaves no threads spinning."""
    global _frozen, _freezes
    with _serial_lock:
        if _frozen is not None:  # nested
            yield
            return
        try:
            _frozen = [gauge.frozen() for gauge in _gauges()]
            _freezes += 1
            _serial_undo.enter_context(held_to(1, _libraries().select(user_api="blas")))
            yield
        finally:
            _thaw()


def _after_fork() -> None:
    """A thread that was in `serial_blas` does not exist in the child, and will never leave it."""
    global _serial_lock
    if _serial_lock.acquire(blocking=False):
        _serial_lock.release()
    else:
        _serial_lock = threading.RLock()
        _thaw()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
