"""From composed configurations to commands."""

from functools import partial
from pathlib import Path

from nearlab.cli import commands, translate
from nearlab.cli.config import Job
from nearlab.cli.jobs import SweepJob, UseJob
from nearlab.cli.launcher import Launcher, names_a_launcher
from nearlab.errors import InputError
from nearlab.runs import new_run_path


def _sweep_job(command: str, job: Job, out: Path | None) -> SweepJob:
    values = job.values
    return SweepJob(
        translate.run_settings(command, values),
        out and out / job.part,
        Job(values | {"out": None}, job.composed).as_yaml(),
        job.varied,
        translate.text(values, "cluster"),
        translate.flag(values, "dry_run"),
        partial(Launcher, job.composed) if names_a_launcher(job.composed) else None,
    )


def run(command: str, jobs: list[Job], arguments: list[str]) -> int:
    values = jobs[0].values
    given = translate.text(values, "out")
    if command in ("predict", "explain"):
        if names_a_launcher(jobs[0].composed):
            raise InputError(f"hydra/launcher does not apply to nearlab {command}, which runs in this process.")
        model, data = translate.text(values, "model"), translate.data_settings(values)
        job = UseJob(model, data, given, values.get("row", 0), threads=translate.thread_setting(values))
        (commands.predict if command == "predict" else commands.explain)(job)
        return 0
    out = Path(given).expanduser() if given else new_run_path("comparison") if len(jobs) > 1 else None
    sweeps = [_sweep_job(command, job, out) for job in jobs]
    if out is None or len(sweeps) == 1:
        return int(commands.sweep(sweeps[0], arguments).failed)
    commands.check_comparison(out)
    for sweep in sweeps[1:]:
        commands.check(sweep)
    finished = [commands.sweep(sweep, arguments) for sweep in sweeps]
    commands.compare(sweeps, out, arguments)
    return int(any(each.failed for each in finished))
