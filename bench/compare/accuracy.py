"""A contender's distance from the rotation worked out in f64."""

import torch
from torch import Tensor

from .workload import THETA, Prepared, Workload

_SAMPLED_TOKENS = 256  # Evenly spaced, with the first and the last.


class WrongResultError(Exception):
    pass


def error(work: Workload, prepared: Prepared) -> float:
    """Runs the call once. Returns the largest error of a pair, relative to its length, or NaN."""
    case = work.case
    work.restore()
    work.spare_storage.fill_(torch.nan)  # Another contender's result must not pass for this one's.
    prepared.call()
    rows = torch.linspace(0, case.tokens - 1, min(case.tokens, _SAMPLED_TOKENS)).round().long()

    def pairs(tensors: list[Tensor]) -> Tensor:
        x = torch.cat([tensor[rows].cpu() for tensor in tensors], 1).double()
        halves = x.chunk(2, -1) if case.pairing == "split_half" else (x[..., 0::2], x[..., 1::2])
        return torch.complex(*halves)

    inv_freq = THETA ** -(torch.arange(0, case.head_dim, 2).double() / case.head_dim)
    angles = torch.outer(work.positions.cpu()[rows].double(), inv_freq)[:, None]
    truth = pairs(work.originals) * torch.complex(angles.cos(), angles.sin())
    return float(((pairs(list(prepared.outputs)) - truth).abs() / truth.abs()).max())


def check(work: Workload, prepared: Prepared) -> None:
    """Allows four roundings in the dtype, and eight in an f32 angle: a wrong rotation is off by about 1."""
    limit = 2 * torch.finfo(work.storage.dtype).eps + 2**-21 * (int(work.positions[-1]) + 1)
    found = error(work, prepared)
    if not found <= limit:
        raise WrongResultError(f"the error is {found:.1e}, and the limit is {limit:.1e}")
