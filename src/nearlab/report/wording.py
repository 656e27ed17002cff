"""The sentences that the terminal and the page share."""

import itertools
import shlex

import numpy as np

from nearlab.evaluation import SCORES
from nearlab.report.record import Record, label, number
from nearlab.runs import Comparison, DataSummary, Outline, Verdict

_CV_NAMES = {
    "kfold": "{folds}-fold cross-validation",
    "group": "{folds}-fold cross-validation by group",
    "time": "{folds} folds in {order} order",
    "loo": "leave-one-out",
    "holdout": "a held-out part",
}


def count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 'es' if noun.endswith(('s', 'h')) else 's'}"


def what_was_read(data: DataSummary) -> str:
    size = f"{data.name}: {count(data.rows, 'row')}, {count(data.features, 'word' if data.is_text else 'feature')}"
    if data.values_per_row is not None:
        size += f" ({'as TF-IDF' if data.is_text else 'sparse'}, {data.values_per_row:,.1f} in a row)"
    if data.task == "search":
        return f"{size}, and {data.held_out:,} more as queries."
    classes = f" ({count(data.classes, 'class')})" if data.classes else ""
    repeats = f", {data.cv.repeats} times" if data.cv.repeats > 1 else ""
    scheme = _CV_NAMES[data.cv.name].format(folds=data.cv.folds, order="time" if data.cv.time_column else "file")
    return f"{size}; {data.task} of {data.target}{classes}, by {scheme}{repeats}."


def column_roles(data: DataSummary, most: int = 30) -> list[tuple[str, str]]:
    """(role, its columns), those left out last. Only long lists of numbers are cut short."""
    roles: dict[str, list[str]] = {"number": [], "boolean": [], "date": [], "category": [], "text": []}
    used = set(roles)
    for column in data.columns:
        roles.setdefault(column.role, []).append(column.name)
    if len(numbers := roles["number"]) > most:
        roles["number"] = [*numbers[:3], f"… {numbers[-1]} ({len(numbers):,} columns)"]
    return [(role if role in used else f"left out, {role}", ", ".join(names)) for role, names in roles.items() if names]


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def plan(outline: Outline) -> str:
    size = f"{count(outline.configurations, 'configuration')} from {count(outline.builds, 'index build')}"
    done = f", {outline.done:,} of them already done" * bool(outline.done)
    searched = f", {outline.searched:,} of them already searched" * bool(outline.searched)
    return f"Plan: {size}{done}{searched}; roughly {_duration(outline.seconds + 2)} on this machine."


def _ranges(values: list[int], grid: list[int]) -> str:
    runs = [list(run) for inside, run in itertools.groupby(grid, set(values).__contains__) if inside]
    return ", ".join(f"{run[0]}–{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def recommendation(record: Record) -> str:
    best = record.best
    if not record.score:
        return backend_verdicts(record)[0]
    scaling = "no" if best["scaling"] == "none" else best["scaling"]
    others = [key for key in record.summary.keys if key not in ("k", "weights", "metric", "scaling", "backend")]
    extra = label(best, [key for key in others if best[key] not in ("none", "share", "auto", 0)])
    error = f" ± {number(best['score_se'])}" if best["score_se"] is not None else ""
    return (
        f"Use K = {best['k']} with {best['weights']} weights, {best['metric']} distance and {scaling} scaling"
        f"{f' ({extra})' if extra else ''}, on {best['backend']} search: "
        f"{record.score_name} {number(best['score'])}{error}."
    )


def context(record: Record) -> list[str]:
    """What the winner's score should be held against."""
    if not record.score:
        cut = "Cut short, as the curve was already far slower than exact search: {}. Give these targets to try them."
        return backend_verdicts(record)[1:] + [cut.format(points) for points in record.summary.cut_short]
    summary, best, lines = record.summary, record.best, []
    if reason := summary.score_reason:
        weighted = ", with balanced class weights" * (best.get("class_weight") == "balanced")
        lines.append(f"Chosen by {record.score_name}{weighted}, since {reason}.")
    if best.get("threshold") is not None:
        lines.append(f"It predicts {summary.classes[1].label} from a probability of {best['threshold']:g}.")
    if record.score == "average_precision" and len(summary.classes) == 2:
        lines.append(f"The average precision is that of {summary.classes[1].label}.")
    if len(record.table) > 1 and best["score_corrected"] is not None:
        lines.append(
            f"Corrected for choosing a winner ({summary.correction}), expect {number(best['score_corrected'])}."
        )
    guess = "the commonest class" if record.data.classes else "the mean"
    guess = "the classes' shares" if record.score == "log_loss" else guess
    lines.append(f"Always predicting {guess} scores {number(summary.baseline)}.")
    if best.get("score_test") is not None:
        lines.append(
            f"On the held-out file ({count(record.data.held_out or 0, 'row')}), "
            f"it scores {number(best['score_test'])}; "
            f"always predicting {guess} of training scores {number(best['baseline_test'])} there."
        )
    elif "score_test" in best:
        instead = f"; accuracy is {number(best['accuracy_test'])}" if "accuracy_test" in best else ""
        lines.append(f"On the held-out file, {record.score_name} is undefined, as its rows are of one class{instead}.")
    if len(grid := sorted(set(record.table["k"]))) > 1:
        good = summary.equally_good_k
        lines.append(
            f"K = {_ranges(good, grid)} does equally well, within one standard error."
            if len(good) > 1
            else "No other K comes within one standard error."
        )
    return lines + _rivals(record) + _weighed_columns(record) + backend_verdicts(record)


def _rivals(record: Record) -> list[str]:
    if not (rivals := record.summary.rivals):
        return []
    limits = f" (held to {', '.join(rivals[0].limits)})" * bool(rivals[0].limits)
    scores = " and ".join(f"{rival.name} {number(rival.score)}" for rival in rivals)
    verdict = "" if any(rival.is_clearly_better for rival in rivals) else " KNN is not clearly behind."
    no_trees = " Boosted trees are not tried on sparse rows." * (record.data.values_per_row is not None)
    return [f"For comparison{limits or ', on the same folds'}: {scores}.{verdict}{no_trees}"]


def _weighed_columns(record: Record) -> list[str]:
    weights = list(record.summary.column_weights.items())
    listed = ", ".join(f"{name} {share:.0%}" for name, share in weights[:5] if share >= 0.015)
    return [f"The distance weighs most: {listed}."] if len(weights) > 1 and listed else []


def _clearly_better(record: Record) -> list[str]:
    return [
        f"{rival.name.capitalize()} did clearly better than KNN here: by {number(rival.lead)} ± "
        f"{number(rival.lead_se)} in {record.score_name}."
        for rival in record.summary.rivals
        if rival.is_clearly_better
    ]


def _verdict(record: Record, subject: str, speed: str, verdict: Verdict) -> str:
    if verdict.exact:
        floor = record.summary.recall_floor
        standard = "within one standard error of its score" if record.score else f"at recall {floor}"
        return f"{subject}, exact search is the best choice ({speed}): nothing {standard} is clearly faster."
    keys = (
        f" {key}={value:g}" if isinstance(value, float) else f" {key}={value}"
        for key, value in verdict.parameters.items()
        if value not in ("auto", 0)
    )
    effort = f", effort {verdict.effort:.0f}" if verdict.effort else ""
    change = ""
    if verdict.score_delta is not None:
        change = f", {record.score_name} {verdict.score_delta:+.4f} ± {verdict.score_delta_se or 0:.4f}"
    return (
        f"{subject}, use backend={verdict.backend}{''.join(keys)} ({verdict.index}{effort}): {speed}, "
        f"{verdict.speedup:.1f}x exact search, at recall {verdict.recall:.3f}{change}. "
        f"Its build pays for itself after {verdict.pays_off_after:,} queries."
    )


def backend_verdicts(record: Record) -> list[str]:
    if (verdicts := record.summary.verdicts) is None:
        return []
    if record.table["index"].isna().all() and not record.score:
        speeds = f"{verdicts.batch.qps:,.0f} queries/s in batches, and {verdicts.single.latency_p50_ms:.3g} ms for one"
        return [f"Only exact search ran: {speeds}."]
    return [
        _verdict(record, "For batches", f"{verdicts.batch.qps:,.0f} queries/s", verdicts.batch),
        _verdict(record, "For single queries", f"{verdicts.single.latency_p50_ms:.3g} ms each", verdicts.single),
    ]


def loading_lines(record: Record) -> list[str]:
    """Python that searches the saved index, if there is one."""
    if (saved := record.summary.index) is None or saved.file is None:
        return []
    trust = f", trust={saved.trust!r}" * bool(saved.trust)
    load = f"index = nearlab.load({str(record.path / saved.file)!r}{trust})"
    return ["import nearlab", load, f"distances, ids = index.search(queries, k={saved.k})"]


def search_command(record: Record) -> str:
    saved = record.summary.index
    assert saved is not None and saved.file is not None
    keys = [f"index={record.path / saved.file}", "data.path=QUERIES", f"k={saved.k}"]
    return shlex.join(["nearlab", "search", *keys, *[f"trust={saved.trust}"] * bool(saved.trust)])


def _missed_classes(record: Record) -> list[str]:
    if not (missed := record.summary.missed):
        return []
    listed = "; ".join(f"{entry.label}, {entry.recall:.0%} of {count(entry.count, 'row')}" for entry in missed)
    line = f"Accuracy {number(record.best['accuracy'])} hides classes that are often missed. Found: {listed}."
    if balanced := record.summary.balanced:
        found = ", ".join(f"{recall:.0%}" for recall in balanced.recalls)
        setup = f"K = {balanced.k}, {label(vars(balanced), ['weights', 'scaling'])}"
        line += f" class_weight=balanced ({setup}) finds {found}"
        return [f"{line} at accuracy {number(balanced.accuracy)}. To choose by that, set score=balanced_accuracy."]
    tried = record.best.get("class_weight") == "balanced"
    return [line if tried else f"{line} Try class_weight=none,balanced score=balanced_accuracy."]


def _no_better_than_guessing(record: Record) -> list[str]:
    if not record.score:
        return []
    best, sign, lines = record.best, SCORES[record.score].direction, []
    expected = best["score"] if best["score_corrected"] is None else best["score_corrected"]
    gain = sign * (expected - record.summary.baseline) if record.summary.baseline is not None else None
    if record.score == "r2" and expected < 0:
        lines.append("R² is under 0, so the tested rows' own mean would do better: do not rely on this model.")
    elif gain is not None and gain <= (best["score_se"] or 0):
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
    summary = record.summary
    lines = (
        _no_better_than_guessing(record) + _clearly_better(record) + _missed_classes(record) + _missed_recalls(record)
    )
    if (twins := summary.duplicates) and twins.rows:
        line = f"Rows that repeat another row's features: {twins.rows:,}."
        if twins.twinned and twins.score_without is not None:
            name = twins.score_name
            line += (
                f" Without the {count(twins.twinned, 'test row')} with a training twin, "
                f"{SCORES[name].label} is {number(twins.score_without)} "
                f"(with them, {number(record.best[name])}). data.group=duplicates keeps twins in one fold."
            )
        lines.append(line)
    if columns := summary.telltale_columns:
        listed = ", ".join(columns[:8]) + (" and more" if len(columns) > 8 else "")
        lines.append(
            f"Alone nearly gives the target away: {listed}. If that is not known at prediction time, use data.drop."
        )
    if (fell_back := record.table["index"] == "exact").any():
        backends = " and ".join(record.table["backend"][fell_back].unique())
        lines.append(
            f"At index 'exact' in results.csv, {backends} could not be shown to reach its recall, and searched exactly."
        )
    if summary.index and summary.index.refusal:
        lines.append(f"No index was saved: {summary.index.refusal}.")
    if record.table["refilled"].any():
        lines.append("Some approximate answers came back short and were completed exactly; see the refilled column.")
    return lines + [f"Failed: {failure.setup}: {failure.cause}" for failure in record.failures]


def best_setting(comparison: Comparison) -> str:
    best, runs = comparison.ranking.iloc[0].astype(object), count(len(comparison.parts), "run")
    setting = label(comparison.ranking.astype(object).iloc[0], comparison.keys)
    figures = f"mean rank {best['mean_rank']:.3g}, mean gap {number(float(best['mean_gap']))}"
    return f"Best across {runs}: {'K = ' + setting[2:] if comparison.keys == ['k'] else setting} ({figures})."


def meaning_of_gaps(comparison: Comparison) -> str:
    scores = [SCORES[name] for name in dict.fromkeys(part.run.summary.score for part in comparison.parts) if name]
    if not scores:
        return "Each setting counts at its best throughput with enough recall. A gap is a share of the run's best."
    kinds = (f"{score.label}{' (as a share of the best)' * score.is_loss}" for score in scores)
    at_best = "" if comparison.keys == ["k"] else "Each setting counts at its best K in each run. "
    return f"{at_best}A gap is its distance from that run's best, in {' or '.join(kinds)}."
