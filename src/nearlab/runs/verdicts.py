"""Whether approximate search is worth it, for batches and for single queries."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nearlab.evaluation import Ranking, Search, Unit, reference_for, units_of
from nearlab.runs.records import Verdict, Verdicts
from nearlab.runs.results import collect
from nearlab.runs.stored_work import StoredWork

HIGHER_RECALLS = (0.99, 0.999)
_SPEEDUP_THAT_COUNTS = 1.1  # less is within the noise of a timing


def _verdict(exact: pd.Series, rivals: pd.DataFrame, exact_seconds: float, seconds: pd.Series) -> Verdict:
    is_exact = not len(rivals) or exact_seconds < _SPEEDUP_THAT_COUNTS * seconds.min()
    best = (exact if is_exact else rivals.loc[seconds.idxmin()]).dropna()
    verdict = Verdict(best["backend"], bool(is_exact), 1.0, best["qps"], best["latency_p50_ms"], best["recall"])
    if is_exact:
        return verdict
    return replace(
        verdict,
        speedup=exact_seconds / seconds.min(),
        index=best["index"],
        parameters={key: value for key, value in best.items() if str(key).startswith("backend.")},
        effort=best.get("effort"),
        score_delta=best.get("score_delta"),
        score_delta_se=best.get("score_delta_se"),
        pays_off_after=round(max(best["build_s"] - exact["build_s"], 0.0) / (exact_seconds - seconds.min())),
    )


def verdicts(exact: pd.Series, acceptable: pd.DataFrame) -> Verdicts:
    """The fastest of the acceptable approximate rows, or exact search where none is clearly faster."""
    rivals = acceptable[acceptable["index"] != "exact"]
    return Verdicts(
        _verdict(exact, rivals, 1 / exact["qps"], 1 / rivals["qps"]),
        _verdict(exact, rivals, exact["latency_p50_ms"] / 1e3, rivals["latency_p50_ms"] / 1e3),
    )


def _timed_as_saved(exact: pd.Series, search: Search, work: StoredWork) -> pd.Series:
    """An exact model searches only as deep as its own K."""
    if not work.folder.has(search, 0) or work.folder.load(search, 0).measures.depth not in (None, search.ks[-1]):
        work.search([Unit(0, (search,))])
    if search in work.causes:
        return exact
    measures, arrays, _ = work.folder.load(search, 0, "latencies")
    timed = exact.copy()
    timed["qps"], timed["latency_p50_ms"] = measures.qps, np.median(arrays["latencies"]) * 1e3
    return timed


def compare_backends(ranking: Ranking, winner: int, work: StoredWork) -> Verdicts | None:
    """With the winner's own K and voting, each backend as a saved model would use it."""
    chosen, place = ranking.searches[winner], ranking.places[winner]
    peers = [s for s in dict.fromkeys(ranking.searches) if s.setup.space == chosen.setup.space and s.ks == chosen.ks]
    reference, rivals = reference_for(chosen, peers), [s for s in peers if not s.setup.is_exact]
    if not rivals or reference is None:
        return None

    def rows_of(searches: list[Search]) -> tuple[pd.Series, pd.DataFrame, list[Search]]:
        compared = collect(work.finished([replace(reference, listed=True), *searches]), work)
        rows = compared.table[compared.places == place]
        loss = -ranking.score.direction * rows["score_delta"].iloc[1:]
        good = rows.iloc[1:][loss <= np.nan_to_num(rows["score_se"].iloc[0]) + 1e-12]
        return rows.iloc[0], good, [compared.searches[row] for row in good.index]

    exact, acceptable, passed = rows_of(rivals)
    for target in HIGHER_RECALLS:
        tuned = (s for s in rivals if dict(s.parameters).get("target_recall", 1) < target)
        lossy = {s.setup: s for s in tuned if all(other.setup is not s.setup for other in passed)}
        retried = [replace(s, parameters=(("effort", None), ("target_recall", target))) for s in lossy.values()]
        if retried := [search for search in retried if search not in rivals]:
            work.compute(list(units_of(retried, len(work.problem.folds))))
            rivals += retried
            exact, acceptable, passed = rows_of(rivals)
    as_saved = replace(reference, ks=(int(exact["k"]),), rules=(ranking.rule(winner),))
    return verdicts(_timed_as_saved(exact, as_saved, work), acceptable)
