"""KD-trees and ball trees, as one structure: every node is a box, widened by a radius.

A KD node has its rows' bounding box and no radius. A ball has a box of one point, its rows' mean.
Either way, no row of a node is nearer to a query than gap(query, box) − radius.

Points are float64, scaled into [−1, 1] and stored by column, so that a leaf is read 16 rows at a time.
Gaps are "reduced": under the 2-norm they stay squared.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from nearlab.search.kernels.distance import Geometry, Rows, embed
from nearlab.search.kernels.jit import Integer, inlined, kernel
from nearlab.search.kernels.lanes import (
    WIDTH,
    Lanes,
    at_most,
    count_bits,
    first,
    largest,
    load,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    splat,
    store,
)
from nearlab.search.kernels.selection import (
    DUE,
    HELD,
    SLACK,
    VERIFIED,
    Answer,
    Pool,
    bound_kth,
    is_allowed,
    open_slot,
    set_limit,
    settle,
    verify,
)
from nearlab.typing import Array

LEAF, SMALLEST_LEAF = 48, 8
START, STOP, CHILD, DEPTH = range(4)  # a leaf's CHILD is 0; the second child follows the first
_BALANCED_BELOW = 100  # from this depth on nodes are halved, which bounds the stack
STACK = _BALANCED_BELOW + 40
_SPLIT_SAMPLE = 16
_FARTHEST = 1e100  # queries are clipped here, which keeps squares finite
_UNDERFLOW = 1e-150


class Tree(NamedTuple):
    columns: Array  # (dims, rows + padding)
    ids: Array  # (rows,) the row at each position
    nodes: Array  # (nodes, 4)
    boxes: Array  # (nodes, dims, 2)
    radii: Array  # (nodes,), or empty in a KD-tree
    p: float  # 1, 2 or infinity
    unit: float
    shrink: float  # what a distance under `p` is multiplied by to bound the metric from below,
    stretch: float  # and from above


@kernel
def fill_columns(geometry: Geometry, rows: Rows, tree: Tree, start: int, stop: int, scratch: Array) -> float:
    """Returns the largest rounding error of the embedding."""
    noise, point, scale = 0.0, scratch[0], 1.0 / tree.unit
    for row in range(start, stop):
        noise = max(noise, embed(geometry, rows, row, row < 0, scratch))
        tree.ids[row] = row
        for column in range(geometry.dims):
            tree.columns[column, row] = point[column] * scale
    return noise


@inlined
def _choose_split(columns: Array, start: int, stop: int) -> tuple[int, float]:
    """The column of most variance in a sample, and its mean there."""
    stride = (stop - start) // _SPLIT_SAMPLE
    best, best_spread, pivot = 0, -1.0, 0.0
    for column in range(len(columns)):
        values = columns[column]
        anchor, sums, squares = values[start], 0.0, 0.0
        for pick in range(_SPLIT_SAMPLE):
            value = values[np.uint64(start + pick * stride)] - anchor
            sums, squares = sums + value, squares + value * value
        spread = squares - sums * sums / _SPLIT_SAMPLE
        if spread > best_spread:
            best, best_spread, pivot = column, spread, anchor + sums / _SPLIT_SAMPLE
    return best, pivot


@inlined
def _list_misplaced(keys: Array, start: int, stop: int, pivot: float, flip: Integer, out: Array, count: int) -> int:
    for base in range(start, stop, WIDTH):
        mask = (at_most(load(keys, base), splat(pivot)) ^ flip) & ((1 << min(WIDTH, stop - base)) - 1)
        while mask:
            out[np.uint64(count)] = base + lowest_bit(mask)
            mask &= mask - 1
            count += 1
    return count


@inlined
def _swap(values: Array, moves: Array, start: int, pairs: int) -> None:
    for move in range(start, start + pairs):
        left, right = np.uint64(moves[np.uint64(move)]), np.uint64(moves[np.uint64(move + pairs)])
        values[left], values[right] = values[right], values[left]


@inlined
def _partition(tree: Tree, start: int, stop: int, moves: Array) -> int:
    """Bring the rows at or under a pivot to the front, swapping only those on the wrong side."""
    column, pivot = _choose_split(tree.columns, start, stop)
    keys, middle = tree.columns[column], start
    for base in range(start, stop, WIDTH):
        middle += count_bits(at_most(first(load(keys, base), stop - base, splat(math.inf)), splat(pivot)))
    listed = _list_misplaced(keys, start, middle, pivot, np.int64(-1), moves, start)
    _list_misplaced(keys, middle, stop, pivot, np.int64(0), moves, listed)
    for column in range(len(tree.columns)):
        _swap(tree.columns[column], moves, start, listed - start)
    _swap(tree.ids, moves, start, listed - start)
    return middle if start < middle < stop else (start + stop) // 2


@kernel
def grow(tree: Tree, root: int, free: int, leaf_size: int, moves: Array, stack: Array) -> int:
    """Split `root` down to `leaf_size`, taking new nodes from `free` on. Returns the next free one."""
    stack[0], pending = root, 1
    while pending:
        pending -= 1
        node = tree.nodes[stack[pending]]
        start, stop, node[CHILD] = node[START], node[STOP], 0
        if stop - start <= leaf_size:
            continue
        middle = _partition(tree, start, stop, moves) if node[DEPTH] < _BALANCED_BELOW else (start + stop) // 2
        # Boxes are measured afterwards, so any cut is valid.
        middle = min(max(middle, start + SMALLEST_LEAF), stop - SMALLEST_LEAF)
        node[CHILD] = free
        for side in range(2):
            child = tree.nodes[free + side]
            child[START], child[STOP] = (middle, stop) if side else (start, middle)
            child[DEPTH], stack[pending + 1 - side] = node[DEPTH] + 1, free + side
        free, pending = free + 2, pending + 2
    return free


@inlined
def _reduced_distances(tree: Tree, point: Array, position: Integer) -> Lanes:
    """From a point to the 16 rows that start at `position`."""
    sums, stride = splat(0.0), tree.columns.shape[1]
    for column in range(len(tree.columns)):
        gap = load(tree.columns, column * stride + position) - splat(point[column])
        if tree.p == 2.0:
            sums = sums + gap * gap
        elif tree.p == 1.0:
            sums = sums + abs(gap)
        else:
            sums = maximum(sums, abs(gap))
    return sums


@kernel
def enclose(tree: Tree, first_node: int, stop_node: int, centre: Array) -> None:
    """Give nodes their boxes and radii, last first: children come after their parent."""
    for node in range(stop_node - 1, first_node - 1, -1):
        start, stop, child = tree.nodes[node, START], tree.nodes[node, STOP], tree.nodes[node, CHILD]
        box = tree.boxes[node]
        for column in range(len(box)):
            if len(tree.radii):
                mean = 0.0
                for position in range(start, stop):
                    mean += tree.columns[column, position]
                box[column, 0] = box[column, 1] = centre[column] = mean / (stop - start)
            elif child:
                box[column, 0] = min(tree.boxes[child, column, 0], tree.boxes[child + 1, column, 0])
                box[column, 1] = max(tree.boxes[child, column, 1], tree.boxes[child + 1, column, 1])
            else:
                low = high = splat(tree.columns[column, start])
                for base in range(start, stop, WIDTH):
                    values = first(load(tree.columns[column], base), stop - base, low)
                    low, high = minimum(low, values), maximum(high, values)
                box[column, 0], box[column, 1] = smallest(low), largest(high)
        if len(tree.radii):
            far = splat(0.0)
            for base in range(start, stop, WIDTH):
                far = maximum(far, first(_reduced_distances(tree, centre, base), stop - base, far))
            tree.radii[node] = math.sqrt(largest(far)) if tree.p == 2.0 else largest(far)


@inlined
def _larger(left: Any, right: Any) -> Any:
    return left if left > right else right  # one instruction, where `max` must also mind NaN


@inlined
def _reduced(tree: Tree, limit: float) -> float:
    """The largest gap at which a row could be within `limit`."""
    reach = limit / (tree.shrink * tree.unit)
    return reach * reach if tree.p == 2.0 else reach


@inlined
def _reduced_gap(tree: Tree, point: Array, node: Integer) -> float:
    box: Any = tree.boxes[np.uint64(node)]
    reduced = 0.0
    for column in range(len(box)):
        value: float = point[column]
        gap = _larger(_larger(box[column, 0] - value, value - box[column, 1]), 0.0)
        reduced = reduced + gap * gap if tree.p == 2.0 else reduced + gap if tree.p == 1.0 else _larger(reduced, gap)
    if len(tree.radii):
        to_centre = math.sqrt(reduced) if tree.p == 2.0 else reduced
        outside = _larger(to_centre - tree.radii[node] * (1.0 + 1e-9) - _UNDERFLOW, 0.0)
        return outside * outside if tree.p == 2.0 else outside
    return reduced


@kernel
def descend(
    geometry: Geometry,
    rows: Rows,
    queries: Rows,
    tree: Tree,
    noise: float,
    pool: Pool,
    answer: Answer,
    stack: Array,
    scratch: Array,
    stop: Array,
) -> tuple[int, int]:
    """Answer each query, nearer child first. Returns the steps taken and the rows measured.

    A step is one box or 16 rows. `stack` holds (node, reduced gap) pairs.
    """
    slot, steps, measured, point, leaf = len(pool.limit) - 1, 0, 0, scratch[0], pool.spare_distances
    lower, upper, ids = pool.bounds[slot, 0], pool.bounds[slot, 1], pool.ids[slot]
    for query in range(len(answer.counts)):
        open_slot(pool, slot, answer, query)
        error = noise + embed(geometry, queries, query, query >= 0, scratch) + _UNDERFLOW * tree.unit + 1e-320
        excess, edge = 0.0, _FARTHEST * tree.unit
        for column in range(geometry.dims):
            clipped = min(max(point[column], -edge), edge)
            excess += 2.0 * abs(point[column] - clipped)
            point[column] = clipped / tree.unit
        stack[0, 0] = stack[0, 1] = 0.0
        if len(answer.limits):
            set_limit(geometry, queries, query, pool, slot, answer)
        pending, reach = 1, _reduced(tree, pool.limit[slot] + error)
        while pending and not stop[0]:
            pending -= 1
            node, gap = np.int64(stack[pending, 0]), stack[pending, 1]
            while gap <= reach and tree.nodes[node, CHILD]:
                child = np.int64(tree.nodes[node, CHILD])
                left, right = _reduced_gap(tree, point, child), _reduced_gap(tree, point, child + 1)
                node, gap = child + (right < left), min(left, right)
                stack[pending, 0], stack[pending, 1] = child + (right >= left), max(left, right)
                pending += max(left, right) <= reach
                steps += 2
            if gap > reach:
                continue
            held, start = pool.tally[slot, HELD], np.int64(tree.nodes[node, START])
            size = tree.nodes[node, STOP] - start
            for base in range(0, size, WIDTH):
                store(leaf, base, _reduced_distances(tree, point, start + base))
                steps += 1
            # The first leaf sets a limit before it offers anything.
            if reach == math.inf and size > answer.k and not (held or len(answer.allowed)):
                kth = bound_kth(leaf, size, answer.k)
                kth = (math.sqrt(kth) if tree.p == 2.0 else kth) * tree.unit * tree.stretch + error + excess
                pool.limit[slot], pool.tally[slot, DUE] = min(pool.limit[slot], kth * SLACK), answer.k * 3 // 2 + 4
                reach = _reduced(tree, pool.limit[slot] + error)
            for base in range(0, size, WIDTH):
                mask = at_most(load(leaf, base), splat(reach)) & ((1 << min(WIDTH, size - base)) - 1)
                while mask:
                    lane, place = np.uint64(base + lowest_bit(mask)), np.uint64(held)
                    mask &= mask - 1
                    distance = (math.sqrt(leaf[lane]) if tree.p == 2.0 else leaf[lane]) * tree.unit
                    lower[place] = distance * tree.shrink - error
                    upper[place] = distance * tree.stretch + error + excess
                    ids[place] = tree.ids[np.uint64(start) + lane]
                    held += is_allowed(answer.allowed, ids[place])
            pool.tally[slot, HELD] = held
            if held >= pool.tally[slot, DUE]:
                if settle(pool, slot, answer):
                    verify(geometry, rows, queries, query, pool, slot, answer)
                reach = _reduced(tree, pool.limit[slot] + error)
        if stop[0]:
            break
        if pool.tally[slot, HELD] > answer.k + 2:
            settle(pool, slot, answer)
        verify(geometry, rows, queries, query, pool, slot, answer)
        measured += pool.tally[slot, VERIFIED]
    return steps, measured
