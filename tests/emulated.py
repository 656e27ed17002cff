"""The stages that multiply bytes, against the oracle. `.ci/arm` runs this, since pytest's tests are too slow there."""

import platform
import sys

import numpy as np
from oracle import all_distances, assert_exact, awkward_data, embeddings

from nearlab import ExactIndex, PartitionIndex
from nearlab.search.answers import new_answer
from nearlab.search.kernels import tile
from nearlab.search.scan import Scan, code_sizes
from nearlab.search.sieve import Sieve
from nearlab.search.survey import Survey


def check(stage, X, queries, metric):
    truth, queries = all_distances(X, queries, metric), stage.space.coordinates(queries, "queries", 1)
    for batch in (slice(None), slice(1), slice(3)):
        stage.search(queries[batch], answer := new_answer(len(truth[batch]), 7, 7), 1)
        assert_exact(answer.found[:2], truth[batch], 7, metric)


assert platform.machine() == "aarch64" and tile.HAS_BYTE_PRODUCT
for kind, d in [("normal", 5), ("uint8", 70), ("outliers", 33), ("ties", 19), ("heavy tails", 130)]:
    X, queries = awkward_data(kind, np.random.default_rng(0), 500, d)
    for metric in ("euclidean", "cosine", "manhattan", "chebyshev"):
        space = ExactIndex(metric).fit(X).space_
        assert code_sizes(space) == [1, 2]
        for itemsize in (1, 2):
            check(Scan(space, itemsize, False, 1), X, queries, metric)
if "--all" in sys.argv:  # these take several times as long to compile
    X, queries = np.split(embeddings(9100, 70), [9000])
    space = ExactIndex().fit(X).space_
    check(Sieve(space, Survey(space).axes, 32, 1), X, queries[:20], "euclidean")
    assert PartitionIndex(effort=300).fit(X).recall(queries) > 0.95
print("Arm's answers are exact.")
