"""FlashInfer's two in-place rotations. The first call compiles them with nvcc."""

import torch
from flashinfer.rope import apply_rope_pos_ids_inplace, apply_rope_with_cos_sin_cache_inplace

from ..workload import THETA, Prepared, Workload


def from_table(work: Workload) -> Prepared:
    case = work.case
    table = torch.cat(work.table(), -1)
    rows = torch.arange(case.tokens, dtype=torch.int32, device=case.device)
    q, k = (x.flatten(1) for x in work.inputs)
    is_neox = case.pairing == "split_half"
    return Prepared(
        lambda: apply_rope_with_cos_sin_cache_inplace(rows, q, k, case.head_dim, table, is_neox), work.inputs
    )


def from_theta(work: Workload) -> Prepared:
    q, k = work.inputs
    ids, interleave = work.positions.int(), work.case.pairing == "interleaved"
    return Prepared(
        lambda: apply_rope_pos_ids_inplace(q, k, ids, interleave=interleave, rope_theta=THETA), work.inputs
    )
