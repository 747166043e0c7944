"""What a study measured for each head, and the means of that over heads and layers."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

GROUPINGS = ("model", "layer", "head")

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Head:
    """One query head. Its shares have an entry for each pair, and a last one for the plain channels."""

    layer: int
    head: int
    window: int | None
    sink: float
    mass: Floats
    wavelengths: tuple[float, ...]
    has_plain_channels: bool
    q_share: Floats
    k_share: Floats
    kernel: Floats  # The logit of its mean q and k in each of the kernel's buckets, or NaN past its window.


@dataclass(frozen=True)
class Pair:
    """A pair's share of the squared lengths of q and k. The channels that are in no pair have no number."""

    pair: int | None
    wavelength: float
    q_share: float
    k_share: float


@dataclass(frozen=True)
class Group:
    """The heads of one row. `place` holds the layer and the head that they have in common, if any."""

    place: dict[str, int]
    heads: Sequence[Head]

    @property
    def sink(self) -> float:
        return float(np.mean([head.sink for head in self.heads]))

    @property
    def mass(self) -> list[float]:
        return [float(x) for x in np.mean([head.mass for head in self.heads], 0)]

    @property
    def kernel(self) -> list[float]:
        """Averages each bucket over the heads that reach it."""
        logits = np.ma.masked_invalid([head.kernel for head in self.heads])
        return [float(x) for x in logits.mean(0).filled(np.nan)]

    def pairs(self) -> list[Pair]:
        """Lists the pairs from fast to slow. Layers that rotate differently each bring their own."""
        sums: dict[tuple[int | None, float], Floats] = defaultdict(lambda: np.zeros(2))
        for head in self.heads:
            keys = [*enumerate(head.wavelengths), *([(None, np.inf)] if head.has_plain_channels else [])]
            for key, shares in zip(keys, np.stack([head.q_share, head.k_share], 1), strict=False):
                sums[key] += shares / len(self.heads)
        pairs = [Pair(pair, length, float(q), float(k)) for (pair, length), (q, k) in sums.items()]
        return sorted(pairs, key=lambda pair: pair.wavelength)

    def median_wavelengths(self) -> tuple[float, float]:
        """Gives for q, and for k, the shortest wavelength with half of the weight at or below it."""
        pairs = self.pairs()
        below = np.cumsum([(pair.q_share, pair.k_share) for pair in pairs], 0)
        q, k = (below >= below[-1] / 2).argmax(0)
        return pairs[q].wavelength, pairs[k].wavelength


@dataclass(frozen=True)
class Run:
    """One pass of the model over the text, with one rotation."""

    label: str
    perplexity: float | None
    heads: Sequence[Head]

    def groups(self, by: str) -> list[Group]:
        names = GROUPINGS[1 : GROUPINGS.index(by) + 1]
        members = defaultdict(list)
        for head in self.heads:
            members[tuple(getattr(head, name) for name in names)].append(head)
        return [Group(dict(zip(names, key, strict=True)), heads) for key, heads in members.items()]


@dataclass(frozen=True)
class Study:
    model: str
    text: str
    dtype: str
    tokens: int
    truncated: bool
    queries: int
    sinks: int
    edges: list[int]
    kernel_edges: list[int] | None  # The last of these ends the last bucket.
    layers: list[int] | None
    heads: list[int] | None
    runs: list[Run]

    @property
    def buckets(self) -> list[str]:
        """Names each bucket by its distances."""
        return [*_closed_buckets(self.edges), f"{self.edges[-1]}+"]

    @property
    def kernel_buckets(self) -> list[str]:
        return _closed_buckets(self.kernel_edges or [])

    @property
    def subject(self) -> str:
        return (
            f"{self.model} on {'the first ' if self.truncated else ''}{self.tokens:,} tokens of {self.text}"
        )

    @property
    def method(self) -> str:
        queries = "every query" if self.queries == self.tokens else f"{self.queries:,} evenly spaced queries"
        for name, chosen in (("layers", self.layers), ("heads", self.heads)):
            queries += f", {name} {' '.join(map(str, chosen))}" if chosen else ""
        sink = {0: "no token", 1: "the first token"}.get(self.sinks, f"the first {self.sinks:,} tokens")
        return f"Means over {queries}, in {self.dtype}. The sink is {sink}."


def _closed_buckets(edges: Sequence[int]) -> list[str]:
    return [f"{a}" if b == a + 1 else f"{a}-{b - 1}" for a, b in itertools.pairwise(edges)]
