"""A patched model does all that the stock one does."""

import copy
import math
import pickle
import subprocess
import sys

import pytest
import torch
import transformers

from ropekit import Rope
from ropekit.transformers import patch, unpatch
from tiny_transformers import CLOSE, is_exact, kernel_calls, logits, logits_from, prompts, tiny


@pytest.fixture
def accelerate():
    return pytest.importorskip("accelerate")


@pytest.fixture
def peft():
    return pytest.importorskip("peft")


def gradients(model, ids):
    model.zero_grad()
    model(input_ids=ids, labels=ids).loss.backward()
    return [weight.grad for weight in model.parameters() if weight.requires_grad]


def uses_the_kernel(model):
    return kernel_calls(lambda: logits(model, prompts())) > 0


def test_it_generates_with_a_static_cache():
    stock, options = tiny("llama"), {"max_new_tokens": 4, "cache_implementation": "static", **prompts()}
    assert torch.equal(patch(copy.deepcopy(stock)).generate(**options), stock.generate(**options))


@pytest.mark.parametrize("name", ["qwen3", "deepseek_v3"])
@pytest.mark.parametrize("reentrant", [None, False, True], ids=["plain", "checkpointed", "reentrant"])
def test_it_trains(name, reentrant):
    stock, ids = tiny(name).train(), prompts()["input_ids"]
    if reentrant is not None:
        stock.gradient_checkpointing_enable({"use_reentrant": reentrant})
    torch.testing.assert_close(gradients(patch(copy.deepcopy(stock)), ids), gradients(stock, ids), **CLOSE)


def test_its_positions_may_change_before_backward():
    stock, ids, positions = tiny("llama"), prompts()["input_ids"], torch.arange(10)[None]
    model = patch(copy.deepcopy(stock))
    loss = model(ids, labels=ids, position_ids=positions).loss
    positions *= 3
    torch.testing.assert_close(
        list(torch.autograd.grad(loss, model.parameters())), gradients(stock, ids), **CLOSE
    )


def test_it_has_gradients_under_torch_func():
    def gradient(model):
        def loss(weights):
            return torch.func.functional_call(model, weights, (ids,), {"labels": ids}).loss

        return torch.func.grad(loss)(dict(model.named_parameters()))

    stock, ids = tiny("llama"), prompts()["input_ids"]
    torch.testing.assert_close(gradient(patch(copy.deepcopy(stock))), gradient(stock), **CLOSE)


@pytest.mark.parametrize("patch_first", [True, False])
def test_it_trains_a_lora_adapter(peft, patch_first):
    def adapted(model):
        torch.manual_seed(1)
        return peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"], init_lora_weights=False))

    stock, ids = tiny("llama"), prompts()["input_ids"]
    model = adapted(patch(copy.deepcopy(stock))) if patch_first else patch(adapted(copy.deepcopy(stock)))
    torch.testing.assert_close(gradients(model, ids), gradients(adapted(stock), ids), **CLOSE)
    assert is_exact(model.merge_and_unload())


@pytest.mark.parametrize("name", ["llama", "cohere", "deepseek_v2"])
@pytest.mark.parametrize("wide_q", [True, False])
def test_under_autocast_q_and_k_may_differ_in_dtype_and_the_cache_keeps_its_own(name, wide_q):
    stock, ids = tiny(name, num_hidden_layers=1, initializer_range=0.1), prompts()["input_ids"]
    if wide_q:
        attention = stock.model.layers[0].self_attn
        projection = attention.q_b_proj if name == "deepseek_v2" else attention.q_proj
        projection.register_forward_hook(lambda module, args, q: q.float())
    with torch.autocast("cpu", torch.bfloat16):
        model = patch(copy.deepcopy(stock))
        ours, theirs = model(ids), stock(ids)
        assert uses_the_kernel(model)
    assert ours.past_key_values.layers[0].keys.dtype == theirs.past_key_values.layers[0].keys.dtype
    torch.testing.assert_close(ours.logits, theirs.logits, rtol=0, atol=0.03)  # A few ulps of a logit near 2.


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("patch_first", [True, False])
def test_it_changes_dtype_and_stays_exact(dtype, patch_first):
    stock = tiny("qwen2", initializer_range=0.1)
    model = patch(copy.deepcopy(stock)).to(dtype) if patch_first else patch(copy.deepcopy(stock).to(dtype))
    want, eps = logits_from(stock, 0).to(dtype), torch.finfo(dtype).eps
    torch.testing.assert_close(logits_from(model, 2**24), want, rtol=0, atol=max(8 * eps, CLOSE["atol"]))
    # The cast has rounded the stock frequencies, but the tables are still those of the config.
    x, ids = torch.zeros(1, 1, 1), torch.tensor([[2**20]])
    assert all(map(torch.equal, model.model.rotary_emb(x, ids), patch(stock).model.rotary_emb(x, ids)))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_its_copy_is_patched_and_independent(duplicate):
    model, inputs = patch(tiny("llama"), rope=Rope(16, pairing="split_half", theta=30)), prompts()
    twin, expected = duplicate(model), logits(model, inputs)
    torch.nn.init.zeros_(unpatch(model).model.layers[0].self_attn.q_proj.weight)
    assert torch.equal(logits(twin, inputs), expected)
    assert uses_the_kernel(twin)


def test_its_pickle_runs_in_another_process(tmp_path):
    model = patch(tiny("llama"))
    inputs = {"input_ids": prompts()["input_ids"], "position_ids": torch.arange(10)[None] + 2**24}
    torch.save((model, inputs, logits(model, inputs)), tmp_path / "saved.pt")
    program = (
        "import torch; model, inputs, want = torch.load('saved.pt', weights_only=False);"
        "torch.testing.assert_close(model(**inputs).logits, want)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_pickle_of_a_later_format_is_refused():
    make, (*arguments, version), _ = patch(tiny("llama")).model.rotary_emb.__reduce_ex__(2)
    with pytest.raises(ValueError, match="upgrade ropekit"):
        make(*arguments, version + 1)


def test_its_replica_uses_the_replicas_weights():
    """This is what `torch.nn.DataParallel` does for each GPU."""

    def replicate(module):
        replica = module._replicate_for_data_parallel()
        for name, child in module.named_children():
            setattr(replica, name, replicate(child))
        for name, weight in module._parameters.items():
            setattr(replica, name, None if weight is None else weight / 2)
        return replica

    stock = tiny("llama")
    replica = replicate(patch(copy.deepcopy(stock)))
    torch.testing.assert_close(logits_from(replica, 2**24), logits_from(replicate(stock), 0), **CLOSE)


def test_it_saves_the_stock_checkpoint(tmp_path):
    model = tiny("llama")
    model.save_pretrained(tmp_path / "stock")
    patch(model).save_pretrained(tmp_path / "patched")
    stock, patched = (
        {x.name: x.read_bytes() for x in (tmp_path / name).iterdir()} for name in ("stock", "patched")
    )
    assert "model.safetensors" in patched
    assert patched == stock


def test_its_rotary_module_keeps_its_attributes_and_its_results():
    stock = tiny("qwen3")
    model = copy.deepcopy(stock)
    rotary, attributes = model.model.rotary_emb, dict(vars(model.model.rotary_emb))
    assert patch(model).model.rotary_emb is rotary
    assert isinstance(rotary, type(stock.model.rotary_emb))
    assert all(getattr(rotary, name) is value for name, value in attributes.items())
    for x, ids in [
        (torch.zeros(2, 3, 1), torch.arange(6).view(2, 3)),
        (torch.zeros(1), torch.arange(3)[None].int()),
    ]:
        torch.testing.assert_close(rotary(x, position_ids=ids), stock.model.rotary_emb(x, ids))


def test_it_reports_attention_weights():
    stock, ids = tiny("llama"), prompts()["input_ids"]
    stock.set_attn_implementation("eager")
    ours, theirs = (x(ids, output_attentions=True).attentions for x in (patch(copy.deepcopy(stock)), stock))
    assert len(ours) == 2
    torch.testing.assert_close(ours, theirs, **CLOSE)


@pytest.mark.parametrize("patch_first", [True, False])
@pytest.mark.parametrize("offload_buffers", [True, False])
def test_it_runs_under_accelerates_hooks(accelerate, patch_first, offload_buffers):
    def offload(model):
        return accelerate.cpu_offload(model, torch.device("cpu"), offload_buffers=offload_buffers)

    stock = tiny("llama")
    model = offload(patch(copy.deepcopy(stock))) if patch_first else patch(offload(copy.deepcopy(stock)))
    torch.testing.assert_close(logits_from(model, 2**24), logits_from(stock, 0), **CLOSE)
    assert uses_the_kernel(model)
    assert torch.equal(logits_from(unpatch(model), 2**24), logits_from(stock, 2**24))


@pytest.mark.usefixtures("accelerate")
def test_it_loads_with_a_device_map(tmp_path):
    tiny("llama").save_pretrained(tmp_path)
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.norm", "lm_head"], "cpu")
    places |= {"model.layers.0": "cpu", "model.layers.1": "disk"}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map=places, offload_folder=tmp_path / "offloaded"
    )
    assert is_exact(patch(model))
    assert uses_the_kernel(model)


def test_it_outlives_accelerates_hooks(accelerate):
    model = patch(accelerate.cpu_offload(tiny("llama"), torch.device("cpu")))
    accelerate.hooks.remove_hook_from_submodules(model)
    assert uses_the_kernel(model)
    assert not is_exact(unpatch(model))


@pytest.mark.parametrize("name", ["llama", "gemma3_text", "deepseek_v3"])
def test_it_compiles_whole_with_the_kernel_in_the_graph(name):
    def count_ops(graph, example_inputs):
        counts.append(sum("ropekit.rotate" in str(node.target) for node in graph.graph.nodes))
        return graph

    model, counts = patch(tiny(name)), []
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=count_ops)
    # Only eager code fuses a QK norm, which then rounds differently.
    tolerance = CLOSE if name == "gemma3_text" else {"rtol": 0, "atol": 0}
    for length in (10, 13):
        inputs = prompts(length)
        torch.testing.assert_close(logits(compiled, inputs), logits(model, inputs), **tolerance)
    tables = 2 if name == "gemma3_text" else 1
    assert counts == [2 * tables]  # One call makes a table, and another shows that its Rope still holds.


def test_it_trains_compiled_with_checkpoints():
    model, ids = patch(tiny("llama", num_hidden_layers=1, use_cache=False)).train(), prompts()["input_ids"]
    model.gradient_checkpointing_enable()
    want = gradients(model, ids)
    torch.testing.assert_close(gradients(torch.compile(model, backend="aot_eager"), ids), want)


def test_compiled_code_sees_an_earlier_edit_and_a_later_patch():
    stock = tiny("qwen2", num_hidden_layers=1)
    model = patch(copy.deepcopy(stock))
    for each in (stock, model):
        each.model.rotary_emb.inv_freq /= 4
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(logits_from(compiled, 2**24), logits_from(stock, 0), **CLOSE)
    patch(model, rope=Rope(16, pairing="split_half", theta=30))
    assert torch.equal(logits_from(compiled, 0), logits_from(model, 0))


@pytest.mark.parametrize("name", ["phi3", "llama dynamic"])
def test_compiled_code_follows_the_length(name):
    stock = tiny(name, num_hidden_layers=1)
    compiled = torch.compile(patch(copy.deepcopy(stock)), backend="eager")
    for start in (0, 30, 0):
        torch.testing.assert_close(logits_from(compiled, start), logits_from(stock, start), **CLOSE)


def test_inductor_keeps_the_exact_tables_and_follows_an_edit():
    stock = tiny("qwen3").model.rotary_emb
    module = patch(copy.deepcopy(stock))
    compiled, x, ids = torch.compile(module, fullgraph=True), torch.zeros(1, 2, 1), torch.tensor([[3, 2**30]])
    assert all(map(torch.equal, compiled(x, ids), module(x, ids)))
    for each in (stock, module):
        each.inv_freq.mul_(0.25)
    torch.testing.assert_close(compiled(x, ids % 11), stock(x, ids % 11))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["qwen2", "qwen2_vl"])
def test_compiled_tables_have_the_eager_bits_at_a_real_size(name, dtype):
    parameters = {"rope_type": "default", "rope_theta": 1e7}
    parameters |= {"mrope_section": [16, 24, 24]} if name == "qwen2_vl" else {}
    module = patch(tiny(name, hidden_size=256, rope_parameters=parameters)).get_decoder().rotary_emb.to(dtype)
    x, ids = torch.zeros(1, 5, 1, dtype=dtype), torch.tensor([[0, 1, 999, 2**17, 2**30]])
    ids = torch.stack([ids, ids // 2, ids // 3]) if name == "qwen2_vl" else ids
    cos, sin = torch.compile(module, fullgraph=True, backend="eager")(x, ids)
    assert all(map(torch.equal, (cos, sin), module(x, ids)))
    assert abs(cos[0, -1, 0].item() - math.cos(2**30)) < 1e-6 + torch.finfo(dtype).eps / 4


def test_it_exports():
    model = patch(tiny("llama", num_hidden_layers=1))
    inputs = {"input_ids": prompts()["input_ids"], "position_ids": torch.arange(10)[None] + 2**24}
    program = torch.export.export(model, (), inputs | {"use_cache": False})
    assert torch.equal(logits(program.module(), inputs), logits(model, inputs))


@pytest.mark.parametrize("name", ["qwen3", "gemma3_text", "nanochat"])
def test_a_qk_norm_is_in_the_rotations_call_forward_and_backward(name):
    def gradients(model):
        with torch.autograd.profiler.profile() as profile:
            model(**inputs).logits.square().mean().backward()
        return [x.grad for x in model.parameters()], [event.name for event in profile.function_events]

    stock, inputs = tiny(name), prompts()
    for key, weight in stock.named_parameters():
        if "_norm." in key:
            torch.nn.init.uniform_(weight, 0.5, 2)
    model = patch(copy.deepcopy(stock))
    gradients(model)  # The first call probes.
    model.zero_grad()
    (got, ours), (want, theirs) = gradients(model), gradients(stock)
    torch.testing.assert_close(got, want, **CLOSE)
    assert ours.count("ropekit::rotate_backward") == 2
    assert ours.count("aten::rsqrt") == theirs.count("aten::rsqrt") - 4


def test_a_step_of_decoding_leaves_the_qk_norm_to_the_layer():
    model = patch(tiny("qwen3"))
    calls = [kernel_calls(lambda n=n: model(torch.ones(2, n, dtype=torch.int64))) for n in (1, 2)]
    assert calls == [1, 3]
