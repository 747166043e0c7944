"""`Rope.buckets` against the same curve in PyTorch: all-ones content, 2^20 keys, buckets of 128, one thread.

PyTorch rotates every key, multiplies by the query, and reduces all the buckets at once, with no Python loop.
That takes seconds, so it runs once. ropekit's time is the median of several calls.
"""

import statistics
import time
import timeit
from functools import partial

import torch

import ropekit
from bench.markdown import figure, table

KEYS, HEAD_DIM, BUCKET, THETA, TURNS = 2**20, 128, 128, 1e4, 9


def in_pytorch() -> tuple[torch.Tensor, ...]:
    inv_freq = THETA ** -(torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)
    angles = torch.outer(torch.arange(KEYS, dtype=torch.float32), inv_freq)
    cos, sin = angles.cos(), angles.sin()
    x, y = torch.ones(HEAD_DIM).chunk(2)
    keys = torch.cat((x * cos - y * sin, x * sin + y * cos), dim=1)
    scores = (keys @ keys[0] / HEAD_DIM**0.5).view(-1, BUCKET)
    return scores.mean(1), scores.abs().mean(1), scores.square().mean(1).sqrt(), scores.abs().amax(1)


def main() -> None:
    torch.set_num_threads(1)
    rope = ropekit.Rope(HEAD_DIM, pairing="split_half", theta=THETA)
    start = time.process_time()
    max_abs = in_pytorch()[3]
    theirs = time.process_time() - start
    call = partial(rope.buckets, KEYS, 0, BUCKET, threads=1)
    difference = (torch.as_tensor(call().max_abs) - max_abs).abs().max()
    ours = statistics.median(timeit.repeat(call, timer=time.process_time, number=1, repeat=TURNS))
    header = ["ropekit, ms", "PyTorch, ms", "Times as fast", "PyTorch's f32 angles move `max_abs` by"]
    print(table(header, [[*map(figure, (ours * 1e3, theirs * 1e3, theirs / ours)), f"{difference:.1e}"]]))


if __name__ == "__main__":
    main()
