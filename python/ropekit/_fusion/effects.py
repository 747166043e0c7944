"""Knows which of a layer's calls cannot write a tensor. Any other may write whatever it can reach."""

import ast
import inspect
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from ropekit._fusion.norms import is_hooked

# These see their caller's variables, so they must be called from its frame, and find tensors there.
FRAME_READERS = {"breakpoint", "eval", "exec", "locals", "vars"}
_BUILTINS = {
    *("bool", "float", "getattr", "globals", "hasattr", "int", "isinstance", "len", "list", "max", "min"),
    *("range", "slice", "super", "tuple", "type", "zip", *FRAME_READERS),
}
_PLAIN = (Tensor, nn.Parameter, dict, list, nn.ModuleList)
_IMMUTABLE = (tuple, str, int, float, torch.SymInt, torch.SymFloat)


def callee(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return function.id if isinstance(function, ast.Name) else getattr(function, "attr", "")


def writes(node: ast.AST) -> bool:
    """Says whether a node asks for a write in so many words."""
    if isinstance(node, ast.keyword):
        return node.arg in ("out", "inplace")
    is_stored = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
    return is_stored or isinstance(node, ast.AugAssign) or callee(node).endswith("_")


def runs_other_code(node: ast.AST) -> bool:
    """Says whether a node that is no call may still change a tensor, or give way to code that does."""
    is_stored = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    leaves_block = isinstance(node, (ast.Break, ast.Continue, ast.Raise, ast.Yield, ast.YieldFrom))
    return is_stored or leaves_block or isinstance(node, (ast.With, ast.For, ast.comprehension))


def is_named_as_reading(call: ast.Call, variables: Collection[str]) -> bool:
    """Says whether a call is of one of Python's built-in functions, or of an op of torch that only reads."""
    match call.func:
        case ast.Name(id=name):
            return name in _BUILTINS and name not in variables
        case ast.Attribute(value=ast.Name(id="torch"), attr=name):
            has_options = any(x.arg is None or writes(x) for x in call.keywords)
            is_op = hasattr(torch.ops.aten, name) and inspect.isbuiltin(getattr(torch, name, None))
            return is_op and not (has_options or writes(call))
    return False


def lent(node: ast.AST) -> list[tuple[ast.expr, str | None]]:
    """Lists the values whose classes a node may call into, each with the attribute that it reads, if any."""
    operands: list[ast.expr] = []
    match node:
        case ast.Attribute(value=x, attr=name, ctx=ast.Load()):
            return [(x, name)]
        case ast.BinOp(left=x, right=y):
            operands = [x, y]
        case ast.UnaryOp(operand=x) | ast.Subscript(value=x) | ast.Starred(value=x, ctx=ast.Load()):
            operands = [x]
        case ast.Assign(targets=[ast.Tuple()], value=x):
            operands = [x]
        case ast.Call(func=ast.Name(id="list" | "tuple" | "max" | "min"), args=[x]):
            operands = [x]
    return [(x, None) for x in operands if not isinstance(x, (ast.Constant, ast.Tuple, ast.Starred))]


def has_own_code(x: Any, attribute: str | None) -> bool:
    """Says whether reading this attribute runs unknown code, or with None, whether an operator may."""
    if attribute is not None:
        return isinstance(getattr(type(x), attribute, None), property)
    return not (x is None or type(x) in _PLAIN or isinstance(x, _IMMUTABLE))


def is_plain_linear(function: Any) -> bool:
    """An adapter, a quantised weight and a hook each bring code of their own."""
    return type(function) is nn.Linear and not is_hooked(function) and type(function.weight) is nn.Parameter


def is_reading_method(owner: Any, name: str) -> bool:
    if type(owner) is dict:
        return name in ("get", "items", "keys", "values")
    return type(owner) is Tensor and not name.endswith("_") and name != "backward"
