"""Native routes for the calls that a decoder makes for every layer and token.

Checking a call in Python takes several times as long as rotating one token. A shortcut takes the native Rope,
and a tuple of the method's arguments as they were given. If none needs converting or refusing, it runs the
operation, and returns the results or True. Otherwise it returns False, and the method takes its usual route.
"""

from collections.abc import Callable
from dataclasses import fields
from sys import intern, modules
from types import NoneType
from typing import Any

from ropekit import _core
from ropekit._arguments import LayerNorm, PagedCache, RmsNorm, RunOptions
from ropekit._operations import PARAMETERS

# An exact type that an argument may have, or `object` for any, and the row that each of its parts fills.
# A part is a dict's key, a tuple's index or a field's name. None is the whole, and True is that constant.
Form = tuple[type, list[tuple[object, str]]]
Shortcut = Callable[[_core.Rope, tuple[Any, ...]], Any]

_ABSENT: Form = (NoneType, [])


def _whole(row: str, of: type = object) -> Form:
    return of, [(None, row)]


def _pair(first: str, second: str) -> Form:
    return tuple, [(0, first), (1, second)]


def _fields(of: type, prefix: str = "", *flags: str) -> Form:
    named = [(field.name, prefix + field.name) for field in fields(of)]
    return of, [*named, *((True, prefix + flag) for flag in flags)]


def _norm(prefix: str) -> list[Form]:
    return [_ABSENT, _fields(RmsNorm, prefix), _fields(LayerNorm, prefix, "layer_norm")]


# Any other argument fills the row of its own name.
_FORMS: dict[str, list[Form]] = {
    "positions": [_whole("start", int), _whole("positions")],
    "table": [_ABSENT, _pair("cos", "sin"), _whole("table")],
    "q_norm": _norm("q_"),
    "k_norm": _norm("k_"),
    "cache": [_fields(PagedCache)],
    "out": [_pair("q_out", "k_out")],
    "out_scale": [_ABSENT, _pair("q_out_scale", "k_out_scale")],
    # A stream is no row, so a call that names one takes the usual route.
    "options": [(dict, [(intern(name), name) for name in RunOptions.__annotations__ if name != "stream"])],
}


def _shortcut(operation: str, *names: str) -> Shortcut:
    optional = {row.name for row in PARAMETERS[operation] if row.type == "Tensor?"}
    forms = [
        _FORMS.get(name, [_ABSENT, _whole(name)] if name in optional else [_whole(name)]) for name in names
    ]
    return _core.shortcut(_core.operations[operation], forms)


_SHARED = ("positions", "cu_seqlens", "offsets", "table", "q_norm", "k_norm", "options")

rotate_ = _shortcut("rotate_", "q", "k", "inverse", *_SHARED)
rotate = _shortcut("rotate", "q", "k", "inverse", *_SHARED)
rotate_into_ = _shortcut("rotate_into_", "q", "k", "inverse", *_SHARED, "out", "out_scale")
rotate_and_cache_ = _shortcut(
    "rotate_and_cache_", "q", "q_in", "k", "v", *_SHARED, "cache", "slots", "q_out", "q_out_scale"
)


def are_open() -> bool:
    """Says whether a shortcut may be tried. torch.compile cannot trace into one."""
    compiler = modules.get("torch.compiler")
    return compiler is None or not compiler.is_dynamo_compiling()
