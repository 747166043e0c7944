"""How well a head's mean q and k, from a short text, predict its mean logit by distance on a long one.

Both texts are parts of Python's language reference that do not overlap. Each figure is a correlation over the
distances, for the median head and for the head at the worst tenth.
"""

import argparse
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from ropekit import Rope
from ropekit.cli.text import language_reference
from ropekit.transformers import Layer, capture, patch

SHORT = 512


def means(layer: Layer) -> tuple[Tensor, Tensor]:
    """The first token is a sink, and is left out here and below."""
    return layer.q[1:].mean(0), layer.k[1:].mean(0)


def mean_logits(layer: Layer) -> Tensor:
    """Gives `[q_heads, distances]`, for the distances that at least SHORT pairs of tokens have."""
    q, k = (x[1:].double() for x in layer.rope.apply(layer.q, layer.k))
    tokens, group = len(q), q.shape[1] // k.shape[1]
    # The sum over all pairs at each distance is a cross-correlation.
    q, k = (torch.fft.rfft(x, 2 * tokens, 0) for x in (q, k))
    sums: Tensor = torch.fft.irfft((q * k.conj().repeat_interleave(group, 1)).sum(2), dim=0)
    return (layer.scale * sums[:tokens].T / torch.arange(tokens, 0, -1))[:, : tokens - SHORT]


def correlations(content: dict[int, tuple[Tensor, Tensor]], layer: Layer) -> list[list[float]]:
    """Gives for each head those of its own kernel and of the all-ones curve, each near and far."""
    measured, (q, k) = mean_logits(layer).numpy(), content[layer.index]
    curve = partial(layer.rope.scores, measured.shape[1], measured.shape[1] - 1)
    rows, ones = [], curve()[::-1]
    for head, logits in enumerate(measured):
        own = curve(q[head].numpy(), k[head * len(k) // len(q)].numpy())[::-1]
        spans = slice(SHORT), slice(SHORT, None)
        rows.append([np.corrcoef(x[span], logits[span])[0, 1] for x in (own, ones) for span in spans])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M")
    parser.add_argument("--tokens", type=int, default=4096, help="of the long text (default: 4096)")
    parser.add_argument("--theta", type=float, default=1e6, help="a second rotation (default: 1e6)")
    args = parser.parse_args()
    ids = AutoTokenizer.from_pretrained(args.model)(language_reference().read(), verbose=False)["input_ids"]
    if not 2 * SHORT < args.tokens <= len(ids) - SHORT:
        parser.error(f"--tokens must be from {2 * SHORT + 1} to {len(ids) - SHORT}")
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).base_model
    content = dict(capture(model, ids[-SHORT:], lambda layer: (layer.index, means(layer))).layers)
    columns = [f"{x}, {span}" for x in ("own", "all ones") for span in (f"below {SHORT}", "beyond")]
    print(f"{'':20}", *(f"{name:>20}" for name in columns))
    for name, theta in (("as trained", None), (f"theta {args.theta:,.0f}", args.theta)):
        patch(model, rope=Rope.from_config(model.config, theta=theta))
        found = np.concatenate(capture(model, ids[: args.tokens], partial(correlations, content)).layers)
        cells = (f"{median:.3f}, {tenth:.3f}" for median, tenth in np.quantile(found, [0.5, 0.1], axis=0).T)
        print(f"{name:20}", *(f"{cell:>20}" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
