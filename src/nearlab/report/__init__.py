"""The terminal summary, figures and page, from typed records of a run's folder."""

from importlib import import_module
from typing import Any

from nearlab.report.page import write_comparison_report, write_report
from nearlab.report.record import Record
from nearlab.report.terminal import say, show_comparison, show_explanation, show_outline, show_run
from nearlab.report.wording import count

__all__ = [
    "Record",
    "count",
    "say",
    "show_comparison",
    "show_explanation",
    "show_outline",
    "show_run",
    "write_comparison_report",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """Pictures load Matplotlib, which would cost `predict` a third of a second."""
    if name not in ("picture_bytes", "picture_format", "plot_explanation"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("nearlab.report.explanation"), name)
