"""A patched diffusers model gives the stock one's outputs and gradients, through the fused call."""

import copy
import pickle
import re
from pathlib import Path

import pytest
import torch
from diffusers import ErnieImageTransformer2DModel
from diffusers.hooks import LayerSkipConfig, apply_layer_skip
from diffusers.models import embeddings
from diffusers.models.transformers import transformer_flux, transformer_wan
from torch.utils._python_dispatch import TorchDispatchMode

import tiny_diffusers
from ropekit.diffusers import patch, unpatch
from tiny_diffusers import MODELS, build, cogvideox, flux, wan

each_model = pytest.mark.parametrize("make", MODELS)


class Ops(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        self.names.append(str(op.overloadpacket))
        return op(*args, **(kwargs or {}))


def output(model, inputs):
    with torch.no_grad():
        return model(**inputs, return_dict=False)[0]


def output_and_gradients(model, inputs):
    model.zero_grad()
    x = inputs["hidden_states"].clone().requires_grad_()
    y = model(**inputs | {"hidden_states": x}, return_dict=False)[0]
    y.float().square().sum().backward()
    grads = {
        name.removeprefix("_orig_mod."): p.grad for name, p in model.named_parameters() if p.grad is not None
    }
    return {"output": y.detach(), "input": x.grad, **grads}


def assert_same(got, want):
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-4)


def processors(model):
    return [type(processor) for processor in model.attn_processors.values()]


@each_model
def test_outputs_and_gradients_are_the_stock_ones(make, device):
    model, inputs = build(make, device=device)
    want = output_and_gradients(model, inputs)
    assert any("norm_q.weight" in name for name in want)
    assert patch(model) is model
    assert_same(output(model, inputs), want["output"])
    with Ops() as ops:
        assert_same(output_and_gradients(model, inputs), want)
    assert ops.names.count("ropekit.rotate_backward") == ops.names.count("ropekit.rotate") > 0


@pytest.mark.parametrize("make", [flux, tiny_diffusers.qwen_image, tiny_diffusers.hunyuan_video])
def test_without_gradients_both_streams_are_written_into_one_buffer(make):
    model, inputs = build(make)
    patch(model)
    with Ops() as ops:
        output(model, inputs)
    assert ops.names.count("ropekit.rotate_into_") == (4 if make is tiny_diffusers.hunyuan_video else 2)


@each_model
@pytest.mark.parametrize("autocast", [False, True])
def test_bfloat16_is_as_near_to_float32_as_the_stock_model(make, autocast):
    truth = output_and_gradients(*build(make))
    model, inputs = build(make, torch.float32 if autocast else torch.bfloat16)

    def errors():
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            got = output_and_gradients(model, inputs)
        return torch.stack([(got[name] - truth[name]).norm() for name in ("output", "input")])

    stock = errors()
    patch(model)
    assert (errors() < 1.5 * stock).all()


@each_model
def test_unpatch_restores_the_processors_and_patching_twice_changes_nothing(make):
    model, inputs = build(make)
    stock, want, keys, state = (
        processors(model),
        output(model, inputs),
        list(model.state_dict()),
        torch.get_rng_state(),
    )
    patched = processors(patch(model))
    assert processors(patch(model)) == patched != stock
    assert list(model.state_dict()) == keys
    assert torch.equal(torch.get_rng_state(), state)
    assert processors(unpatch(model)) == stock
    assert torch.equal(output(model, inputs), want)


@each_model
def test_a_lora_is_kept_and_trains(make):
    peft = pytest.importorskip("peft")
    model, inputs = build(make)
    plain = output(model, inputs)
    targets = ["to_q", "to_k", "to_v", "add_q_proj", "to_out.0"]
    model.add_adapter(peft.LoraConfig(r=2, target_modules=targets, init_lora_weights=False))
    model.enable_gradient_checkpointing()
    want = output_and_gradients(model, inputs)
    assert not torch.allclose(want["output"], plain, atol=1e-3)
    assert_same(output_and_gradients(patch(model), inputs), want)
    model.disable_adapters()
    assert_same(output(model, inputs), plain)


@pytest.mark.parametrize("make", MODELS[:-1])  # CogVideoX has no choice of back end.
@pytest.mark.parametrize("chosen_first", [True, False])
def test_the_attention_back_end_is_kept(make, chosen_first):
    def uses_flash(model):
        with Ops() as ops:
            output(model, inputs)
        return sum("flash" in name for name in ops.names)

    model, inputs = build(make)
    reference = copy.deepcopy(model)
    by_default = uses_flash(reference)
    if not chosen_first:
        patch(model)
    for each in (model, reference):
        for processor in each.attn_processors.values():
            processor._attention_backend = "_native_math"
    if chosen_first:
        patch(model)
    assert uses_flash(model) == uses_flash(reference) < by_default
    assert uses_flash(unpatch(model)) == uses_flash(reference)


@pytest.mark.parametrize("make", [flux, wan, cogvideox])
def test_fused_projections(make):
    model, inputs = build(make)
    model.fuse_qkv_projections()
    want = output_and_gradients(model, inputs)
    assert_same(output_and_gradients(patch(model), inputs), want)


@pytest.mark.parametrize("make", [flux, wan, cogvideox])
def test_a_norm_with_a_hook_still_runs(make):
    model, inputs = build(make)
    reference = copy.deepcopy(model)
    for each in (patch(model), reference):
        for name, module in each.named_modules():
            if name.endswith("norm_q"):
                module.register_forward_hook(lambda module, x, y: 3 * y)
    assert_same(output_and_gradients(model, inputs), output_and_gradients(reference, inputs))


def test_a_model_whose_weights_are_offloaded():
    model, inputs = build(flux)
    want = output(model, inputs)
    pytest.importorskip("accelerate").cpu_offload(model, "cpu")
    assert model.transformer_blocks[0].attn.norm_q.weight.is_meta
    assert_same(output(patch(model), inputs), want)


@pytest.mark.parametrize("patch_first", [True, False])
def test_weights_that_are_stored_in_fp8(patch_first):
    model, inputs = build(flux)
    stock = copy.deepcopy(model)
    for each in (patch(model) if patch_first else model, stock):
        each.enable_layerwise_casting(torch.float8_e4m3fn, torch.float32)
    assert_same(output(model if patch_first else patch(model), inputs), output(stock, inputs))


def test_guidance_can_skip_a_patched_layers_attention():
    model, inputs = build(tiny_diffusers.qwen_image)
    stock, skip = copy.deepcopy(model), LayerSkipConfig([0], skip_attention=False, skip_attention_scores=True)
    for each in (patch(model), stock):
        apply_layer_skip(each, skip)
    assert_same(output(model, inputs), output(stock, inputs))


def test_a_patched_model_can_be_copied_and_pickled():
    model, inputs = build(flux)
    patch(model)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert processors(twin) == processors(model)
        assert torch.equal(output(twin, inputs), output(model, inputs))


@pytest.mark.parametrize("make", [wan, tiny_diffusers.qwen_image, tiny_diffusers.ltx_video, cogvideox])
def test_a_patched_model_compiles_whole(make):
    model, inputs = build(make)
    want = output_and_gradients(model, inputs)
    compiled = torch.compile(patch(model), fullgraph=True, backend="aot_eager")
    assert_same(output(compiled, inputs), want["output"])
    if make is wan:
        assert_same(output_and_gradients(compiled, inputs), want)


def test_compiled_blocks_share_their_code_at_any_size():
    def count(graph, example_inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    (model, inputs), graphs = build(flux), []
    model.transformer_blocks.append(copy.deepcopy(model.transformer_blocks[0]))
    stock = copy.deepcopy(model)
    for block in patch(model).transformer_blocks:
        block.compile(fullgraph=True, dynamic=True, backend=count)
    for tokens in (12, 10):
        inputs |= {"hidden_states": torch.randn(2, tokens, 4), "img_ids": 9 * torch.rand(tokens, 3)}
        assert_same(output(model, inputs), output(stock, inputs))
    assert len(graphs) == 1
    assert "ropekit.rotate" in graphs[0].code


def test_an_exported_model_needs_no_ropekit():
    model, inputs = build(wan)
    program = torch.export.export(patch(model), (), inputs | {"return_dict": False})
    assert "ropekit" not in program.graph_module.code
    assert_same(output(program.module(), inputs), output(model, inputs))


class Louder(transformer_flux.FluxAttnProcessor):
    def __call__(self, attn, x, text, mask, image_rotary_emb):
        return 2 * super().__call__(attn, x, text, mask, image_rotary_emb)


def test_a_subclass_of_a_processor_is_served_through_super():
    model, inputs = build(flux)
    shared = model.single_transformer_blocks[0].attn.processor = Louder()
    want = output(model, inputs)
    with Ops() as ops:
        assert_same(output(patch(model), inputs), want)
    assert sum(name.startswith("ropekit.rotate") for name in ops.names) == 3
    assert type(shared) is Louder  # Another model may have this very object.


def test_a_processor_without_source_is_refused_and_nothing_changes():
    names = {}
    exec("class Typed:\n def __call__(self, attn, x, table):\n  return apply_rotary_emb(x, table)", names)
    model, _ = build(flux)
    model.single_transformer_blocks[0].attn.set_processor(names["Typed"]())
    before = processors(model)
    with pytest.raises(ValueError, match=r"single_transformer_blocks\.0\.attn .* source of Typed"):
        patch(model)
    assert processors(model) == before


@pytest.mark.parametrize(
    ("make", "target", "name", "change"),
    [
        (flux, transformer_flux, "apply_rotary_emb", lambda stock: lambda x, *args, **kwargs: x),
        (flux, torch.nn.RMSNorm, "forward", lambda stock: lambda self, x: 3 * stock(self, x)),
        (cogvideox, embeddings, "apply_rotary_emb", lambda stock: lambda x, *args, **kwargs: x),
        (
            wan,
            transformer_wan,
            "dispatch_attention_fn",
            lambda stock: lambda q, *a, **k: stock(3 * q, *a, **k),
        ),
        (wan, transformer_wan.WanAttnProcessor, "__call__", lambda stock: lambda *a, **k: 2 * stock(*a, **k)),
    ],
)
def test_stock_code_that_changes_after_the_patch_is_followed(monkeypatch, make, target, name, change):
    stock, inputs = build(make)
    model = patch(copy.deepcopy(stock))
    before = output(model, inputs)
    monkeypatch.setattr(target, name, change(getattr(target, name)))
    assert not torch.allclose(output(stock, inputs), before, atol=1e-3)
    assert_same(output(model, inputs), output(stock, inputs))


def with_edited_table(make, edit):
    model, inputs = build(make)
    if make is cogvideox:
        return model, inputs | {"image_rotary_emb": edit(*inputs["image_rotary_emb"])}
    rotary = model.pos_embed if make is flux else model.rope
    rotary.register_forward_hook(lambda module, arguments, table: edit(*table))
    return model, inputs


def uneven(x):
    return x * (1 + torch.arange(x.shape[-1]) % 2)


@pytest.mark.parametrize("make", [x for x in MODELS if x is not tiny_diffusers.qwen_image])
@pytest.mark.parametrize(
    "edit", [lambda c, s: (uneven(c), s), lambda c, s: (c, uneven(s))], ids=["cos", "sin"]
)
def test_a_table_that_differs_within_a_pair_is_followed(make, edit):
    model, inputs = with_edited_table(make, edit)
    want = output(model, inputs)
    assert_same(output(patch(model), inputs), want)


def ernie_image():
    """Its table differs within a pair. Some weights start at zero, which would hide the attention."""
    torch.manual_seed(0)
    model = ErnieImageTransformer2DModel(32, 2, 1, 32, 4, 4, text_in_dim=8, rope_axes_dim=(4, 6, 6))
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    text = {"text_bth": torch.randn(2, 5, 8), "text_lens": torch.tensor([5, 3])}
    return model, {"hidden_states": torch.randn(2, 4, 3, 4), "timestep": torch.tensor([9, 500]), **text}


@pytest.mark.parametrize("how", ["whole", "dynamic", "blocks", "checkpointed"])
def test_a_model_whose_table_differs_within_a_pair_compiles(how):
    torch.compiler.reset()
    model, inputs = ernie_image()
    want = output_and_gradients(model, inputs)
    if how == "checkpointed":
        model.enable_gradient_checkpointing()
    patch(model)
    for part in model.layers if how == "blocks" else [model]:
        part.compile(fullgraph=True, dynamic=how == "dynamic", backend="eager")
    assert_same(output_and_gradients(model, inputs), want)


@pytest.mark.parametrize("is_even", [True, False])
def test_a_compiled_table_is_judged_after_the_writes_to_it(is_even):
    def written(cos, sin):
        table = uneven(sin) if is_even else sin.clone()
        table[..., 1::2] = sin[..., 1::2] * (1 if is_even else 2)
        return cos, table

    def keep(graph, example_inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    (model, inputs), graphs = with_edited_table(tiny_diffusers.ltx_video, written), []
    want = output(model, inputs)
    assert_same(output(torch.compile(patch(model), fullgraph=True, backend=keep), inputs), want)
    assert ("ropekit.rotate" in graphs[0].code) == is_even


def test_a_graph_refuses_a_table_that_has_become_uneven():
    torch.compiler.reset()
    gains, calls = torch.ones(2), torch.zeros(())

    def edit(cos, sin):
        return cos, (sin.unflatten(-1, (-1, 2)) * gains * calls.add_(1)).flatten(-2)

    model, inputs = with_edited_table(tiny_diffusers.ltx_video, edit)
    compiled = torch.compile(patch(model), fullgraph=True, backend="aot_eager")
    output(compiled, inputs)
    assert calls == 1  # Looking at the table while tracing left the model's own tensors alone.
    gains[1] = 2
    with pytest.raises(RuntimeError, match="two channels of a pair"):
        output(compiled, inputs)


def test_a_capture_follows_the_uneven_table_of_its_warm_up(monkeypatch):
    model, inputs = ernie_image()
    want = output(model, inputs)
    output(patch(model), inputs)
    monkeypatch.setattr("ropekit._torch.internals.has_values", lambda x: False)
    assert_same(output(model, inputs), want)


def test_a_table_that_is_being_learnt_gets_its_gradient():
    gain = torch.ones((), requires_grad=True)
    model, inputs = with_edited_table(wan, lambda cos, sin: (gain * cos, sin))
    want, got = (torch.autograd.grad(x(model)(**inputs)[0].square().sum(), gain) for x in (unpatch, patch))
    assert_same(got, want)


def test_a_table_of_the_wrong_length_gets_the_stock_error():
    model, inputs = build(flux)
    with pytest.raises(RuntimeError, match="must match"):
        output(patch(model), inputs | {"img_ids": torch.zeros(13, 3)})


def test_other_objects_are_refused():
    with pytest.raises(TypeError, match=r"pipeline\.transformer"):
        patch(object())
    with pytest.raises(TypeError, match="Linear has no attention processor"):
        patch(torch.nn.Linear(1, 1))


def test_the_manuals_snippets_run():
    page = (Path(__file__).parents[3] / "docs/diffusion.md").read_text()
    snippets = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert snippets
    exec("\n".join(snippets), {})
