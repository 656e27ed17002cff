"""The four commands, on typed jobs."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow
from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

from nearlab.cli.jobs import Finished, SweepJob, UseJob
from nearlab.errors import InputError, check_count
from nearlab.models import load
from nearlab.report import terminal, wording
from nearlab.report.record import Record
from nearlab.runs import (
    Cluster,
    NewRows,
    Run,
    RunFolder,
    check_memory,
    describe_problem,
    estimate_seconds,
    explain_row,
    load_problem,
    make_plan,
    new_run_path,
    units_of,
    write_predictions,
)
from nearlab.search import thread_limit
from nearlab.tables import check_replaceable, existing_file, replacing_own, table_format, write_table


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


def _console() -> Console:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = 160
    return console


@contextmanager
def _session(threads: int | None) -> Iterator[Console]:
    console = _console()
    if threads:
        pyarrow.set_cpu_count(threads)
    with thread_limit(threads), event.install_listener("numba:compile", _CompileNotice(console)):
        yield console


def _prepare(job: SweepJob) -> Run:
    """Everything that can refuse a run, before any work."""
    if job.cluster and job.launcher:
        raise InputError("cluster and hydra/launcher both say where the work runs. Give only one of them.")
    problem = load_problem(job.settings)
    plan = make_plan(job.settings, problem)
    check_memory(plan, problem)
    folder = RunFolder(job.out or new_run_path(problem.name))
    folder.check(job.settings.command, problem.hashes)
    return Run(job.settings, problem, plan, folder)


def check(job: SweepJob) -> None:
    """Raise what `sweep` would raise before any work. It reads the data, and writes nothing."""
    with _session(job.settings.threads):
        _prepare(job)


def sweep(job: SweepJob, arguments: list[str], on_start: Callable[[Path], None] = lambda path: None) -> Finished:
    """`on_start` is told the run's folder, once all checks have passed and before any work."""
    with _session(job.settings.threads) as console, ExitStack() as stack:
        run = _prepare(job)
        problem, folder = run.problem, run.folder
        terminal.show_data(console, describe_problem(problem))
        _show_plan(console, run)
        if job.dry_run:
            return Finished(folder.path, {}, failed=False)
        if job.cluster:
            run.executor = stack.enter_context(closing(Cluster(job.cluster)))
        elif job.launcher:
            run.executor = job.launcher(folder)
        stack.enter_context(folder.claimed(job.settings.command, problem.hashes))
        try:
            folder.write_text("config.yaml", job.config_yaml)
            on_start(folder.path)
            with _progress_bar(console) as run.progress:
                run.execute()
            from nearlab.report.page import write_report

            record = Record(folder.path)
            write_report(record, arguments)
        except BaseException as error:
            error.add_note(f"Finished work is saved. To resume, run the same command with out={folder.path}")
            raise
    for original, kept in folder.moved_aside:
        terminal.say(console, f"{original.name} may hold your changes, so it is kept as {kept}", "yellow")
    terminal.show_run(console, record)
    return Finished(folder.path, record.best, bool(record.failures))


def check_comparison(out: Path) -> None:
    """Refuse, before any work, a folder that cannot hold several runs."""
    if out.exists() and (out.is_file() or any(e.is_file() and e.name != "results.csv" for e in out.iterdir())):
        raise InputError(
            f"This command makes several runs, so out={str(out)!r} must be new or hold only their folders."
        )


def compare(jobs: list[SweepJob], out: Path, arguments: list[str]) -> None:
    """One table over finished runs, whose folders are within `out`."""
    tables = [Record(job.out).table.assign(**job.varied) for job in jobs if job.out and not job.dry_run]
    if tables:
        write_table(out / "results.csv", [pd.concat(tables)])


def _model_file(job: UseJob) -> Path:
    if job.model is None:
        raise InputError("Set model to a model file, such as model=outputs/RUN/model.nearlab.")
    in_folder = Path(job.model, "model.nearlab")
    return existing_file(str(in_folder) if in_folder.is_file() else job.model)


def _output(job: UseJob, default: str) -> Path:
    """A default name never replaces a file."""
    if job.out is None:
        stem, suffix = default.split(".")
        names = (f"{stem}{f'-{number}' * (number > 1)}.{suffix}" for number in itertools.count(1))
        return Path(next(name for name in names if not os.path.lexists(name)))
    out, inputs = (
        Path(job.out).expanduser(),
        [_model_file(job), *([existing_file(job.data.path)] if job.data.path else [])],
    )
    if out.exists() and any(map(out.samefile, inputs)):
        raise InputError(f"out={str(out)!r} is also an input. Name another file.")
    return out


def predict(job: UseJob) -> Path:
    model_file, out = _model_file(job), _output(job, "predictions.csv")
    ending = table_format(out)
    check_replaceable(out, "predictions")
    with _session(job.threads) as console:
        model = load(model_file)
        rows = NewRows(model.dataset_, job.data)
        with replacing_own(out, "predictions") as file:
            n_rows = write_predictions(model, rows, file, ending)
    for note in rows.notes:
        terminal.say(console, note, "yellow")
    terminal.say(console, f"Wrote {wording.count(n_rows, 'prediction')} to {out}")
    return out


def explain(job: UseJob) -> Path:
    from nearlab.report.explanation import picture_bytes, picture_format, plot_explanation

    model_file, out = _model_file(job), _output(job, "explanation.png")
    file_format, row = picture_format(out), check_count("row", job.row, 0)
    check_replaceable(out, "explanation")
    with _session(job.threads) as console:
        model = load(model_file)
        explanation = explain_row(model, NewRows(model.dataset_, job.data), row)
        terminal.show_explanation(console, explanation)
        with replacing_own(out, "explanation") as file:
            file.write(picture_bytes(plot_explanation(explanation), file_format))
    terminal.say(console, f"Picture: {out}")
    return out
