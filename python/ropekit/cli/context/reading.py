"""Lays out a text with things to copy from far back, and scores a model on it.

A document has four equal parts. Each starts with a needle of random tokens, and the document ends by
repeating all four, so that one pass measures retrieval at four distances. A probe is the same document with
most of each part left out. The tokens that remain keep their positions, so a gap stands in for the text.
That text would also have drawn attention away from the needles, so a token of text that is seen across a
gap counts for all those that were left out around it.
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from ropekit._transformers.cached_keys import cache_keyword
from ropekit.cli.context.results import PARTS, Scores

_NEEDLE = 24  # Its first sixth is the cue, and the rest is to be copied.
_PASSAGE = 64  # A probe keeps this much text at the end of each part. Its first quarter is not scored.
_TOKENS_AT_ONCE = 512  # A whole probe fits, and the logits of so many stay small.


@dataclass(frozen=True)
class Document:
    """Tokens at their positions. `prose` and `copies` hold, for each part, the indices that are scored."""

    ids: list[int]
    positions: list[int]
    prose: list[range] = field(default_factory=list)
    copies: list[range] = field(default_factory=list)
    distances: list[int] = field(default_factory=list)


def plain(ids: list[int]) -> Document:
    return Document(ids, list(range(len(ids))))


def probe_tokens(length: int) -> int:
    """Gives the most text that a probe of this length takes."""
    return min(length, (PARTS + 1) * _PASSAGE)


def lay_out(length: int, text: Sequence[int], vocabulary: Sequence[int], seed: int, dense: bool) -> Document:
    """Gives a document that ends at `length`, with tokens of `text` in order and needles of `vocabulary`."""
    size, chance = min(_NEEDLE, max(length // (8 * PARTS), 2)), random.Random(seed)
    needles = [chance.choices(vocabulary, k=size) for _ in range(PARTS)]
    ids, positions, prose, copies, starts = list[int](), list[int](), [], [], []
    unread = iter(text)

    def put(tokens: Sequence[int], end: int) -> range:
        ids.extend(tokens)
        positions.extend(range(end - len(tokens), end))
        return range(len(ids) - len(tokens), len(ids))

    # The first tokens are a sink for attention, so no needle goes there.
    at = len(put([next(unread) for _ in range(size)], size))
    for part, needle in enumerate(needles, 1):
        put(needle, at + size)
        starts.append(at)
        # The copies come last, and each later part needs room for its needle and two tokens of text.
        end = min(length * part // PARTS, length - PARTS * size - (PARTS - part) * (size + 2))
        room = end - at - size
        count = room if dense else min(room, _PASSAGE)
        prose.append(put([next(unread) for _ in range(count)], end)[min(count, _PASSAGE) // 4 :])
        at = end
    distances = []
    for needle, start in zip(reversed(needles), reversed(starts), strict=True):
        copies.append(put(needle, at + size)[max(size // 6, 1) :])
        distances.append(at - start)
        at += size
    return Document(ids, positions, prose, copies, distances)


def score(model: Any, documents: Sequence[Document], advance: Callable[[int], object]) -> Scores:
    """Gives the means over documents of one layout."""
    results = [read(model, x, advance) for x in documents]
    losses, hits = (torch.stack(x) for x in zip(*results, strict=True))
    layout = documents[0]
    return Scores(
        ends=[layout.positions[x[-1]] + 1 for x in layout.prose],
        loss=[float(losses[:, x.start : x.stop].mean()) for x in layout.prose],
        distances=layout.distances,
        copied=[float(hits[:, x.start : x.stop].double().mean()) for x in layout.copies],
    )


@torch.no_grad()
def read(model: Any, document: Document, advance: Callable[[int], object]) -> tuple[Tensor, Tensor]:
    """Gives each token's loss, and whether it was the model's first choice. The first token has neither.

    The tokens go through the model's own attention a few at a time, so memory is linear in their number.
    """
    ids, positions = document.ids, document.positions
    tokens, places = (torch.tensor(x, device=model.device) for x in (ids, positions))
    losses, hits, cache = torch.zeros(len(ids)), torch.zeros(len(ids), dtype=torch.bool), None
    has_gaps, keyword = positions[-1] >= len(ids), cache_keyword(model)
    for start in range(0, len(ids) - 1, _TOKENS_AT_ONCE):
        end = min(start + _TOKENS_AT_ONCE, len(ids) - 1)
        output = model(
            input_ids=tokens[None, start:end],
            position_ids=places[None, start:end],
            attention_mask=_masks(model, document, places[:end]) if has_gaps else None,
            use_cache=not has_gaps,
            **{keyword: cache},
        )
        cache, logits, following = (
            output.get(keyword),
            output.logits[0].float(),
            tokens[start + 1 : end + 1],
        )
        losses[start + 1 : end + 1] = cross_entropy(logits, following, reduction="none")
        hits[start + 1 : end + 1] = logits.argmax(-1) == following
        advance(end - start)
    return losses, hits


def _masks(model: Any, document: Document, positions: Tensor) -> Tensor | dict[str, Tensor | None]:
    """Gives what is added to a probe's scores. The model's own mask would count a window in tokens."""
    left_out = positions - torch.arange(len(positions), device=positions.device)
    log_counts, gaps = torch.zeros_like(positions, dtype=torch.float32), 0
    for prose in document.prose:
        gap = int(left_out[prose.start]) - gaps
        log_counts[prose.start : prose.stop], gaps = math.log1p(gap / len(prose)), gaps + gap
    weights = torch.where(left_out[:, None] > left_out, log_counts, 0)

    config, queries, keys = model.config.get_text_config(), positions[:, None], positions

    def mask(kind: str) -> Tensor | None:
        seen = keys <= queries
        if kind == "sliding_attention" and getattr(config, "sliding_window", None):
            seen &= keys > queries - config.sliding_window
        elif kind == "chunked_attention":
            seen &= keys // config.attention_chunk_size == queries // config.attention_chunk_size
        elif kind not in ("sliding_attention", "full_attention"):
            return None  # A recurrent layer has no scores.
        return weights.to(model.dtype).masked_fill(~seen, torch.finfo(model.dtype).min)[None, None]

    masks = {kind: mask(kind) for kind in getattr(config, "layer_types", None) or ["sliding_attention"]}
    (only, *others) = masks.values()
    return masks if others or only is None else only
