"""What a study of context measured, and the rules by which a rotation holds up and is chosen."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import Any

PARTS = 4  # A document has this many, each with its own loss and its own distance to copy from.
SHORTEST = 8 * PARTS  # No shorter document has room for them.

# Rules of thumb. Each compares a rotation with the model as trained, within its trained length.
_LEAST_COPIED = 0.25  # A model that copies less than this cannot show whether it retrieves.
_SHARE_TO_KEEP = 0.5  # Of what it copies, at every distance.
_MOST_SHORT_COST = 0.25
_MOST_EXTRA_LOSS = math.log(2)
_NOISE = 0.1  # Shares that are closer than this count as equal.


@dataclass(frozen=True)
class Scores:
    """The mean loss in each part, by where it ends, and the share of tokens copied from each distance."""

    ends: list[int]
    loss: list[float]
    distances: list[int]
    copied: list[float]


@dataclass
class Candidate:
    """One rotation. `parameters` is the `rope_parameters` that gives it, if the model's type has any."""

    label: str
    parameters: dict[str, Any] | None
    short_perplexity: float
    probe: Scores
    dense: Scores | None = None


@dataclass(frozen=True)
class Study:
    """`reference` is the model as trained, at its trained length. The candidates are at `length`."""

    model: str
    text: str
    dtype: str
    length: int
    trained_length: int
    kv_cache_bytes: int
    kv_cache_dtype: str
    short_tokens: int
    section: str | None  # The key of the language model in the config, if it is nested.
    reference: Candidate
    candidates: list[Candidate]

    def short_cost(self, candidate: Candidate) -> float:
        return candidate.short_perplexity / self.reference.short_perplexity - 1

    def fault(self, candidate: Candidate, dense: bool) -> str | None:
        """Says why a candidate does not hold up, in the probe or on the dense text. A NaN never passes."""
        scores, wanted = (x.dense if dense else x.probe for x in (candidate, self.reference))
        if scores is None or wanted is None:
            return "not run"
        if fmean(wanted.copied) < _LEAST_COPIED:
            return "the model cannot copy"
        if min(scores.copied) < _SHARE_TO_KEEP * fmean(wanted.copied):
            return "loses retrieval"
        if not all(loss <= max(wanted.loss) + _MOST_EXTRA_LOSS for loss in scores.loss):
            return "loss rises"
        if not self.short_cost(candidate) <= _MOST_SHORT_COST:
            return "hurts short text"
        return "no config gives it" if candidate.parameters is None else None

    def ranked(self, dense: bool) -> list[Candidate]:
        """Lists those that hold up, by retrieval at their worst distance and then by their losses."""
        holding = [
            (scores, x)
            for x in self.candidates
            if (scores := x.dense if dense else x.probe) and not self.fault(x, dense)
        ]
        best = max((min(scores.copied) for scores, _ in holding), default=0)

        def rank(scores: Scores, candidate: Candidate) -> tuple[float, float]:
            shortfall = max(best - _NOISE - min(scores.copied), 0)
            return shortfall, fmean(scores.loss) + math.log(candidate.short_perplexity)

        return [candidate for _, candidate in sorted(holding, key=lambda x: rank(*x))]

    @property
    def is_dense(self) -> bool:
        return self.reference.dense is not None

    @property
    def choice(self) -> Candidate | None:
        return next(iter(self.ranked(self.is_dense)), None)
