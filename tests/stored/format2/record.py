"""Wrote the fixtures in this folder. They record release 0.2.0, so they are never made again.

To check them, install that release with transformers 5.17 and diffusers 0.40, and run this from the
repository's root:

    PYTHONPATH=tests/python/support python tests/stored/format2/record.py
"""

import json

import diffusers
import torch
import transformers

import released_torch
import ropekit.diffusers
import ropekit.transformers
import stored_torch


def main() -> None:
    if ropekit.__version__ != "0.2.0":
        raise SystemExit(f"format 2 is that of ropekit 0.2.0, but {ropekit.__version__} is installed")
    ropes, llamas = stored_torch.ropes(), stored_torch.llamas(ropekit.transformers.patch)
    wan = ropekit.diffusers.patch(stored_torch.tiny_wan(), threads=2)
    stored_torch.dump("ropes", ropes)
    stored_torch.dump("patched_llamas", llamas)
    stored_torch.dump("patched_wan", wan)

    program = torch.export.export(stored_torch.Step(), stored_torch.step_inputs())
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of the machine that ran this.
    torch.export.save(program, stored_torch.FORMAT2 / "step.pt2")

    (stored_torch.FORMAT2 / "schemas.txt").write_text("\n".join(released_torch.schemas()) + "\n")

    record = {
        "versions": {x.__name__: x.__version__ for x in (torch, transformers, diffusers)},
        "ropes": {name: stored_torch.behaviour(rope) for name, rope in ropes.items()},
        "logits": {name: released_torch.logits(model, 2**30).tolist() for name, model in llamas.items()},
        "video": stored_torch.video(wan).tolist(),
        "step": stored_torch.step(program.module()).tolist(),
    }
    (stored_torch.FORMAT2 / "results.json").write_text(json.dumps(record, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
