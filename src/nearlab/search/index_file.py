"""The file of a saved index, described in docs/formats.md."""

import json
import mmap
import os
import struct
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from nearlab.errors import InputError
from nearlab.files import replacing
from nearlab.search.packing import from_json, pieces, unpack
from nearlab.search.persistence import Stored
from nearlab.search.row_checks import RowChecks, block_checksums
from nearlab.version import __version__

FORMAT = 1
_MAGIC = b"\x89nearlab index\r\n"
_HEAD = struct.Struct("<16s3Q24s")  # the magic, the format, the size and the checksum of the arrays, zeros
_CHECKED_AT_ONCE = 2**25  # bytes of rows; they take a few milliseconds


@dataclass(frozen=True)
class Description:
    class_path: str  # one of ours is "nearlab." and its public name
    parameters: dict[str, Any]
    dtype: str  # of the rows
    shape: tuple[int, ...]
    nearlab: str = __version__


class Opened(NamedTuple):
    description: Description
    stored: Stored
    checks: RowChecks


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise InputError(f"{value!r} cannot be saved: an index file holds no code. Use pickle for this index.")


def write(path: Path, description: Description, stored: Stored) -> None:
    described = np.frombuffer(json.dumps(asdict(description), default=_plain).encode(), np.uint8)
    arrays = list(pieces({"description": described, "checksums": block_checksums(stored.points), **stored.arrays}))
    digest = xxh3_64()
    for piece in arrays:
        digest.update(piece)
    with replacing(path) as file:
        file.write(_HEAD.pack(_MAGIC, FORMAT, sum(map(len, arrays)), digest.intdigest(), b""))
        file.writelines([*arrays, stored.points.data])


def is_index_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_index_file(path: Path, check_rows: bool) -> Opened:
    def damaged(how: str) -> InputError:
        return InputError(f"{str(path)!r} is damaged: {how}.")

    with path.open("rb") as file:  # once, since another process may save over it meanwhile
        size, head = os.fstat(file.fileno()).st_size, file.read(_HEAD.size)
        _, file_format, n_bytes, checksum, zeros = _HEAD.unpack(head.ljust(_HEAD.size, b"\0"))
        if file_format > FORMAT:
            raise InputError(
                f"{str(path)!r} has format {file_format}, from a newer nearlab. "
                f"This one reads up to format {FORMAT}; upgrade it."
            )
        if (start := _HEAD.size + n_bytes) > size:
            raise damaged("it is cut short")
        # A private map is shared until it is written to, which never happens, and kernels see a usual array.
        data = np.frombuffer(mmap.mmap(file.fileno(), start, access=mmap.ACCESS_COPY), np.uint8)[_HEAD.size :]
        if not file_format or any(zeros) or xxh3_64_intdigest(data.data) != checksum:
            raise damaged("its checksum does not match")
        arrays = unpack(data)
        description = Description(**from_json(arrays.pop("description")))
        n_rows, width = description.shape
        if start + n_rows * width * np.dtype(description.dtype).itemsize != size:
            raise damaged("it is not as long as it was")
        points = np.asarray(np.memmap(file, description.dtype, "r", start, (n_rows, width)))
    checks = RowChecks(points, arrays.pop("checksums"), str(path))
    if check_rows or points.nbytes <= _CHECKED_AT_ONCE:
        checks.check()
    return Opened(description, Stored(points, arrays), checks)
