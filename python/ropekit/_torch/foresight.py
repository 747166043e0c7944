"""Works out a value of the graph that torch.compile is tracing, from the inputs of the call that it traces.

The answer is a forecast. Nothing guards it, and there may be none, so it can only choose between graphs that
are each safe for any input.
"""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from ropekit._torch import compiler_internals


def is_false_in_this_call(condition: Tensor) -> bool:
    """Says whether a traced condition is known to fail for the inputs that torch.compile was given."""
    condition.clone()  # This makes it the newest node. Passed as an argument, torch would skip its writes.
    return bool(_newest_is_false())


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _newest_is_false() -> bool:
    try:
        nodes, lifted = compiler_internals.traced_so_far()
        device = _example(nodes[-1]).device
        with (
            compiler_internals.outside_the_trace(),
            torch.no_grad(),
            torch.random.fork_rng([device] if device.type == "cuda" else []),
        ):
            values: dict[Node, Any] = {}
            for node in _behind_the_newest(nodes, lifted):
                values[node] = values[lifted[node]] if node in lifted else _run(node, values)
            return not values[nodes[-1]]
    except Exception:  # The model's ops may refuse to run here in any way, and torch's names are private.
        return False


def _behind_the_newest(nodes: list[Node], lifted: dict[Node, Node]) -> list[Node]:
    """Lists what the newest node depends on, with the writes to any of that memory. A size needs nothing."""
    needed, memory, found = {nodes[-1]}, set[int | None](), []
    for node in reversed(nodes):
        storage = _storage(node.args[0] if node.target is operator.setitem else node)
        if node in needed or (storage is not None and storage in memory):
            found.append(node)
            if node in lifted:
                needed.add(lifted[node])
            elif not isinstance(_example(node), torch.SymInt):
                needed.update(node.all_input_nodes)
                memory.update(map(_storage, node.all_input_nodes))
    return found[::-1]


def _example(node: Any) -> Any:
    return node.meta.get("example_value")


def _storage(node: Any) -> int | None:
    x = _example(node)
    return id(x.untyped_storage()) if isinstance(x, Tensor) and x.layout == torch.strided else None


def _run(node: Any, values: dict[Node, Any]) -> Any:
    if isinstance(_example(node), torch.SymInt):
        return compiler_internals.traced_value(_example(node))
    if node.op == "placeholder":
        return node.meta["grapharg"].example.clone()  # The graph may write its input.
    args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
    if node.op == "call_method":
        return getattr(args[0], node.target)(*args[1:], **kwargs)
    return node.target(*args, **kwargs)
