"""The four commands."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow
from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

from nearlab.cli import translate
from nearlab.cli.config import Job
from nearlab.cli.launcher import Launcher, names_a_launcher
from nearlab.errors import InputError, check_count
from nearlab.models import load
from nearlab.report import terminal, wording
from nearlab.report.record import Record
from nearlab.runs.cluster import Cluster
from nearlab.runs.cost import check_memory, estimate_seconds
from nearlab.runs.folder import RunFolder, new_run_path
from nearlab.runs.new_rows import NewRows
from nearlab.runs.plan import make_plan, units_of
from nearlab.runs.prediction import explain_row, write_predictions
from nearlab.runs.problem import load_problem
from nearlab.runs.sweep import Run, describe_problem
from nearlab.search import thread_limit
from nearlab.tables import check_replaceable, existing_file, replacing_own, table_format


class _CompileNotice(event.Listener):
    def __init__(self, console: Console) -> None:
        self.console, self.said = console, False

    def on_start(self, _: Any) -> None:
        if not self.said:
            self.said = True
            terminal.say(self.console, "Compiling the search kernels for this CPU. This takes up to 20 s, once.", "dim")

    def on_end(self, _: Any) -> None:
        pass


@contextmanager
def _progress_bar(console: Console) -> Iterator[Callable[[float, float], None]]:
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    # It redraws only between units, so that it never competes with one that is being timed.
    with Progress(
        *columns, console=console, transient=True, auto_refresh=False, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1e-9)
        yield lambda done, added: bar.update(task, advance=done, total=(bar.tasks[0].total or 0) + added, refresh=True)


def _duration(seconds: float) -> str:
    return (
        f"{max(seconds, 1):.0f} s"
        if seconds < 90
        else f"{seconds / 60:.0f} min"
        if seconds < 5400
        else f"{seconds / 3600:.1f} h"
    )


def _show_plan(console: Console, run: Run) -> None:
    units = list(units_of(run.plan.searches, len(run.problem.folds)))
    missing = run.folder.missing(iter(units))
    seconds = sum(estimate_seconds(unit, run.problem) for unit in missing)
    done = f", {len(units) - len(missing):,} of them already done" if len(missing) < len(units) else ""
    size = (
        f"{wording.count(run.plan.n_configurations, 'configuration')} from {wording.count(len(units), 'index build')}"
    )
    terminal.say(console, f"Plan: {size}{done}; roughly {_duration(seconds + 2)} on this machine.")
    for reason in run.plan.skipped:
        terminal.say(console, f"Left out: {reason}.", "yellow")


def _prepare(command: str, job: Job) -> Run:
    """Everything that can refuse a run, before any work."""
    settings, out = translate.run_settings(command, job.values), translate.text(job.values, "out")
    if translate.text(job.values, "cluster") and names_a_launcher(job.composed):
        raise InputError("cluster and hydra/launcher both say where the work runs. Give only one of them.")
    problem = load_problem(settings)
    plan = make_plan(settings, problem)
    check_memory(plan, problem)
    path = Path(out).expanduser() if out else new_run_path(problem.name)
    if job.part and out:
        if path.exists() and (path.is_file() or any(entry.is_file() for entry in path.iterdir())):
            raise InputError(f"This command makes several runs, so out={out!r} must be new or hold only their folders.")
        path /= job.part
    folder = RunFolder(path)
    folder.check(command, problem.hashes)
    return Run(settings, problem, plan, folder)


def _sweep(command: str, job: Job, arguments: list[str], console: Console) -> int:
    run, values = _prepare(command, job), job.values
    problem, folder = run.problem, run.folder
    address, dry_run = translate.text(values, "cluster"), translate.flag(values, "dry_run")
    terminal.show_data(console, describe_problem(problem))
    _show_plan(console, run)
    if dry_run:
        return 0
    with ExitStack() as stack:
        if address:
            run.executor = stack.enter_context(closing(Cluster(address)))
        elif names_a_launcher(job.composed):
            run.executor = Launcher(job.composed, folder)
        stack.enter_context(folder.claimed(command, problem.hashes))
        try:
            folder.write_text("config.yaml", Job(values | {"out": None}, job.composed).as_yaml())
            with _progress_bar(console) as run.progress:
                run.execute()
            from nearlab.report.page import write_report

            record = Record(folder.path)
            write_report(record, arguments)
        except BaseException as error:
            error.add_note(f"Finished work is saved. To resume, run the same command with out={folder.path}")
            raise
    for original, kept in folder.moved_aside:
        terminal.say(console, f"{original.name} had been changed, so it is kept as {kept}", "yellow")
    terminal.show_run(console, record)
    return 1 if record.failures else 0


def _model_file(values: translate.Values) -> Path:
    if (given := translate.text(values, "model")) is None:
        raise InputError("Set model to a model file, such as model=outputs/RUN/model.nearlab.")
    in_folder = Path(given, "model.nearlab")
    values["model"] = str(in_folder) if in_folder.is_file() else given
    return existing_file(values["model"])


def _output(values: translate.Values, default: str) -> Path:
    """A default name never replaces a file."""
    if (given := translate.text(values, "out")) is None:
        stem, suffix = default.split(".")
        names = (f"{stem}{f'-{number}' * (number > 1)}.{suffix}" for number in itertools.count(1))
        return Path(next(name for name in names if not os.path.lexists(name)))
    out = Path(given).expanduser()
    for key in ("model", "data.path"):
        if (source := translate.text(values, key)) and out.exists() and out.samefile(existing_file(source)):
            raise InputError(f"out={str(out)!r} is also an input. Name another file.")
    return out


def _predict(values: translate.Values, console: Console) -> None:
    model_file, out = _model_file(values), _output(values, "predictions.csv")
    ending = table_format(out)
    check_replaceable(out, "predictions")
    model = load(model_file)
    rows = NewRows(model.dataset_, translate.data_settings(values))
    with replacing_own(out, "predictions") as file:
        n_rows = write_predictions(model, rows, file, ending)
    for note in rows.notes:
        terminal.say(console, note, "yellow")
    terminal.say(console, f"Wrote {wording.count(n_rows, 'prediction')} to {out}")


def _explain(values: translate.Values, console: Console) -> None:
    from nearlab.report.explanation import picture_bytes, picture_format, plot_explanation

    model_file, out = _model_file(values), _output(values, "explanation.png")
    file_format, row = picture_format(out), check_count("row", values["row"], 0)
    check_replaceable(out, "explanation")
    model = load(model_file)
    explanation = explain_row(model, NewRows(model.dataset_, translate.data_settings(values)), row)
    terminal.show_explanation(console, explanation)
    with replacing_own(out, "explanation") as file:
        file.write(picture_bytes(plot_explanation(explanation), file_format))
    terminal.say(console, f"Picture: {out}")


def run(command: str, jobs: list[Job], arguments: list[str]) -> int:
    console, status = Console(highlight=False), 0
    if not console.is_terminal:
        console.width = 160
    for job in jobs[1:]:
        _prepare(command, job)
    for job in jobs:
        if threads := translate.thread_setting(job.values):
            pyarrow.set_cpu_count(threads)
        with thread_limit(threads), event.install_listener("numba:compile", _CompileNotice(console)):
            if command in ("sweep", "recall"):
                status = max(status, _sweep(command, job, arguments, console))
            elif names_a_launcher(job.composed):
                raise InputError(f"hydra/launcher does not apply to nearlab {command}, which runs in this process.")
            else:
                (_predict if command == "predict" else _explain)(job.values, console)
    return status
