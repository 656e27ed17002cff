"""From a run's results to its winner, its model and its summary."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from nearlab.evaluation import (
    LEFT_OUT,
    SCORES,
    Plan,
    Ranking,
    baseline,
    corrected_score,
    fit_winner,
    model_for,
    score_on,
)
from nearlab.models import KNNModel
from nearlab.runs import diagnostics, standing
from nearlab.runs.problem import Problem
from nearlab.runs.records import ColumnRole, DataSummary, Summary, Validation
from nearlab.runs.results import Results
from nearlab.runs.serving import save_index
from nearlab.runs.settings import Settings
from nearlab.runs.stored_work import StoredWork
from nearlab.runs.verdicts import compare_backends, verdicts
from nearlab.search import NeighborIndex, SparseMatrix
from nearlab.tables import CATEGORY

RECOMMENDED_RECALL = 0.95
_WEIGHED_COLUMNS = 20


def describe_problem(problem: Problem) -> DataSummary:
    dataset, scheme = problem.dataset, problem.scheme
    time_column = problem.timeline.column if problem.timeline and scheme.name == "time" else None
    return DataSummary(
        name=problem.name,
        task=problem.task,
        target=problem.target,
        rows=len(dataset),
        features=dataset.matrix.shape[1],
        classes=len(dataset.classes[0]) if dataset.classes else None,
        held_out=len(problem.held_out) if problem.held_out else None,
        columns=[ColumnRole(column.name, column.role) for column in (dataset.schema.columns if dataset.schema else ())],
        cv=Validation(scheme.name, len(problem.folds) // scheme.repeats, scheme.repeats, time_column),
        notes=problem.notes,
        values_per_row=float(dataset.matrix.counts.mean()) if isinstance(dataset.matrix, SparseMatrix) else None,
    )


def as_python(value: Any) -> str:
    """The call that builds an estimator or an index, on one line, with only what differs from the defaults."""
    if not isinstance(value, KNNModel):
        return repr(value)
    defaults = type(value)().get_params(deep=False) | {"n_neighbors": None}
    changed = {name: given for name, given in value.get_params(deep=False).items() if given != defaults[name]}
    names = sorted(changed, key=lambda name: name != "n_neighbors")
    return f"{type(value).__name__}({', '.join(f'{name}={changed[name]!r}' for name in names)})"


def conclude_search(results: Results, plan: Plan, work: StoredWork, settings: Settings) -> tuple[pd.Series, Summary]:
    """Judged in the first space and at the first K."""
    first, table = results.searches[0], results.table
    same = table[[s.setup.space == first.setup.space and s.ks == first.ks for s in results.searches]]
    is_exact = np.array([results.searches[row].setup.is_exact for row in same.index])
    asked = {t for backend in settings.axes.backend for t in backend.parameters.get("target_recall", ()) if t}
    floor = asked.pop() if len(asked) == 1 else RECOMMENDED_RECALL
    exact, acceptable = table.loc[same["qps"][is_exact].idxmax()], same[~is_exact & (same["recall"] >= floor)]
    found = verdicts(exact, acceptable)
    best = exact if found.batch.exact else acceptable[acceptable["qps"] == found.batch.qps].iloc[0]
    chosen = results.searches[int(str(best.name))]
    index: NeighborIndex = chosen.setup.index(chosen.parameters)
    python = f"{index!r}{'.fit(X, queries=sample)' * bool(chosen.tuned_on and index.has_knob() and not index.effort)}"
    saved = save_index(chosen, work.problem, work.folder.path) if settings.save_index else None
    work.folder.record(["index.nearlab"])
    return best, Summary(describe_problem(work.problem), results.keys, plan.skipped, python, found, floor, index=saved)


def _save_model(
    ranking: Ranking, winner: int, work: StoredWork, settings: Settings
) -> tuple[KNNModel, str, dict[str, float]]:
    """Returns it, the line of Python that builds it, and its scores on the held-out file."""
    problem, data, schema = work.problem, settings.data, work.problem.dataset.schema
    columns, used = (schema.columns, schema.used) if schema else ((), ())
    chose_columns = (
        data.features or data.drop or data.group or data.weight or data.id or any(c.role == LEFT_OUT for c in columns)
    )
    names, is_text = [column.name for column in used], problem.dataset.is_text
    features = names if schema and chose_columns and not is_text else None
    model = model_for(ranking, winner, problem.dataset.classes is not None, features, names if is_text else None)
    python = as_python(model)
    if data.categorical and (coded := [column.name for column in used if column.role == CATEGORY]):
        python += f"  # fit on X.astype({dict.fromkeys(coded, 'category')})"
    fit_winner(model, ranking, winner, problem.dataset, problem.folds).save(work.folder.path / "model.nearlab")
    work.folder.record(["model.nearlab"])
    if not (held_out := problem.held_out):
        return model, python, {}
    (votes,) = model.with_columns(held_out.matrix.shape[1]).vote(model.retriever_.transform(held_out.matrix), True)
    figures = {
        "score_test": score_on(held_out, votes, ranking.score),
        "baseline_test": baseline(problem.dataset, held_out, ranking.score),
    }
    if np.isnan(figures["score_test"]) and held_out.classes:  # as ROC AUC is, on one class
        figures["accuracy_test"] = score_on(held_out, votes, SCORES["accuracy"])
    return model, python, figures


def _heaviest_columns(model: KNNModel) -> dict[str, float]:
    """Of text, those would only be the commonest words."""
    return {} if model.dataset_.is_text else dict(list(model.column_weights_.items())[:_WEIGHED_COLUMNS])


def conclude_sweep(
    ranking: Ranking, results: Results, plan: Plan, work: StoredWork, settings: Settings
) -> tuple[pd.Series, Summary]:
    problem, winner, score = work.problem, ranking.winner(settings.select), ranking.score
    model, python, held_out = _save_model(ranking, winner, work, settings)
    corrected = corrected_score(
        ranking, problem.dataset, problem.scheme, problem.folds, problem.groups, settings.select
    )
    predictions = diagnostics.out_of_fold(ranking, winner, work)
    summary = Summary(
        describe_problem(problem),
        results.keys,
        plan.skipped,
        python,
        compare_backends(ranking, winner, work),
        score=score.name,
        score_reason=plan.scoring.reason if plan.scoring else "",
        select=settings.select,
        correction=corrected.method,
        baseline=diagnostics.mean_baseline(problem, score),
        equally_good_k=ranking.equally_good_ks(),
        duplicates=diagnostics.twins(predictions, problem, score),
        telltale_columns=diagnostics.telltale_columns(problem),
        rivals=standing.rivals(ranking, winner, corrected.score, problem) if settings.baselines else [],
        curves=standing.curves(ranking, winner, work) if problem.dataset.classes else [],
        column_weights=_heaviest_columns(model),
    )
    if problem.dataset.classes:
        summary = diagnostics.with_classes(summary, ranking, winner, results, predictions, work)
    else:
        summary = replace(summary, residuals=diagnostics.residual_sample(predictions, problem))
    return pd.concat([results.table.loc[winner], pd.Series(held_out | {"score_corrected": corrected.score})]), summary
