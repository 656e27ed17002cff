"""How kernels are compiled and cached. This leans on parts of Numba that are not public, which test_jit.py pins."""

import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize
from numba.extending import overload

from nearlab.files import replacing

Integer = Any  # Python's or NumPy's: compiled, they are the same
TRUE, FALSE = cast(bool, np.True_), cast(bool, np.False_)  # Numba compiles a callee again for a literal
Function = TypeVar("Function", bound=Callable[..., Any])

# Without Numba's runtime there is no reference counting, whose atomic updates make threads queue.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_INLINED = {"no_cpython_wrapper": True, "forceinline": True, **_OPTIONS}
_variants: dict[tuple[Callable[..., Any], type], Callable[..., Any]] = {}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def _source_digest(own_file: Path) -> str:
    """A kernel holds code from any file of its own folder, and of this one."""
    files = sorted({own_file, *own_file.parent.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    return hashlib.sha256(b"".join(_file_digest(path) for path in files)).hexdigest()


@cache
def _file_digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def _describe(kind: Any) -> Any:
    """A type's name leaves out which field of a named tuple is where."""
    if isinstance(kind, numba.types.BaseNamedTuple):
        return kind.instance_class.__module__, kind.name, kind.fields, [_describe(part) for part in kind]
    return [_describe(part) for part in kind] if isinstance(kind, tuple | numba.types.BaseTuple) else str(kind)


class _KernelCache(caching.FunctionCache):
    """One file for each compiled signature, named by all that the code depends on.

    Numba numbers its files and lists them in an index, so processes that compile at once can leave an entry
    that points at code for another signature or CPU. Here, files of one name are interchangeable.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._stem = function.__name__
        self._origin = (
            (function.__module__, function.__qualname__, _source_digest(Path(inspect.getfile(function)))),
            (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__),
            (numba.config.OPT, numba.config.BOUNDSCHECK),
        )

    def _path(self, signature: Any, codegen: Any) -> Path:
        machine = codegen.magic_tuple()  # the platform, and the CPU's name and features
        key = hashlib.sha256(repr((self._origin, machine, _describe(signature))).encode())
        return Path(self.cache_path, f"{self._stem}-{key.hexdigest()[:32]}.kernel")

    @staticmethod
    def _checksum(path: Path, code: bytes) -> bytes:
        """It covers the name, so that a whole file in another's place is refused too."""
        return hashlib.sha256(path.name.encode() + code).digest()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(signature, context.codegen())
        try:
            stored = path.read_bytes()
        except OSError:
            return None
        checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        return self._impl.rebuild(context, pickle.loads(code)) if checksum == self._checksum(path, code) else None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if not self._impl.check_cachable(compiled):
            return
        path, code = self._path(signature, compiled.codegen), serialize.dumps(self._impl.reduce(compiled))
        with suppress(OSError):  # a full or read-only disk only means compiling again
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as file:
                file.write(self._checksum(path, code) + code)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError, OSError):  # no folder is writable, or the source is not a file
        dispatcher._cache = _KernelCache(function)
    return cast(Function, dispatcher)


def typed_like(function: Function, *arguments: Any) -> Function:
    """A kernel for exactly these types, unchecked: typing nested records takes longer than a short search."""
    return cast(Function, cast(Any, function).compile(tuple(map(numba.typeof, arguments))))


def bound(function: Callable[..., Any], *arguments: Any) -> Callable[[], Any]:
    return partial(typed_like(function, *arguments), *arguments)


def routine(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Compile a small function that inner loops call."""
    return cast(Function, numba.njit(**_INLINED)(function))


def generic(function: Function) -> Function:
    """As `inlined`, with other bodies for other kinds of row. Compiling chooses, so each kind pays only for its own."""

    def choose(*arguments: Any) -> Callable[..., Any]:
        return _variants.get((function, arguments[0].instance_class), function)

    overload(function, jit_options=_INLINED, strict=False)(choose)
    return function


def variant_of(function: Callable[..., Any], record: type) -> Callable[[Function], Function]:
    """The body of a generic function, where its first argument is of this class."""

    def register(body: Function) -> Function:
        _variants[function, record] = body
        return body

    return register
