"""The private names of torch that an eager call uses, which any release of torch may drop.

Most serve only to skip the dispatcher when that is safe. If one of those is missing, every call goes through
the dispatcher, which is slower and gives the same results.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad, graph
from torch.compiler import is_compiling

# Tells autograd that tensors have been written. The private form saves a Python call.
increment_version: Callable[[Sequence[Tensor]], None]

try:
    from torch._C import (
        _are_functorch_transforms_active,
        _increment_version,
        _is_torch_function_mode_enabled,
        _is_tracing,
        _len_torch_dispatch_stack,
    )
    from torch._C._autograd import _profiler_enabled
except ImportError:
    _ALL_PRESENT = False
    increment_version = graph.increment_version
else:
    _ALL_PRESENT = hasattr(forward_ad, "_current_level")
    increment_version = _increment_version


def may_have_tangents() -> bool:
    """Says whether forward-mode differentiation may be under way."""
    return not _ALL_PRESENT or forward_ad._current_level >= 0


# Each gives a true value if something may trace, profile or intercept an op that runs on real tensors.
DISPATCHER_PROBES: list[Callable[[], object]] = [may_have_tangents]
if _ALL_PRESENT:
    DISPATCHER_PROBES += [
        _is_torch_function_mode_enabled,
        _len_torch_dispatch_stack,
        _are_functorch_transforms_active,
        _is_tracing,
        _profiler_enabled,
    ]


def may_be_transformed() -> bool:
    """Says whether forward mode, or a `torch.func` transform, may be under way. The ops take neither."""
    return may_have_tangents() or _are_functorch_transforms_active()


def may_be_intercepted() -> bool:
    """Says whether a dispatch mode, such as that of selective checkpointing, may see each op."""
    return not _ALL_PRESENT or _len_torch_dispatch_stack() > 0


def version_of(x: Tensor) -> int:
    """Counts the writes to a tensor and its views. One from inference mode has no count."""
    return x._version


def has_values(x: Tensor) -> bool:
    """Says whether Python can read a tensor's values now, and the call is not being recorded."""
    return not (
        is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or type(x) is not Tensor
        or x.is_meta
        or may_be_transformed()
        or (x.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def is_exporting() -> bool:
    """Says whether the call may be going into a program that another runtime will run."""
    # In torch 2.11, `is_exporting()` is true under torch.compile too.
    exports = getattr(torch.compiler, "_is_exporting_flag", torch.compiler.is_exporting())
    return bool(exports or torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def has_hooks(module: torch.nn.Module) -> bool:
    """Says whether a call of this module runs hooks of its own."""
    return bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
    )


def has_global_hooks() -> bool:
    module = torch.nn.modules.module
    return bool(
        module._global_forward_pre_hooks
        or module._global_forward_hooks
        or module._global_backward_pre_hooks
        or module._global_backward_hooks
    )


def require(condition: Tensor, message: str) -> None:
    """Checks a value that Python cannot read. The CPU raises RuntimeError, and a GPU traps."""
    torch._assert_async(condition, message)


def why_autograd_cannot_write(x: Tensor) -> str | None:
    """Foretells the refusal of a recorded write. Compiled code gets torch's own, before anything has run."""
    if is_compiling():
        return None
    base, views = x if x._base is None else x._base, torch._C._autograd
    if base.is_leaf and base.requires_grad:
        return "is a leaf that requires a gradient, or a view of one, so it cannot be written"
    if x.is_inference():
        return "was made in inference mode, so autograd cannot record a write to it"
    if x is not base and views._get_creation_meta(x) != views.CreationMeta.DEFAULT:
        return (
            "is a view from split, chunk, unbind or no_grad, so autograd cannot record a write to it; "
            "take it with a slice, while gradients are on"
        )
    return None
