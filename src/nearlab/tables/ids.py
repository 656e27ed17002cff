"""A column of ids."""

import numpy as np
import pandas as pd

from nearlab.tables.table import Cells
from nearlab.tables.text import is_present, matches
from nearlab.typing import Array

_PLAIN_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"  # 007 and +7 stay text, or they would become 7


def read_ids(cells: Cells) -> Array:
    """Integers if every cell is written as one, and otherwise strings. Each row needs one of its own."""
    words = cells.words()
    if not (has_id := words.spread(is_present(words.text), False)).all():
        raise cells.error(int(np.argmin(has_id)), "is no id. Every row needs one.")
    if (repeats := pd.Index(words.positions).duplicated()).any():
        raise cells.error(int(np.argmax(repeats)), "is the id of an earlier row too. Ids must be distinct.")
    if cells.dtype.kind == "i":
        return np.asarray(cells.stored, np.int64)
    text = words.text.cast("int64") if matches(words.text, _PLAIN_INTEGER).all() else words.text
    return np.asarray(text)[words.positions]
