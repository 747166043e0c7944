"""The types of a call's arguments, and the back ends that it may name.

Pickles name this module as the home of these, so they stay here.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, TypedDict

from ropekit import _core
from ropekit._scalars import choice, int32, optional, text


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
    _is_layer_norm: ClassVar[bool] = True


class TorchNorm(Protocol):
    """A `torch.nn.RMSNorm` of one head or of all a token's heads, or a `torch.nn.LayerNorm` of one head."""

    normalized_shape: tuple[int, ...]


Norm = RmsNorm | LayerNorm | TorchNorm
# Cosines and then sines in one array, or each in an array of its own.
Table = Array | tuple[Array, Array]


@dataclass(frozen=True, eq=False)
class PagedCache:
    """Views of the caller's KV cache. Slot `s` is row `s % block_size` of block `s // block_size`.

    Attributes:
        k_cache: `[blocks, block_size, heads, head_dim]` with any strides, in any float, FP8 or int8. For an
            HND cache, pass a transposed view. For MLA, its heads may be just the rotary slice.
        v_cache: The same for V, with its own dtype and any last size, or None to store only K.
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

    @staticmethod
    def from_pages(
        pages: Array,
        format: str,
        block_size: int = 16,
        heads: int = 1,
        head_dim: int | None = None,
        k_scale: Array | None = None,
        v_scale: Array | None = None,
        *,
        dtype: object = None,
    ) -> "PagedCache":
        """A cache in an engine's raw memory, with a scale for each group of channels.

        Args:
            pages: uint8 `[blocks, bytes]`, with any stride between blocks. A page may end in padding.
            format: "ds_mla", "ds_v4", "ds_v41", "indexer_fp8", "nvfp4", "nvfp4_linear" or "nvfp4_linear_nhd".
            block_size: The tokens in a page.
            heads: Those of K, and of V.
            head_dim: The width of a quantised head. By default it is the format's own, or else the Rope's.
            k_scale: For NVFP4 alone, which needs it: a float32 array of one value, or one for each head.
            v_scale: The same for V.
            dtype: That of the keys in "ds_mla": bfloat16 or float16, and by default the input's. A shift has
                no input, so it needs this unless this object has been written in one dtype.
        """
        if text("format", format) == "":
            raise ValueError("format is empty, but must name a format")
        code = 0 if dtype is None else _HALF_CODES[choice("dtype", _dtype_name(dtype), tuple(_HALF_CODES))]
        return Pages(pages, None, k_scale, v_scale, None, None, format, block_size, heads, head_dim, code)

    @staticmethod
    def page_bytes(format: str, block_size: int = 16, heads: int = 1, head_dim: int | None = None) -> int:
        """The bytes that a page needs, with the arguments of `from_pages`. NVFP4 needs a `head_dim`."""
        sizes = int32("block_size", block_size), optional("heads", heads, int32, 0)
        return _core.page_bytes(text("format", format), *sizes, optional("head_dim", head_dim, int32, 0))


_HALF_CODES = {"float16": 2, "bfloat16": 3}  # These are the C API's.


def _dtype_name(dtype: object) -> str:
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


@dataclass(frozen=True, eq=False)
class Pages(PagedCache):
    """What `PagedCache.from_pages` gives. A call reads the fields that are named here."""

    k_cache: Array
    k_scale: Array | None = None
    v_scale: Array | None = None
    format: str = ""
    block_size: int = 16
    heads: int = 1
    head_dim: int | None = None
    dtype_code: int = 0
    input_dtypes: dict[object, bool] = field(default_factory=dict, repr=False)  # Those of the writes.

    def with_known_dtype(self) -> "Pages":
        """The same pages, for a call that has no input to take their dtype from."""
        written = [_HALF_CODES.get(_dtype_name(dtype), 0) for dtype in self.input_dtypes]
        code = written[0] if len(written) == 1 else self.dtype_code
        return Pages(
            self.k_cache,
            None,
            None,
            None,
            None,
            None,
            self.format,
            self.block_size,
            self.heads,
            self.head_dim,
            code,
        )


class RunOptions(TypedDict, total=False):
    """The keywords that every call on arrays takes.

    Attributes:
        threads: The most CPU threads to use, which changes no bit of the result. By default it is
            `torch.get_num_threads()` for torch tensors, and otherwise the cores that the process may use.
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
