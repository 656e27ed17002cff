"""A run's plan: the engine's, with what the file and the command add to it."""

from dataclasses import replace

from nearlab.errors import InputError, check_choice
from nearlab.evaluation import SELECTIONS, Axes, BackendAxes, Plan, choose_scoring, make_plan
from nearlab.runs.problem import Problem
from nearlab.runs.settings import Settings
from nearlab.search import usual_name

CURVE = (0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999)


def _has_default_curve(backend: BackendAxes) -> bool:
    is_given = any(backend.parameters.get("effort", ())) or "target_recall" in backend.parameters
    return backend.kind.has_knob() and not is_given


def _with_curve(backend: BackendAxes) -> BackendAxes:
    if not _has_default_curve(backend):
        return backend
    return replace(backend, parameters={"target_recall": CURVE, **backend.parameters})


def _with_stated_metric(axes: Axes, stated: str | None) -> Axes:
    if axes.metric or axes.p != (2,) or not stated:
        return axes
    try:
        return replace(axes, metric=(usual_name(stated),))
    except InputError:
        raise InputError(f"The file's distance {stated!r} is not one of nearlab's. Set metric.") from None


def plan_run(settings: Settings, problem: Problem) -> Plan:
    check_choice("select", settings.select, SELECTIONS)
    axes, dataset, skipped = _with_stated_metric(settings.axes, problem.metric), problem.dataset, []
    scoring = (
        None
        if problem.target is None
        else choose_scoring(dataset, settings.score, axes.class_weight, "score", axes.threshold)
    )
    if scoring is None:
        axes = replace(axes, backend=tuple(map(_with_curve, axes.backend)))
    if "select" in axes.reduce and (problem.folds[0].leave_one_out or scoring is None):
        skipped.append("reduce=select, which needs labels that the test rows have no part in")
        if not (others := tuple(name for name in axes.reduce if name != "select")):
            raise InputError(f"Nothing is left to run. Left out: {skipped[0]}.")
        axes = replace(axes, reduce=others, dims=axes.dims if set(others) != {"none"} else (None,))
    plan = make_plan(axes, dataset, problem.folds, scoring, settings.scheme.seed, True, settings.has_default_backends)
    plan.skipped += skipped
    if scoring is None:
        traced = {b.name for b in settings.axes.backend if _has_default_curve(b)}
        plan.searches = [replace(search, is_optional=search.setup.backend in traced) for search in plan.searches]
    if problem.tuning_queries is not None:
        plan.searches = [replace(search, tuned_on=len(problem.tuning_queries)) for search in plan.searches]
    return plan
