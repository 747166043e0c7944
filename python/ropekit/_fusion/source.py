"""Takes a function to its syntax tree and back, with its own file, lines, globals and closure."""

import __future__

import ast
import copy
import dis
import functools
import inspect
from collections.abc import Iterable, Mapping
from types import CellType, CodeType, FunctionType
from typing import Any


def tree_of(code: CodeType) -> ast.FunctionDef:
    """Raises ValueError unless the function's source can be read, and is that of the code that is loaded."""
    try:
        lines, first = inspect.getsourcelines(code)
        is_indented = lines[0][0].isspace()
        module = ast.increment_lineno(
            ast.parse("if 1:\n" * is_indented + "".join(lines)), first - 1 - is_indented
        )
    except (OSError, SyntaxError) as error:
        raise ValueError(f"the source of {code.co_qualname} cannot be read; define it in a file") from error
    tree = next((node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)), None)
    if tree is None or tree.name != code.co_name or _outline(compiled(tree, code)) != _outline(code):
        raise ValueError(f"{code.co_filename} no longer holds the {code.co_qualname} that is loaded; restart")
    return tree


def _outline(code: CodeType) -> list[Any]:
    """Lists what code reads, writes and computes. Its exact instructions depend on the rest of its file."""
    steps = [
        x for x in dis.get_instructions(code) if x.opname.startswith(("LOAD", "STORE", "BINARY", "UNARY"))
    ]
    return [_outline(x.argval) if isinstance(x.argval, CodeType) else x.argval for x in steps]


def compiled(tree: ast.FunctionDef, like: CodeType, more_cells: Iterable[str] = ()) -> CodeType:
    """Compiles a function inside one that supplies its closure, and for a method inside its class."""
    scopes = like.co_qualname.split(".")[:-1]
    cells = [name for name in (*like.co_freevars, *more_cells) if name != "__class__"]
    owner = f"class {scopes[-1]}" if scopes and scopes[-1].isidentifier() else "if 1"
    module = ast.parse(f"def enclosing({', '.join(cells)}):\n {owner}: pass")
    body = module.body[0].body[0].body  # type: ignore[attr-defined]
    body[0] = copy.copy(tree)
    body[0].name = "rewritten"  # Under its own name, it would hide that global from itself.
    flags = like.co_flags & __future__.annotations.compiler_flag
    code = compile(ast.fix_missing_locations(module), like.co_filename, "exec", flags, dont_inherit=True)
    while code.co_name != "rewritten":
        code = [x for x in code.co_consts if isinstance(x, CodeType)][-1]
    renamed: CodeType = code.replace(co_name=like.co_name, co_qualname=like.co_qualname)
    return renamed


def with_code(function: FunctionType, code: CodeType, more_cells: Mapping[str, object]) -> FunctionType:
    """Copies a function, with other code. `more_cells` adds to its closure, or replaces entries."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    cells |= {name: CellType(value) for name, value in more_cells.items()}
    closure = tuple(cells[name] for name in code.co_freevars)
    result = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    for name in functools.WRAPPER_ASSIGNMENTS:
        setattr(result, name, getattr(function, name))
    return result
