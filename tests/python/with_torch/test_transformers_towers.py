"""The patch on vision towers, whose ids are a column for each axis of a grid, and how a patch shows."""

import copy
import inspect
import pickle

import pytest
import torch
import transformers

from ropekit import Rope
from ropekit.transformers import capture, patch, unpatch
from tiny_transformers import CLOSE, kernel_calls, logits, tiny

# Each arranges its ids or its tables in another way. The shape is that of the ids.
TOWERS = {
    "qwen2_vl_vision": ("Qwen2VLVisionRotaryEmbedding", (5, 2)),
    "pixtral": ("PixtralVisionRotaryEmbedding", (5, 2)),
    "gemma4_vision": ("Gemma4VisionRotaryEmbedding", (2, 5, 2)),
    "kimi_k25_vision": ("Kimi_K25VisionRotaryEmbedding", (5, 2)),
    "minimax_m3_vl_vision": ("MiniMaxM3VLVisionRotaryEmbedding", (5, 3)),
    "sam3_vit_model": ("Sam3ViTRotaryEmbedding", (5, 2)),
}
X = torch.zeros(1)


def rotary_module(model_type):
    config = transformers.AutoConfig.for_model(model_type)
    package = type(config).__module__.replace(".configuration_", ".modeling_")
    return getattr(__import__(package, fromlist=["*"]), TOWERS[model_type][0])(config)


def with_an_image():
    ids = torch.tensor([[5, 62, *[60] * 6, 63, 7, 8]])
    inputs = {"input_ids": ids, "mm_token_type_ids": (ids == 60).int()}
    return inputs | {"pixel_values": torch.randn(24, 24), "image_grid_thw": torch.tensor([[1, 4, 6]])}


def is_exact(module, shape=(5, 2)):
    """Exact angles add up: turning by a far position and then by a near one is turning by their sum."""
    far, near = torch.randint(2**24, 2**25, shape), torch.randint(1, 99, shape)
    a, b, both = (torch.complex(*module(X, ids)) for ids in (far, near, far + near))
    return (a * b - both).abs().max() < 3e-6


def tower_of(model):
    return next(module for module in model.modules() if "VisionRotary" in type(module).__name__)


@pytest.mark.parametrize("model_type", TOWERS)
def test_a_tower_keeps_its_tables_and_gets_exact_angles(model_type):
    stock, shape = rotary_module(model_type), TOWERS[model_type][1]
    module, ids = patch(copy.deepcopy(stock)), torch.randint(-1, 9, shape)
    for given in (ids, ids / 3):
        torch.testing.assert_close(module(X, given), stock(X, given), rtol=0, atol=2e-6)
    assert is_exact(module, shape)
    assert not is_exact(stock, shape)


def test_the_config_gives_back_the_digits_that_a_cast_took_from_a_tower():
    stock, ids = rotary_module("pixtral"), torch.randint(9, (5, 2))
    torch.testing.assert_close(patch(copy.deepcopy(stock).bfloat16())(X, ids), stock(X, ids))


def test_a_tower_follows_an_edit_and_keeps_its_own_tables_for_another_grid():
    stock, ids = rotary_module("qwen2_vl_vision"), torch.randint(9, (5, 3))
    module = patch(copy.deepcopy(stock))
    for each in (stock, module):
        each.inv_freq /= 3
    for given in (ids, ids[:, :2]):
        torch.testing.assert_close(module(X, given), stock(X, given), rtol=0, atol=2e-6)
    assert is_exact(module)


def test_a_patched_tower_compiles_whole_and_pickles():
    module = patch(rotary_module("qwen2_vl_vision"))
    assert is_exact(torch.compile(module, fullgraph=True, backend="eager"))
    assert is_exact(pickle.loads(pickle.dumps(module)))


def test_a_model_is_patched_and_unpatched_with_its_tower():
    stock, inputs = tiny("qwen2_vl"), with_an_image()
    model = patch(copy.deepcopy(stock))
    torch.testing.assert_close(logits(model, inputs), logits(stock, inputs), **CLOSE)
    assert kernel_calls(lambda: logits(model, inputs)) == 2
    assert is_exact(tower_of(model))
    assert len(capture(model, [5, 9, 31, 7]).layers) == 2
    assert not is_exact(tower_of(unpatch(model)))


def test_a_chosen_rope_is_for_the_text_alone(tmp_path):
    stock, rope, ids = tiny("qwen2_vl"), Rope(16, pairing="split_half", theta=30), torch.randint(9, (5, 2))
    model = patch(copy.deepcopy(stock), rope=rope)
    torch.testing.assert_close(tower_of(model)(X, ids), tower_of(stock)(X, ids))
    model.save_pretrained(tmp_path)
    inputs = with_an_image()
    torch.testing.assert_close(
        logits(type(stock).from_pretrained(tmp_path), inputs), logits(model, inputs), **CLOSE
    )
    with pytest.raises(ValueError, match="only rotates a grid"):
        patch(stock.model.visual, rope=rope)


def test_a_tower_that_is_refused_keeps_its_code_and_the_text_is_patched():
    model = tiny("qwen2_vl")
    tower_of(model).inv_freq = torch.nn.Parameter(tower_of(model).inv_freq)
    with pytest.raises(ValueError, match="it has parameters to learn"):
        patch(model.model.visual)
    assert "ropekit" in str(patch(model).model.language_model)
    assert "ropekit" not in str(model.model.visual)


def test_printing_a_model_shows_the_patch():
    model = tiny("llama")
    before = str(model)
    assert "LlamaRotaryEmbedding(ropekit: exact angles of its own rotation)" in str(patch(model))
    assert "exact angles of a chosen rotation" in str(patch(model, rope=Rope(16, pairing="split_half")))
    assert str(unpatch(model)) == before


def test_inspect_finds_the_source_of_every_patched_module():
    stock = tiny("qwen3")
    for ours, theirs in zip(patch(copy.deepcopy(stock)).modules(), stock.modules(), strict=True):
        assert inspect.getsource(type(ours)) == inspect.getsource(type(theirs))
        assert inspect.getsource(ours.forward) == inspect.getsource(theirs.forward)
        assert inspect.signature(ours.forward) == inspect.signature(theirs.forward)
