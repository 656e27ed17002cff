"""Reading and writing users' files. What the cells mean is decided in `models`."""

from nearlab.tables.arrays import Arrays, is_array_file, read_arrays, read_list_column
from nearlab.tables.bundled import TASKS, bundled_table
from nearlab.tables.cells import Spelling, with_usual_decimal
from nearlab.tables.files import TableFile
from nearlab.tables.receipts import check_replaceable, replacing_own
from nearlab.tables.roles import BOOLEAN, CATEGORY, DATE, NUMBER
from nearlab.tables.schema import (
    USED,
    Column,
    Schema,
    cell_error,
    column_spellings,
    encode_column,
    infer_schema,
    number_column,
    read_measure,
)
from nearlab.tables.settings import DataSettings
from nearlab.tables.source import ARRAY_SUFFIXES, EXCEL_SUFFIXES, PARQUET_SUFFIXES, Layout, existing_file
from nearlab.tables.workbook import Quantity, check_sheet_size
from nearlab.tables.writing import WORKBOOK, table_format, write_frames, write_table

__all__ = [
    "ARRAY_SUFFIXES",
    "BOOLEAN",
    "CATEGORY",
    "DATE",
    "EXCEL_SUFFIXES",
    "NUMBER",
    "PARQUET_SUFFIXES",
    "TASKS",
    "USED",
    "WORKBOOK",
    "Arrays",
    "Column",
    "DataSettings",
    "Layout",
    "Quantity",
    "Schema",
    "Spelling",
    "TableFile",
    "bundled_table",
    "cell_error",
    "check_replaceable",
    "check_sheet_size",
    "column_spellings",
    "encode_column",
    "existing_file",
    "infer_schema",
    "is_array_file",
    "number_column",
    "read_arrays",
    "read_list_column",
    "read_measure",
    "replacing_own",
    "table_format",
    "with_usual_decimal",
    "write_frames",
    "write_table",
]
