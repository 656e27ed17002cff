"""What a backend implements. Ours and users' have this one interface."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from nearlab.search.kernels.selection import Answer
from nearlab.search.proposals import Vectors
from nearlab.search.space import Space
from nearlab.search.tuning import EffortRange, Proposer
from nearlab.typing import Array

# (k, recall, a first guess or None, most probes) to the least effort that reaches the recall, or None
EffortTrial = Callable[[int, float, int | None, int], int | None]


class Backend:
    """`build` and `propose` are required. `effort_range` adds a knob to tune, and the rest only add speed.

    A backend sees float32 vectors that are centred and scaled, on which the metric is the plain
    `self.metric_.p`-norm: 2 for cosine and Mahalanobis too. `propose` is called from several threads at once.
    """

    supported_norms: ClassVar[tuple[float, ...] | None] = None  # the values of p that it can search by; None is all
    serialized_by: ClassVar[str | None] = None  # the package whose version serialised bytes must match
    structure_format: ClassVar[int] = 1  # bytes of another number are not read, and the structure is built again
    deserializes_in_place: ClassVar[bool] = False  # `deserialize` gets an array of the mapped file, and not bytes
    # A graph or a tree favours its own rows. So the rows that tune it are kept out of it, and searched exactly.
    withholds_probes: ClassVar[bool] = True
    most_probes: ClassVar[int] = 2000  # more take longer to tune on, and leave less effort to spare
    usual_ks: ClassVar[tuple[int, ...]] = ()  # `fit` tunes for these, and a k between them uses the next
    holds_on_other_queries: ClassVar[bool] = False  # tuning also makes up queries that are unlike the rows

    def build(self, vectors: Array) -> None:
        """Index (n, d) vectors."""
        raise NotImplementedError

    def propose(self, vectors: Array, k: int, effort: int = 0) -> Array:
        """About k candidates for each query: (n_queries, m) positions in the built vectors; −1 pads.

        Only a backend with an `effort_range` is passed an effort.
        """
        raise NotImplementedError

    def effort_range(self, k: int) -> EffortRange:
        """The values of the knob to try for k neighbours."""
        raise NotImplementedError

    def serialize(self) -> bytes | None:
        """What `deserialize` needs. With None, loading builds again."""
        return None

    def deserialize(self, data: bytes) -> None:
        raise NotImplementedError

    def describe_structure(self) -> dict[str, Any]:
        """What was built, for `settings` and a run's results."""
        return {"index": type(self).__name__}

    def structure_bytes(self) -> int:
        """The memory that it holds, beside the rows. With 0, the size of its pickle stands in."""
        return len(self.serialize() or b"")

    def build_from(self, vectors: Vectors) -> None:
        """In place of `build`, for a backend that takes its vectors a block at a time."""
        self.build(vectors[:])

    def is_worth_building(self, space: Space) -> bool:
        """If not, exact search answers."""
        return True

    def find_neighbors(self, queries: Array, answer: Answer, effort: int, threads: int, hidden: Array | None) -> None:
        """In place of `propose`, for a backend that verifies its own candidates with the exact engine's kernels.

        Each query must not find the points in its row of `hidden`. Exact search answers any that is left short.
        """
        raise NotImplementedError

    def find_among(self, queries: Array, answer: Answer, effort: int, share: float, threads: int) -> None:
        """As `find_neighbors`, but only among `answer.allowed`, which is this share of the points."""
        raise NotImplementedError

    def grow_from(self, older: Self, vectors: Vectors) -> bool:
        """In place of `build`: the structure of `older`, which must not change, with these further vectors.

        Returns False if it cannot take them. It needs `withholds_probes = False`.
        """
        raise NotImplementedError

    def refine_settings(self, vectors: Vectors, least_effort: EffortTrial) -> None:
        """After building, a chance to choose other settings by the effort that they need."""

    def proposer_without(self, hidden: Array) -> Proposer | None:
        """Where `withholds_probes` is false: `propose` on a structure in which these positions cannot be reached.

        None says that the structure does not favour its own rows, and that `propose` lists the best first.
        """
        return None

    def may_fall_back(self) -> bool:
        """Whether exact search may answer where no effort reaches the target."""
        return True

    @classmethod
    def has_knob(cls) -> bool:
        return cls.effort_range is not Backend.effort_range

    @classmethod
    def verifies_itself(cls) -> bool:
        return cls.find_neighbors is not Backend.find_neighbors

    @classmethod
    def filters(cls) -> bool:
        return cls.verifies_itself() and cls.find_among is not Backend.find_among

    @classmethod
    def grows(cls) -> bool:
        return cls.grow_from is not Backend.grow_from and not cls.withholds_probes
