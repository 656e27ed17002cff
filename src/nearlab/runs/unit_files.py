"""The file of one search on one fold, and how to tell that it is whole.

It is an .npz whose zip comment is a seal: a checksum of every other byte, and of which unit of which run it is.
"""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nearlab.evaluation import BLOCKS, Search
from nearlab.files import replacing
from nearlab.runs.work import RECALL_SAMPLE, Measures, Result
from nearlab.typing import Array

_SEAL_BYTES = 8
_END_OF_ZIP, _END_BYTES = b"PK\x05\x06", 22
_FIRST_SCORES = {"accuracy", "balanced_accuracy", "f1_macro", "roc_auc", "log_loss", "r2", "rmse", "mae"}
_FACTS = {"build_s", "qps", "index_mb", "refilled", "host", "settings"}


def _seal(body: memoryview, identity: str) -> bytes:
    return b"%08x" % zlib.crc32(body, zlib.crc32(identity.encode()))


def write_unit(path: Path, identity: str, facts: str, arrays: Mapping[str, Array]) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = bytes(_SEAL_BYTES)
        for name, array in {"facts": np.array(facts), **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    body = buffer.getbuffer()[:-_SEAL_BYTES]
    with replacing(path) as file:
        file.write(body)
        file.write(_seal(body, identity))


def read_unit(path: Path, *names: str) -> Result:
    """A score that was added to nearlab after the unit was stored is absent."""
    with np.load(path) as stored:
        measures = Measures(**json.loads(stored["facts"].item()))
        return Result(measures, {name: stored[name] for name in names if name in stored.files})


def _members(search: Search) -> list[str]:
    return [
        "facts",
        "distances",
        "latencies",
        *(["predictions", "influence", search.scores[0]] if search.rules else []),
    ]


def _fits(archive: zipfile.ZipFile, search: Search) -> bool:
    """For units of nearlab 0.1.0, which have no seal: every member passes its checksum, and has the search's shape."""
    names = _members(search) + [name for name in search.scores if name in _FIRST_SCORES]
    arrays = {name: np.load(io.BytesIO(archive.read(f"{name}.npy"))) for name in names}
    facts, latencies = json.loads(arrays.pop("facts").item()), arrays["latencies"]
    n_queries = sampled = len(arrays["distances"])
    shapes: dict[str, tuple[int, ...]] = {"latencies": (latencies.size,)}
    if search.rules:
        size, n_queries = len(search), arrays["predictions"].shape[1]
        sampled = len(range(0, n_queries, -(-n_queries // RECALL_SAMPLE)))
        shapes |= dict.fromkeys(search.scores, (size,)) | {
            "predictions": (size, n_queries),
            "influence": (size, BLOCKS),
        }
    # That release tuned too low where rows have twins.
    was_tuned = dict(search.parameters).get("effort") is None and facts["settings"].get("effort") is not None
    shapes["distances"] = sampled, search.ks[-1]
    return (
        facts.keys() >= _FACTS
        and not was_tuned
        and ("algorithm" in facts["settings"]) == search.setup.is_exact
        and all(array.size and array.dtype.kind in "fiu" and array.shape == shapes[n] for n, array in arrays.items())
    )


def is_sealed(stored: bytes, identity: str) -> bool:
    return stored[-_SEAL_BYTES:] == _seal(memoryview(stored)[:-_SEAL_BYTES], identity)


def is_whole(path: Path, identity: str, search: Search) -> bool:
    try:
        stored = path.read_bytes()
        with zipfile.ZipFile(io.BytesIO(stored)) as archive:
            if is_sealed(stored, identity):
                return {f"{name}.npy" for name in _members(search)} <= set(archive.namelist())
            unsealed = stored[-_END_BYTES:].startswith(_END_OF_ZIP) and stored.endswith(b"\0\0")
            return unsealed and _fits(archive, search)
    except Exception:  # zipfile, NumPy and json each fail on damage in several ways
        return False
