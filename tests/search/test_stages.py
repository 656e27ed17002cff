"""The choice of stage, from facts alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearlab.search.costs import Costs
from nearlab.search.kernels.tile import EUCLIDEAN
from nearlab.search.stages import Facts, choose_stage


def facts(dims, n_queries, algorithm="auto", earlier=0, tree_share=None, **known):
    """For 100,000 rows. A query in the tree takes `tree_share` of a scan."""
    costs = Costs(100_000, dims, dims, 8, EUCLIDEAN, 1.0)
    scan = costs.scan_in_batch(n_queries, 10, 1)
    return Facts(
        algorithm, costs, n_queries, scan, (earlier + n_queries) * scan, tree_share and tree_share * scan, **known
    )


@pytest.mark.parametrize(
    ("known", "stage"),
    [
        (facts(2, 1), "coarse"),
        (facts(2, 1, earlier=10_000), "tree"),
        (facts(2, 1, has_tree=True), "tree"),
        (facts(2, 10_000), "tree"),
        (facts(2, 10_000, "brute"), "coarse"),
        (facts(500, 1, "ball_tree"), "tree"),
        (facts(12, 10), "coarse"),
        (facts(12, 100_000), "trial"),
        (facts(12, 100_000, tree_share=0.3), "tree"),
        (facts(12, 100_000, tree_share=0.9999), "coarse"),
        (facts(12, 100_000, tree_share=2, has_tree=True), "coarse"),
        (facts(201, 10**9), "coarse"),
        (facts(300, 10, coarse_queries=10, coarse_waste=1e-4), "coarse"),
        (facts(300, 10, coarse_queries=10, coarse_waste=1e-4, has_fine_codes=True), "fine"),
        (facts(300, 100_000, coarse_queries=10, coarse_waste=1e-4), "fine"),
        (facts(300, 100_000, coarse_queries=10, coarse_waste=-1e-4, has_fine_codes=True), "coarse"),
    ],
)
def test_a_structure_is_built_once_it_repays_its_cost(known, stage):
    assert choose_stage(known) == stage


@given(st.integers(1, 60), st.integers(3, 10**5), st.floats(0.01, 3), st.booleans())
def test_one_trial_settles_it_and_more_queries_keep_the_tree(dims, n_queries, tree_share, has_codes):
    few, many = (choose_stage(facts(dims, n_queries, "auto", n, tree_share, has_codes=has_codes)) for n in (0, 10**6))
    assert "trial" not in (few, many) and (few != "tree" or many == "tree")
