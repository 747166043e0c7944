"""What tests/stored/format2 holds, and how each object there is run. Every value comes from a formula."""

import gzip
import pickle
from pathlib import Path

import diffusers
import torch

from released_torch import tiny_llama
from ropekit import PagedCache, RmsNorm, Rope

FORMAT2 = Path(__file__).parents[2] / "stored" / "format2"
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


def values(*shape):
    return torch.arange(torch.Size(shape).numel()).square().sin().view(shape)


def ropes():
    dynamic = {"rope_type": "dynamic", "factor": 2.0, "original_max_position_embeddings": 16}
    return {
        "yarn": Rope(8, pairing="split_half", theta=500, scaling=YARN),
        "dynamic": Rope(8, pairing="split_half", theta=500, scaling=dynamic, seq_len=40),
        "slice": Rope(8, pairing="interleaved", rotary_offset=4, inv_freq=[0.5, -0.25]),
        "axial": Rope.axial([4, 4], pairing="interleaved", theta=100),
    }


def behaviour(rope):
    ids = torch.tensor([[3, 39], [7, 20]])[: rope.axes].squeeze(0)
    rotated = rope.apply(values(2, 1, 8), None, ids)[0].flatten().tolist()
    return [rope.theta, rope.scheme, list(rope.valid_lengths), rotated]


def llamas(patch):
    chosen = Rope(4, pairing="split_half", theta=30, attention_factor=1.25)
    return {"own": patch(tiny_llama(), threads=2), "chosen": patch(tiny_llama(), rope=chosen)}


def tiny_wan():
    sizes = {"num_attention_heads": 1, "attention_head_dim": 12, "in_channels": 1, "out_channels": 1}
    sizes |= {"num_layers": 1, "text_dim": 2, "freq_dim": 2, "ffn_dim": 2, "rope_max_seq_len": 2}
    model = diffusers.WanTransformer3DModel(**sizes).eval().requires_grad_(False)
    for name, weight in model.named_parameters():
        weight.copy_(values(weight.numel() + len(name))[len(name) :].view_as(weight) / 2)
    return model


def video(model):
    return model(values(1, 1, 2, 4, 4), torch.tensor([5]), values(1, 3, 2)).sample.flatten()


class Step(torch.nn.Module):
    """It has an op that returns its results, and one that writes in place."""

    def __init__(self):
        super().__init__()
        self.rope = ropes()["yarn"]

    def forward(self, q, k, weight, positions, rows, slots):
        self.rope.apply_and_cache_(None, k, None, positions, cache=PagedCache(rows, None), slots=slots)
        return self.rope.apply(q, None, positions, q_norm=RmsNorm(weight))[0]


def step_inputs():
    positions, slots = torch.tensor([5, 2**30]), torch.tensor([2, 0])
    return values(2, 2, 8), -values(2, 1, 8), values(8) + 2, positions, torch.zeros(1, 3, 1, 8), slots


def step(module):
    inputs = step_inputs()
    return torch.cat([x.flatten() for x in (module(*inputs), inputs[1], inputs[4])])


def dump(name, value):
    (FORMAT2 / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(value), mtime=0))


def load(name):
    return pickle.loads(gzip.decompress((FORMAT2 / f"{name}.pickle.gz").read_bytes()))
