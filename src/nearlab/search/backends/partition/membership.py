"""Which rows each partition holds."""

from typing import NamedTuple

import numpy as np

from nearlab.search.backends.partition.clustering import Homes
from nearlab.search.kernels.tile import PANEL
from nearlab.typing import Array


class Membership(NamedTuple):
    sizes: Array  # of each partition
    members: Array  # (entries, 2) int32, partition by partition: a point, and its other partition or else this one

    @classmethod
    def of(cls, homes: Homes, is_copied: Array, n_partitions: int, first_point: int = 0) -> "Membership":
        first, second, points = homes.first, homes.second, first_point + np.arange(len(homes.first))
        is_copied = is_copied & (second != first)
        partitions = np.concatenate([first, second[is_copied]])
        entries = np.hstack([[points, np.where(is_copied, second, first)], [points[is_copied], first[is_copied]]])
        members = np.ascontiguousarray(entries.T[np.argsort(partitions, kind="stable")], np.int32)
        return cls(np.bincount(partitions, minlength=n_partitions), members)

    @property
    def partitions(self) -> Array:
        """Of each entry."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def homes(self, points: Array) -> Array:
        """The two partitions of each of these points."""
        homes = np.empty((len(self.members), 2), np.int32)
        homes[self.members[:, 0], 0] = self.partitions
        homes[self.members[:, 0], 1] = self.members[:, 1]
        return homes[points]


def choose_members(homes: Homes, n_partitions: int, copies_all: bool) -> Membership:
    """Whole panels are scanned. So copies fill a partition's last, or are dropped where it would be nearly empty."""
    second, everyone = homes.second, np.arange(len(homes.first))
    own = np.bincount(homes.first, minlength=n_partitions)
    offered = np.bincount(second, minlength=n_partitions) * (n_partitions > 1)
    panels = np.maximum(-(-own // PANEL), np.rint((own + offered) / PANEL - 0.1) * copies_all)
    order = np.lexsort((homes.second_cost, second))
    place = np.empty_like(everyone)
    place[order] = everyone - np.searchsorted(second[order], second[order])
    return Membership.of(homes, place < (panels * PANEL - own)[second], n_partitions)


def later_members(homes: Homes, n_partitions: int, first_point: int, copied_share: float) -> Membership:
    """Added rows get as many copies as the others have."""
    is_copied = np.argsort(np.argsort(homes.second_cost, kind="stable")) < copied_share * len(homes.first)
    return Membership.of(homes, is_copied, n_partitions, first_point)
