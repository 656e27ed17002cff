"""Latitudes and longitudes. They are stored in radians, latitude first."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from nearlab.errors import InputError
from nearlab.typing import Array

EARTH_RADIUS = 6371.0088  # kilometres: the mean radius of WGS 84
_LIMITS = np.array([0.5, 2]) * np.pi * (1 + 1e-6)  # float32 rounds π/2 up
_LATITUDE, _LONGITUDE = re.compile(r"lat|north|\by\b"), re.compile(r"lon|lng|east|\bx\b")


def has_longitude_first(names: Sequence[Any], otherwise: bool = False) -> bool:
    """What both names have, as in `london_x` and `london_y`, cancels."""
    words = [re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", str(name)).lower() for name in names]
    if len(words) != 2:
        return False
    first, second = (len(_LONGITUDE.findall(own)) - len(_LATITUDE.findall(own)) for own in words)
    return otherwise if first == second else first > second


def _checked(given: Array, radians: Array, metric: str, limits: tuple[str, str], hint: str) -> Array:
    if given.shape[1] != 2:
        raise InputError(f"metric={metric} needs two columns, latitude and longitude, not {given.shape[1]}.")
    if (outside := np.abs(radians) > _LIMITS).any():
        row, column = np.argwhere(outside)[0]
        what = f"The {('latitude', 'longitude')[column]} in row {row} is {given[row, column]:g}"
        raise InputError(f"{what}, but under metric={metric} it must be within ±{limits[column]}.{hint}")
    radians[:, 0] = radians[:, 0].clip(-np.pi / 2, np.pi / 2)
    return radians


def from_radians(rows: Array) -> Array:
    return _checked(rows, rows.copy(), "haversine", ("π/2", "2π"), " For degrees, use metric=geo.")


def from_degrees(rows: Array) -> Array:
    may_be_swapped = 90 < np.abs(rows[:, 0]).max(initial=0) <= 360 and np.abs(rows[:, -1]).max(initial=0) <= 90
    return _checked(rows, np.radians(rows), "geo", ("90", "360"), " Latitude must come first." * bool(may_be_swapped))
