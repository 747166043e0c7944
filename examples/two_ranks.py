"""Two torch.distributed ranks rotate their shards, and together give the same bits as one rank.

A result depends only on its own pair and position, so sharding needs no communication and no support from
ropekit: a sequence shard passes its first position, and a head shard passes nothing new.
"""

import os
import tempfile

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import start_processes

import ropekit

RANKS, TOKENS, Q_HEADS, KV_HEADS, START = 2, 64, 8, 2, 1_000_000


def gathered(shard: torch.Tensor, axis: int) -> torch.Tensor:
    shards = [torch.empty_like(shard) for _ in range(RANKS)]
    dist.all_gather(shards, shard)
    return torch.cat(shards, axis)


def run_rank(rank: int, rope: ropekit.Rope, folder: str) -> None:
    dist.init_process_group("gloo", f"file://{folder}/store", world_size=RANKS, rank=rank)
    torch.manual_seed(0)
    q, k = (torch.randn(TOKENS, heads, rope.head_dim).bfloat16() for heads in (Q_HEADS, KV_HEADS))
    whole = torch.cat(rope.apply(q, k, START), 1)
    for name, axis, start in (("head", 1, START), ("sequence", 0, START + rank * TOKENS // RANKS)):
        shards = rope.apply(q.chunk(RANKS, axis)[rank], k.chunk(RANKS, axis)[rank], start)
        joined = torch.cat([gathered(shard, axis) for shard in shards], 1)
        differing = int((joined.view(torch.int16) != whole.view(torch.int16)).sum())
        if rank == 0:
            print(f"sharded by {name}: {differing} of {whole.numel()} values differ from one rank's")
    dist.destroy_process_group()


def main() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    rope = ropekit.Rope(128, pairing="split_half", theta=5e5)
    with tempfile.TemporaryDirectory() as folder:
        start_processes(run_rank, (rope, folder), RANKS, start_method="fork")


if __name__ == "__main__":
    main()
