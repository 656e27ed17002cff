"""Whether approximate search is worth it, for batches and for single queries."""

from typing import Any

import pandas as pd

_SPEEDUP_THAT_COUNTS = 1.1  # less is within the noise of a timing
_REPORTED = [
    "backend",
    "index",
    "effort",
    "recall",
    "score_delta",
    "score_delta_se",
    "build_s",
    "qps",
    "latency_p50_ms",
]


def verdicts(exact: pd.Series, acceptable: pd.DataFrame) -> dict[str, Any]:
    """The fastest of the acceptable approximate rows, or exact search where none is clearly faster."""
    acceptable = acceptable[acceptable["index"] != "exact"]
    found = {}
    for use, seconds in [
        ("batch", lambda rows: 1 / rows["qps"]),
        ("single", lambda rows: rows["latency_p50_ms"] / 1e3),
    ]:
        best = acceptable.loc[seconds(acceptable).idxmin()] if len(acceptable) else exact
        is_exact = seconds(exact) < _SPEEDUP_THAT_COUNTS * seconds(best)
        best = exact if is_exact else best
        shown = [name for name in best.index if name in _REPORTED or name.startswith("backend.")]
        found[use] = best[shown].dropna().to_dict() | {"exact": is_exact, "speedup": seconds(exact) / seconds(best)}
        if not is_exact:
            extra_build = max(best["build_s"] - exact["build_s"], 0.0)
            found[use]["pays_off_after"] = round(extra_build / (seconds(exact) - seconds(best)))
    return found
