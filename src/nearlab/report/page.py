"""report.html: one file that opens offline."""

import base64
import shlex
from pathlib import Path

import jinja2

from nearlab.files import replacing, write_text
from nearlab.report import wording
from nearlab.report.figures import all_figures
from nearlab.report.record import Record, number

MOST_ROWS = 10_000
_SCORED = ["recall", "agreement", "score_delta", "score_delta_se", "effort"]
_TIMED = ["qps", "latency_p50_ms", "latency_p95_ms", "latency_p99_ms", "build_s", "index_mb"]


def _columns(record: Record) -> list[str]:
    table = record.table
    if not record.score:
        return [
            "backend",
            *(key for key in record.varied if key != "backend"),
            "k",
            "index",
            "effort",
            "recall",
            *_TIMED,
            "pareto",
        ]
    scores = table.columns[table.columns.get_loc("score_se") + 1 : table.columns.get_loc("recall")].drop(record.score)
    return [
        *record.varied,
        "k",
        "score",
        "score_se",
        *scores,
        *(_SCORED if table["index"].notna().any() else []),
        *_TIMED,
    ]


def write_report(record: Record, command: list[str]) -> None:
    """Write the page, and its figures as images too."""
    images, folder = all_figures(record), record.path / "figures"
    folder.mkdir(exist_ok=True)
    for name in ("recall_against_speed", "effects"):  # an earlier plan in this folder may have drawn them
        (folder / f"{name}.png").unlink(missing_ok=True)
    for name, image in images.items():
        with replacing(folder / f"{name}.png") as file:
            file.write(image)
    columns = _columns(record)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = number
    page = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).render(
        record=record,
        wording=wording,
        images={name: base64.b64encode(image).decode() for name, image in images.items()},
        header=[record.score_name if name == "score" else name for name in columns],
        rows=[[number(cell) for cell in row] for row in record.ranked[columns].head(MOST_ROWS).to_numpy(object)],
        command=shlex.join(command),
        config=(record.path / "config.yaml").read_text(encoding="utf-8"),
    )
    write_text(record.path / "report.html", page)
