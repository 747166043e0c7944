import copy
import itertools
import json
import os
import pickle
import subprocess
import sys
from importlib.metadata import version
from types import MappingProxyType

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ropekit
from configs import DYNAMIC, GEMMA3, LLAMA3, YARN
from ropekit import Rope

# Rope(12, pairing="interleaved", rotary_offset=2, rotary_dim=4, inv_freq=[1, 0.25], attention_factor=1.5,
# pair_axis=[0, 1]), pickled by version 0.1.0. Never regenerate it: users' files hold the same format.
VERSION_1_PICKLE = bytes.fromhex(
    "80049553000000000000008c07726f70656b6974948c04526f70659493942981944338524f5045010001000c000400020000"
    "0000000000f83f0100000000000000ffffffffffffff7f000000000000f03f000000000000d03f000194622e"
)


def test_attributes_describe_the_rotation():
    rope = Rope(96, pairing="interleaved", theta=100, rotary_dim=4, rotary_offset=8)
    assert (rope.head_dim, rope.rotary_dim, rope.rotary_offset, rope.pairing) == (96, 4, 8, "interleaved")
    assert (rope.scheme, rope.attention_factor, rope.axes, rope.pair_axis) == ("default", 1, 1, None)
    assert rope.valid_lengths == (1, 2**63 - 1)
    assert_allclose(rope.inv_freq, [1, 0.1], rtol=1e-15)
    assert_allclose(rope.wavelengths, [2 * np.pi, 20 * np.pi], rtol=1e-15)
    assert rope.slowest_quarter_period == pytest.approx(5 * np.pi)
    assert rope.rotary_only() == Rope(4, pairing="interleaved", theta=100)
    assert "head_dim=96 pairing='interleaved'" in repr(rope)


def test_a_rope_cannot_be_changed():
    rope = Rope(8, pairing="split_half")
    rope.inv_freq[0] = 7
    with pytest.raises(AttributeError):
        rope.head_dim = 16
    assert rope == Rope(8, pairing="split_half", theta=1e4)


def test_ropes_compare_and_hash_by_value():
    settings = [{}, {"theta": 5e5}, {"rotary_dim": 4}, {"attention_factor": 2}, {"pair_axis": [0, 0, 1, 1]}]
    ropes = [Rope(8, pairing="split_half", **options) for options in settings * 2]
    assert len(set(ropes)) == len(settings)
    assert ropes[0] != Rope(8, pairing="interleaved")
    assert ropes[0] != ropes[0].to_bytes()


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_pickling_keeps_every_attribute(protocol):
    rope = Rope.from_config(DYNAMIC, seq_len=9000)
    for twin in (
        pickle.loads(pickle.dumps(rope, protocol)),
        copy.deepcopy(rope),
        Rope.from_bytes(rope.to_bytes()),
    ):
        assert (twin, twin.scheme, twin.valid_lengths) == (rope, "dynamic", (9000, 9000))


def test_a_version_1_pickle_still_loads():
    rope = pickle.loads(VERSION_1_PICKLE)
    assert (rope.head_dim, rope.rotary_offset, rope.pairing, rope.attention_factor) == (
        12,
        2,
        "interleaved",
        1.5,
    )
    assert (rope.inv_freq.tolist(), rope.pair_axis.tolist()) == ([1, 0.25], [0, 1])


def test_damaged_bytes_are_refused():
    with pytest.raises(ValueError, match="serialized Rope"):
        Rope.from_bytes(Rope(8, pairing="split_half").to_bytes()[:-1])


def test_scaling_takes_a_configs_rope_parameters():
    assert Rope(128, pairing="split_half", scaling=YARN).attention_factor == pytest.approx(1.138629436)
    moved = Rope(128, pairing="split_half", scaling={"rope_type": "default", "rope_theta": np.float32(1e6)})
    assert moved.inv_freq[1] == pytest.approx(0.805842, abs=1e-6)


def test_mrope_sections_become_pair_axes():
    assert ropekit.mrope_pair_axis([2, 1, 1], "blocks") == [0, 0, 1, 2]
    rope = Rope(8, pairing="split_half", pair_axis=ropekit.mrope_pair_axis([2, 1, 1], "interleaved"))
    assert rope.axes == 3
    assert_array_equal(rope.pair_axis, [0, 1, 2, 0])


@pytest.mark.parametrize(
    ("error", "name", "value"),
    [
        (ValueError, "head_dim", 7),
        (ValueError, "head_dim", 2**32 + 8),
        (ValueError, "pairing", "neox"),
        (ValueError, "pairing", "unset"),
        (ValueError, "theta", 0),
        (ValueError, "theta", float("nan")),
        (ValueError, "theta", 10**400),
        (ValueError, "rotary_dim", 0),
        (ValueError, "rotary_offset", -2),
        (ValueError, "inv_freq", []),
        (ValueError, "attention_factor", 0),
        (ValueError, "pair_axis", []),
        (ValueError, "seq_len", 0),
        (TypeError, "head_dim", 8.0),
        (TypeError, "head_dim", True),
        (TypeError, "pairing", None),
        (TypeError, "theta", "1e4"),
        (TypeError, "scaling", "yarn"),
        (TypeError, "scaling", {"factor": object()}),
        (TypeError, "inv_freq", np.ones((2, 2))),
        (TypeError, "inv_freq", 1.0),
        (TypeError, "pair_axis", [0.0] * 4),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_option_is_refused_by_name(error, name, value):
    with pytest.raises(error, match=name):
        Rope(**{"head_dim": 8, "pairing": "split_half", name: value})


def test_the_pairing_has_no_default():
    with pytest.raises(TypeError, match="pairing"):
        Rope(8)


def test_a_config_may_be_a_file_a_folder_or_a_mapping(folder):
    expected = Rope(128, pairing="split_half", theta=5e5, scaling=LLAMA3["rope_scaling"])
    not_utf8 = folder / os.fsdecode(b"\xff.json")
    not_utf8.write_text(json.dumps(LLAMA3))
    for config in ("config.json", folder, not_utf8, LLAMA3, MappingProxyType(LLAMA3)):
        assert Rope.from_config(config) == expected


def test_settings_that_json_lacks_do_not_stop_a_config():
    assert Rope.from_config(LLAMA3 | {"time_step_limit": (0.0, float("inf"))}) == Rope.from_config(LLAMA3)


def test_a_config_that_cannot_be_read_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        Rope.from_config(tmp_path / "absent.json")
    empty = tmp_path / os.fsdecode(b"\xff")
    empty.mkdir()
    with pytest.raises(FileNotFoundError, match=r"config\.json"):
        Rope.from_config(empty)


def test_an_empty_path_is_refused():
    with pytest.raises(ValueError, match="path is an empty string"):
        Rope.from_config("")


@pytest.mark.parametrize("padding", [0, 5000])
def test_json_text_is_told_from_a_path(padding):
    with pytest.raises(ValueError, match=r"config is JSON text.*json\.loads"):
        Rope.from_config('{"model_type": "llama"}' + " " * padding)


@pytest.mark.parametrize("unordered", [{1.0, 0.1}, {1: 1.0, 2: 0.1}])
def test_frequencies_must_be_a_sequence(unordered):
    with pytest.raises(TypeError, match="inv_freq is of type"):
        Rope(4, pairing="split_half", inv_freq=unordered)


@pytest.mark.parametrize("name", ["inv_freq", "pair_axis"])
def test_an_endless_list_is_refused_before_it_is_read(name):
    for values in (range(10**9), itertools.count(), np.broadcast_to(0, 10**12)):
        with pytest.raises(ValueError, match=f"{name} has over 4,096 entries"):
            Rope(4, pairing="split_half", **{name: values})


def test_two_thetas_must_agree():
    scaling = {"rope_theta": 500}
    assert Rope(8, pairing="split_half", scaling=scaling) == Rope(8, pairing="split_half", theta=500)
    assert Rope(8, pairing="split_half", theta=500, scaling=scaling).theta == 500
    with pytest.raises(ValueError, match="theta is 10000, but the scaling's rope_theta is 500"):
        Rope(8, pairing="split_half", theta=1e4, scaling=scaling)


def test_repr_tells_rotations_apart():
    options = [{}, {"theta": 5e5}, {"inv_freq": [1, 0.5]}, {"inv_freq": [1, 0.25]}]
    options += [{"pair_axis": axes} for axes in ([0, 1], [1, 0])]
    options += [{"scaling": {"rope_type": "linear", "factor": factor}} for factor in (2, 4)]
    assert len({repr(Rope(4, pairing="split_half", **given)) for given in options}) == len(options)
    assert "theta=500000.0" in repr(Rope(4, pairing="split_half", theta=5e5))


def test_layer_types_must_be_chosen_between():
    assert ropekit.layer_types(LLAMA3) == []
    assert ropekit.layer_types(GEMMA3) == ["full_attention", "sliding_attention"]
    assert Rope.from_config(GEMMA3, "sliding_attention") == Rope(256, pairing="split_half")
    with pytest.raises(ValueError, match=r"full_attention.*sliding_attention"):
        Rope.from_config(GEMMA3)


def test_an_unknown_family_needs_its_pairing():
    config = {"model_type": "homemade", "head_dim": 64, "rope_theta": 1e4}
    with pytest.raises(ValueError, match="homemade"):
        Rope.from_config(config)
    assert Rope.from_config(config, pairing="interleaved") == Rope(64, pairing="interleaved")


def test_the_version_is_the_distributions():
    assert ropekit.__version__ == version("ropekit")


def test_numpy_is_all_that_the_package_imports():
    program = (
        "import sys, numpy, ropekit, ropekit.cli\n"
        "ropekit.Rope(8, pairing='split_half').apply(numpy.ones((1, 8), 'f4'))\n"
        "print(*{'torch', 'matplotlib', 'transformers', 'ml_dtypes'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == []


def test_a_warm_up_needs_a_gpu():
    if "cuda" in ropekit.backends():
        assert ropekit.warm_up() is None
    else:
        with pytest.raises(RuntimeError, match="no GPU can be used"):
            ropekit.warm_up(0)


@pytest.mark.parametrize(
    ("rope", "theta"),
    [
        (Rope(8, pairing="split_half"), 1e4),
        (Rope(8, pairing="split_half", theta=123.4, rotary_dim=2), 123.4),
        (Rope(8, pairing="split_half", scaling={"rope_type": "ntk_alpha", "alpha": 9, "rope_theta": 7}), 7),
        (Rope.from_config(LLAMA3), 5e5),
        (Rope.axial([4, 8], pairing="interleaved", theta=256), 256),
        (Rope(2, pairing="split_half", inv_freq=[0.5]), None),
    ],
)
def test_theta_is_the_base_before_scaling_and_no_part_of_the_value(rope, theta):
    unpickled = pickle.loads(pickle.dumps(rope))
    for same in (rope, rope.rotary_only(), copy.deepcopy(rope), unpickled, unpickled.rotary_only()):
        assert same.theta == theta
    loaded = Rope.from_bytes(rope.to_bytes())
    assert (loaded, hash(loaded), loaded.theta) == (rope, hash(rope), None)


def test_a_pickle_from_a_later_release_says_so():
    _, *fields = Rope(8, pairing="split_half").__getstate__()
    with pytest.raises(ValueError, match="version 4; upgrade ropekit"):
        Rope.__new__(Rope).__setstate__((4, *fields, "more"))
