"""Making, dividing and merging answers."""

from collections.abc import Callable

import numpy as np

from nearlab.search.kernels.selection import Answer
from nearlab.search.recall import with_ties
from nearlab.typing import Array

Search = Callable[[Array, Answer, int], object]  # fills an answer, given the queries and the threads


def new_answer(n_queries: int, k: int, width: int) -> Answer:
    shape = n_queries, width
    return Answer(k, np.empty(shape), np.empty(shape, np.int64), np.empty(n_queries, np.int64))


def part_of(answer: Answer, start: int, stop: int) -> Answer:
    if stop - start == len(answer.counts):
        return answer
    k, distances, ids, counts, allowed, limits, measured = answer
    return Answer(k, distances[start:stop], ids[start:stop], counts[start:stop], allowed, limits[start:stop], measured)


def blank_like(answer: Answer, queries: Array | slice) -> Answer:
    """Another answer to the same question, for some of the queries."""
    blank = new_answer(len(answer.counts[queries]), answer.k, answer.ids.shape[1])
    limits = answer.limits[queries] if len(answer.limits) else answer.limits
    return Answer(answer.k, *blank.found, answer.allowed, limits)


def fill_in(answer: Answer, queries: Array, part: Answer) -> None:
    answer.distances[queries], answer.ids[queries], answer.counts[queries] = part.found


def is_filled(answer: Answer) -> Array:
    """A mask of its places."""
    return np.arange(answer.ids.shape[1]) < answer.counts[:, None]


def complete(search: Search, queries: Array, answer: Answer, threads: int) -> int:
    """Search for the queries that have fewer than k points so far, and return how many those were."""
    if len(queries) == 1 and answer.counts[0] >= answer.k:  # far quicker than any operation on an array
        return 0
    (short,) = (answer.counts < answer.k).nonzero()
    if len(short):
        search(queries[short], rest := blank_like(answer, short), threads)
        fill_in(answer, short, rest)
    return len(short)


def merge(answer: Answer, lines: Array, distances: Array, ids: Array) -> None:
    """Add points to some of an answer's lines. Infinite distances pad, and ties go to the points that were there."""
    (width,), lines = answer.ids.shape[1:], lines[:, None]
    known = np.where(np.arange(width) < answer.counts[lines], answer.distances[lines[:, 0]], np.inf)
    distances, ids = np.concatenate([known, distances], 1), np.concatenate([answer.ids[lines[:, 0]], ids], 1)
    nearest = np.arange(len(lines))[:, None], distances.argsort(axis=1, kind="stable")[:, :width]
    distances = answer.distances[lines[:, 0]] = distances[nearest]
    answer.ids[lines[:, 0]] = ids[nearest]
    reach = with_ties(distances[:, answer.k - 1 : answer.k])
    answer.counts[lines[:, 0]] = ((distances <= reach) & (distances < np.inf)).sum(axis=1)


def continue_in(search: Search, first: int, allowed: Array, queries: Array, answer: Answer, threads: int) -> None:
    """Search further points, numbered from `first`. Only those that would enter the answer are measured."""
    limits = with_ties(np.where(answer.counts >= answer.k, answer.distances[:, answer.k - 1], np.inf))
    limits = np.minimum(limits, answer.limits) if len(answer.limits) else limits
    later = Answer(answer.k, *new_answer(len(queries), answer.k, answer.ids.shape[1]).found, allowed, limits)
    search(queries, later, threads)
    if len(lines := later.counts.nonzero()[0]):
        merge(answer, lines, np.where(is_filled(later), later.distances, np.inf)[lines], later.ids[lines] + first)
