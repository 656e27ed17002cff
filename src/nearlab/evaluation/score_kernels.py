"""Sums behind the classification scores, for every K at once."""

from nearlab.search import kernel
from nearlab.typing import Array


@kernel
def sum_by_class(predicted: Array, truth: Array, weights: Array, hits: Array, claimed: Array) -> None:
    """Add to (ks, classes) arrays the weight that was rightly, and at all, predicted as each class."""
    for turn in range(len(predicted)):
        for row in range(len(truth)):
            label = predicted[turn, row]
            claimed[turn, label] += weights[row]
            hits[turn, label] += weights[row] * (label == truth[row])


@kernel
def sum_by_row(shares: Array, owners: Array, is_own: Array, own: Array, squares: Array) -> None:
    """Add to (ks, rows) arrays the probability of each row's own class, and the squares of all its probabilities."""
    for turn in range(len(shares)):
        for entry in range(len(owners)):
            share, row = shares[turn, entry], owners[entry]
            own[turn, row] += share * is_own[entry]
            squares[turn, row] += share * share


@kernel
def rank_against_others(
    shares: Array, order: Array, cells: Array, weights: Array, under: Array, placements: Array, wins: Array
) -> None:
    """For each entry, the weight on the other side of its class's ROC curve that scores lower, ties half.

    A cell is 2·class + (1 if the entry's row is of that class), so `cell ^ 1` is the other side.
    `order` sorts `shares`. `under` starts as each cell's whole weight, and `wins` gets the
    weight of (member, other) pairs in which the member ranks higher.
    """
    for entry in range(len(shares)):  # what is left scored zero, with an entry or without
        under[cells[entry]] -= weights[entry] * (shares[entry] > 0)
    for label in range(len(wins)):
        wins[label] = 0.5 * under[2 * label] * under[2 * label + 1]
    start = 0
    while start < len(order):
        stop, share = start, shares[order[start]]
        while stop < len(order) and shares[order[stop]] == share:
            placements[order[stop]] = under[cells[order[stop]] ^ 1] * (0.5 if share > 0 else 0.0)
            stop += 1
        if share > 0:
            for rank in range(start, stop):
                under[cells[order[rank]]] += weights[order[rank]]
        for rank in range(start, stop):
            entry = order[rank]
            placements[entry] += 0.5 * under[cells[entry] ^ 1]
            wins[cells[entry] >> 1] += weights[entry] * placements[entry] * ((cells[entry] & 1) * (share > 0))
        start = stop
