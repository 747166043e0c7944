"""Finds which of the kernel's norms a module is, by calling a stand-in for it.

The stand-in has the module's class and settings, but random weights in float32 on the CPU. So the probe is
tight whatever the model's dtype and weights, and the module itself is never called.
"""

import inspect
import operator
from collections.abc import Hashable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ropekit._arguments import LayerNorm, RmsNorm
from ropekit._fusion.probing import noise, remembered
from ropekit._torch import internals

Norm = RmsNorm | LayerNorm
_USUAL_EPS = (1e-6, 1e-5, 2.0**-23)  # For a module with its epsilon in its code. The last is torch's default.


def read(module: Any, x: Tensor) -> tuple[Norm, torch.dtype] | None:
    """Gives the norm that a module would apply to the last axis of `x`, and the dtype of its result.

    It gives None if the module must run, as one with an adapter or an offloading hook must.
    """
    if not isinstance(module, nn.Module) or module._modules or module._buffers or is_hooked(module):
        return None
    width, weights, parameters = operator.index(x.shape[-1]), [], []
    for name, weight in module._parameters.items():
        parameters.append((name, None if weight is None else weight.dtype))
        if weight is not None:
            if type(weight) not in (Tensor, nn.Parameter) or weight.shape != (width,):
                return None
            weights.append(weight)
    # A float stands as its type. torch.compile may not know its value, and it may be edited at any time.
    kind = type(module)
    values = [(name, getattr(module, name)) for name in _names(kind, kind.forward) if name in module.__dict__]
    settings = tuple([(name, float if type(x) is float else _plain(x)) for name, x in values])
    found = _formula(kind, kind.forward, settings, tuple(parameters), x.ndim, width, x.dtype)
    if found is None:
        return None
    formula, eps, dtype = found
    return _norm(formula, weights, getattr(module, eps) if isinstance(eps, str) else eps), dtype


def is_hooked(module: nn.Module) -> bool:
    has_own_call = "forward" in module.__dict__ or type(module).__call__ is not nn.Module.__call__
    return has_own_call or internals.has_hooks(module) or internals.has_global_hooks()


def _methods(kind: type[nn.Module], forward: Any) -> list[Any]:
    members: list[Any] = [x for base in kind.__mro__ if base is not nn.Module for x in vars(base).values()]
    methods: list[Any] = [x.fget if isinstance(x, property) else x for x in (forward, *members)]
    return [x for x in map(inspect.unwrap, methods) if inspect.isfunction(x)]


@remembered
def _names(kind: type[nn.Module], forward: Any) -> tuple[str, ...]:
    """Lists the attributes that a class's methods may read. torch.compile 2.11 cannot list a module's own."""
    words = [x for each in _methods(kind, forward) for x in each.__code__.co_names + each.__code__.co_consts]
    return tuple(sorted({x for x in words if isinstance(x, str) and x.isidentifier()}))


@remembered
def _places(kind: type[nn.Module], forward: Any) -> list[tuple[Mapping[str, Any], str]]:
    """Lists the members of its classes, and the globals, that a class's methods may read."""
    scopes = [vars(base) for base in kind.__mro__ if base not in (nn.Module, object)]
    methods = _methods(kind, forward)
    places = [(scope, name) for name in _names(kind, forward) for scope in scopes if name in scope]
    return places + [(x.__globals__, y) for x in methods for y in x.__code__.co_names if y in x.__globals__]


def _surroundings(kind: type[nn.Module], forward: Any, *_: object) -> Hashable:
    """Gives what those hold now, so that an edit to one brings a new probe."""
    values = [scope.get(name) for scope, name in _places(kind, forward)]
    return tuple([x if callable(x) and isinstance(x, Hashable) else _state(x) for x in values])


def _state(value: object) -> Hashable:
    return repr(value) if isinstance(value, (int, float, str, tuple, list, dict)) else id(value)


def _plain(value: object) -> object:
    """Gives a setting as a value that can be hashed. Any other kind becomes one that no code can use."""
    if isinstance(value, (tuple, list, torch.Size)):
        return tuple(_plain(entry) for entry in value)
    if isinstance(value, (bool, str)) or value is None:
        return value
    return operator.index(value) if isinstance(value, int) else object


def _norm(formula: str, weights: list[Any], eps: float) -> Norm:
    weight, bias = [*weights, None, None][:2]
    if formula == "layer":
        return LayerNorm(weight, bias, eps)
    return RmsNorm(weight, eps, one_plus_weight=formula == "one_plus_weight")


def _probe(
    kind: type[nn.Module],
    forward: Any,
    settings: tuple[tuple[str, Any], ...],
    parameters: tuple[tuple[str, torch.dtype | None], ...],
    ndim: int,
    width: int,
    dtype: torch.dtype,
) -> tuple[str, str | float, torch.dtype] | None:
    """Gives the formula, the epsilon or the name of its attribute, and the result's dtype."""
    generator, stand_in = torch.Generator().manual_seed(0), object.__new__(kind)
    nn.Module.__init__(stand_in)
    floats = {name: 0.01 * (index + 1) for index, (name, value) in enumerate(settings) if value is float}
    vars(stand_in).update(settings, **floats)
    weights = {name: noise((width,), generator) for name, given in parameters if given is not None}
    # Rows of every size show the epsilon, and their mean shows whether it is subtracted.
    x = (noise((7, *[2] * (ndim - 2), width), generator) + 0.5).movedim(0, -1)
    x = (x * torch.logspace(-4, 2, 7, dtype=torch.float32)).movedim(-1, 0).contiguous()
    try:
        vars(stand_in).update({name: weights.get(name) for name, _ in parameters})
        theirs = forward(stand_in, x.clone())
        vars(stand_in).update({name: weights[name].to(given) for name, given in parameters if given})
        in_its_dtype = forward(stand_in, x.to(dtype))
    except Exception:  # The module's code may refuse these inputs in any way.
        return None
    if theirs.shape != x.shape or len(weights) > 2:
        return None
    affine: list[Any] = [*weights.values(), *[1.0, 0.0][len(weights) :]]
    weight, bias = affine
    candidates = [("layer", x - x.mean(-1, keepdim=True), weight)]
    if len(weights) < 2:
        candidates += [("rms", x, weight), ("one_plus_weight", x, weight + len(weights))]
    epsilons: list[tuple[str | float, float]] = [*floats.items(), *((eps, eps) for eps in _USUAL_EPS)]
    for formula, centred, gain in candidates:
        for name, eps in epsilons:
            ours = centred * (centred.square().mean(-1, keepdim=True) + eps).rsqrt() * gain + bias
            # The epsilon may depend on the dtype. Rounding to bfloat16 gives about 0.01.
            if _is_near(theirs, ours, 1e-5) and _is_near(in_its_dtype, ours, 0.05):
                needs_more = _needs(stand_in, forward, floats.keys() - {name}, x.to(dtype))
                return None if needs_more else (formula, name, in_its_dtype.dtype)
    return None


_formula = remembered(_probe, _surroundings)


def _needs(stand_in: nn.Module, forward: Any, names: set[str], x: Tensor) -> bool:
    """Says whether a module reads these settings. If so, their true values may take it another way."""
    for name in names:
        del vars(stand_in)[name]
    try:
        forward(stand_in, x)
    except AttributeError:
        return True
    return False


def _is_near(theirs: Tensor, ours: Tensor, share: float) -> bool:
    return bool(((ours - theirs).abs() <= share * ours.abs().amax(-1, keepdim=True)).all())
