"""The private names of torch's compiler that tracing needs. Unlike those of `internals`, none is optional.

Most serve to keep a traced write right, and torch could change their meaning without an error. So a write is
traced only by the releases in KNOWN_RELEASES. Before adding one, run the compile tests on it.

Most are imported where they are used. They take seconds to load, and by then torch has loaded them itself.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch._guards import TracingContext
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx import Node
from torch.utils._python_dispatch import _disable_current_modes

from ropekit._torch import internals

KNOWN_RELEASES = ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16")
_RELEASE = str(torch.__version__)

# Bases that a view has no link to, by the id of their functional storage, which each keeps alive.
_unlinked_bases: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def _is_known_release() -> bool:
    return ".".join(_RELEASE.split(".")[:2]) in KNOWN_RELEASES


def require_known_release() -> None:
    if not _is_known_release():
        raise RuntimeError(
            f"ropekit can trace an in-place call with torch {KNOWN_RELEASES[0]} to {KNOWN_RELEASES[-1]}, "
            f"but this is {_RELEASE}; upgrade ropekit, use Rope.apply, or make the call eagerly"
        )


def is_traced(tensor: object) -> bool:
    """Says whether a call on this tensor only goes into a graph, or only works out shapes."""
    return torch.compiler.is_compiling() or isinstance(tensor, (FakeTensor, FunctionalTensor))


def stays_in_this_process() -> bool:
    """Says whether it is torch.compile that is tracing, and not torch.export."""
    return torch.compiler.is_dynamo_compiling() and not internals.is_exporting()


def traced_value(size: Any) -> int:
    """Gives the value that a symbolic size has in the call that is being traced, without fixing it."""
    value = size if isinstance(size, int) else size.node.hint
    if value is None:
        raise LookupError(f"the size {size} depends on the data, so it has no value while torch traces")
    return int(value)


def traced_so_far() -> tuple[list[Node], dict[Node, Node]]:
    """Gives torch.compile's nodes in order, and the outer node behind each input of a subgraph."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    tracer: Any = InstructionTranslator.current_tx().output.current_tracer
    nodes: list[Node] = []
    lifted: dict[Node, Node] = {}
    while tracer is not None:
        nodes[:0] = tracer.graph.nodes
        lifted |= {inner.node: outer.node for outer, inner in tracer.lifted_freevars.items()}
        tracer = tracer.parent
    return nodes, lifted


def constant(values: Sequence[float], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Makes a tensor inside a decomposition. Before 2.14, a program cannot gain a constant at that step."""
    if torch.__version__ >= "2.14":
        return torch.tensor(values, dtype=dtype, device=device)
    return torch.cat([torch.full((1,), value, dtype=dtype, device=device) for value in values])


def outside_the_trace() -> AbstractContextManager[object]:
    """Returns a context in which new tensors are real, and no mode sees them."""
    return cast(AbstractContextManager[object], _disable_current_modes())


def when_functionalized(
    library: torch.library.Library, op: Any, rule: Callable[[Sequence[Any]], Any]
) -> None:
    """Has torch trace `rule`, given the op's arguments, in the op's place. It may return NotImplemented."""

    def dispatch(
        mode: FunctionalTensorMode, op: Any, types: Any, values: Sequence[Any], keywords: Any
    ) -> Any:
        with mode:
            result = rule(values)
        return (
            mode.__torch_dispatch__(op, types, tuple(values), keywords)
            if result is NotImplemented
            else result
        )

    torch.library.register_torch_dispatch(op, FunctionalTensorMode, dispatch, lib=library)


def value_of(tensor: Tensor) -> Tensor:
    """What stands for a functional tensor in the graph. After a write, its layout may be a different one."""
    return tensor.from_functional() if isinstance(tensor, FunctionalTensor) else tensor


def is_base(tensor: Tensor) -> bool:
    """Says whether a functional tensor is no view, so that a write to it is not scattered into another."""
    return isinstance(tensor, FunctionalTensor) and bool(
        cast(Any, torch)._is_functional_tensor_base(tensor.elem)
    )


def base_of(view: Tensor) -> Tensor:
    """The functional tensor whose memory `view` shares in the graph, or `view` if none is to be found."""
    base = _find_base(view)
    return base if value_of(base).untyped_storage() is value_of(view).untyped_storage() else view


def _find_base(view: Tensor) -> Tensor:
    remembered = _unlinked_bases.get(id(view.untyped_storage()))
    for tensor in (view, view._base, getattr(view, "_inference_mode_base", None), remembered):
        if tensor is not None and is_base(tensor):
            return tensor
    return view


def remember_bases() -> None:
    """Notes the base of each view that has no gradient, such as one of bytes as FP8.

    torch keeps no link to that base, and without it a write to the view would copy the whole cache. The two
    ops that make such views give what they always do.
    """

    def dispatch(
        mode: FunctionalTensorMode, op: Any, types: Any, values: Sequence[Any], keywords: Any
    ) -> Any:
        if (
            isinstance(values[0], FunctionalTensor)
            and values[0].layout == torch.strided
            and is_base(base := _find_base(values[0]))
        ):
            _unlinked_bases[id(base.untyped_storage())] = base
        return mode.__torch_dispatch__(op, types, tuple(values), keywords)

    if _is_known_release():
        for op in (torch.ops.aten.view.dtype, torch.ops.aten.detach.default):
            torch.library.register_torch_dispatch(op, FunctionalTensorMode, dispatch)


def starts_its_storage(tensor: Tensor) -> bool:
    offset: Any = value_of(tensor).storage_offset()
    return bool((offset.node.expr if isinstance(offset, torch.SymInt) else offset) == 0)


def offset_within(base: Tensor, view: Tensor) -> int:
    """How many bytes after `base` a functional view starts, as an expression in the graph's sizes.

    The plain difference would have the graph read the view's storage offset when it runs, and subtract the
    one that the base had when it was traced.
    """
    offset: Any = (
        value_of(view).storage_offset() * view.itemsize - value_of(base).storage_offset() * base.itemsize
    )
    if not isinstance(offset, torch.SymInt):
        return int(offset)
    from torch.utils._sympy.interp import sympy_interp
    from torch.utils._sympy.reference import PythonReferenceAnalysis

    expression, shapes = offset.node.expr, cast(Any, offset.node.shape_env)
    symbols = {symbol: shapes.create_symintnode(symbol, hint=None) for symbol in expression.free_symbols}
    return cast(int, sympy_interp(PythonReferenceAnalysis, symbols, expression))


def trace_write(written: Sequence[Tensor]) -> None:
    """Has torch.compile compile again if written inputs that it merges have moved. A fake kernel calls this.

    torch replaces written inputs that seem to overlap, as Q and K of one buffer do, by their one base. The
    graph then holds each one's place in that base, but torch does not check that a later call has the same.
    """
    if TracingContext.try_get() is None:
        return
    require_known_release()
    from torch._dynamo.symbolic_convert import tls

    if (translator := getattr(tls, "current_tx", None)) is not None:
        for storage in {tensor.untyped_storage() for tensor in written}:
            # By the time that the graph is finished, torch has met every input.
            translator.output.add_graph_finalizer(partial(_guard_inputs_in, storage, translator.output))


def _guard_inputs_in(storage: torch.UntypedStorage, output: Any, module: torch.fx.GraphModule) -> None:
    from torch._C._dynamo.guards import compute_overlapping_tensors
    from torch._dynamo.guards import GuardBuilder
    from torch._dynamo.source import (
        AttrSource,
        CallFunctionNoArgsSource,
        TensorProperty,
        TensorPropertySource,
    )
    from torch.fx.experimental.symbolic_shapes import is_concrete_int

    def result_of(source: Any, method: str) -> Any:
        return CallFunctionNoArgsSource(AttrSource(source, method))

    tensors = [
        x for x in output.tracked_fakes if isinstance(x.fake, FakeTensor) and x.fake.layout == torch.strided
    ]
    inputs = [x for x in tensors if x.fake.untyped_storage() is storage]
    with output.shape_env.suppress_guards():
        merged = [inputs[i] for i in compute_overlapping_tensors([x.fake for x in inputs], symbolic=True)]
    if not merged:
        return
    # torch's disk cache ignores these places too. Naming them in the graph makes them part of its key.
    places = [(x.source.name, x.fake.storage_offset()) for x in merged]
    with module.graph.inserting_before(module.graph.output_node()):
        module.graph.call_function(torch._assert, (True, f"{places} of {storage.nbytes()} bytes"))
    module.recompile()
    # torch itself keeps track of a size or an offset that is symbolic.
    first_storage = result_of(merged[0].source, "untyped_storage")
    if is_concrete_int(storage.nbytes()):
        output.guards.add(result_of(first_storage, "nbytes").make_guard(GuardBuilder.EQUALS_MATCH))
    for x in merged:
        if is_concrete_int(x.fake.storage_offset()):
            offset = TensorPropertySource(x.source, TensorProperty.STORAGE_OFFSET)
            output.guards.add(offset.make_guard(GuardBuilder.EQUALS_MATCH))
    for x in merged[1:]:
        is_first_storage = partial(GuardBuilder.DUPLICATE_INPUT, source_b=first_storage)
        output.guards.add(result_of(x.source, "untyped_storage").make_guard(is_first_storage))
