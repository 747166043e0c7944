"""The fused call of one layer, and the forms of it that an attention module might mean."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ropekit._arguments import PagedCache, RmsNorm
from ropekit._engines.tables import table_of
from ropekit._model import PAIRINGS, mrope_pair_axis
from ropekit._rope import Rope

# What models call the norms of Q, K and V. With latent attention, V is the latent.
_NORM_NAMES = (
    ("q_norm", "qk_norm", "q_layernorm", "query_layernorm"),
    ("k_norm", "qk_norm", "k_layernorm", "key_layernorm"),
    ("v_norm", "kv_a_layernorm"),
)


class Operands(NamedTuple):
    """What a step reads. Q, K and V are `[tokens, heads, channels]`, as they were projected.

    Attributes:
        k: None in a layer that reads another's cache, as is `v`.
        angles: The positions, or the cosines and the sines that transformers has made of them.
        q_factor: A factor for each token's Q, or None.
    """

    q: Tensor
    k: Tensor | None
    v: Tensor | None
    angles: list[Tensor]
    q_factor: Tensor | None


@dataclass(frozen=True)
class Step:
    """It reads the table and the weights from their modules on each call, so it follows any update.

    Attributes:
        rope: The sizes, the pairing and the axes. Its own angles are not used.
        rotary: The engine's layer, which has the table, or None if the step is handed cosines and sines.
        columns: Those of the cosines and the sines that hold each pair once.
        norms: The modules that normalise Q, K and V.
    """

    rope: Rope
    rotary: nn.Module | None
    columns: slice
    norms: Sequence[nn.Module | None]
    one_plus_weight: bool
    after_rotation: bool

    def run(
        self,
        operands: Operands,
        cache: PagedCache | None,
        slots: Tensor,
        write_k: bool,
        q_dtype: torch.dtype | None = None,
        q_scale: Tensor | None = None,
    ) -> Tensor:
        """Stores K and V, and returns the Q that attention takes."""
        q, k, v, angles, q_factor = operands
        q_out = torch.empty(q.shape, dtype=q_dtype or q.dtype, device=q.device)
        q_norm = self._norm(self.norms[0], q, self.after_rotation)
        positions, table = self._positions_and_table(angles, len(q))
        if k is None or v is None or cache is None:
            out, scales = (q_out, None), (q_scale, None)
            self.rope.apply(q, None, positions, table=table, q_norm=q_norm, out=out, out_scale=scales)
            return q_out
        self.rope.apply_and_cache_(
            q,
            k,
            v,
            positions,
            cache=cache,
            slots=slots,
            table=table,
            q_norm=q_norm,
            k_norm=self._norm(self.norms[1], k, self.after_rotation),
            v_norm=self._norm(self.norms[2], v, after_rotation=False),
            write_k=write_k,
            q_factor=q_factor,
            q_out=q_out,
            q_scale=q_scale,
        )
        return q_out

    def _positions_and_table(self, angles: list[Tensor], tokens: int) -> tuple[Tensor | int, Any]:
        if self.rotary is None:
            return 0, (angles[0][0, :, self.columns], angles[1][0, :, self.columns])
        positions = angles[0]  # An engine may pass more positions than tokens.
        return positions if positions.shape[-1] == tokens else positions[..., :tokens], table_of(self.rotary)

    def _norm(self, norm: Any, x: Tensor, after_rotation: bool) -> RmsNorm | None:
        if norm is None:
            return None
        eps = norm.variance_epsilon if hasattr(norm, "variance_epsilon") else norm.eps
        if (weight := weight_of(norm)) is None:
            return RmsNorm(None, eps, after_rotation=after_rotation)
        across_heads = weight.shape[0] != x.shape[2]
        return RmsNorm(weight, eps, self.one_plus_weight, after_rotation, across_heads)


def weight_of(norm: nn.Module | None) -> nn.Parameter | None:
    """A norm with no gain may keep a plain tensor of ones, which it does not read."""
    weight = getattr(norm, "weight", None)
    return weight if isinstance(weight, nn.Parameter) else None


def norms_of(module: nn.Module) -> list[nn.Module | None]:
    return [child_named(module, names) for names in _NORM_NAMES]


def child_named(module: nn.Module, names: Sequence[str]) -> Any:
    """Gives the first of these children that the module has, or None."""
    for name in names:
        if isinstance(child := getattr(module, name, None), nn.Module):
            return child
    return None


def possible_steps(module: nn.Module, rotary: nn.Module | None, operands: Operands) -> Iterator[Step]:
    """Lists what the module's parts leave open, with the commonest forms first."""
    head_dim = operands.q.shape[2]
    pair_axis = None
    if rotary is None:
        width = operands.angles[0].shape[-1]
        slices = [(width, slice(width // 2)), (width, slice(None, None, 2)), (2 * width, slice(None))]
    else:
        slices = [(table_of(rotary).shape[1], slice(None))]
        if sections := getattr(rotary, "mrope_section", None):
            interleaved = getattr(rotary, "mrope_interleaved", False)
            pair_axis = mrope_pair_axis(sections, "interleaved" if interleaved else "blocks")
    # With latent attention K is just the rotary slice, which comes last in a head of Q.
    trailing = operands.k is not None and operands.k.shape[2] < head_dim
    own_norms = norms_of(module)
    for norms, after_rotation, one_plus_weight, (rotary_dim, columns), pairing in itertools.product(
        # A model may build norms that its config turns off.
        [own_norms, [None] * 3] if any(norm is not None for norm in own_norms) else [own_norms],
        (False, True),
        (False, True),
        slices,
        PAIRINGS,
    ):
        if rotary_dim <= head_dim:
            offset = head_dim - rotary_dim if trailing else 0
            rope = Rope(
                head_dim, pairing=pairing, rotary_dim=rotary_dim, rotary_offset=offset, pair_axis=pair_axis
            )
            yield Step(rope, rotary, columns, norms, one_plus_weight, after_rotation)
