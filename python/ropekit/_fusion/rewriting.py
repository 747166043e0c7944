"""Compiles a method again, so that its norms and rotations go through Steps. All else stays as written.

    q = attn.norm_q(q).transpose(1, 2)      q = steps.method(steps.norm(attn.norm_q, q), "transpose", 1, 2)
    q = apply_rotary_emb(q, table)          q = steps.rotate(apply_rotary_emb, q, table)
    return attention(q, k, v)               return steps.call((), attention, steps.settle(q), ...)

Names only choose which calls are probed. A call that is not what its name suggests runs as it did.
"""

import ast
import dis
import functools
import inspect
import re
from collections.abc import Iterable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ropekit._fusion import effects, source
from ropekit._fusion.effects import callee, writes
from ropekit._fusion.steps import CASTS, VIEWS, Steps

_NORM = re.compile("norm")
# A plain `rope`, and `apply_interleaved_mrope`, usually make a table.
_ROTATION = re.compile(r"apply.*(rot|(?<!m)rope)|(rot|rope).*apply")
_QUARTER_TURN = re.compile("rotate_(half|every)")  # As in `q * cos + rotate_half(q) * sin`.
_METADATA = ("shape", "size", "ndim", "dim", "dtype", "device")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
_STEPS, _BEGIN = "_ropekit_steps", "_ropekit_begin"


class Rewritten(NamedTuple):
    function: FunctionType
    has_norm: bool  # Whether a norm's result reaches a rotation, or the other way round.


def rewrite(function: Any, threads: int | None, with_helpers: bool = True) -> Rewritten | None:
    """Gives None for a function in which nothing looks like a rotation.

    Raises:
        ValueError: Something does, but the function cannot be rewritten.
    """
    if type(function) is not FunctionType or _is_rotation_name(function.__name__):
        return None
    code = function.__code__
    if (inner := getattr(function, "__wrapped__", None)) is not None:
        if (rewritten := rewrite(inner, threads, with_helpers)) is None:
            return None
        cells = inspect.getclosurevars(function).nonlocals
        if not (wrapped := {name: rewritten.function for name, value in cells.items() if value is inner}):
            raise ValueError(f"{function.__qualname__} has a decorator that hides it")
        return Rewritten(source.with_code(function, code, wrapped), rewritten.has_norm)

    # A function of the same file may hold the norms and the rotation for several layers.
    named = {name: function.__globals__.get(name) for name in code.co_names if with_helpers}
    near = {name: x for name, x in named.items() if getattr(x, "__globals__", None) is function.__globals__}
    helpers = {name: found for name, x in near.items() if (found := rewrite(x, threads, False)) is not None}
    inline = [x for x in code.co_consts if isinstance(x, CodeType) and x.co_name.startswith("<")]
    names = [x for each in (code, *inline) for x in each.co_names]
    if not (helpers or any(map(_is_rotation_name, [*names, *code.co_varnames, *code.co_freevars]))):
        return None
    if (result := _rewrite_code(code, code.co_filename, frozenset(helpers))) is None:
        return None
    replacements = {near[name]: found.function for name, found in helpers.items()}

    def begin(user: object) -> Steps:
        return Steps(user, threads, replacements)

    has_norm = result[1] or any(found.has_norm for found in helpers.values())
    return Rewritten(source.with_code(function, result[0], {_BEGIN: begin}), has_norm)


def _is_rotation_name(name: str) -> bool:
    return bool(_ROTATION.search(name) or _QUARTER_TURN.search(name))


@functools.cache
def _rewrite_code(code: CodeType, file: str, helpers: frozenset[str]) -> tuple[CodeType, bool] | None:
    """The file is part of the cache's key, since two files may hold equal code."""
    tree, rewriter = source.tree_of(code), _Rewriter(code, helpers)
    rewriter.find_deferred(tree, norms=True, rotations=False)
    has_norm = any(rewriter.may_be_deferred(rewriter.operand(node)) for node in ast.walk(tree))
    rewriter.find_deferred(tree, norms=False, rotations=True)
    norms: list[Any] = [node for node in ast.walk(tree) if _NORM.search(callee(node))]
    has_norm |= any(rewriter.may_be_deferred(x) for node in norms for x in node.args)
    rewriter.find_deferred(tree, norms=True, rotations=True)
    lazy = [x for x in ast.walk(tree) if isinstance(x, (ast.Lambda, ast.GeneratorExp))]  # These may run late.
    tree.body = rewriter.block(tree.body, {name for x in lazy for name in rewriter.reads(x)})
    if not (rewriter.rotates and code.co_argcount):
        return None
    begin = ast.Call(ast.Name(_BEGIN, ast.Load()), [ast.Name(code.co_varnames[0], ast.Load())], [])
    tree.body.insert(0, ast.Assign([ast.Name(_STEPS, ast.Store())], begin))
    return source.compiled(tree, code, [_BEGIN]), has_norm


def _step(name: str, at: ast.AST, args: Iterable[ast.expr], keywords: Iterable[ast.keyword] = ()) -> ast.Call:
    method = ast.Attribute(ast.Name(_STEPS, ast.Load()), name, ast.Load())
    return ast.copy_location(ast.Call(method, list(args), list(keywords)), at)


class _Rewriter(ast.NodeTransformer):
    """`visit` gives code whose value is settled, and `hold` gives code whose value may be a Deferred."""

    def __init__(self, code: CodeType, helpers: frozenset[str]) -> None:
        nested = [x for x in code.co_consts if isinstance(x, CodeType) and not x.co_name.startswith("<")]
        self.helpers, self.locals = helpers, {*code.co_varnames, *code.co_cellvars}
        # A nested function is not rewritten, so what it sees must be settled. And if it sees anything, it
        # cannot be probed apart from this call.
        self.may_hold = self.locals - {name for x in nested for name in x.co_freevars}
        if any(x.opname == "LOAD_GLOBAL" and x.argval in effects.FRAME_READERS for x in dis.Bytecode(code)):
            self.may_hold = set()
        self.closures = {x.co_name for x in nested if x.co_freevars}
        self.deferred: set[str] = set()
        self.live: set[str] = set()  # What the statement that is being rewritten reads, or a later one.
        self.reused: set[str] = set()  # Those whose present values are read more than once from here on.
        self.defers_norms = self.defers_rotations = self.rotates = self.has_begun = False

    def find_deferred(self, tree: ast.AST, norms: bool, rotations: bool) -> None:
        """Finds each variable that may hold a Deferred at any time, if these calls are put off."""
        self.defers_norms, self.defers_rotations, self.deferred = norms, rotations, set()
        assignments = [x for x in ast.walk(tree) if isinstance(x, ast.Assign) and self.variables(x)]
        for node in assignments * len(assignments):  # A loop can carry a value to an earlier line.
            if not self.deferred.issuperset(self.variables(node)) and self.may_be_deferred(node.value):
                self.deferred.update(self.variables(node))

    def reads(self, node: ast.AST) -> list[str]:
        """Lists a variable each time that its values are read. A rotation or a `cat` counts once."""
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                return [name]
            case ast.AugAssign(target=ast.Name(id=name), value=x):
                return [name, *self.reads(x)]
            case ast.Attribute(value=ast.Name(), attr=name) if name in _METADATA:
                return []
            case ast.Call(func=x, args=[ast.Name()]) if callee(node) == "type_as":
                return self.reads(x)
        names = [name for x in ast.iter_child_nodes(node) for name in self.reads(x)]
        is_one_step = callee(node) == "cat" or self.operand(node) is not None
        return list(set(names)) if is_one_step else names

    def needs(self, statements: list[Any]) -> set[str]:
        """Finds the variables that these statements may read before they bind them."""
        names: set[str] = set()
        for node in reversed(statements):
            names = names.difference(self.variables(node)).union(self.reads(node))
        return names

    def variables(self, node: ast.AST) -> list[str]:
        """Lists what an assignment binds, if each of those may hold a Deferred."""
        if not isinstance(node, ast.Assign):
            return []
        targets: list[Any] = node.targets
        if len(targets) == 1 and isinstance(targets[0], ast.Tuple):
            is_unpacked = isinstance(node.value, ast.Tuple) or self.operand(node.value) is not None
            targets = targets[0].elts if is_unpacked else targets
        names = [x.id if isinstance(x, ast.Name) else "" for x in targets]
        return names if self.may_hold.issuperset(names) else []

    def operand(self, node: ast.AST) -> ast.expr | None:
        """Gives the first operand of a rotation, which is a call or a sum that has a quarter turn."""
        if isinstance(node, ast.Call) and _ROTATION.search(name := callee(node)):
            if name in self.closures:
                return None
            values = [*node.args, *(x.value for x in node.keywords)]
            return values[0] if len(values) > 1 and not isinstance(values[0], ast.Starred) else None
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            turns: list[Any] = [x for x in ast.walk(node) if _QUARTER_TURN.search(callee(x))]
            if len(turns) == 1 and turns[0].args and getattr(turns[0].args[0], "id", "") in self.locals:
                return turns[0].args[0]  # type: ignore[no-any-return]
        return None

    def may_be_deferred(self, node: Any) -> bool:
        if self.operand(node) is not None:
            return self.defers_rotations
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                return name in self.deferred
            case ast.Call(args=[x], keywords=[]) if _NORM.search(callee(node)):
                return self.defers_norms and not isinstance(x, ast.Starred)
            case ast.Call(func=ast.Attribute(value=x, attr=name)) if name in VIEWS + CASTS:
                return self.may_be_deferred(x)
            case ast.Call(args=[ast.List(elts=xs) | ast.Tuple(elts=xs), *_]) if callee(node) == "cat":
                return all(x.arg == "dim" for x in node.keywords) and any(map(self.may_be_deferred, xs))
            case ast.Subscript(value=x, ctx=ast.Load()):
                return self.may_be_deferred(x)
            case ast.Tuple(elts=xs, ctx=ast.Load()):
                return any(map(self.may_be_deferred, xs))
            case ast.IfExp(body=x, orelse=y):
                return self.may_be_deferred(x) or self.may_be_deferred(y)
        return False

    def hold(self, node: Any) -> Any:
        if not self.may_be_deferred(node):
            return self.visit(node)
        if (operand := self.operand(node)) is not None:
            self.rotates = True
            return self.rotation(node, operand)
        match node:
            case ast.Name(id=name) if name in self.reused:
                return _step("shared", node, [node])
            case ast.Call(func=function, args=[x], keywords=[]) if _NORM.search(callee(node)):
                return _step("norm", node, [self.visit(function), self.hold(x)])
            case ast.Call(func=function, args=[ast.List(elts=xs) | ast.Tuple(elts=xs), *rest]) if (
                callee(node) == "cat"
            ):
                values = ast.List([self.hold(x) for x in xs], ast.Load())
                arguments = [self.visit(function), values, *map(self.visit, rest)]
                return _step("cat", node, arguments, map(self.visit, node.keywords))
            case ast.Call(func=ast.Attribute(value=x, attr=name)):
                arguments = [self.hold(x), ast.Constant(name), *self.arguments(node)]
                return _step("method", node, arguments, map(self.visit, node.keywords))
            case ast.Subscript(value=x, slice=index):
                return _step("item", node, [self.hold(x), self.index(index)])
            case ast.Tuple():
                node.elts = [self.hold(x) for x in node.elts]
            case ast.IfExp():
                node.test, node.body, node.orelse = (
                    self.visit(node.test),
                    self.hold(node.body),
                    self.hold(node.orelse),
                )
        return node

    def rotation(self, node: Any, operand: Any) -> ast.Call:
        if isinstance(node, ast.Call):
            keywords = [ast.keyword(x.arg, self.hold(x.value)) for x in node.keywords]
            return _step("rotate", node, [self.visit(node.func), *map(self.hold, node.args)], keywords)
        # The sum becomes a function of its variables.
        used = [x.id for x in ast.walk(node) if isinstance(x, ast.Name) and x.id in self.locals]
        names = list(dict.fromkeys([operand.id, *used]))
        function = ast.Lambda(ast.arguments([], [ast.arg(x) for x in names], None, [], [], None, []), node)
        return _step("rotate", node, [function, *(self.hold(ast.Name(x, ast.Load())) for x in names)])

    def arguments(self, node: ast.Call) -> list[ast.expr]:
        """`type_as` needs no values of its argument."""
        return [*map(self.like if callee(node) == "type_as" else self.visit, node.args)]

    def like(self, node: ast.expr) -> Any:
        if not self.may_be_deferred(node):
            return self.visit(node)
        return _step("like", node, [node if isinstance(node, ast.Name) else self.hold(node)])

    def index(self, node: ast.expr) -> Any:
        if isinstance(node, ast.Tuple):
            return ast.Tuple([self.index(x) for x in node.elts], ast.Load())
        if isinstance(node, ast.Slice):
            bounds = (node.lower, node.upper, node.step)
            return _step("slice", node, [ast.Constant(None) if x is None else self.visit(x) for x in bounds])
        return self.visit(node)

    def visit(self, node: Any) -> Any:
        if self.may_be_deferred(node) and not isinstance(node, ast.Tuple):
            return _step("settle", node, [self.hold(node)])
        match node:
            case ast.FunctionDef() | ast.ClassDef() | ast.pattern():
                return node
            case ast.Attribute(value=x, attr=name, ctx=ast.Load()) if name in _METADATA:
                node.value = self.like(x)
            case ast.Call(func=ast.Name(id=name)) if name in self.helpers:
                self.rotates = True
                self.generic_visit(node)
                node.func = _step("helper", node, [node.func])
                return self.guarded(node)
            case ast.Call(func=function):
                if isinstance(function, ast.Attribute) and function.attr not in _METADATA:
                    function.value = self.visit(function.value)  # The call's guard covers the method.
                else:
                    node.func = self.visit(function)
                node.args = self.arguments(node)
                node.keywords = [self.visit(x) for x in node.keywords]
                return self.guarded(self.lending(node))
            case _:
                self.lending(self.generic_visit(node))
        return node

    def lending(self, node: Any) -> Any:
        """Guards a property, an operator or an iterator, from the first line that may put something off."""
        for value, attribute in effects.lent(node) if self.has_begun else ():
            step = _step("lend", value, [self.unused(), value, ast.Constant(attribute)])
            for name, x in ast.iter_fields(node):
                if x is value or x == [value]:
                    setattr(node, name, step if x is value else [step])
        return node

    def guarded(self, node: ast.Call) -> ast.Call:
        """Sends a call through Steps, which sees what it is of once its arguments are known."""
        if effects.is_named_as_reading(node, self.locals):
            return node
        function, unused = node.func, self.unused()
        if isinstance(function, ast.Attribute) and not function.attr.startswith("__"):
            arguments = [unused, function.value, ast.Constant(function.attr), *node.args]
            return _step("call_method", node, arguments, node.keywords)
        return _step("call", node, [unused, function, *node.args], node.keywords)

    def unused(self) -> ast.expr:
        """Names the variables that neither this statement nor a later one reads."""
        names: Any = tuple(sorted(self.deferred - self.live))
        return ast.Constant(names)

    def block(self, statements: list[Any], later: set[str]) -> list[Any]:
        """`later` has the variables that may be read after the block."""
        afters = [later | self.needs(statements[index + 1 :]) for index in range(len(statements))]
        return [
            x for node, after in zip(statements, afters, strict=True) for x in self.statement(node, after)
        ]

    def statement(self, node: Any, later: set[str]) -> list[Any]:
        """Nothing stays deferred across a write, or across a change of context such as `no_grad`."""
        self.has_begun |= any(map(self.may_be_deferred, ast.walk(node)))
        reads = self.reads(node)
        self.live = later.union(reads)
        self.reused = later.difference(self.variables(node)) | {x for x in reads if reads.count(x) > 1}
        if isinstance(node, ast.For):
            later = later | self.needs(node.body) | self.needs(node.orelse)
        elif not isinstance(node, (ast.If, ast.With)):  # Any one of its blocks may follow another.
            later = self.live
        finish = ast.Expr(_step("finish", node, [self.unused()]))
        before: list[ast.stmt] = []
        after = []
        match node:
            case ast.FunctionDef() | ast.ClassDef():
                return [node]
            case ast.Assign(targets=[ast.Subscript(value=ast.Name() as x, slice=index)], value=value) if (
                self.may_be_deferred(x) and not any(map(writes, ast.walk(value)))
            ):
                self.reused.discard(x.id)
                return [ast.Expr(_step("assign", node, [self.hold(value), x, self.index(index)]))]
        blocks = {name: x for name, x in ast.iter_fields(node) if name in _BLOCKS}
        for name in blocks:  # They are set aside, so that only the statement's own line is looked at.
            setattr(node, name, [])
        if any(writes(x) or effects.runs_other_code(x) for x in ast.walk(node)):
            before.append(finish)
        if isinstance(node, ast.AugAssign) and getattr(node.target, "id", "") in self.deferred:
            name = node.target.id  # type: ignore[union-attr]
            settled = _step("settle", node, [ast.Name(name, ast.Load())])
            before.append(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], settled), node))
        if variables := self.variables(node):
            node.value = self.hold(node.value)
            self.lending(node)
            names = [x for x in dict.fromkeys(variables) if x in self.deferred]
            keywords = [ast.keyword(x, ast.Name(x, ast.Load())) for x in names]
            after = [ast.Expr(_step("bound", node, [], keywords))] if names else []
        else:
            self.lending(self.generic_visit(node))
        for name, statements in blocks.items():
            setattr(node, name, self.block(statements, later))
        if isinstance(node, (ast.With, ast.For)):  # The context's exit comes next, or the iterator's code.
            node.body.append(finish)
        return [*before, node, *after]
