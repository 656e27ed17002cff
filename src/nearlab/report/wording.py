"""The sentences that the terminal and the page share."""

import itertools
from typing import Any

import numpy as np

from nearlab.evaluation import direction
from nearlab.report.record import Record, number

_CV_NAMES = {
    "kfold": "{folds}-fold cross-validation",
    "group": "{folds}-fold cross-validation by group",
    "time": "{folds} folds in time order",
    "loo": "leave-one-out",
    "holdout": "a held-out part",
}


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith(('s', 'h')) else 's'}"


def what_was_read(data: dict[str, Any]) -> str:
    size = f"{data['name']}: {count(data['rows'], 'row')}, {count(data['features'], 'feature')}"
    if data["task"] == "search":
        return f"{size}, and {data['held_out']:,} more as queries."
    classes = f" ({count(data['classes'], 'class')})" if data["classes"] else ""
    repeats = f", {data['cv']['repeats']} times" if data["cv"]["repeats"] > 1 else ""
    scheme = _CV_NAMES[data["cv"]["name"]].format(**data["cv"])
    return f"{size}; {data['task']} of {data['target']}{classes}, by {scheme}{repeats}."


def column_roles(data: dict[str, Any], most: int = 30) -> list[tuple[str, str]]:
    """(role, its columns), those left out last. Only long lists of numbers are cut short."""
    roles: dict[str, list[str]] = {"number": [], "boolean": [], "date": [], "category": []}
    used = set(roles)
    for column in data["columns"]:
        roles.setdefault(column["role"], []).append(column["name"])
    if len(numbers := roles["number"]) > most:
        roles["number"] = [*numbers[:3], f"… {numbers[-1]} ({len(numbers):,} columns)"]
    return [(role if role in used else f"left out, {role}", ", ".join(names)) for role, names in roles.items() if names]


def _ranges(values: list[int], grid: list[int]) -> str:
    runs = [list(run) for inside, run in itertools.groupby(grid, set(values).__contains__) if inside]
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def recommendation(record: Record) -> str:
    best = record.best
    if not record.score:
        return backend_verdicts(record)[0]
    scaling = "no" if best["scaling"] == "none" else best["scaling"]
    others = [key for key in record.summary["keys"] if key not in ("k", "weights", "metric", "scaling", "backend")]
    extra = record.label(best, [key for key in others if best[key] not in ("none", "share", "auto", 0)])
    error = f" ± {number(best['score_se'])}" if best["score_se"] is not None else ""
    return (
        f"Use K = {best['k']} with {best['weights']} weights, {best['metric']} distance and {scaling} scaling"
        f"{f' ({extra})' if extra else ''}, on {best['backend']} search: "
        f"{record.score_name} {number(best['score'])}{error}."
    )


def context(record: Record) -> list[str]:
    """What the winner's score should be held against."""
    if not record.score:
        return backend_verdicts(record)[1:]
    summary, best, lines = record.summary, record.best, []
    if reason := summary.get("score_reason"):
        weighted = ", with balanced class weights" * (best.get("class_weight") == "balanced")
        lines.append(f"Chosen by {record.score_name}{weighted}, since {reason}.")
    if len(record.table) > 1 and best["score_corrected"] is not None:
        lines.append(
            f"Corrected for choosing a winner ({summary['correction']}), expect {number(best['score_corrected'])}."
        )
    guess = "the commonest class" if record.data["classes"] else "the mean"
    guess = "the classes' shares" if record.score == "log_loss" else guess
    lines.append(f"Always predicting {guess} scores {number(summary['baseline'])}.")
    if best.get("score_test") is not None:
        lines.append(
            f"On the held-out file ({count(record.data['held_out'], 'row')}), it scores {number(best['score_test'])}; "
            f"always predicting {guess} of training scores {number(best['baseline_test'])} there."
        )
    if len(grid := sorted(set(record.table["k"]))) > 1:
        good = summary["equally_good_k"]
        lines.append(
            f"K = {_ranges(good, grid)} does equally well, within one standard error."
            if len(good) > 1
            else "No other K comes within one standard error."
        )
    return lines + backend_verdicts(record)


def backend_verdicts(record: Record) -> list[str]:
    lines = []
    for use, verdict in (record.summary["verdicts"] or {}).items():
        subject = {"batch": "For batches", "single": "For single queries"}[use]
        speed = f"{verdict['qps']:,.0f} queries/s" if use == "batch" else f"{verdict['latency_p50_ms']:.3g} ms each"
        standard = (
            "within one standard error of its score" if record.score else f"at recall {record.summary['recall_floor']}"
        )
        if verdict["exact"]:
            lines.append(f"{subject}, exact search is the best choice ({speed}): nothing {standard} is clearly faster.")
            continue
        keys = [key for key in verdict if key.startswith("backend.") and verdict[key] not in ("auto", 0)]
        chosen = " ".join(
            [
                f"backend={verdict['backend']}",
                *(
                    f"{key}={verdict[key]:g}" if isinstance(verdict[key], float) else f"{key}={verdict[key]}"
                    for key in keys
                ),
            ]
        )
        effort = f", effort {verdict['effort']:.0f}" if "effort" in verdict else ""
        change = (
            f", {record.score_name} {verdict['score_delta']:+.4f} ± {verdict.get('score_delta_se', 0):.4f}"
            if record.score
            else ""
        )
        lines.append(
            f"{subject}, use {chosen} ({verdict['index']}{effort}): {speed}, {verdict['speedup']:.1f}x exact search, "
            f"at recall {verdict['recall']:.3f}{change}. "
            f"Its build pays for itself after {verdict['pays_off_after']:,} queries."
        )
    return lines


def _missed_classes(record: Record) -> list[str]:
    if not (missed := record.summary.get("missed")):
        return []
    listed = "; ".join(f"{entry['label']}, {entry['recall']:.0%} of {count(entry['count'], 'row')}" for entry in missed)
    line = f"Accuracy {number(record.best['accuracy'])} hides classes that are often missed. Found: {listed}."
    if balanced := record.summary.get("balanced"):
        found = ", ".join(f"{recall:.0%}" for recall in balanced["recalls"])
        setup = f"K = {balanced['k']}, {record.label(balanced, ['weights', 'scaling'])}"
        line += f" class_weight=balanced ({setup}) finds {found}"
        return [f"{line} at accuracy {number(balanced['accuracy'])}. To choose by that, set score=balanced_accuracy."]
    tried = record.best.get("class_weight") == "balanced"
    return [line if tried else f"{line} Try class_weight=none,balanced score=balanced_accuracy."]


def _no_better_than_guessing(record: Record) -> list[str]:
    if not record.score:
        return []
    best, sign, lines = record.best, direction(record.score), []
    expected = best["score"] if best["score_corrected"] is None else best["score_corrected"]
    gain = sign * (expected - record.summary["baseline"]) if record.summary["baseline"] is not None else None
    if (gain is not None and gain <= (best["score_se"] or 0)) or (record.score == "r2" and expected <= 0):
        lines.append("This model is not clearly better than a constant guess: do not rely on its predictions.")
    if best.get("score_test") is not None and sign * (best["score_test"] - best["baseline_test"]) <= 0:
        lines.append("On the held-out file, it does no better than a constant guess.")
    if best.get("class_weight") == "balanced":
        lines.append("With balanced class weights, probabilities are as if all classes were equally common.")
    return lines


def _missed_recalls(record: Record) -> list[str]:
    """An index is tuned for the K that it searches, so only those rows are held to the target."""
    table, key = record.table, "backend.target_recall"
    if key not in table:
        return []
    missed = table[(table["k"] == table["depth"]) & (table["recall"] < table[key])]
    missed = missed.iloc[np.argsort(missed["recall"] - missed[key])].drop_duplicates(["backend", key, "k"])
    listed = "; ".join(
        f"{row['backend']} reached {row['recall']:.4f} for {row[key]:g} at k={row['k']}"
        for _, row in missed.head(5).iterrows()
    )
    return [f"Recall is under its target: {listed}{'; and more' * (len(missed) > 5)}."] if listed else []


def cautions(record: Record) -> list[str]:
    summary, lines = (
        record.summary,
        _no_better_than_guessing(record) + _missed_classes(record) + _missed_recalls(record),
    )
    if (twins := summary.get("duplicates")) and twins["rows"]:
        line = f"Rows that repeat another row's features: {twins['rows']:,}."
        if twins["twinned"] and twins["score_without"] is not None:
            name = twins["score_name"]
            line += (
                f" Without the {count(twins['twinned'], 'test row')} with a training twin, "
                f"{name} is {number(twins['score_without'])} "
                f"(with them, {number(record.best[name])}). data.group=duplicates keeps twins in one fold."
            )
        lines.append(line)
    if columns := summary.get("telltale_columns"):
        listed = ", ".join(columns[:8]) + (" and more" if len(columns) > 8 else "")
        lines.append(
            f"Alone nearly gives the target away: {listed}. If that is not known at prediction time, use data.drop."
        )
    if (fell_back := record.table["index"] == "exact").any():
        backends = " and ".join(record.table["backend"][fell_back].unique())
        lines.append(
            f"Where index is 'exact', {backends} could not be shown to reach its recall, so exact search answered."
        )
    if record.table["refilled"].any():
        lines.append("Some approximate answers came back short and were completed exactly; see the refilled column.")
    return lines + [f"Failed: {failure['setup']}: {failure['cause']}" for failure in record.failures]
