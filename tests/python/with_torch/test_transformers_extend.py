"""An extended model runs as trained while it can, and its cache always agrees with its queries.

With one layer, a key depends only on its token and position. So a converted cache must then give just what
recomputing under the new rotation does.
"""

import copy
import pickle

import pytest
import torch
import transformers

from ropekit import Rope, layer_types
from ropekit.transformers import extend, patch, unpatch
from tiny_transformers import CLOSE, YARN, tiny

TRAINED = 16
IDS = torch.randint(3, 60, (2, 30), generator=torch.Generator().manual_seed(0))
ONE_LAYER = {"num_hidden_layers": 1, "max_position_embeddings": TRAINED}
GREEDY = {"do_sample": False, "eos_token_id": None, "output_logits": True, "return_dict_in_generate": True}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def yarn(model):
    scaling = {key: value for key, value in YARN.items() if key != "rope_theta"}
    kind = "full_attention" if layer_types(model.config) else None
    return Rope.from_config(model.config, kind, scaling=scaling, theta=70.0)


def three(name="qwen2", **settings):
    """Gives a model with exact angles, with YaRN throughout, and extended by that YaRN."""
    model = tiny(name, **ONE_LAYER | settings)
    short, long = patch(copy.deepcopy(model)), patch(copy.deepcopy(model), rope=yarn(model))
    return short, long, extend(model, yarn(model))


def in_pieces(model, cuts, cache=None):
    for piece in IDS.tensor_split(cuts, 1):
        output = model(piece, past_key_values=cache)
        cache = output.past_key_values
    return output


def assert_each_step_is_recomputed(output, mask, short, long):
    """Runs each sequence alone, unpadded and with no cache, by the model that its length calls for."""
    steps = len(output.logits)
    for row, ids in enumerate(output.sequences):
        for step, got in enumerate(output.logits):
            tokens = ids[int((mask[row] == 0).sum()) : len(ids) - steps + step][None]
            model = short if tokens.shape[1] <= TRAINED else long
            torch.testing.assert_close(got[row], model(tokens, use_cache=False).logits[0, -1], **CLOSE)


def padded():
    """The last sequence is too long from the start, the middle one switches later, and the first never."""
    ids = torch.randint(3, 60, (3, 18))
    ids[0, :12] = ids[1, :4] = 0
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


@pytest.mark.parametrize(
    "name",
    [
        *("llama", "mistral", "qwen3", "gpt_neox", "phi", "cohere", "glm", "nanochat", "gpt_oss"),
        *("deepseek_v2", "deepseek_v3", "deepseek_v3 split_half"),
    ],
)
def test_a_converted_cache_gives_what_recomputing_does(name):
    _, long, extended = three(name)
    torch.testing.assert_close(in_pieces(extended, [9, 16, 21]).logits, long(IDS).logits[:, 21:], **CLOSE)


def test_only_the_first_layers_keys_are_those_of_recomputing():
    short, long, extended = three(num_hidden_layers=2)
    assert torch.equal(extended(IDS[:, :TRAINED]).logits, short(IDS[:, :TRAINED]).logits)
    assert torch.equal(extended(IDS).logits, long(IDS).logits)
    ours, recomputed = (x.past_key_values.layers for x in (in_pieces(extended, [16]), long(IDS)))
    torch.testing.assert_close(ours[0].keys, recomputed[0].keys, rtol=0, atol=1e-5)
    assert not torch.allclose(ours[1].keys, recomputed[1].keys, atol=1e-2)
    keys = short(IDS[:, :16]).past_key_values.layers[1].keys
    Rope.from_config(short.config).convert_(keys.transpose(1, 2), yarn(short), 0)
    torch.testing.assert_close(ours[1].keys[:, :, :16], keys, rtol=0, atol=1e-5)


def test_each_layer_type_has_its_own_rotation():
    model = tiny(
        "gemma3_text", max_position_embeddings=TRAINED, layer_types=["sliding_attention", "full_attention"]
    )
    chosen = {"full_attention": yarn(model)}
    long = patch(
        copy.deepcopy(model), rope=chosen
    )  # The first layer is the same, so the second has the same input.
    torch.testing.assert_close(
        in_pieces(extend(model, chosen), [14]).logits, long(IDS).logits[:, 14:], **CLOSE
    )


@pytest.mark.parametrize("name", ["qwen2", "mistral"])
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_each_padded_sequence_switches_by_itself_in_generate(name, cache):
    short, long, extended = three(name)
    inputs = padded()
    for _ in range(2):  # Nothing is left behind for the next request.
        output = extended.generate(**inputs, max_new_tokens=7, cache_implementation=cache, **GREEDY)
        assert_each_step_is_recomputed(output, inputs["attention_mask"], short, long)


def test_a_cache_is_converted_once_and_in_place():
    *_, extended = three(num_hidden_layers=2)
    cache = transformers.StaticCache(extended.config, 40)
    extended(IDS[:1, :10], past_key_values=cache)
    address = cache.layers[0].keys.data_ptr()
    with torch.autograd.profiler.profile() as profile:
        for token in range(10, 30):
            extended(IDS[:1, token : token + 1], past_key_values=cache)
    assert sum(event.name == "ropekit::convert_" for event in profile.function_events) == 2
    assert cache.layers[0].keys.data_ptr() == address
    cache.reset()
    torch.testing.assert_close(
        extended(IDS[:1, :9], past_key_values=cache).logits, extended(IDS[:1, :9]).logits
    )


@pytest.mark.parametrize(
    "options", [{"num_beams": 3}, {"prompt_lookup_num_tokens": 3}], ids=["beams", "lookup"]
)
def test_a_search_finds_the_same_tokens_with_and_without_a_cache(options):
    *_, extended = three()
    inputs = padded() if "num_beams" in options else {"input_ids": IDS[:1, :10].repeat(1, 2)}
    plain = {
        "do_sample": False,
        "eos_token_id": None,
        "max_new_tokens": 8,
        "num_beams": options.get("num_beams", 1),
    }
    want = extended.generate(**inputs, **plain, use_cache=False)
    assert torch.equal(extended.generate(**inputs, **plain | options), want)


def test_a_cache_that_is_cropped_to_the_trained_length_is_converted_back():
    short, _, extended = three()
    cache = extended(IDS).past_key_values
    cache.crop(-20)
    got = extended(IDS[:, 10:14], past_key_values=cache).logits
    torch.testing.assert_close(got, short(IDS[:, :14]).logits[:, 10:], **CLOSE)


def test_rows_may_be_chosen_from_a_cache_and_positions_may_have_gaps():
    _, long, extended = three()
    positions = torch.tensor([[0, 1, 2, 9, 10, 11, 12, 40], [3, 4, 5, 6, 7, 8, 9, 20]])
    mask = torch.ones_like(positions)
    cache = extended(IDS[:, :6], mask[:, :6], positions[:, :6]).past_key_values
    cache, rows = pickle.loads(pickle.dumps(cache)), [1, 0, 1]
    cache.batch_select_indices(rows)
    got = extended(IDS[rows, 6:8], mask[rows], positions[rows, 6:], past_key_values=cache).logits
    torch.testing.assert_close(got, long(IDS[:, :8], mask, positions).logits[rows, 6:], **CLOSE)


def test_a_cache_from_the_stock_model_is_taken_only_within_the_trained_length():
    short, long, extended = three()
    got = extended(IDS[:, 16:], past_key_values=short(IDS[:, :16]).past_key_values).logits
    torch.testing.assert_close(got, long(IDS).logits[:, 16:], **CLOSE)
    with pytest.raises(ValueError, match="unknown rotation"):
        extended(IDS[:, 17:], past_key_values=short(IDS[:, :17]).past_key_values)


@pytest.mark.parametrize("name", ["llama dynamic", "phi3"])
@pytest.mark.parametrize("given", [False, True])
def test_a_models_own_scheme_gets_a_cache_that_agrees_with_its_queries(name, given):
    lengths = {"max_position_embeddings": 64, "original_max_position_embeddings": TRAINED}
    stock = tiny(name, **ONE_LAYER | (lengths if name == "phi3" else {}))
    extended, inputs = (
        extend(copy.deepcopy(stock), Rope.from_config(stock.config) if given else None),
        padded(),
    )
    extended = pickle.loads(pickle.dumps(extended))

    def fresh(*args, **kwargs):  # The stock dynamic NTK remembers its longest sequence.
        return copy.deepcopy(stock)(*args, **kwargs)

    for columns in (18, 15):  # With the second, the whole batch starts within the trained length.
        ids, mask = (x[:, :columns] for x in inputs.values())
        output = extended.generate(ids, attention_mask=mask, max_new_tokens=7, **GREEDY)
        assert_each_step_is_recomputed(output, mask, fresh, fresh)
    assert vars(unpatch(extended)).keys() == vars(stock).keys()


def test_dynamic_ntk_for_one_length_is_held_there_and_ends_there():
    model = tiny("llama dynamic", **ONE_LAYER)
    rope = Rope.from_config(model.config, seq_len=30)
    long, output = patch(copy.deepcopy(model), rope=rope), in_pieces(extend(model, rope), [16, 20])
    torch.testing.assert_close(output.logits, long(IDS).logits[:, 20:], **CLOSE)
    with pytest.raises(ValueError, match="seq_len=31 or more"):
        model(IDS[:, :1], past_key_values=output.past_key_values)
    assert output.past_key_values.get_seq_length() == 30


def test_dynamic_ntk_in_16_bits_is_converted_only_now_and_then():
    model = extend(tiny("llama dynamic", **ONE_LAYER).bfloat16())
    with torch.autograd.profiler.profile() as profile:
        keys = in_pieces(model, list(range(16, 30))).past_key_values.layers[0].keys
    assert sum(event.name == "ropekit::convert_" for event in profile.function_events) == 4 * len(IDS)
    torch.testing.assert_close(
        keys, model(IDS).past_key_values.layers[0].keys, rtol=0, atol=0.02 * float(keys.abs().max())
    )


def test_copies_and_compiled_code_are_extended_and_unpatch_undoes_it():
    short, long, extended = three()
    compiled = torch.compile(copy.deepcopy(extended), backend="eager")
    for model in (copy.deepcopy(extended), pickle.loads(pickle.dumps(extended)), compiled):
        torch.testing.assert_close(in_pieces(model, [16]).logits, long(IDS).logits[:, 16:], **CLOSE)
    later = extend(copy.deepcopy(long), yarn(short), trained_length=30)
    torch.testing.assert_close(in_pieces(later, [16]).logits, short(IDS).logits[:, 16:], **CLOSE)
    for undone in (patch(copy.deepcopy(extended)), unpatch(extended)):
        torch.testing.assert_close(in_pieces(undone, [16]).logits, short(IDS).logits[:, 16:], **CLOSE)
    assert b"ropekit" not in pickle.dumps(extended)


def test_a_cache_that_cannot_be_converted_is_refused_before_a_key_is_written():
    class Rounded(transformers.DynamicLayer):
        pass

    class Sinks(transformers.DynamicCache):
        def update(self, *args, **kwargs):
            return super().update(*args, **kwargs)

    *_, extended = three()
    for cache, name in ((transformers.Cache(layers=[Rounded()]), "Rounded"), (Sinks(), "Sinks")):
        with pytest.raises(ValueError, match=f"cannot convert .*{name}"):
            extended(IDS, past_key_values=cache)
        assert cache.get_seq_length() == 0


DYNAMIC = {"rope_type": "dynamic", "factor": 2.0, "original_max_position_embeddings": TRAINED}


@pytest.mark.parametrize(
    ("name", "rope", "message"),
    [
        ("qwen2", Rope(8, pairing="split_half"), "rotary_dim 8"),
        ("qwen2", Rope(16, pairing="interleaved"), "pairing 'interleaved'"),
        ("qwen2", Rope(16, pairing="split_half", scaling=DYNAMIC), "seq_len that you will reach"),
        ("qwen2", {"full": Rope(16, pairing="split_half")}, "layer type 'full'"),
        ("qwen2", None, "give the rope"),
        ("qwen2_vl", Rope(16, pairing="split_half"), "several axes"),
    ],
    ids=range(6),
)
def test_a_rope_that_does_not_fit_leaves_the_model_as_it_was(name, rope, message):
    model = tiny(name, **ONE_LAYER)
    with pytest.raises(ValueError, match=message):
        extend(model, rope)
    assert b"ropekit" not in pickle.dumps(model)


def test_keys_that_are_not_just_rotated_and_a_model_with_no_rotation_are_refused():
    sizes = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    rope, build = Rope(16, pairing="split_half"), transformers.AutoModelForCausalLM.from_config
    model = build(
        transformers.AutoConfig.for_model("hunyuan_v1_dense", head_dim=16, intermediate_size=8, **sizes)
    )
    model.model.layers[0].self_attn.key_layernorm.weight.uniform_(0.5, 2)
    with pytest.raises(ValueError, match="cached keys of layer 0"):
        extend(model, rope)
    assert model.model.layers[0].training
    with pytest.raises(TypeError, match="no rotary module"):
        extend(build(transformers.AutoConfig.for_model("gpt2", **sizes)), rope)
