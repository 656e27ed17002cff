"""The terminal's view of a run. Users' text is never read as markup, nor as control codes."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nearlab.models import Explanation
from nearlab.report import wording
from nearlab.report.record import Record, number
from nearlab.runs import Comparison, Outline

_ROWS = 8


def plain(text: Any, style: str = "") -> Text:
    return Text(re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text)), style)


def say(console: Console, text: str, style: str = "") -> None:
    console.print(plain(text, style), soft_wrap=True)


def _table(console: Console, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in header:
        table.add_column(plain(name), overflow="fold")
    for row in rows:
        table.add_row(*(plain(number(cell)) for cell in row))
    console.print(table)


def show_outline(console: Console, outline: Outline) -> None:
    data = outline.data
    say(console, wording.what_was_read(data), "bold")
    for role, names in wording.column_roles(data):
        say(console, f"  {role}: {names}")
    if not data.is_text and any(
        role.startswith("left out") and not role.endswith(("constant", "empty"))
        for role, _ in wording.column_roles(data)
    ):
        say(console, "  data.features='*,NAME' brings a column back.", "dim")
    for note in data.notes:
        say(console, note)
    say(console, wording.plan(outline))
    for reason in outline.skipped:
        say(console, f"Left out: {reason}.", "yellow")


def show_run(console: Console, record: Record) -> None:
    if record.score:
        columns = [*record.varied, "k", "score", "score_se", *["recall"] * bool(record.summary.verdicts), "qps"]
        leaders = record.leaders
        if len(leaders) > _ROWS and (setups := [key for key in record.varied if key not in ("weights", "threshold")]):
            leaders = leaders.drop_duplicates(setups)
        rows = leaders.groupby("backend").head(max(2, -(-_ROWS // leaders["backend"].nunique())))
    else:
        tuned = "backend.effort", "backend.target_recall"
        columns = ["backend", *(key for key in record.varied if key not in ("backend", "k", *tuned))]
        columns += [
            *["k"] * (record.table["k"].nunique() > 1),
            "effort",
            "recall",
            "qps",
            "latency_p50_ms",
            "build_s",
            "index_mb",
            "pareto",
        ]
        rows = record.table[record.table["index"] != "exact"].drop_duplicates(columns[:-5]).head(60)
        rows = rows.assign(pareto=rows["pareto"].map({True: "*", False: ""}))
    short = {"score": record.score_name, "score_se": "±", "qps": "queries/s", "latency_p50_ms": "p50 ms"}
    _table(
        console, [short.get(name, name.removeprefix("backend.")) for name in columns], rows[columns].to_numpy(object)
    )
    if 0 < len(classes := record.summary.classes) <= _ROWS:
        _table(
            console,
            ["class", "rows", "recall", "precision"],
            ([str(c.label), c.count, c.recall, c.precision] for c in classes),
        )
    say(console, wording.recommendation(record), "bold green")
    for line in wording.context(record):
        say(console, line)
    for line in wording.cautions(record):
        say(console, line, "yellow")
    if lines := wording.loading_lines(record):
        say(console, "The index for batches is saved, with all the rows. To search it:")
        for line in (*lines, f"# or, for a file: {wording.search_command(record)}"):
            say(console, f"    {line}", "cyan")
    say(console, f"Run folder: {record.path}")
    say(console, f"Report: {record.path / 'report.html'}")


def show_comparison(console: Console, comparison: Comparison) -> None:
    shown = comparison.ranking.head(2 * _ROWS)
    _table(console, [name.replace("_", " ") for name in shown.columns], shown.to_numpy(object))
    say(console, wording.best_setting(comparison), "bold green")
    say(console, wording.meaning_of_gaps(comparison))
    say(console, f"All runs: {comparison.path / 'results.csv'}")
    say(console, f"Report: {comparison.path / 'report.html'}")


def show_explanation(console: Console, explanation: Explanation) -> None:
    say(console, f"Prediction: {explanation.prediction_text}", "bold green")
    shown = explanation.neighbors.head(explanation.k + 20)
    _table(
        console,
        list(shown.columns),
        ([*cells, str(label)] for *cells, label in shown.to_numpy(object)),
    )
    for line in (*explanation.remarks(), *explanation.reasons()):
        say(console, line)
