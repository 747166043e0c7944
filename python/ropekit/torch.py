"""A module that rotates, and a way to export without ropekit.

Importing this registers the custom ops under `torch.ops.ropekit`, so import it before loading an exported
program. A Rope's methods call those ops for tensors. Each runs on torch's current stream.
"""

from typing import Literal

from torch import Tensor, nn
from torch.export import ExportedProgram

import ropekit._torch.ops  # noqa: F401  # Importing it registers the ops.
from ropekit._arguments import Array, Norm
from ropekit._rope import Rope
from ropekit._rope_base import RopeBase
from ropekit._scalars import choice, thread_count, wrong_type
from ropekit._torch import decomposing, norms

__all__ = ["RotaryEmbedding", "as_tensor", "decompose"]

_LAYOUTS = {"bhsd": "[batch, heads, seq, head_dim]", "bshd": "[batch, seq, heads, head_dim]"}


class RotaryEmbedding(nn.Module):
    """Normalises and rotates Q and K in one differentiable call. It has no state, so no cast rounds it.

    Args:
        rope: The rotation.
        layout: "bhsd" for `[batch, heads, seq, head_dim]`, or "bshd" for `[batch, seq, heads, head_dim]`.
            It has no default, since a tensor's shape does not show which it is.
        threads: The most CPU threads to use; by default as many as torch uses at the time of a call.
    """

    def __init__(self, rope: Rope, *, layout: Literal["bhsd", "bshd"], threads: int | None = None) -> None:
        super().__init__()
        if not isinstance(rope, Rope):
            raise wrong_type("rope", rope, "a Rope")
        thread_count(threads)  # This refuses a bad value now, and not in the first forward pass.
        self.rope, self.layout, self.threads = rope, choice("layout", layout, _LAYOUTS), threads

    def forward(
        self,
        q: Tensor,
        k: Tensor | None = None,
        positions: int | Array = 0,
        q_norm: Norm | None = None,
        k_norm: Norm | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Gives rotated copies of `q` and `k`, in their layout. The arguments are those of `Rope.apply`.

        A torch norm that has hooks, or a `forward` of its own, is called and not fused.
        """
        q, q_norm = self._prepare("q", q, q_norm)
        if k is not None:
            k, k_norm = self._prepare("k", k, k_norm)
        q, k = self.rope.apply(q, k, positions, q_norm=q_norm, k_norm=k_norm, threads=self.threads)
        if self.layout == "bshd":
            return q, k
        return q.transpose(1, 2), None if k is None else k.transpose(1, 2)

    def _prepare(self, name: str, x: Tensor, norm: Norm | None) -> tuple[Tensor, Norm | None]:
        """Gives `x` as `Rope.apply` takes it, and the norm that is still to be applied."""
        if not isinstance(x, Tensor):
            raise wrong_type(name, x, "a torch tensor")
        if x.ndim != 4:
            raise ValueError(f"{name} has shape {list(x.shape)}, but must be {_LAYOUTS[self.layout]}")
        if self.layout == "bhsd":
            x = x.transpose(1, 2)
        if norms.is_module(norm) and not norms.is_stock(norm):
            takes_flat_heads = tuple(norm.normalized_shape) == (x.shape[2] * x.shape[3],)
            x, norm = norm(x.flatten(2) if takes_flat_heads else x).reshape(x.shape).to(x.dtype), None
        return x if x.stride(-1) == 1 else x.contiguous(), norm

    def extra_repr(self) -> str:
        return f"{self.rope!r}, layout={self.layout!r}"


def decompose(program: ExportedProgram) -> ExportedProgram:
    """Gives a program that has standard operators in place of ropekit's, and so runs without it.

    Its results keep the error bound. A position that ropekit would refuse gives NaN.

    Raises:
        NotImplementedError: The program has a call with no such form, such as a write to a paged cache.
    """
    if not isinstance(program, ExportedProgram):
        raise wrong_type("program", program, "what torch.export.export returns")
    return decomposing.decompose_program(program)


def as_tensor(rope: RopeBase) -> Tensor:
    """The Rope's bytes, as the CPU uint8 tensor that an op takes first. One compiled graph serves any."""
    tensor: Tensor = rope._tensor
    return tensor
