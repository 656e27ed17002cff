"""A column of ids."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from nearlab.tables.table import Cells
from nearlab.tables.text import is_present, matches
from nearlab.typing import Array

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]*)$"  # 007 and +7 stay text, or they would become 7


def read_ids(cells: Cells, distinct: bool = True) -> Array:
    """As a file with types stores them. In text, integers if all are written as such. Each row needs one."""
    words = cells.words()
    is_typed = isinstance(cells.stored, pd.Series) and pd.api.types.infer_dtype(cells.stored) in ("string", "integer")
    has_id = cells.stored.notna().to_numpy() if is_typed else words.spread(is_present(words.text), False)
    if not has_id.all():
        raise cells.error(int(np.argmin(has_id)), "is no id. Every row needs one.")
    text = words.text
    if not is_typed and matches(text, _PLAIN_INTEGER).all():
        with suppress(pa.ArrowInvalid):  # too long for 64 bits
            text = text.cast("int64")
    ids = cells.stored.to_numpy() if is_typed else np.asarray(text)[words.positions]
    if distinct and (repeats := pd.Index(ids).duplicated()).any():
        raise cells.error(int(np.argmax(repeats)), "is the id of an earlier row too. Ids must be distinct.")
    return ids.astype(str) if ids.dtype == np.uint64 and ids.max() >= 2**63 - 1 else ids
