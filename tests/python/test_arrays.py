"""Arrays are shared as they are, or refused by name."""

import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from foreign import CUDA, METAL, Foreign
from formulas import assert_rotated, normal
from ropekit import RmsNorm, Rope

ROPE = Rope(16, pairing="split_half")


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, "k is read-only", {"k": read_only(normal(2, 1, 16))}),
        (ValueError, "k is read-only", {"k": read_only(normal(2, 1, 16, dtype=ml_dtypes.bfloat16))}),
        (ValueError, r"^k\b.*stride", {"k": normal(2, 1, 32)[..., ::2]}),
        (ValueError, r"^k\b.*stride", {"k": normal(2, 1, 16)[..., ::-1]}),
        (ValueError, r"^k\b.*16", {"k": normal(2, 1, 12)}),
        (ValueError, "k has 5 axes", {"k": normal(1, 1, 2, 1, 16)}),
        (ValueError, r"^k\b.*align", {"k": np.frombuffer(bytearray(129), "f4", offset=1).reshape(2, 16)}),
        (ValueError, "k is on cuda:0, but q is on the CPU", {"k": Foreign(normal(2, 1, 16), CUDA)}),
        (ValueError, "positions is on cuda:0", {"positions": Foreign(np.arange(2), CUDA)}),
        (ValueError, "k is on a device of DLPack type 8", {"k": Foreign(normal(2, 1, 16), METAL)}),
        (ValueError, "positions", {"positions": np.arange(3)}),
        (ValueError, "positions", {"positions": 2**63}),
        (ValueError, "table", {"positions": np.array([0, 4]), "table": normal(4, 16)}),
        (ValueError, "threads", {"threads": 0}),
        (ValueError, "threads", {"threads": -1}),
        (ValueError, "backend is 'cuda'", {"backend": "cuda"}),
        (ValueError, "stream is given", {"stream": 0}),
        (ValueError, "fault", {"fault": np.zeros(2, "i4")}),
        (TypeError, "fault", {"fault": np.zeros(1, "i8")}),
        (TypeError, r"^k\b.*f64", {"k": normal(2, 1, 16, dtype="f8")}),
        (TypeError, r"^k\b.*f16", {"k": normal(2, 1, 16, dtype="f2")}),
        (TypeError, "k has dtype complex64", {"k": normal(2, 1, 16, dtype="c8")}),
        (TypeError, "k has dtype u8", {"k": np.zeros((2, 1, 16), "u1")}),
        (TypeError, "k cannot be shared.*byte order", {"k": normal(2, 1, 16, dtype=">f4")}),
        (TypeError, "k is of type list", {"k": [[0.0] * 16] * 2}),
        (TypeError, "positions", {"positions": np.zeros(2, "f2")}),
        (TypeError, "positions has dtype int16", {"positions": np.zeros(2, "i2")}),
        (TypeError, "positions is of type list", {"positions": [0, 1]}),
        (TypeError, "positions is of type float", {"positions": 1.0}),
        (TypeError, "positions is of type bool", {"positions": True}),
        (TypeError, "positions is of type NoneType", {"positions": None}),
        (TypeError, "inverse", {"inverse": "no"}),
        (TypeError, "q_norm is of type ndarray", {"q_norm": normal(16)}),
        (TypeError, r"q_norm\.eps", {"q_norm": RmsNorm(None, None)}),
        (TypeError, r"q_norm\.weight", {"q_norm": RmsNorm(normal(16, dtype="f8"))}),
        (TypeError, "stream", {"stream": "default"}),
        (TypeError, "'thread'", {"thread": 2}),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(error, message, arguments):
    q = normal(2, 2, 16)
    with pytest.raises(error, match=message):
        ROPE.apply_(q, **{"positions": 1} | arguments)
    assert_array_equal(q, normal(2, 2, 16))


def test_overlapping_q_and_k_are_refused():
    qk = normal(2, 3, 16)
    with pytest.raises(ValueError, match="overlap"):
        ROPE.apply_(qk[:, :2], qk[:, 1:])


def test_apply_names_an_input_that_is_no_array():
    with pytest.raises(TypeError, match="q is of type list"):
        ROPE.apply([[0.0] * 16])


def test_read_only_and_broadcast_arrays_can_be_read():
    x = np.broadcast_to(normal(16), (3, 2, 16))
    q, _ = ROPE.apply(x, None, read_only(np.array([5, 1, 9])))
    assert_rotated(ROPE, q, x, [5, 1, 9])


def test_any_dlpack_array_is_rotated_where_it_is():
    x = normal(3, 2, 16)
    copy, _ = ROPE.apply(Foreign(x), None, 4)
    ROPE.apply_(Foreign(x), None, Foreign(np.array([4, 5, 6])))
    assert_rotated(ROPE, x, normal(3, 2, 16), [4, 5, 6])
    assert_array_equal(copy, x)


def test_a_gpu_arrays_library_is_told_of_the_stream():
    q = Foreign(normal(2, 16), CUDA)
    with pytest.raises(ValueError, match="k is on the CPU, but q is on cuda:0"):
        ROPE.apply_(q, normal(2, 16), stream=0x7000)
    assert q.streams == [0x7000]


def test_a_call_keeps_no_reference_even_when_it_fails():
    q, ids = normal(2, 16), np.arange(2)
    before = sys.getrefcount(q), sys.getrefcount(ids)
    ROPE.apply_(q, None, ids)
    with pytest.raises(ValueError, match="table"):
        ROPE.apply_(q, None, ids, table=normal(1, 16))
    assert (sys.getrefcount(q), sys.getrefcount(ids)) == before
