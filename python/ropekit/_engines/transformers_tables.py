"""The cosines and sines of a model that an engine runs on transformers' code, as vLLM does many."""

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from ropekit._transformers import following, rotary
from ropekit._transformers.angles import Tables, each_table


def sample(module: Any, model: nn.Module) -> tuple[Tensor, tuple[Tensor, ...]]:
    """Gives position ids of every size, and the tables of them that the attention module would be handed."""
    rotaries = [each for each in model.modules() if rotary.is_rotary(each) and _takes_a_sequence(each)]
    if len(rotaries) != 1:
        raise ValueError(f"its model has {len(rotaries)} rotary modules")
    by_type = rotary.layer_types(rotaries[0]) != [None]
    source = _source(rotaries[0], module.config.layer_types[module.layer_idx] if by_type else None)
    ids = rotary.sample_ids(source.rows, module.config.max_position_embeddings - 1).flatten(1)[:, None]
    return ids[0], each_table(source.twin().tables(ids))


def make_exact(module: nn.Module, like: Tensor) -> None:
    """Gives a rotary module a `forward` with exact angles, or raises ValueError.

    `ropekit.transformers.patch` follows any change to the module, at the cost of a wait for the device on
    each call. An engine changes nothing, so this reads the rotation once.
    """
    if not set(rotary.parameter_names(type(module).forward)[2:]) <= {"layer_type"}:
        raise ValueError("it takes more than positions")
    exact = {}
    for layer_type in rotary.layer_types(module):
        source = _source(module, layer_type)
        with following.probing("it"):
            reading = following.probe(source)
            if rotary.read_rotation(source, reading.layout, rotary.far_position(source)) != reading.rotation:
                raise ValueError("its frequencies depend on the length")
            # A model's tables have either its own dtype or float32.
            ids, named = (
                torch.zeros(1, 1, dtype=torch.int64),
                {"layer_type": layer_type} if layer_type else {},
            )
            ids = ids.expand(source.rows, 1, 1) if source.rows else ids
            hidden = torch.zeros(1, 1, 1, dtype=like.dtype)
            table = each_table(source.forward(source.twin().module, hidden, ids, **named))[0]
        exact[layer_type] = reading, table.shape[-1], table.dtype
    vars(module).update(ropekit_exact=exact, forward=MethodType(_exact_tables, module))


def _exact_tables(module: Any, x: Tensor, position_ids: Tensor, layer_type: str | None = None) -> Tables:
    reading, width, dtype = module.ropekit_exact[None if None in module.ropekit_exact else layer_type]
    ids = position_ids if position_ids.dim() == 3 else position_ids.expand(max(reading.rows, 1), -1, -1)
    like = x.new_empty((*ids.shape[1:], width), dtype=dtype)
    tables: Tables = reading.layout.write(reading.rotation.cos_sin(ids), like)
    return tables


def _source(module: nn.Module, layer_type: str | None) -> rotary.Source:
    with torch.device("cpu"):
        source = rotary.with_rows(rotary.Source(module, type(module).forward, layer_type))
    if source is None or source.grid_rank:
        raise ValueError("it does not take a sequence's positions")
    return source


def _takes_a_sequence(module: nn.Module) -> bool:
    """A vision tower's rotary module takes a grid of patches."""
    try:
        _source(module, rotary.layer_types(module)[0])
    except ValueError:
        return False
    return True
