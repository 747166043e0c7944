"""The compound arguments of a call, and the checks that turn them into the rows of an operation's table.

Pickles name this module as the home of its public classes, so they stay here.
"""

from dataclasses import dataclass
from typing import Any, Protocol, TypedDict, cast

import numpy as np

from ropekit import _core
from ropekit._operations import Arguments
from ropekit._scalars import flag, int32, integer, may_be_symbolic, optional, real, text, wrong_type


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
        across_heads: Take one mean over all of a token's heads, as Wan and OLMo 2 do. The weight is then
            `[heads * head_dim]`, of up to 16,384 channels, and the norm comes before the rotation.
    """

    weight: Array | None
    eps: float = 1e-6
    one_plus_weight: bool = False
    after_rotation: bool = False
    across_heads: bool = False


@dataclass(frozen=True, eq=False)
class LayerNorm:
    """`(x - mean(x)) * weight / sqrt(var(x) + eps) + bias` over each head, before the rotation.

    Attributes:
        weight: `[head_dim]`, in float32 or the input's dtype. None is a weight of 1.
        bias: The same. None is a bias of 0.
        eps: Added to the variance.
    """

    weight: Array | None
    bias: Array | None
    eps: float = 1e-6


Norm = RmsNorm | LayerNorm
# Cosines and then sines in one array, or each in an array of its own.
Table = Array | tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class PagedCache:
    """Views of the caller's KV cache. Slot `s` is row `s % block_size` of block `s // block_size`.

    Attributes:
        k_cache: `[blocks, block_size, heads, head_dim]`, in the input's dtype, FP8 or int8. For an HND cache,
            pass a transposed view.
        v_cache: The same for V, with any last size, or None to store only K.
        k_scale: A float32 array of one value, or one for each head. An FP8 cache stores `x / scale`.
        v_scale: The same for V.
        k_token_scales: float32 `[blocks, block_size, heads]`, in place of `k_scale`, for an int8 or e4m3
            cache. A call writes `max(largest |x| / limit, 1e-6)` for each head that it stores, with a limit
            of 127 or 448.
        v_token_scales: The same for V.
    """

    k_cache: Array
    v_cache: Array | None
    k_scale: Array | None = None
    v_scale: Array | None = None
    k_token_scales: Array | None = None
    v_token_scales: Array | None = None


class RunOptions(TypedDict, total=False):
    """The keywords that every call on arrays takes.

    Attributes:
        threads: The most CPU threads to use; 1 by default. The result's bits do not depend on it.
        backend: One of `backends()`; by default the fastest for the arrays' device.
        stream: A torch or CuPy stream, or a stream's address. By default it is the current stream of the
            first array's library, or CUDA's legacy default stream if that library names none.
        fault: One int32 on the arrays' device. Where the CPU would raise, a GPU kernel traps, or if this is
            given, skips the access and sets a bit in it: 1 for a table row, 2 for a slot, 4 for `cu_seqlens`,
            8 for a position and 32 for a scale.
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


def warm_up(device: int | None = None) -> None:
    """Loads every kernel onto a GPU, by default the current one, so that no later call waits for that.

    CUDA otherwise loads a kernel at its first launch, and may wait for the GPU's other work while it does.
    """
    _core.warm_up(None if device is None else int32("device", device))


def run_arguments(
    threads: int | None = None,
    backend: str | None = None,
    stream: object = None,
    fault: Array | None = None,
    dependent_launch: bool = False,
    **unknown: object,
) -> Arguments:
    """Checks the keywords of RunOptions. Those that are not given stay out of the result."""
    if unknown:
        raise TypeError(
            f"unexpected keyword argument {next(iter(unknown))!r}; besides its own arguments, a call takes "
            "threads, backend, stream, fault and dependent_launch"
        )
    arguments: Arguments = {}
    if threads is not None:
        arguments["threads"] = optional("threads", threads, int32, 0)
    if backend is not None:
        arguments["backend"] = optional("backend", backend, text, "")
    if dependent_launch is not False:
        arguments["dependent_launch"] = flag("dependent_launch", dependent_launch)
    if fault is not None:
        arguments["fault"] = fault
    if stream is not None:
        arguments["stream"] = _stream_address(stream)
    return arguments


def _stream_address(stream: object) -> int:
    address = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(address, bool) or not isinstance(address, int):
        raise wrong_type("stream", stream, "a torch or CuPy stream, or a stream's address")
    if not 0 <= address < 2**64:
        raise ValueError(f"stream is {address}, which is not an address")
    return address


def ids_or_start(name: str, positions: object) -> tuple[Any, int]:
    """Positions are an array of ids or one integer. This gives `(ids, 0)` or `(None, start)`."""
    if may_be_symbolic(positions):
        return None, cast(int, positions)
    if type(positions) is int and -(2**63) <= positions < 2**63:
        return None, positions
    if hasattr(positions, "__dlpack__"):
        return positions, 0
    if not isinstance(positions, (int, np.integer)):
        raise wrong_type(name, positions, "an integer or an array")
    return None, integer(name, positions)


def position_arguments(positions: object, cu_seqlens: Array | None, offsets: Array | None) -> Arguments:
    ids, start = ids_or_start("positions", positions)
    return {"positions": ids, "start": start, "cu_seqlens": cu_seqlens, "offsets": offsets}


def two_arrays(name: str, pair: object, meaning: str) -> tuple[Any, Any]:
    """Unpacks an argument that has an array, or None, for each of two things."""
    if pair is None:
        return None, None
    if not isinstance(pair, (tuple, list)):
        raise wrong_type(name, pair, f"a tuple: {meaning}")
    if len(pair) != 2:
        raise ValueError(f"{name} has {len(pair)} entries, but must be {meaning}")
    return pair[0], pair[1]


def table_arguments(table: Table | None) -> Arguments:
    if table is None:
        return {}
    if not isinstance(table, (tuple, list)):
        return {"table": table}
    cos, sin = two_arrays("table", table, "(cos, sin)")
    if cos is None or sin is None:
        raise TypeError("table holds None, but must be (cos, sin)")
    return {"cos": cos, "sin": sin}


def norm_arguments(operand: str, norm: Norm | None) -> Arguments:
    """`operand` is "q" or "k"."""
    if norm is None:
        return {}
    if isinstance(norm, LayerNorm):
        return {
            f"{operand}_weight": norm.weight,
            f"{operand}_bias": norm.bias,
            f"{operand}_eps": real(f"{operand}_norm.eps", norm.eps),
            f"{operand}_layer_norm": True,
        }
    if not isinstance(norm, RmsNorm):
        raise wrong_type(f"{operand}_norm", norm, "an RmsNorm or a LayerNorm")
    return {
        f"{operand}_weight": norm.weight,
        f"{operand}_eps": real(f"{operand}_norm.eps", norm.eps),
        f"{operand}_one_plus_weight": flag(f"{operand}_norm.one_plus_weight", norm.one_plus_weight),
        f"{operand}_after_rotation": flag(f"{operand}_norm.after_rotation", norm.after_rotation),
        f"{operand}_across_heads": flag(f"{operand}_norm.across_heads", norm.across_heads),
    }


def cache_arguments(cache: PagedCache) -> Arguments:
    if not isinstance(cache, PagedCache):
        raise wrong_type("cache", cache, "a PagedCache")
    return {
        "k_cache": cache.k_cache,
        "v_cache": cache.v_cache,
        "k_scale": cache.k_scale,
        "v_scale": cache.v_scale,
        "k_token_scales": cache.k_token_scales,
        "v_token_scales": cache.v_token_scales,
    }
