"""How kernels are compiled and cached."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
Integer = Any  # Python's or NumPy's: compiled, they are the same
Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime there is no reference counting, whose atomic updates make threads queue.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

# Numba's cache watches only a kernel's own file, so the cache's name carries a digest of the rest.
_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    function.__qualname__ += f"_{_DIGEST:08x}"
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # no folder is writable
        return cast(Function, numba.njit(**_OPTIONS)(function))


def routine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a small function that inner loops call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))
