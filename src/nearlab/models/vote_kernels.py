"""Counting votes for every K from one list of neighbours.

The rows at one distance form a shell, which covers the places from `start` to `end`. At a given K it
holds min(K, end) − start of them, and its rows share those places' weight equally. With
`ties="first"`, every row is a shell of its own.
"""

from typing import NamedTuple

import numpy as np

from nearlab.search import Neighborhoods, inlined, kernel, tied_with
from nearlab.typing import Array

_TIED_VOTE = 1.0 - 1e-9  # sums that differ only by their order of addition


class PointVotes(NamedTuple):
    """The votes of each point: the entries starts[i]:starts[i + 1], on behalf of sizes[i] rows."""

    starts: Array
    labels: Array
    weights: Array
    sizes: Array


class OwnVotes(NamedTuple):
    """In leave-one-out, each query's own point and vote; −1 if it has none. Otherwise empty."""

    points: Array
    labels: Array  # (queries, entries of one row)
    weights: Array


class NeighborTable(NamedTuple):
    """Each query's shells, with one entry for each label in a shell."""

    distances: Array  # (queries, depth) of each place
    spans: Array  # (queries, 3) first entry, end of entries, number of distinct labels
    labels: Array
    weights: Array
    ends: Array  # of the entry's shell


class ClassWeights(NamedTuple):
    weights: Array
    own_weights: Array  # the weight of a query's own class in leave-one-out, where it has one row fewer
    sizes: Array
    own_labels: Array  # empty, except in leave-one-out


@kernel
def gather(
    start: int,
    stop: int,
    neighbors: Neighborhoods,
    votes: PointVotes,
    own_votes: OwnVotes,
    share: bool,
    table: NeighborTable,
    last_entry: Array,
) -> None:
    """Fill `table` for some of a block's queries. `last_entry` has a −1 for each label."""
    queries, distances, points, counts = neighbors
    depth = table.distances.shape[1]
    for line in range(start, stop):
        query = queries[line]
        own = own_votes.points[query] if len(own_votes.points) else -1
        first = entry = table.spans[query, 0]
        place = rank = n_labels = 0
        while place < depth and rank < counts[line]:
            shell, end, distance = entry, place, distances[line, rank]
            while True:
                point = points[line, rank]
                size = votes.sizes[point] - (point == own)
                for vote in range(votes.starts[point], votes.starts[point + 1] if size else 0):
                    label, weight = votes.labels[vote], votes.weights[vote]
                    if point == own:
                        for part in range(own_votes.labels.shape[1]):
                            weight -= own_votes.weights[query, part] * (own_votes.labels[query, part] == label)
                    if last_entry[label] < shell:
                        n_labels += last_entry[label] < first
                        last_entry[label], table.labels[entry], table.weights[entry] = entry, label, 0.0
                        entry += 1
                    table.weights[last_entry[label]] += weight
                end, rank = end + size, rank + 1
                if not (share and end > place and rank < counts[line]):
                    break
                if distances[line, rank] > tied_with(distance):
                    break
            for member in range(shell, entry):
                table.ends[member] = end
            for filled in range(place, min(end, depth)):
                table.distances[query, filled] = distance
            place = end
        table.spans[query, 1], table.spans[query, 2] = entry, n_labels


@inlined
def _break_tie(tally: Array, nearest: Array, labels: Array, count: int, top: float, sizes: Array, own: int) -> int:
    """Among tied classes: the nearest neighbour, then the larger class, then the first."""
    least = np.inf
    for slot in range(count):
        if tally[slot] >= top * _TIED_VOTE:
            least = min(least, nearest[slot])
    winner, best = 0, -np.inf
    for slot in range(count):
        if tally[slot] >= top * _TIED_VOTE and nearest[slot] <= tied_with(least):
            merit = (sizes[labels[slot]] - (labels[slot] == own)) * len(sizes) - labels[slot]
            if merit > best:
                winner, best = slot, merit
    return winner


@kernel
def count_votes(
    first_query: int,
    table: NeighborTable,
    place_weights: Array,
    ks: Array,
    classes: ClassWeights,
    offsets: Array,
    labels_out: Array,
    shares: Array,
    winners: Array,
    slot_of: Array,
    scratch: Array,
) -> None:
    """Tally each K of `ks`, ascending. Query q's labels take the columns from offsets[q] on.

    With `winners`, a class is chosen and `shares` (if not empty) get probabilities; without, they get
    the plain tallies. Empty `place_weights` are uniform. `slot_of` has a −1 for each label.
    """
    tally, before, nearest = scratch[0], scratch[1], scratch[2]
    for query in range(len(table.spans)):
        own = classes.own_labels[query] if len(classes.own_labels) else -1
        entry, last, labels = table.spans[query, 0], table.spans[query, 1], labels_out[offsets[query] :]
        place = count = turn = 0
        while entry < last:
            shell, end, shell_start = entry, table.ends[entry], place
            while entry < last and table.ends[entry] == end:
                label = table.labels[entry]
                if slot_of[label] < 0:
                    slot_of[label], labels[count], tally[count], nearest[count] = count, label, 0.0, np.inf
                    count += 1
                slot = slot_of[label]
                before[slot] = tally[slot]
                if table.weights[entry] > 0:
                    nearest[slot] = min(nearest[slot], table.distances[query, place])
                entry += 1
            held = 0.0
            while place < end and turn < len(ks):
                held += place_weights[query, place] if len(place_weights) else 1.0
                place += 1
                if place < end and place < ks[turn]:
                    continue
                for member in range(shell, entry):
                    label = table.labels[member]
                    factor = classes.own_weights[label] if label == own else classes.weights[label]
                    vote = table.weights[member] * (held / (end - shell_start)) * factor
                    tally[slot_of[label]] = before[slot_of[label]] + vote
                if place < ks[turn]:
                    continue
                total, tied, winner = 1.0, False, 0
                if len(winners):
                    total = top = second = 0.0
                    for slot in range(count):
                        vote = tally[slot]
                        winner = slot if vote > top else winner
                        total, top, second = total + vote, max(top, vote), max(second, min(top, vote))
                    tied = second >= top * _TIED_VOTE
                    if tied:
                        winner = _break_tie(tally, nearest, labels, count, top, classes.sizes, own)
                    winners[turn, first_query + query] = labels[winner]
                if len(shares):
                    row = shares[turn, offsets[query] :]
                    for slot in range(count):
                        row[slot] = tally[slot] / total
                    if tied:  # so that the argmax of the probabilities is the prediction
                        row[winner] = np.nextafter(top / total, 2.0)
                turn += 1
            place = min(end, table.distances.shape[1] - 1)
        for slot in range(count):
            slot_of[labels[slot]] = -1
