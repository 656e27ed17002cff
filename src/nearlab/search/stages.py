"""Which stage of exact search a batch starts in. Each gives the same answer, so the choice affects only speed."""

from typing import Literal, NamedTuple

from nearlab.search.costs import ALWAYS_THIN, SURVEY_PATIENCE, TREE_TRIAL_PATIENCE, WIDEST_TREE, Costs

ALGORITHMS = ("auto", "brute", "kd_tree", "ball_tree")
# "trial" asks for `tree_seconds` and "survey" for `sieve_seconds`. The choice is then made again.
Stage = Literal["tree", "coarse", "fine", "trial", "sieve", "survey"]


class Facts(NamedTuple):
    algorithm: str
    costs: Costs
    n_queries: int
    scan_seconds: float  # for one of these queries
    scanned_seconds: float  # to scan for all queries so far, these included
    tree_seconds: float | None = None  # for one query, if a trial has been made at such a k
    has_tree: bool = False
    has_codes: bool = False
    has_fine_codes: bool = False
    coarse_queries: int = 0  # that 8-bit codes have served,
    coarse_waste: float = 0.0  # and the seconds that 16-bit ones would have saved on them
    may_sieve: bool = False
    sieve_seconds: float | None = None  # for one query, if a survey has been made
    sieve_build: float = 0.0  # the seconds still needed
    threads: int = 1


def choose_stage(facts: Facts) -> Stage:
    if facts.algorithm == "auto":
        return _tree_or_trial(facts) or _sieve_or_survey(facts) or choose_codes(facts)
    return choose_codes(facts) if facts.algorithm == "brute" else "tree"


def _tree_or_trial(facts: Facts) -> Stage | None:
    """Small batches add up: once scanning has cost as much as a tree, more of the same is likely."""
    costs, scanned = facts.costs, facts.scanned_seconds
    if costs.dims > WIDEST_TREE:
        return None
    extra = 0.0 if facts.has_tree else costs.tree_build - (0 if facts.has_codes else costs.encode)
    if scanned < extra:
        return None
    if costs.dims <= ALWAYS_THIN:
        return "tree"
    if facts.tree_seconds is None:
        return None if scanned < TREE_TRIAL_PATIENCE * costs.tree_trial else "trial"
    return "tree" if scanned * (1 - facts.tree_seconds / facts.scan_seconds) > max(extra, 0.0) else None


def _sieve_or_survey(facts: Facts) -> Stage | None:
    if not facts.may_sieve:
        return None
    costs, scanned = facts.costs, facts.scanned_seconds
    if facts.sieve_seconds is None:
        return "survey" if scanned > SURVEY_PATIENCE * facts.threads * costs.survey else None
    extra = max(facts.sieve_build - (0 if facts.has_codes else costs.encode), 0.0)
    return "sieve" if scanned * (1 - facts.sieve_seconds / facts.scan_seconds) > extra else None


def choose_codes(facts: Facts) -> Stage:
    """Where 8-bit codes let many rows through, 16-bit ones cost less, even if they must be made now."""
    if facts.coarse_waste <= 0:
        return "coarse"
    ahead = facts.coarse_waste * (1 + facts.n_queries / facts.coarse_queries)
    return "fine" if facts.has_fine_codes or ahead > facts.costs.encode else "coarse"
