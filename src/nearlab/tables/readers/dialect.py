"""How a text file parts its cells, judged by its first lines."""

import csv
import re
from typing import NamedTuple

from nearlab.errors import InputError, Remedy
from nearlab.names import plain_name
from nearlab.tables.readers.header import Rows, usual_width
from nearlab.tables.settings import Layout

_SEPARATORS = "\t;|,"  # on equal evidence, a comma is more likely part of a number
_NO_SEPARATOR = "\x1f"
_LONE_NUMBER = re.compile(r"[^\w,]{0,3}\d([\d.,]| \d{3})* ?[^\d\s,;|]{0,6}")
_DECIMAL_COMMA = re.compile(r"[-+]?[\d.]+,\d+([eE][-+]?\d+)?")
_PADDING = re.compile(r"\S  +\S")
# What a cell is, where columns are aligned: by tabs; by any blanks; or by wider gaps than those between words.
_BETWEEN_TABS = re.compile(r"[^ \t\r\n][^\t\r\n]*")
_BETWEEN_BLANKS = re.compile(r'^# +[^ \t\r\n]+|(?:"[^"]*")+|[^ \t\r\n]+')
_BETWEEN_GAPS = re.compile(r'(?:"[^"]*")+|[^ \t\r\n]+(?: [^ \t\r\n]+)*')


class Dialect(NamedTuple):
    separator: str
    aligned: re.Pattern[str] | None = None  # finds a line's cells, which `tidied` then parts by the separator
    strays: str = ""  # other formats' separators at the ends of lines

    def tidied(self, line: str) -> str:
        if self.strays:
            line = line.rstrip("\r\n").rstrip(self.strays + " " * (self.separator != " ")) + "\n"
        return self.separator.join(self.aligned.findall(line)) + "\n" if self.aligned else line

    def rows(self, lines: list[str]) -> Rows:
        tidy = map(self.tidied, lines)
        return list(csv.reader(tidy, delimiter=self.separator, skipinitialspace=self.separator != " "))


_ALIGNED = Dialect("\t", _BETWEEN_BLANKS, ";|,")


def _is_one_column(lines: list[str], separator: str, layout: Layout) -> bool:
    """Whether what looks like a separator is part of the cells, as in 5,25 or 500 g under a single name."""
    rows, filled = Dialect(separator).rows(lines), [line.strip() for line in lines if line.strip()]
    if not any(cell.strip() for row in rows for cell in row[1:]) or filled[-1].startswith('"'):
        return False  # only trailing separators, or cells that are quoted as they should be
    name, (first, *others) = plain_name(layout.known_name), filled
    if name and any(plain_name(line.strip('"')) == name for line in filled):  # unless that line is a title
        return not any(len(row) > 1 and name in map(plain_name, row) for row in rows)
    if len(layout.text_names) == 1 and (separator == " " or _evidence(rows) < 0.9):  # sentences without a header
        return not any(name in map(plain_name, row) for row in rows if len(row) > 1 and separator != " ")
    if not all(map(_LONE_NUMBER.fullmatch, others)):
        return False
    if layout.lone_numbers and _LONE_NUMBER.fullmatch(first):
        return True
    # Where no header is expected, a line of words is the title over two columns of whole numbers.
    expects_name = not re.fullmatch(r"column \d+", name) if name else " " not in first
    return (expects_name or layout.lone_numbers) and first[0].isalpha() and separator not in first


def _evidence(rows: Rows) -> float:
    width, share = usual_width(rows)
    return share if width > 1 else 0.0


def _filled(row: list[str]) -> list[int]:
    return [at for at, cell in enumerate(row) if cell.strip()]


def _only_ends_lines(lines: list[str], separator: str, rivals: list[Dialect]) -> bool:
    """A spreadsheet that takes each line for one cell pads the lines with its own separator."""
    parted = [line for line in lines if separator in line.rstrip(separator + " \r\n")]
    return 10 * len(parted) <= len(lines) and any(
        _evidence(rival.rows(lines)) > 0.5 and all(len(row) > 1 for row in rival.rows(parted)) for rival in rivals
    )


def _only_marks_decimals(lines: list[str]) -> bool:
    """All the commas are in numbers that stand between blanks."""
    if not all(" " in line.strip() for line in lines[-5:] if line.strip()):
        return False
    rows = _ALIGNED.rows(lines)
    return _evidence(rows) > 0.9 and all(_DECIMAL_COMMA.fullmatch(cell) for row in rows for cell in row if "," in cell)


def _likeliest_separator(lines: list[str]) -> str | None:
    unquoted = re.sub(r'(?<!\w)"[^"\n]*"', "", "".join(lines))
    shares = {own: _evidence(Dialect(own).rows(lines)) for own in _SEPARATORS if own in unquoted}
    likely = sorted(filter(shares.__getitem__, shares), key=lambda own: -shares[own])
    for separator in likely:
        rivals = [*(Dialect(own) for own in likely if own != separator), _ALIGNED]
        if not (_only_ends_lines(lines, separator, rivals) or (separator == "," and _only_marks_decimals(lines))):
            return separator
    return None


def _is_full(rows: Rows) -> bool:
    """Between any titles and remarks, which are narrower, all rows have the same number of cells."""
    width, widths = usual_width(rows)[0], [len(row) for row in rows if row]
    inside = [at for at, own in enumerate(widths) if own == width]
    return width > 1 and max(widths) == width and inside[-1] - inside[0] == len(inside) - 1


def _is_padded(lines: list[str]) -> bool:
    filled = [line for line in lines if line.strip()]
    return 2 * sum(bool(_PADDING.search(line)) for line in filled) > len(filled)


def _with_tabs(lines: list[str], plain: Dialect, source: str) -> Dialect:
    """Two tabs in a row usually have an empty cell between them, but not if every row is full without it."""
    rows, blanks = plain.rows(lines), plain._replace(aligned=_BETWEEN_BLANKS)
    also_has_spaces = _is_padded(lines) and _is_padded([line.split("\t")[0] for line in lines])
    if also_has_spaces and _is_full(parted := blanks.rows(lines)) and usual_width(parted)[0] > usual_width(rows)[0]:
        return blanks
    aligned = plain._replace(aligned=_BETWEEN_TABS)
    if not any("\t\t" in line or line.startswith("\t") for line in lines) or not _is_full(
        parted := aligned.rows(lines)
    ):
        return plain
    table = [row for row in rows if len(_filled(row)) == usual_width(parted)[0]]
    if len({tuple(_filled(row)) for row in table}) == 1:
        return plain
    if len({len(row) for row in table}) > 1:
        return aligned
    raise InputError(
        f"In {source!r}, two tabs in a row could have an empty cell between them, or only align the columns.",
        Remedy("separator", "tab", "for empty cells"),
        Remedy("separator", "space", "for aligned columns"),
    )


def _with_blanks(lines: list[str], single: Dialect) -> tuple[Dialect, float]:
    """Single spaces, between which a cell can be empty, unless runs of blanks explain the lines better."""
    rows = single.rows(lines)
    aligned = [
        single._replace(separator="\t", aligned=cell) for cell in (_BETWEEN_BLANKS, _BETWEEN_GAPS, _BETWEEN_TABS)
    ]
    shares = [_evidence(dialect.rows(lines)) for dialect in aligned]
    best, is_uneven = max(shares), any(not all(row) or row[:1] == ["#"] for row in rows) or "\t" in "".join(lines)
    if not best or (is_uneven and best >= _evidence(rows)):
        return aligned[shares.index(best)], best
    return single, _evidence(rows)


def _strays(lines: list[str], separator: str) -> str:
    others = ";|,".replace(separator, "")
    return others if any(line.rstrip().endswith(tuple(others)) for line in lines) else ""


def find_dialect(lines: list[str], layout: Layout, source: str) -> Dialect:
    if layout.separator not in (None, " "):
        return Dialect(layout.separator, strays=_strays(lines, layout.separator))
    if layout.separator is None and (separator := _likeliest_separator(lines)):
        dialect = Dialect(separator, strays=_strays(lines, separator))
        dialect = _with_tabs(lines, dialect, source) if separator == "\t" else dialect
    else:
        dialect, share = _with_blanks(lines, Dialect(" ", strays=_strays(lines, " ")))
        if layout.separator:
            return dialect
        if share <= (0.5 if _is_padded(lines) else 0.9):  # spaces are also just part of words
            dialect = Dialect(",", strays=_strays(lines, ","))
    plain = [Dialect(dialect.separator, strays=dialect.strays).tidied(line) for line in lines]
    separator = " " if dialect.aligned and not any("\t" in line for line in lines) else dialect.separator
    return Dialect(_NO_SEPARATOR, strays=dialect.strays) if _is_one_column(plain, separator, layout) else dialect
