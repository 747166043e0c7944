"""Runs a real checkpoint with its stock rotation and with ropekit's. The default downloads about 270 MB.

Attention depends on distances alone, so moving a whole prompt to later positions should change no logit.
"""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from ropekit.transformers import patch

STARTS = (2**13, 2**17, 2**20, 2**24)


@torch.no_grad()
def report(name: str, model: Any, tokenizer: Any, prompt: Any) -> torch.Tensor:
    ids = prompt["input_ids"]
    reply = model.generate(**prompt, max_new_tokens=24, do_sample=False)[0, ids.shape[1] :]
    print(f"{name}: {tokenizer.decode(reply, skip_special_tokens=True)!r}")
    logits: torch.Tensor = model(ids).logits
    for start in STARTS:
        moved = model(ids, position_ids=start + torch.arange(ids.shape[1])[None]).logits
        print(f"  moving the prompt to {start:>10,} changes a logit by {(moved - logits).abs().max():.1e}")
    return logits


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    name = parser.parse_args().model
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    except OSError as error:
        raise SystemExit(f"{name} could not be loaded: {error}") from error
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    stock = report("stock", model, tokenizer, prompt)
    patched = report("ropekit", patch(model), tokenizer, prompt)
    print(f"From position 0, the two differ by at most {(patched - stock).abs().max():.1e} in a logit.")


if __name__ == "__main__":
    main()
