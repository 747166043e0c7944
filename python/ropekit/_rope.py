"""The Rope class: how one is built, stored and compared, and what it tells of itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from hashlib import blake2b
from types import FunctionType
from typing import Any, Self, cast

import numpy as np
from numpy.typing import NDArray

from ropekit import _core
from ropekit._arguments import Array
from ropekit._decay_calls import DecayCalls
from ropekit._model import (
    PAIRINGS,
    Config,
    Pairing,
    json_of,
    native_config,
    native_ignore,
    native_pairing,
    short_list,
)
from ropekit._parameters import to_parameters
from ropekit._rope_calls import RopeCalls
from ropekit._scalars import choice, int32, integer, optional, real, text, wrong_type

_PICKLE_VERSION = 3


class Rope(RopeCalls, DecayCalls):
    """One model's rotation. It is immutable, and compares, hashes and pickles by value.

    Activations are `[tokens, heads * head_dim]`, `[tokens, heads, head_dim]` or
    `[batch, seq, heads, head_dim]`, in float32, float16 or bfloat16, with a last stride of 1. No array is
    copied. Every call on arrays also takes the keywords of RunOptions. A bad value raises ValueError and a
    bad type TypeError, before anything is written.

    Args:
        head_dim: The channels of a head.
        pairing: "interleaved" pairs channels `(2i, 2i + 1)`, and "split_half" `(i, i + rotary_dim / 2)`.
        theta: Pair `i` turns by `theta ** (-2i / rotary_dim)` radians per position. The default is 1e4.
        rotary_dim: The channels that rotate; by default all from `rotary_offset` on.
        rotary_offset: The first of them.
        scaling: A config's `rope_parameters`. A key that its scheme does not read is refused, and so is a
            `rope_theta` that differs from `theta`.
        inv_freq: Radians per position for each pair, in place of `theta`. They are copied, and never learn.
        attention_factor: Multiplies the rotated channels; by default the scaling's, or 1.
        pair_axis: For M-RoPE, the row of positions that each pair reads.
        seq_len: The largest position plus one, for dynamic NTK and LongRoPE; by default a short sequence.
    """

    __module__ = "ropekit"  # Pickles hold this name.
    __slots__ = ()

    def __init__(
        self,
        head_dim: int,
        *,
        pairing: Pairing,
        theta: float | None = None,
        rotary_dim: int | None = None,
        rotary_offset: int = 0,
        scaling: Mapping[str, Any] | None = None,
        inv_freq: Sequence[float] | Array | None = None,
        attention_factor: float | None = None,
        pair_axis: Sequence[int] | Array | None = None,
        seq_len: int | None = None,
    ) -> None:
        scaling_json = None if scaling is None else json_of("scaling", scaling)
        has_base = inv_freq is not None or (scaling is not None and scaling.get("rope_theta") is not None)
        self._adopt(
            _core.create(
                int32("head_dim", head_dim),
                _core.Pairing[choice("pairing", pairing, PAIRINGS)],
                optional("theta", 1e4 if theta is None and not has_base else theta, real, 0.0),
                optional("rotary_dim", rotary_dim, int32, 0),
                int32("rotary_offset", rotary_offset),
                optional("inv_freq", inv_freq, partial(short_list, convert=real), []),
                optional("attention_factor", attention_factor, real, 0.0),
                optional("pair_axis", pair_axis, partial(short_list, convert=int32), []),
                optional("seq_len", seq_len, integer, 0),
                scaling_json,
            )
        )

    @classmethod
    def axial(
        cls, dims: Sequence[int], *, pairing: Pairing, theta: float = 1e4, head_dim: int | None = None
    ) -> Self:
        """The rotation of an image or video model, in which each axis has its own run of frequencies.

        Args:
            dims: The channels of each axis, for up to four axes. Axis `a` reads row `a` of the positions,
                and owns the next `dims[a] / 2` pairs.
            pairing: Maps the pairs of all axes to channels, as for any Rope.
            theta: Pair `j` of axis `a` turns by `theta ** (-2j / dims[a])` radians per position.
            head_dim: By default the sum of `dims`. Channels beyond that sum are not rotated.
        """
        native = _core.axial(
            short_list("dims", dims, int32),
            _core.Pairing[choice("pairing", pairing, PAIRINGS)],
            real("theta", theta),
            optional("head_dim", head_dim, int32, 0),
        )
        return cls.__new__(cls)._adopt(native)

    @classmethod
    def from_config(
        cls,
        config: Config,
        layer_type: str | int | None = None,
        seq_len: int | None = None,
        *,
        pairing: Pairing | None = None,
        tower: str | None = None,
        theta: float | None = None,
        scaling: Mapping[str, Any] | None = None,
        ignore: str | Sequence[str] = (),
    ) -> Self:
        """The rotation of a model. A key about the rotation that would have no effect is refused.

        Args:
            config: A config.json or params.json, its folder, a hub id, a dict, or a transformers config.
            layer_type: Such as "sliding_attention", or a layer's index. It is required where layers rotate
                differently, and refused for a layer that does not rotate.
            seq_len: The largest position plus one, for dynamic NTK and LongRoPE.
            pairing: Replaces the family's, and admits an unknown `model_type`.
            tower: Such as "vision", for the model under `vision_config`, or "indexer", for the heads with
                which sparse attention picks its keys; by default the language model.
            theta: Replaces the config's. Its scaling stays.
            scaling: A `rope_parameters` that replaces the config's scaling; `{}` removes it. A length that
                this leaves out is the config's.
            ignore: Keys to read the config without, each by its whole path, such as "rope_scaling.scale".

        Raises:
            OSError: The file cannot be read.
            ValueError: The config is malformed, or describes no rotation that ropekit can reproduce.
        """
        if layer_type is not None and not isinstance(layer_type, str):
            layer_type = str(integer("layer_type", layer_type))
        native = _core.from_config(
            native_config(config),
            optional("layer_type", layer_type, text, ""),
            optional("seq_len", seq_len, integer, 0),
            native_pairing(pairing),
            optional("tower", tower, text, ""),
            optional("theta", theta, real, 0.0),
            "" if scaling is None else json_of("scaling", scaling),
            native_ignore(ignore),
        )
        return cls.__new__(cls)._adopt(native)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The Rope that `to_bytes`, or the C API, serialized. Every byte is checked."""
        if not isinstance(data, (bytes, bytearray, memoryview)):
            raise wrong_type("data", data, "bytes")
        return cls.__new__(cls)._adopt(_core.deserialize(bytes(data)))

    def to_bytes(self) -> bytes:
        """Bytes that are equal exactly when two Ropes are, and that later releases can read."""
        return self._native.serialize()

    def to_parameters(self) -> dict[str, Any]:
        """The `rope_parameters` that transformers reads as this rotation, in a config of the same head.

        An NTK alpha becomes the theta that it amounts to, and so does dynamic NTK past the trained length.
        Within it the scheme stays, and transformers takes that length from `max_position_embeddings`. The
        pairing, the direction and `rotary_offset` belong to a model's code, and are left out.

        Raises:
            ValueError: transformers has no such scheme, as for a Rope that is axial, or that came from
                `inv_freq` or from bytes.
        """
        return to_parameters(self._properties)

    def rotary_only(self) -> Self:
        """The same rotation for a head that is just the rotary slice, as MLA stores it."""
        rope = type(self).__new__(type(self))._adopt(self._native.rotary_only(), self.theta)
        rope._properties.scaling = self._properties.scaling
        return rope

    def __getstate__(self) -> tuple[int, bytes, float | None, dict[str, Any]]:
        return _PICKLE_VERSION, self.to_bytes(), self.theta, self._properties.scaling

    def __setstate__(self, state: bytes | tuple[Any, ...]) -> None:
        if isinstance(state, bytes):  # Version 1 holds the bytes alone, and version 2 has no scaling.
            state = (1, state, None)
        if state[0] > _PICKLE_VERSION:
            raise ValueError(f"this Rope was pickled as version {state[0]}; upgrade ropekit to load it")
        self._adopt(_core.deserialize(state[1]), state[2])
        if state[0] >= 3:
            self._properties.scaling = state[3]

    def __eq__(self, other: object) -> bool:
        return self._text == other._text if isinstance(other, Rope) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.to_bytes())

    def __repr__(self) -> str:
        """The digest tells apart any two Ropes that are not equal, such as two from `inv_freq`."""
        names = [
            "head_dim",
            "pairing",
            "rotary_dim",
            "rotary_offset",
            "theta",
            "scheme",
            "attention_factor",
            "axes",
        ]
        fields = " ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"<Rope {fields} digest={blake2b(self.to_bytes(), digest_size=6).hexdigest()}>"

    @property
    def head_dim(self) -> int:
        """The channels of a head."""
        return self._properties.head_dim

    @property
    def rotary_dim(self) -> int:
        """The channels that rotate."""
        return self._properties.rotary_dim

    @property
    def rotary_offset(self) -> int:
        """The first channel that rotates."""
        return self._properties.rotary_offset

    @property
    def pairing(self) -> Pairing:
        """Which channels turn together: "interleaved" or "split_half"."""
        return cast(Pairing, self._properties.pairing)

    @property
    def scheme(self) -> str:
        """The scaling scheme, such as "yarn", or "default" for none."""
        return self._properties.scheme

    @property
    def theta(self) -> float | None:
        """The base that this Rope was built from, before any scaling. An axial Rope's axes share it.

        It is None for a Rope from `inv_freq` or from bytes, which hold only frequencies. Copies and pickles
        keep it, and comparisons ignore it.
        """
        return self._properties.theta or None

    @property
    def inv_freq(self) -> NDArray[np.float64]:
        """Radians per position for each pair, after scaling."""
        return np.array(self._properties.inv_freq)

    @property
    def wavelengths(self) -> NDArray[np.float64]:
        """Positions per turn for each pair; infinite for one that stands still."""
        return np.array(self._properties.wavelengths)

    @property
    def slowest_quarter_period(self) -> float:
        """A quarter of the longest finite wavelength, or infinity."""
        return self._properties.slowest_quarter_period

    @property
    def attention_factor(self) -> float:
        """What the rotated channels are multiplied by."""
        return self._properties.attention_factor

    @property
    def axes(self) -> int:
        """The rows of positions that the pairs read: 1 without M-RoPE."""
        return self._properties.axes

    @property
    def pair_axis(self) -> NDArray[np.int32] | None:
        """The row of positions that each pair reads, or None without M-RoPE."""
        return np.array(self._properties.pair_axis, np.int32) if self.axes > 1 else None

    @property
    def valid_lengths(self) -> tuple[int, int]:
        """The sequence lengths, ends included, at which this is the model's rotation.

        Outside them, build another Rope with that `seq_len`. Calls refuse a position past the longest.
        """
        return self._properties.valid_lengths


# Python names a function by this when its arguments do not fit, and users know these as methods of Rope.
for _method in (*vars(RopeCalls).values(), *vars(DecayCalls).values()):
    if isinstance(_method, FunctionType):
        _method.__qualname__ = f"Rope.{_method.__name__}"
