"""Takes a full KV cache past the trained length in four ways. The default model is a download of 270 MB.

Each way scores the runs of text that follow, and then has to copy random tokens from before the switch. Only
the first layer's converted keys equal the recomputed ones: the later layers' inputs were made as trained.
"""

import argparse
import copy
import math
import time
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

from ropekit import Rope
from ropekit.transformers import extend, patch

RUNS, CUE, COPIED = 4, 4, 20


def fill(model: Any, ids: Tensor) -> tuple[Any, float]:
    """Gives the cache of these tokens, and the seconds that it took."""
    cache, start = DynamicCache(config=model.config), time.process_time()
    for piece in ids.split(512):
        model(piece[None], past_key_values=cache, logits_to_keep=1)
    return cache, time.process_time() - start


def report(name: str, model: Any, cache: Any, runs: Tensor, needles: Tensor) -> None:
    print(f"{name:28}", end="")
    for run in runs:
        loss = model(run[None], labels=run[None], past_key_values=cache).loss
        print(f"{math.exp(loss):9.2f}", end="", flush=True)
    guesses = model(needles.view(1, -1), past_key_values=cache).logits.argmax(-1).view_as(needles)
    copied = (guesses[:, CUE - 1 : -1] == needles[:, CUE:]).sum(1)
    print(" " * 9 * (RUNS - len(runs)), "".join(f"{count:7}" for count in copied.tolist()), flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "HuggingFaceTB/SmolLM2-135M-Instruct"
    parser.add_argument("model", nargs="?", default=default, help="one of Llama's kind")
    parser.add_argument("--factor", type=float, default=3, help="YaRN's (default: 3)")
    arguments = parser.parse_args()
    try:
        tokenizer = AutoTokenizer.from_pretrained(arguments.model)
        model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32)
    except OSError as error:
        raise SystemExit(f"{arguments.model} could not be loaded: {error}") from error
    torch.set_num_threads(1)
    own, trained = Rope.from_config(model.config), model.config.max_position_embeddings
    yarn = Rope.from_config(model.config, scaling={"rope_type": "yarn", "factor": arguments.factor})

    # The text is Python's language reference.
    ids = torch.tensor(tokenizer("\n".join(topics.values()), verbose=False)["input_ids"])
    if len(ids) < trained * 3 // 2:
        raise SystemExit(f"the text has {len(ids):,} tokens, too few for a model trained for {trained:,}")
    first, runs = ids[:trained], ids[trained:].split(trained // 8)[:RUNS]
    starts, tokens = [CUE + COPIED + trained * part // 4 for part in range(4)], ids.unique()
    chance = torch.Generator().manual_seed(0)
    needles = tokens[torch.randint(len(tokens), (len(starts), CUE + COPIED), generator=chance)]
    for start, needle in zip(starts, needles, strict=True):
        first[start : start + len(needle)] = needle

    print(f"{'':28}{f'perplexity of each {trained // 8:,} tokens':>36}  of {COPIED}, copied from position")
    print(" " * 64, "".join(f"{start:7,}" for start in starts))
    as_trained, _ = fill(patch(model), first)
    report("As trained, with no scaling", model, copy.deepcopy(as_trained), torch.stack(runs), needles)
    report("Converted", extend(model, yarn), copy.deepcopy(as_trained), torch.stack(runs), needles)
    recomputed, recomputing = fill(patch(model, rope=yarn), first)
    report("Recomputed under YaRN", model, copy.deepcopy(recomputed), torch.stack(runs), needles)
    report("Left as it was", model, copy.deepcopy(as_trained), runs[0][None], needles)

    began = time.process_time()
    for layer in as_trained.layers:  # This is what the extended model did.
        own.convert_(layer.keys.transpose(1, 2), yarn, 0)
    converting = time.process_time() - began
    print(f"\nOn one core, converting took {converting * 1e3:.0f} ms, and recomputing {recomputing:.1f} s.")
    pairs = zip(as_trained.layers, recomputed.layers, strict=True)
    errors = [float((a.keys - b.keys).norm() / b.keys.norm()) for a, b in pairs]
    later = f"{min(errors[1:]):.1%} to {max(errors[1:]):.1%}"
    print(f"Their keys differ by {errors[0]:.0e} in the first layer, and by {later} in the others.")


if __name__ == "__main__":
    main()
