"""The binding reads plain arguments as Python does, and leaves it whatever must be converted or refused."""

import dataclasses
import inspect
import sys
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from calls import PLAIN_CALLS, ROPE, arrays, on_both_routes, run
from foreign import Foreign
from ropekit import LayerNorm, PagedCache, RmsNorm, Rope, _route
from ropekit._operations import OPERATIONS


@pytest.mark.parametrize("call", PLAIN_CALLS)
def test_a_plain_call_is_read_by_the_binding_with_the_same_result(call):
    for usual, short in on_both_routes(call):
        np.testing.assert_array_equal(short, usual, strict=True)


@pytest.mark.parametrize("method", [Rope.apply_, Rope.apply, Rope.apply_and_cache_])
def test_the_plain_calls_use_every_keyword(method):
    """Otherwise the test above could miss an argument that the two read differently."""
    calls = " ".join(call for call in PLAIN_CALLS if call.startswith(f"{method.__name__}("))
    keywords = [x.name for x in inspect.signature(method).parameters.values() if x.kind is x.KEYWORD_ONLY]
    assert [name for name in keywords if f" {name}=" not in calls] == []


@pytest.mark.parametrize("method", [Rope.apply_, Rope.apply, Rope.apply_and_cache_])
def test_a_method_passes_each_argument_under_its_own_name(method):
    _, *names, _ = inspect.signature(method).parameters
    with mock.patch.object(_route.Method, "call", autospec=True, return_value=(None, None)) as call:
        method(ROPE, **{name: False if name == "write_k" else name for name in names})
    called, _, given, _ = call.call_args.args
    expected = {name: name for name in names if name != "write_k"}
    if "q_out" in names:
        expected |= {"q": None, "q_in": "q", "k": None, "k_in": "k"}
    assert dict(zip((name for name, *_ in called.arguments), given, strict=True)) == expected
    assert expected.keys() <= {row.source.partition(".")[0] for row in called.operation.rows}


@pytest.mark.parametrize(
    ("argument", "record"), [("q_norm", RmsNorm), ("k_norm", LayerNorm), ("cache", PagedCache)]
)
def test_every_field_of_a_record_is_the_source_of_a_row(argument, record):
    sources = {row.source for row in OPERATIONS["rotate_and_cache_"].rows}
    assert {f"{argument}.{field.name}" for field in dataclasses.fields(record)} <= sources


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ("positions=None", TypeError, "positions is of type NoneType"),
        ("positions=True", TypeError, "positions is of type bool"),
        ("positions=2**63", ValueError, "positions does not fit"),
        ("inverse=None", TypeError, "inverse is of type NoneType"),
        ("inverse=1", TypeError, "inverse is of type int"),
        ("threads=0", ValueError, "threads cannot be 0"),
        ("threads=2**31", ValueError, "threads does not fit"),
        ("backend=''", ValueError, "backend cannot be ''"),
        ("backend='\\ud800'", ValueError, "backend is"),
        ("dependent_launch=None", TypeError, "dependent_launch is of type NoneType"),
        ("start=3", TypeError, "unexpected keyword argument 'start'"),
        ("table=(None, None)", TypeError, "table holds None"),
        ("table=(cos, sin, sin)", ValueError, "table has 3 entries"),
        ("q_norm=RmsNorm(weight, None)", TypeError, "q_norm.eps is of type NoneType"),
        ("k_norm=RmsNorm(weight, across_heads=1)", TypeError, "k_norm.across_heads is of type int"),
        ("q_norm=weight", TypeError, "q_norm is of type ndarray"),
    ],
)
@pytest.mark.parametrize("method", ["apply_", "apply"])
def test_a_value_that_is_not_plain_is_still_refused(method, arguments, error, message):
    with pytest.raises(error, match=message):
        run(f"{method}(q, k, {arguments})", arrays())


def test_a_direct_call_keeps_no_reference_whether_it_runs_declines_or_fails():
    given = arrays()
    q, weight = given["q"], given["weight"]
    norm = RmsNorm(weight)
    before = sys.getrefcount(q), sys.getrefcount(weight)
    result, _ = ROPE.apply(q, q_norm=norm)
    ROPE.apply_(q, q_norm=norm, threads=np.int32(1))
    with pytest.raises(ValueError, match="backend is"):
        ROPE.apply_(q, q_norm=norm, backend="other")
    assert (sys.getrefcount(q), sys.getrefcount(weight)) == before
    assert sys.getrefcount(result) == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_reading_an_arrays_fields_agrees_with_dlpack(dtype):
    direct, exported = (arrays()["k_cache"].astype(dtype) for _ in range(2))
    ROPE.apply_(direct[:, 1::2].swapaxes(1, 2), None, 3)
    ROPE.apply_(Foreign(exported[:, 1::2].swapaxes(1, 2)), None, 3)
    np.testing.assert_array_equal(direct, exported)


@pytest.mark.parametrize(
    "q",
    [
        np.ones((2, 16), np.dtype(np.float32).newbyteorder()),
        np.zeros(2, [("q", np.float32, 16), ("odd", np.int8)])["q"],
        np.zeros(2, [("q", ml_dtypes.bfloat16, 16), ("odd", np.int8)])["q"],
    ],
)
def test_swapped_bytes_and_strides_of_no_whole_element_are_refused(q):
    with pytest.raises(TypeError, match="q cannot be shared through DLPack"):
        ROPE.apply_(q)
