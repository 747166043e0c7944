"""After `patch(model, rope=...)`, the config describes that Rope, or the model refuses to be saved."""

import copy
import pickle

import pytest
import torch
import transformers

from ropekit import Rope
from ropekit.transformers import patch, unpatch
from tiny_transformers import CLOSE, LLAMA3, YARN, logits, logits_from, prompts, tiny


def rope(rotary_dim=16, **angles):
    return Rope(rotary_dim, pairing="split_half", **angles)


def assert_reloads_as_it_runs(model, folder):
    model.save_pretrained(folder)
    reloaded, inputs = type(model).from_pretrained(folder), prompts(30)
    torch.testing.assert_close(logits(reloaded, inputs), logits(model, inputs), **CLOSE)
    return reloaded


DYNAMIC = {"rope_type": "dynamic", "factor": 2.0, "original_max_position_embeddings": 8}


@pytest.mark.parametrize(
    ("name", "chosen", "scheme"),
    [
        ("llama", rope(theta=30), "default"),
        ("llama", rope(scaling=LLAMA3 | {"rope_theta": 50.0, "high_freq_factor": 3.0}), "llama3"),
        ("llama dynamic", rope(scaling=DYNAMIC, seq_len=40), "default"),
        ("qwen2", rope(scaling={"rope_type": "linear", "factor": 3.0}), "linear"),
        ("qwen2", rope(scaling=YARN), "yarn"),
        (
            "qwen2",
            rope(scaling=YARN | {"beta_fast": 2.0, "truncate": False, "attention_factor": 1.3}),
            "yarn",
        ),
        ("qwen2", rope(scaling={"rope_type": "ntk_alpha", "alpha": 5.0}), "default"),
        ("qwen2", rope(scaling={"rope_type": "proportional", "partial_rotary_factor": 0.5}), "proportional"),
        ("qwen2", rope(scaling=LLAMA3 | {"original_max_position_embeddings": 256}), "llama3"),
        ("qwen2", rope(inv_freq=[0.1, 0.7, 0.3, 0.2, 0.9, 0.01, 0.5, 0.4], attention_factor=1.2), "longrope"),
        ("phi3", rope(8, theta=30), "default"),
        ("gpt_neox", rope(4, theta=30), "default"),
        ("deepseek_v2", Rope(8, pairing="interleaved", theta=30), "default"),
        (
            "deepseek_v3",
            Rope(
                8,
                pairing="interleaved",
                scaling=YARN | {"mscale": 1.0, "mscale_all_dim": 0.7, "rope_theta": 50.0},
            ),
            "yarn",
        ),
    ],
)
def test_a_saved_model_reloads_with_the_chosen_rope(name, chosen, scheme, tmp_path):
    reloaded = assert_reloads_as_it_runs(patch(tiny(name), rope=chosen), tmp_path)
    assert reloaded.config.rope_parameters["rope_type"] == scheme
    assert Rope.from_config(tmp_path).inv_freq == pytest.approx(chosen.inv_freq)


@pytest.mark.parametrize(
    "chosen",
    [
        rope(8, theta=30),
        {"full_attention": rope(8, scaling=YARN)},
        {"full_attention": rope(8, scaling=LLAMA3 | {"high_freq_factor": 3.0})},
        {"full_attention": rope(8, inv_freq=[0.1, 0.7, 0.3, 0.2])},
    ],
)
def test_each_layer_type_is_described(chosen, tmp_path):
    model = patch(tiny("gemma3_text"), rope=chosen)
    reloaded = assert_reloads_as_it_runs(model, tmp_path)
    for _ in range(2):  # These are past the trained length.
        torch.testing.assert_close(logits_from(reloaded, 70), logits_from(model, 70), **CLOSE)


@pytest.mark.parametrize("name", ["qwen2", "qwen2_vl"])
def test_a_patch_on_a_part_reaches_the_config_of_the_whole(name, tmp_path):
    model = tiny(name)
    patch(model.get_decoder(), rope=rope(theta=30))
    assert model.config.get_text_config() is model.get_decoder().config
    assert_reloads_as_it_runs(model, tmp_path)


def test_another_model_of_the_same_config_keeps_its_rotation():
    config = tiny("qwen2").config
    before, (model, other) = config.to_dict(), (transformers.Qwen2ForCausalLM(config) for _ in range(2))
    patch(model, rope=rope(theta=30))
    assert other.config.to_dict() == config.to_dict() == before
    later = transformers.Qwen2ForCausalLM(model.config)
    unpatch(model)
    assert later.config.rope_parameters["rope_theta"] == 30


@pytest.mark.parametrize("undo", [patch, unpatch])
def test_the_models_own_rotation_comes_back_and_other_settings_stay(undo, tmp_path):
    stock = tiny("llama dynamic")
    model = copy.deepcopy(patch(copy.deepcopy(stock), rope=rope(theta=30)))
    model.config.use_cache = False
    undo(model)
    assert model.config.to_dict() == stock.config.to_dict() | {"use_cache": False}
    assert model.model.rotary_emb.config is model.model.layers[0].self_attn.config is model.config
    torch.testing.assert_close(logits_from(model, 30), logits_from(stock, 30), **CLOSE)


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("llama", rope(inv_freq=[0.5, -0.25] * 4)),
        ("qwen2_vl", rope(pair_axis=[0, 1, 2, 0, 1, 2, 0, 0])),
        (
            "deepseek_v3",
            Rope(8, pairing="interleaved"),
        ),  # Without its YaRN, it would reload with another scale.
    ],
)
def test_a_rope_that_no_config_describes_runs_but_is_not_saved(name, chosen, tmp_path):
    model = patch(tiny(name), rope=chosen)
    assert logits(model, prompts()).isfinite().all()
    for each in (model, model.model, pickle.loads(pickle.dumps(model)))[:: 2 if name == "qwen2_vl" else 1]:
        with pytest.raises(ValueError, match="no config of its type can describe"):
            each.save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="undescribed"):
        Rope.from_config(model.config)
    assert_reloads_as_it_runs(unpatch(model), tmp_path)


@pytest.mark.parametrize("name", ["qwen2", "qwen2_vl"])
def test_the_config_is_checked_again_when_saving(name, tmp_path):
    model = tiny(name)
    before = model.config
    described = patch(model, rope=rope(theta=30)).config
    edited = copy.deepcopy(model)
    edited.config.get_text_config().rope_parameters["rope_theta"] = 7e3
    model.config = before
    for each in (model, edited):
        with pytest.raises(ValueError, match="edited or replaced"):
            each.save_pretrained(tmp_path)
    assert not list(tmp_path.iterdir())
    model.config = copy.deepcopy(described)
    model.config.use_cache = False
    assert_reloads_as_it_runs(model, tmp_path)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "edit", [lambda x: x.inv_freq.mul_(0.5), lambda x: setattr(x, "attention_scaling", 2.0)]
)
def test_an_edit_to_the_replaced_rotation_is_refused_and_a_cast_is_not(edit, compiled):
    chosen = rope(theta=30)
    module = patch(tiny("qwen2"), rope=chosen).model.rotary_emb.half().bfloat16().float()
    run = torch.compile(module, backend="aot_eager", fullgraph=True) if compiled else module
    inputs = torch.zeros(1), torch.tensor([[7]])
    torch.testing.assert_close(run(*inputs)[0][0, 0, :8], torch.tensor(7 * chosen.inv_freq).cos().float())
    edit(module)
    with pytest.raises(RuntimeError if compiled else ValueError, match="put the change in the Rope"):
        run(*inputs)
