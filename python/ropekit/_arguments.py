"""The compound arguments of a call, and their flat form, which the binding and the torch ops share."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypedDict

import numpy as np

from ropekit import _core
from ropekit._scalars import flag, int32, integer, optional, real, text, wrong_type


class Array(Protocol):
    """Anything with DLPack, such as a NumPy array or a torch tensor."""

    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...


@dataclass(frozen=True, eq=False)
class RmsNorm:
    """`x * gain / sqrt(mean(x**2) + eps)` over each head, fused with the rotation.

    Attributes:
        weight: `[head_dim]`, in float32 or the input's dtype. None is a gain of 1.
        eps: Added to the mean square.
        one_plus_weight: The gain is `1 + weight`, as in Gemma.
        after_rotation: Normalise the rotated head, not the input.
    """

    weight: Array | None
    eps: float = 1e-6
    one_plus_weight: bool = False
    after_rotation: bool = False


@dataclass(frozen=True, eq=False)
class PagedCache:
    """Views of the caller's KV cache. Slot `s` is row `s % block_size` of block `s // block_size`.

    Attributes:
        k_cache: `[blocks, block_size, heads, head_dim]`, in the input's dtype or FP8. For an HND cache, pass
            a transposed view.
        v_cache: The same for V, with any last size, or None to store only K.
        k_scale: A float32 array of one value, or one for each head. FP8 needs it, and stores `x / scale`.
        v_scale: The same for V.
    """

    k_cache: Array
    v_cache: Array | None
    k_scale: Array | None = None
    v_scale: Array | None = None


class RunOptions(TypedDict, total=False):
    """The keywords that every call on arrays takes.

    Attributes:
        threads: The most CPU threads to use; 1 by default. The result's bits do not depend on it.
        backend: One of `backends()`; by default the fastest for the arrays' device.
        stream: A torch or CuPy stream, or a stream's address. By default torch's current stream for torch
            tensors, and the default stream for other GPU arrays.
        fault: One int32 on the arrays' device. A GPU kernel that skips an index out of range sets a bit in
            it: 1 for a table row, 2 for a slot and 4 for `cu_seqlens`. The CPU raises instead.
        dependent_launch: Use programmatic dependent launch, on sm_90 and later.
    """

    threads: int | None
    backend: str | None
    stream: object
    fault: Array | None
    dependent_launch: bool


def backends() -> list[str]:
    """The back ends of this machine: "reference", the CPU's SIMD targets, and "cuda" if there is a GPU.

    "reference" is the scalar oracle, which also takes float64. Asking initialises CUDA.
    """
    return _core.backends()


class Run(NamedTuple):
    """Checked RunOptions. All but the stream end a call's flat arguments, in this order."""

    threads: int
    backend: str
    dependent_launch: bool
    fault: Array | None
    stream: int | None


def run_options(
    threads: int | None = None,
    backend: str | None = None,
    stream: object = None,
    fault: Array | None = None,
    dependent_launch: bool = False,
) -> Run:
    return Run(
        optional("threads", threads, int32, 0),
        optional("backend", backend, text, ""),
        flag("dependent_launch", dependent_launch),
        fault,
        None if stream is None else _stream_address(stream),
    )


def _stream_address(stream: object) -> int:
    address = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(address, bool) or not isinstance(address, int):
        raise wrong_type("stream", stream, "a torch or CuPy stream, or a stream's address")
    if not 0 <= address < 2**64:
        raise ValueError(f"stream is {address}, which is not an address")
    return address


def flat_positions(name: str, positions: object) -> tuple[Any, int]:
    """An array of ids and a start, of which the caller gave one."""
    if type(positions) is int and -(2**63) <= positions < 2**63:
        return None, positions
    if hasattr(positions, "__dlpack__"):
        return positions, 0
    if not isinstance(positions, (int, np.integer)):
        raise wrong_type(name, positions, "an integer or an integer array")
    return None, integer(name, positions)


def flat_norm(name: str, norm: RmsNorm | None) -> tuple[Array | None, float | None, bool, bool]:
    if norm is None:
        return None, None, False, False
    if not isinstance(norm, RmsNorm):
        raise wrong_type(name, norm, "an RmsNorm")
    return (
        norm.weight,
        real(f"{name}.eps", norm.eps),
        flag(f"{name}.one_plus_weight", norm.one_plus_weight),
        flag(f"{name}.after_rotation", norm.after_rotation),
    )


def flat_cache(cache: PagedCache) -> tuple[Array | None, ...]:
    if not isinstance(cache, PagedCache):
        raise wrong_type("cache", cache, "a PagedCache")
    return cache.k_cache, cache.v_cache, cache.k_scale, cache.v_scale
