"""Wrote the Python fixtures in this folder. They record release 0.1.0, so they are never made again.

The record of the interface is edited by hand where a release has changed it on purpose. It lacks the
undocumented `transformers.FAMILIES`, and has 0.2.0's default for `--steps-per-decade`.

To check them, install that release with transformers 5.17, and run this from the repository's root:

    PYTHONPATH=tests/python/support python tests/stored/format1/record.py
"""

import gzip
import json
import pickle

import transformers

import released
import released_torch
import ropekit
from ropekit.transformers import patch

MODULES = ["ropekit", "ropekit.cli", "ropekit.plot", "ropekit.torch", "ropekit.transformers", "ropekit.vllm"]


def main() -> None:
    if ropekit.__version__ != "0.1.0":
        raise SystemExit(f"format 1 is that of ropekit 0.1.0, but {ropekit.__version__} is installed")
    folder, ropes = released.FORMAT1, released.ropes()
    (folder / "ropes.pickle").write_bytes(pickle.dumps(ropes))

    model = released_torch.tiny_llama()
    stock_embedding = model.model.rotary_emb
    patch(model, threads=2)
    (folder / "patched_llama.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model), mtime=0))
    with (folder / "patch.pickle").open("wb") as file:
        released_torch.dump_patch(model, stock_embedding, file)

    record = {
        "serialized": {name: rope.to_bytes().hex() for name, rope in ropes.items()},
        "behaviour": {name: released.behaviour(rope) for name, rope in ropes.items()},
        "names": {module: released.names(module) for module in MODULES},
        "pickled_paths": released.pickled_paths(),
        "commands": released.commands(),
        "schemas": released_torch.schemas(),
        "transformers": transformers.__version__,
        "logits": released_torch.logits(model, 2**30).tolist(),
    }
    (folder / "python.json").write_text(json.dumps(record, indent=1, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
