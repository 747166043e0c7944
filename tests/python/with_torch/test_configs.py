"""Configs against the code of transformers and diffusers. scripts/compare_configs.py tries every type."""

import copy
import importlib
import json

import pytest
import torch
import transformers

import ropekit
from ropekit import Rope
from ropekit._transformers.configs import rope_in_effect
from scripts import compare_configs


def modeling(name):
    return importlib.import_module(f"transformers.models.{name}.modeling_{name}")


def rotary_class(name):
    return compare_configs.find_code(name).rotary


def assert_angles(rope, positions, cos, sin):
    """`positions` is `[axes, tokens]`. `cos` and `sin` are `[tokens, rotary_dim]`, as the channels are."""
    angles = positions.double()[[0] if rope.axes == 1 else rope.pair_axis.tolist()].T * torch.tensor(
        rope.inv_freq
    )
    angles = angles.repeat_interleave(2, -1) if rope.pairing == "interleaved" else angles.tile(2)
    for ours, theirs in ((angles.cos(), cos), (angles.sin(), sin)):
        torch.testing.assert_close(ours, theirs.double().reshape(ours.shape), rtol=0, atol=1e-5)


def grid(*sizes):
    return torch.cartesian_prod(*map(torch.arange, sizes)).T


@pytest.mark.parametrize(
    "model_type", ["llama", "deepseek_v3", "gemma3_text", "qwen3_vl_text", "pixtral", "qwen2_vl_vision"]
)
def test_the_comparison_passes(model_type):
    assert compare_configs.compare(model_type) == ("right", "")


def test_the_comparison_sees_a_wrong_pairing_and_prints_a_missing_row(monkeypatch):
    config = transformers.CohereConfig()
    code = compare_configs.find_code("cohere")
    assert (
        compare_configs.row_for("cohere", code, config)
        == '{"cohere", kInterleaved, 500000, 8192, 64, 0, 8192, &kLlama},'
    )
    monkeypatch.setattr(modeling("cohere"), "rotate_half", modeling("llama").rotate_half)
    assert compare_configs.compare("cohere")[0] == "wrong"


@pytest.mark.parametrize(
    "file",
    [
        {
            "model_type": "dbrx",
            "d_model": 6144,
            "n_heads": 48,
            "attn_config": {"kv_n_heads": 8, "rope_theta": 5e5},
        },
        {
            "model_type": "nomic_bert",
            "n_embd": 256,
            "n_head": 2,
            "rotary_emb_base": 500,
            "rotary_scaling_factor": 2,
        },
        {"model_type": "gemma3_text", "rope_scaling": {"type": "linear", "factor": 8.0}},
        {"model_type": "llava", "hidden_size": 512, "num_attention_heads": 8},
        {
            "model_type": "glm4v",
            "hidden_size": 4096,
            "num_attention_heads": 32,
            "partial_rotary_factor": 0.5,
        },
        {"model_type": "mimo_v2_flash", "rope_theta": 1e7, "swa_rope_theta": 500},
        {"model_type": "gptj", "rope_scaling": {"type": "linear", "factor": 2.0}},
    ],
    ids=lambda file: file["model_type"],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_config_object_gives_what_its_file_gives(file):
    config = transformers.CONFIG_MAPPING[file["model_type"]].from_dict(copy.deepcopy(file))
    for kind in ropekit.layer_types(file) or [None]:
        assert Rope.from_config(config, kind, 9999) == Rope.from_config(file, kind, 9999)


def test_a_running_model_has_the_rotation_that_its_code_reads():
    config = transformers.LlamaConfig(rope_thetha=5, rope_parameters={"rope_theta": 500.0, "scale": 2})
    assert rope_in_effect(config, None, None) == Rope(128, pairing="split_half", theta=500)
    with pytest.raises(ValueError, match="head_dim"):
        rope_in_effect({"model_type": "llama", "head_dim": 7}, None, None)


def test_frequencies_that_should_learn_are_refused():
    weight = torch.nn.Parameter(torch.tensor([1.0, 0.5]))
    with pytest.raises(ValueError, match=r"inv_freq\.detach\(\)"):
        Rope(4, pairing="split_half", inv_freq=weight)
    assert Rope(4, pairing="split_half", inv_freq=weight.detach()).inv_freq.tolist() == [1, 0.5]


class TestRotaryModulesThatTakeNoPositions:
    @pytest.mark.parametrize("name", ["dinov3_vit", "eomt_dinov3", "sapiens2"])
    def test_dinov3_takes_coordinates_from_minus_one_to_one(self, name):
        config = transformers.AutoConfig.for_model(name)
        cos, sin = rotary_class(name)(config).eval()(torch.zeros(1, 3, 32, 64))
        assert_angles(Rope.from_config(config), (2 * grid(2, 4) + 1) / torch.tensor([[2], [4]]) - 1, cos, sin)

    def test_llama4_counts_columns_and_then_rows_from_one(self):
        config = transformers.Llama4VisionConfig(image_size=42)
        turns = (
            modeling("llama4")
            .Llama4VisionRotaryEmbedding(config)(torch.zeros(1))[:-1]
            .repeat_interleave(2, -1)
        )
        assert_angles(Rope.from_config(config), grid(3, 3).flip(0) + 1, turns.real, turns.imag)

    def test_loftr_rotates_all_heads_as_one(self):
        config = transformers.EfficientLoFTRConfig()
        cos, sin = modeling("efficientloftr").EfficientLoFTRRotaryEmbedding(config)(torch.zeros(1, 1, 8, 12))
        assert_angles(Rope.from_config(config), grid(2, 3) + 1, cos, sin)

    def test_conformer(self):
        config = transformers.Wav2Vec2ConformerConfig(
            position_embeddings_type="rotary", rotary_embedding_base=500
        )
        cos, sin = rotary_class("wav2vec2-conformer")(config)(torch.zeros(1, 5))
        assert_angles(Rope.from_config(config), torch.arange(5)[None], cos, sin)

    def test_clvp(self):
        config = transformers.ClvpEncoderConfig(projection_dim=1152)
        angles = modeling("clvp").ClvpRotaryPositionalEmbedding(config)(torch.zeros(1, 5))
        assert_angles(Rope.from_config(config), torch.arange(5)[None], angles.cos(), angles.sin())


class TestDiffusers:
    @staticmethod
    def build(name, **settings):
        """Gives a model with no layers, and the Rope of the config that it saves."""
        model_class = getattr(pytest.importorskip("diffusers"), name)
        with torch.device("meta"):
            saved = json.loads(model_class(num_layers=0, **settings).to_json_string())
        return Rope.from_config(saved), importlib.import_module(model_class.__module__)

    def test_flux(self):
        rope, code = self.build("FluxTransformer2DModel", num_single_layers=0)
        assert_angles(rope, grid(2, 3, 4), *code.FluxPosEmbed(10000, [16, 56, 56])(grid(2, 3, 4).T))

    def test_wan(self):
        rope, code = self.build("WanTransformer3DModel")
        assert_angles(
            rope, grid(2, 3, 4), *code.WanRotaryPosEmbed(128, (1, 1, 1), 8)(torch.zeros(1, 1, 2, 3, 4))
        )

    def test_cosmos_stretches_each_axis(self):
        rope, code = self.build("CosmosTransformer3DModel", rope_scale=(2.0, 3.0, 4.0))
        rotary = code.CosmosRotaryPosEmbed(128, patch_size=(1, 1, 1), rope_scale=(2.0, 3.0, 4.0))
        assert_angles(rope, grid(2, 3, 4), *rotary(torch.zeros(1, 1, 2, 3, 4)))

    def test_cogvideox(self):
        rope, _ = self.build("CogVideoXTransformer3DModel", use_rotary_positional_embeddings=True)
        embeddings = importlib.import_module("diffusers.models.embeddings")
        assert_angles(
            rope, grid(2, 3, 4), *embeddings.get_3d_rotary_pos_embed(64, ((0, 0), (3, 4)), (3, 4), 2)
        )

    def test_hunyuan_dit_gives_the_first_half_to_the_column(self):
        embeddings = pytest.importorskip("diffusers.models.embeddings")
        table = embeddings.get_2d_rotary_pos_embed(88, ((0, 0), (3, 5)), (3, 5), output_type="pt")
        assert_angles(Rope.from_config({"_class_name": "HunyuanDiT2DModel"}), grid(3, 5), *table)

    def test_cogview4_splits_halves(self):
        rope, code = self.build("CogView4Transformer2DModel")
        assert_angles(rope, grid(4, 4), *code.CogView4RotaryPosEmbed(40, 1, (4, 4))(torch.zeros(1, 1, 4, 4)))
