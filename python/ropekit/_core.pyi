import enum
from collections.abc import Callable, Sequence
from typing import Any

version: str

class Pairing(enum.IntEnum):
    unset = 0
    interleaved = 1
    split_half = 2

class MropeLayout(enum.Enum):
    blocks = 1
    interleaved = 2

class Rope:
    head_dim: int
    rotary_dim: int
    rotary_offset: int
    axes: int
    pairing: Pairing
    scheme: str
    theta: float
    scaling: dict[str, Any]
    attention_factor: float
    slowest_quarter_period: float
    inv_freq: list[float]
    wavelengths: list[float]
    pair_axis: list[int]
    valid_lengths: tuple[int, int]
    def rotary_only(self) -> Rope: ...
    def serialize(self) -> bytes: ...

def create(
    head_dim: int,
    pairing: Pairing,
    theta: float,
    rotary_dim: int,
    rotary_offset: int,
    inv_freq: Sequence[float],
    attention_factor: float,
    pair_axis: Sequence[int],
    seq_len: int,
    scaling_json: str | None,
) -> Rope: ...
def axial(dims: Sequence[int], pairing: Pairing, theta: float, head_dim: int, /) -> Rope: ...
def deserialize(data: bytes, /) -> Rope: ...
def from_config(
    path_or_json: bytes | str,
    layer_type: str,
    seq_len: int,
    pairing: Pairing,
    tower: str,
    theta: float,
    scaling_json: str,
    ignore: str,
    /,
) -> Rope: ...
def layer_types(path_or_json: bytes | str, pairing: Pairing, tower: str, ignore: str, /) -> list[str]: ...
def mrope_pair_axis(layout: MropeLayout, sections: Sequence[int], /) -> list[int]: ...
def page_bytes(format: str, block_size: int, heads: int, head_dim: int) -> int: ...
def backends() -> list[str]: ...
def warm_up(device: int | None) -> None: ...
def decay_bound(rope: Rope, distances: Sequence[int], /) -> list[float]: ...
def smallest_theta(
    head_dim: int,
    rotary_dim: int,
    context_length: int,
    lowest: float,
    highest: float,
    steps_per_decade: int,
    progress: Callable[[float, int, int], object],
    threads: int,
    backend: str,
    /,
) -> float | None: ...

class Operation:
    def parameters(self) -> list[tuple[str, str, str, bool, str, str, str, bool]]: ...
    def call(self, rope: object, arguments: dict[str, Any], /) -> Any: ...

operations: dict[str, Operation]

def direct_call(
    operation: Operation, arguments: tuple[Any, ...], options: dict[str, Any], records: dict[str, Any], /
) -> Callable[[Rope, tuple[Any, ...], dict[str, Any]], tuple[Any, ...] | None]: ...
def direct_call_on_rows(
    operation: Operation, /
) -> Callable[[Rope, dict[str, Any]], tuple[Any, ...] | None]: ...
def admit_to_direct_calls(
    types: Sequence[type],
    empty_like: Callable[[Any], object],
    dispatcher_probes: Sequence[Callable[[], object]] = (),
    is_grad_enabled: Callable[[], bool] | None = None,
    increment_version: Callable[[Any], object] | None = None,
) -> None: ...
