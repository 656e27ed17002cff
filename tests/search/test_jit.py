"""The kernels' cache. These tests also fail when Numba changes the private parts that jit.py uses."""

import errno
import importlib.util
import itertools
import os
import shutil
import sys
from collections import namedtuple

import numba
import numpy as np
import pytest

from nearlab.search.kernels import jit

SOURCE = """
import numpy as np
from nearlab.search.kernels.jit import kernel

@kernel
def total(values):
    result = 0.0
    for value in values:
        result += value
    return result

@kernel
def low(span):
    return span.low

@kernel
def allocate(size):
    return np.zeros(size).sum()
"""
FLOATS, INTEGERS = np.array([0.5, 2.0]), np.array([3, 4])
Span = namedtuple("Span", "low high")


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Import the kernels afresh, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def fresh(source=SOURCE):
        (tmp_path / "sample.py").write_text(source)
        jit._source_digest.cache_clear()
        jit._file_digest.cache_clear()
        spec = importlib.util.spec_from_file_location("sample", tmp_path / "sample.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "sample", module)
        exec(compile(source, spec.origin, "exec"), vars(module))
        return module

    return fresh


def compilations(function):
    """After checking its answers on two signatures."""
    assert (function(FLOATS), function(INTEGERS)) == (2.5, 7)
    return sum(function.stats.cache_misses.values())


def test_each_signature_is_compiled_once_in_whatever_order_processes_meet_them(load, tmp_path):
    first, second = load().total, load().total
    assert (first(FLOATS), second(INTEGERS)) == (2.5, 7)
    assert compilations(load().total) == 0
    assert [path.suffix for path in (tmp_path / "__pycache__").iterdir()] == [".kernel"] * 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda own, other: b"",
        lambda own, other: own[: len(own) // 2],
        lambda own, other: own[:2000] + bytes([own[2000] ^ 1]) + own[2001:],
        lambda own, other: other,
    ],
    ids=["emptied", "cut", "flipped", "swapped"],
)
def test_a_damaged_file_is_compiled_again_and_mended(load, tmp_path, damage):
    compilations(load().total)
    stored = {path: path.read_bytes() for path in tmp_path.glob("__pycache__/*.kernel")}
    for own, other in itertools.permutations(stored):
        own.write_bytes(damage(stored[own], stored[other]))
    assert [compilations(load().total) for _ in range(2)] == [2, 0]


@pytest.mark.parametrize("part", range(3), ids=["platform", "cpu", "features"])
def test_code_for_another_machine_is_kept_but_never_served(load, monkeypatch, part):
    codegen = load().total.targetctx.codegen()
    other = list(codegen.magic_tuple())
    assert len(other) == 3
    other[part] += "-other"
    with monkeypatch.context() as patch:
        patch.setattr(type(codegen), "magic_tuple", lambda self: tuple(other))
        assert [compilations(load().total) for _ in range(2)] == [2, 0]
    assert [compilations(load().total) for _ in range(2)] == [2, 0]


def test_an_edit_or_an_upgrade_compiles_again(load, monkeypatch):
    assert load().total(FLOATS) == 2.5
    assert load(SOURCE.replace("0.0", "1.0")).total(FLOATS) == 3.5
    monkeypatch.setattr(numba, "__version__", "99")
    assert compilations(load().total) == 2


def test_fields_that_change_places_in_another_file_are_followed(load, monkeypatch):
    assert load().low(Span(low=1, high=2)) == 1
    monkeypatch.setitem(globals(), "Span", namedtuple("Span", "high low"))
    low = load().low
    low.compile((numba.typeof(Span(low=1, high=2)),))
    assert not low.stats.cache_hits


def test_a_cache_that_cannot_be_written_is_harmless(load, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        assert compilations(load().total) == 2 and not list((tmp_path / "__pycache__").iterdir())
    total = load().total
    shutil.rmtree(tmp_path / "__pycache__")
    (tmp_path / "__pycache__").touch()
    assert compilations(total) == 2


def test_kernels_have_no_runtime_to_count_references(load):
    allocate = load().allocate
    assert numba.njit(allocate.py_func)(3) == 0
    with pytest.raises(numba.TypingError):
        allocate(3)
