"""report.html: one file that opens offline."""

import base64
import shlex
from pathlib import Path
from typing import Any

from nearlab.files import replacing, write_text
from nearlab.report import wording
from nearlab.report.record import Record, number
from nearlab.runs import Comparison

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


def _write_page(folder: Path, template: str, images: dict[str, bytes], command: list[str], **values: Any) -> None:
    """Write the page, and its figures as images too."""
    import jinja2

    (folder / "figures").mkdir(exist_ok=True)
    for name in (
        "recall_against_speed",
        "effects",
        "curves",
        "columns",
    ):  # an earlier plan in this folder may have drawn them
        (folder / "figures" / f"{name}.png").unlink(missing_ok=True)
    for name, image in images.items():
        with replacing(folder / "figures" / f"{name}.png") as file:
            file.write(image)
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    encoded = {name: base64.b64encode(image).decode() for name, image in images.items()}
    page = environment.get_template(template).render(
        values, wording=wording, images=encoded, command=shlex.join(command)
    )
    write_text(folder / "report.html", page)


def write_report(record: Record, command: list[str]) -> None:
    from nearlab.report.figures import all_figures  # late, since predict has no use for Matplotlib

    columns = _columns(record)
    _write_page(
        record.path,
        "report.html",
        all_figures(record),
        command,
        title=record.data.name,
        record=record,
        header=[record.score_name if name == "score" else name.replace("_", " ") for name in columns],
        rows=record.ranked[columns].head(MOST_ROWS).to_numpy(object).tolist(),
        config=(record.path / "config.yaml").read_text(encoding="utf-8"),
    )


def write_comparison_report(comparison: Comparison, command: list[str]) -> None:
    from nearlab.report.figures import as_png, ranking, styled

    with styled():
        images = {"ranking": as_png(ranking(comparison))}
    _write_page(
        comparison.path,
        "comparison.html",
        images,
        command,
        title=f"{wording.count(len(comparison.parts), 'run')} compared",
        comparison=comparison,
        records=[Record(**vars(part.run)) for part in comparison.parts],
        header=[name.replace("_", " ") for name in comparison.ranking.columns],
        rows=comparison.ranking.head(MOST_ROWS).to_numpy(object).tolist(),
    )
