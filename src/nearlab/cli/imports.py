"""Importing large libraries quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Imports make a million objects, none of them garbage. So the collector neither runs nor ever visits them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
