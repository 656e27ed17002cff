"""One pool of threads for all serial kernels."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from nearlab.errors import InputError
from nearlab.search.costs import LONG_PIECE, SHORT_PIECE, WORTH_A_THREAD, WORTH_WAITING
from nearlab.search.thread_limits import allowed_threads, cores, held_to
from nearlab.search.thread_limits import serial_blas as serial_blas
from nearlab.typing import Array

Result = TypeVar("Result")

_limit: int | None = None
_state = threading.local()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(max(32, 2 * (os.cpu_count() or 1)), "nearlab", setattr, (_state, "in_pool", True))


if hasattr(os, "register_at_fork"):  # a forked child has the pool but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)


def check_n_jobs(n_jobs: Any) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, (int, np.integer)) or n_jobs == 0):
        raise InputError(f"n_jobs must be a whole number other than 0, not {n_jobs!r}.")


def thread_count(n_jobs: Any = -1) -> int:
    """As in scikit-learn: None is one thread, −1 all that are allowed, −2 all but one.

    A positive number and `thread_limit` are orders, so outer limits give way to them.
    """
    if type(n_jobs) is int and n_jobs == -1 and _limit is None:
        return allowed_threads()
    if n_jobs is None:
        return 1
    check_n_jobs(n_jobs)
    if n_jobs > 0:
        return min(int(n_jobs), _limit or 2 * cores())
    available = min(_limit, cores()) if _limit else allowed_threads()
    return max(1, available + 1 + int(n_jobs))


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    """Hold nearlab, and the BLAS and OpenMP libraries under it, to a number of threads."""
    global _limit
    if threads is None:
        yield
        return
    previous, _limit = _limit, threads
    try:
        with held_to(threads, ThreadpoolController()):
            yield
    finally:
        _limit = previous


def in_pieces(
    work: Callable[[int, int], Result],
    size: int,
    seconds: float,
    threads: int,
    least: int = 1,
    stop: Array | None = None,
) -> list[Result]:
    """Call `work(start, stop)` over `range(size)`, and return the results in order.

    `seconds` is a rough cost on one thread. A piece is at least `least` long, unless that would
    idle a thread. On an error or Ctrl-C, no new piece starts and `stop[0]` is set for kernels to see.
    """
    threads = min(threads, size, int(seconds / WORTH_A_THREAD))
    # A pool thread that waited for the pool could wait forever.
    if (threads <= 1 and seconds < WORTH_WAITING) or getattr(_state, "in_pool", False):
        return [work(0, size)]
    threads = max(threads, 1)
    rounds = max(min(int(seconds / threads / SHORT_PIECE), 8), int(seconds / threads / LONG_PIECE))
    n_pieces = threads * max(1, min(rounds, size // (least * threads)))
    results: list[Any] = [None] * n_pieces
    pieces, failed = iter(range(n_pieces)), threading.Event()

    def take_pieces() -> None:
        for piece in pieces:
            if failed.is_set():
                return
            results[piece] = work(size * piece // n_pieces, size * (piece + 1) // n_pieces)

    joins_in = seconds < WORTH_WAITING
    futures = [_pool().submit(take_pieces) for _ in range(threads - joins_in)]
    try:
        if joins_in:
            take_pieces()
        for future in futures:
            if not (joins_in and future.cancel()):
                future.result()
    except BaseException:
        failed.set()
        if stop is not None:
            stop[0] = 1
        raise
    return results
