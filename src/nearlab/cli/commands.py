"""The commands, on typed jobs."""

import itertools
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import pyarrow
from numba.core import event
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn, TimeRemainingColumn

from nearlab import report
from nearlab.cli.imports import importing
from nearlab.cli.jobs import Finished, SweepJob, UseJob
from nearlab.errors import InputError, check_count
from nearlab.models import KNNModel, UntrustedBackendError, load
from nearlab.runs import (
    Cluster,
    FinishedRun,
    Part,
    Run,
    RunFolder,
    check_comparison_folder,
    claim_comparison_folder,
    compare_runs,
    explain_row,
    open_queries,
    send_as_code,
    write_neighbors,
    write_predictions,
)
from nearlab.search import NeighborIndex, thread_limit
from nearlab.tables import NewRows, check_replaceable, existing_file, replacing_own, table_format

Saved = TypeVar("Saved")


class _CompileNotice(event.Listener):
    def __init__(self, console: Console) -> None:
        self.console, self.said = console, False

    def on_start(self, _: Any) -> None:
        if not self.said:
            self.said = True
            report.say(self.console, "Compiling the search kernels for this CPU. This takes about 20 s, once.", "dim")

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
    if job.cluster and job.launcher:
        raise InputError("cluster and hydra/launcher both say where the work runs. Give only one of them.")
    return Run.prepare(job.settings, job.out)


def check(job: SweepJob) -> None:
    """Raise what `sweep` would raise before any work. It reads the data, and writes nothing."""
    with _session(job.settings.threads):
        _prepare(job)


def _say_what_moved(console: Console, folder: RunFolder) -> None:
    if folder.moved_aside:
        names = ", ".join(str(kept.relative_to(folder.path)) for _, kept in folder.moved_aside)
        report.say(console, f"Earlier files that may hold your changes are kept as {names}", "yellow")


def sweep(job: SweepJob, arguments: list[str], on_start: Callable[[Path], None] = lambda path: None) -> Finished:
    """`on_start` is told the run's folder, once all checks have passed and before any work."""
    with _session(job.settings.threads) as console, ExitStack() as stack:
        run = _prepare(job)
        folder = run.folder
        report.show_outline(console, run.outline())
        if job.dry_run:
            return Finished(folder.path, {}, failed=False)
        with importing():
            import_module("matplotlib.figure")  # for the report
        send_as_code(backend.kind for backend in job.settings.axes.backend)
        if job.cluster:
            run.work.executor = stack.enter_context(closing(Cluster(job.cluster)))
        elif job.launcher:
            run.work.executor = job.launcher(folder)
        stack.enter_context(folder.claimed(job.settings.command, run.problem.hashes))
        try:
            folder.write_text("config.yaml", job.config_yaml)
            on_start(folder.path)
            with _progress_bar(console) as run.work.progress:
                run.execute()
            record = report.Record.read(folder.path)
            report.write_report(record, arguments)
        except BaseException as error:
            error.add_note(f"Finished work is saved. To resume, run the same command with out={folder.path}")
            raise
    _say_what_moved(console, folder)
    report.show_run(console, record)
    return Finished(folder.path, record.best.to_dict(), bool(record.failures))


def check_comparison(out: Path) -> None:
    """Refuse, before any work, a folder that cannot hold several runs."""
    check_comparison_folder(out)


def compare(jobs: list[SweepJob], out: Path, arguments: list[str]) -> None:
    """One table and one report over finished runs, whose folders are within `out`."""
    parts = [Part(job.varied, FinishedRun.read(job.out)) for job in jobs if job.out and not job.dry_run]
    if not parts:
        return
    console, folder = _console(), RunFolder(out)
    with claim_comparison_folder(folder):
        comparison = compare_runs(folder, parts)
        report.write_comparison_report(comparison, arguments)
    _say_what_moved(console, folder)
    report.show_comparison(console, comparison)


def _saved_file(job: UseJob, key: str) -> Path:
    """`key` is "model" or "index". A run's folder stands for the file in it."""
    if job.saved is None:
        raise InputError(f"Set {key} to a saved {key}, such as {key}=outputs/RUN/{key}.nearlab.")
    in_folder = Path(job.saved, f"{key}.nearlab").expanduser()
    return existing_file(str(in_folder) if in_folder.is_file() else job.saved)


def _load(path: Path, trust: tuple[str, ...], kind: type[Saved]) -> Saved:
    try:
        saved = load(path, trust=trust)
    except UntrustedBackendError as error:
        raise InputError(
            f"{str(path)!r} needs the backend {error.class_path}, and nearlab imports no code that a file names. "
            f"If you trust it, add trust={error.class_path}"
        ) from None
    if not isinstance(saved, kind):
        held, use = ("an index", "search") if isinstance(saved, NeighborIndex) else ("a model", "predict")
        raise InputError(f"{str(path)!r} is {held}, which is for nearlab {use}.")
    return saved


def _output(job: UseJob, saved: Path, default: str) -> Path:
    """A default name never replaces a file."""
    if job.out is None:
        stem, suffix = default.split(".")
        names = (f"{stem}{f'-{number}' * (number > 1)}.{suffix}" for number in itertools.count(1))
        return Path(next(name for name in names if not os.path.lexists(name)))
    out, inputs = (
        Path(job.out).expanduser(),
        [saved, *([existing_file(job.data.path)] if job.data.path else [])],
    )
    if out.exists() and any(map(out.samefile, inputs)):
        raise InputError(f"out={str(out)!r} is also an input. Name another file.")
    return out


def predict(job: UseJob) -> Path:
    out = _output(job, model_file := _saved_file(job, "model"), "predictions.csv")
    ending = table_format(out)
    check_replaceable(out, "predictions")
    with _session(job.threads) as console:
        model = _load(model_file, job.trust, KNNModel)
        rows = NewRows(model.dataset_, job.data)
        with replacing_own(out, "predictions") as file:
            n_rows = write_predictions(model, rows, file, ending, job.coverage)
    for note in rows.notes:
        report.say(console, note, "yellow")
    report.say(console, f"Wrote {report.count(n_rows, 'prediction')} to {out}")
    return out


def explain(job: UseJob) -> Path:
    out = _output(job, model_file := _saved_file(job, "model"), "explanation.png")
    file_format, row = report.picture_format(out), check_count("row", job.row, 0)
    check_replaceable(out, "explanation")
    with _session(job.threads) as console:
        model = _load(model_file, job.trust, KNNModel)
        explanation = explain_row(model, NewRows(model.dataset_, job.data), row)
        report.show_explanation(console, explanation)
        with replacing_own(out, "explanation") as file:
            file.write(report.picture_bytes(report.plot_explanation(explanation), file_format))
    report.say(console, f"Picture: {out}")
    return out


def search(job: UseJob) -> Path:
    out = _output(job, index_file := _saved_file(job, "index"), "neighbors.csv")
    ending = table_format(out)
    check_replaceable(out, "neighbors")
    with _session(job.threads) as console:
        index = _load(index_file, job.trust, NeighborIndex)
        rows = open_queries(index, job.data)
        with replacing_own(out, "neighbors") as file:
            n_queries = write_neighbors(index, rows, job.k, job.data.id, file, ending)
    for note in rows.notes:
        report.say(console, note, "yellow")
    queries = "1 query" if n_queries == 1 else f"{n_queries:,} queries"
    report.say(console, f"Wrote {report.count(job.k, 'neighbour')} for each of {queries} to {out}")
    return out
