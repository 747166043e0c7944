"""Liger's Triton kernel, called below its autograd wrapper."""

import torch
from liger_kernel.ops.rope import rope_forward

from ..workload import Prepared, Workload


def rotate(work: Workload) -> Prepared:
    # It computes in the table's dtype, and reads the first half of each row.
    cos, sin = (torch.cat((column, column), -1)[None] for column in work.table())
    # It takes [batch, heads, seq, dim], and works in place when that is a view of [batch, seq, heads, dim].
    q, k = (x[None].transpose(1, 2) for x in work.inputs)
    return Prepared(lambda: rope_forward(q, k, cos, sin), work.inputs)
