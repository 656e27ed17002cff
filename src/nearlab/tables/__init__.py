"""Files and DataFrames as typed columns, with how their cells were spelled; and writing tables."""

from nearlab.tables.bundled import TASKS
from nearlab.tables.column import BOOLEAN, CATEGORY, DATE, NUMBER, TEXT, USED, Column
from nearlab.tables.examples import Rows, read_labelled, read_unlabelled, vectors_like
from nearlab.tables.new_rows import NewRows
from nearlab.tables.readers.libsvm import INDEX_PREFIX
from nearlab.tables.readers.opening import existing_file
from nearlab.tables.receipts import check_replaceable, replacing_own
from nearlab.tables.roles import BESIDE_TEXT, FREE_TEXT
from nearlab.tables.schema import Schema, read_frame
from nearlab.tables.settings import DataSettings, Layout, Spelling
from nearlab.tables.sources import Origin, Source
from nearlab.tables.sparse_rows import widened
from nearlab.tables.table import Cells
from nearlab.tables.workbook import check_sheet_size
from nearlab.tables.writing import WORKBOOK, table_format, write_frames, write_table

__all__ = [
    "BESIDE_TEXT",
    "BOOLEAN",
    "CATEGORY",
    "DATE",
    "FREE_TEXT",
    "INDEX_PREFIX",
    "NUMBER",
    "TASKS",
    "TEXT",
    "USED",
    "WORKBOOK",
    "Cells",
    "Column",
    "DataSettings",
    "Layout",
    "NewRows",
    "Origin",
    "Rows",
    "Schema",
    "Source",
    "Spelling",
    "check_replaceable",
    "check_sheet_size",
    "existing_file",
    "read_frame",
    "read_labelled",
    "read_unlabelled",
    "replacing_own",
    "table_format",
    "vectors_like",
    "widened",
    "write_frames",
    "write_table",
]
