"""How the `capturable` overload of an op names its Rope: by a key or by text, and never by a tensor.

Inductor leaves an op that reads a CPU tensor out of its CUDA graphs, and is right to, since a replay would
not see that tensor change. It does record a graph for each value of an integer, so compiled code passes the
Rope's key, which may be symbolic. A program that can leave the process passes the Rope's bytes as text.
"""

import functools
from typing import Any

from ropekit import _core
from ropekit._operations import Arguments, Parameter
from ropekit._rope_base import RopeBase, living_ropes
from ropekit._torch import compiler_internals

ROPE_ROWS = (Parameter("rope_key", "SymInt"), Parameter("rope_text", "str"))


def rope_arguments(rope: RopeBase) -> tuple[int, str]:
    """Gives the values of ROPE_ROWS."""
    if compiler_internals.stays_in_this_process():
        return rope._key, ""
    return 0, rope._text


def take_rope(arguments: Arguments) -> object:
    """Removes the Rope from the arguments of either overload, and returns it for the binding."""
    if "rope" in arguments:
        return arguments.pop("rope")
    return _find_rope(arguments.pop("rope_key"), arguments.pop("rope_text"))


def take_native_rope(arguments: Arguments) -> _core.Rope:
    """Does the same for code that reads the Rope's properties."""
    rope: Any = take_rope(arguments)
    return rope if isinstance(rope, _core.Rope) else _core.deserialize(bytes(rope.tolist()))


@functools.lru_cache(maxsize=4096)
def _find_rope(key: int, text: str) -> _core.Rope:
    """The cache also serves a backward pass that runs after the caller has dropped its Rope."""
    if text:
        return _core.deserialize(bytes.fromhex(text))
    for rope in living_ropes():
        if rope._key == key:
            return rope._native
    raise ValueError(
        "this graph was compiled for a Rope that is not in this process; build that Rope first, "
        "or save the program with torch.export, which stores it"
    )
