"""`ropekit context` measures what a stock model with the printed config computes."""

import json
import random
import shlex
from pathlib import Path

import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

from ropekit.cli import checkpoint, main
from ropekit.cli.context import reading, results
from tiny_transformers import save, tiny

IDS = random.Random(0).choices(range(3, 60), k=700)
VOCABULARY = sorted(set(IDS))
YARN = """--only --scaling '{"rope_type": "yarn", "factor": 3}'"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(" ".join(f"w{token}" for token in IDS))

    def call(line, status, name="llama"):
        Path(name).mkdir(exist_ok=True)
        if not any(Path(name).iterdir()):
            save(tiny(name, **({"rope_parameters": None} if name == "llama" else {})), Path(name))
        capsys.readouterr()
        code = main(["context", name, "--quiet", *shlex.split(line)])
        captured = capsys.readouterr()
        assert (code, captured.err.count("\n")) == (status, int(status != 0)), captured.err
        return captured

    return call


@pytest.fixture
def lenient(monkeypatch):
    """A random model copies nothing, so nothing is asked of it."""
    for name, value in {
        "_LEAST_COPIED": 0,
        "_SHARE_TO_KEEP": 0,
        "_MOST_SHORT_COST": 9e9,
        "_MOST_EXTRA_LOSS": 99,
    }.items():
        monkeypatch.setattr(results, name, value)


@torch.no_grad()
def stock_losses(model, ids):
    ids = torch.tensor([ids])
    return torch.cat([torch.zeros(1), cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], reduction="none")])


@pytest.mark.parametrize("length", [32, 33, 100, 500, 700, 2**31])
@pytest.mark.parametrize("dense", [False, True])
def test_a_document_repeats_each_needle_at_its_distance(length, dense):
    dense = dense and length <= len(IDS)
    document = reading.lay_out(
        length, IDS[: None if dense else reading.probe_tokens(length)], VOCABULARY, 0, dense
    )
    token_at = dict(zip(document.positions, document.ids, strict=True))
    assert sorted(token_at) == document.positions
    assert (document.positions[0], document.positions[-1]) == (0, length - 1)
    assert len(token_at) == length if dense else len(token_at) <= 512
    assert all(document.prose)
    assert all(document.copies)
    for copied, distance in zip(document.copies, document.distances, strict=True):
        assert all(document.ids[i] == token_at[document.positions[i] - distance] for i in copied)


def test_a_model_that_copies_only_so_far_is_found_out():
    class Copier:
        """It predicts what followed the last two tokens before, if that was within 5,000 positions."""

        device, dtype, config = "cpu", torch.float32, transformers.LlamaConfig()

        def __call__(self, input_ids, position_ids, **_):
            ids, positions, logits = input_ids[0].tolist(), position_ids[0].tolist(), []
            for i in range(len(ids)):
                earlier = [j for j in range(1, i) if ids[j - 1 : j + 1] == ids[i - 1 : i + 1]]
                near = [ids[j + 1] for j in earlier if positions[i] - positions[j] < 5000]
                logits.append(torch.arange(1000) == (near[-1] if near else 0))
            return transformers.modeling_outputs.CausalLMOutputWithPast(logits=torch.stack(logits)[None])

        forward = __call__

    scores = reading.score(Copier(), [reading.lay_out(8000, IDS, range(100, 1000), 0, False)], lambda _: None)
    assert (scores.distances, scores.copied) == ([1904, 3928, 5952, 7952], [1, 1, 0, 0])


def test_a_token_seen_across_a_gap_counts_for_those_left_out():
    document = reading.lay_out(8000, IDS, VOCABULARY, 0, False)
    (mask,) = reading._masks(tiny("llama"), document, torch.tensor(document.positions))[0]
    first = document.prose[0]
    assert mask[-1, : first.stop].exp().sum() == pytest.approx(document.positions[first.stop])
    assert not mask[first.stop, : first.stop].any()


@pytest.mark.parametrize(
    ("name", "settings"), [("mistral", {}), ("gemma3_text", {"layer_types": ["sliding_attention"] * 2})]
)
def test_a_window_does_not_reach_across_a_gap(name, settings):
    model, document = tiny(name, **settings), reading.lay_out(8000, IDS, VOCABULARY, 0, False)
    start = document.prose[1].stop - 64
    losses, _ = reading.read(model, document, lambda _: None)
    want = stock_losses(model, document.ids[start : start + 64])
    torch.testing.assert_close(losses[start + 1 : start + 64], want[1:], rtol=0, atol=5e-3)


@pytest.mark.usefixtures("lenient")
@pytest.mark.parametrize("name", ["mistral", "gemma3_text", "gpt_neox", "deepseek_v2"])
def test_dense_figures_are_those_of_a_stock_model_with_the_printed_config(run, name):
    got = json.loads(run(f"--length 600 --text a.txt --dense-all --json {YARN}", 0, name).out)
    assert (got["trained_length"], got["recommended"]) == (64, got["config"]["rope_parameters"])
    assert json.loads(got["vllm"][-1]) == got["config"]
    document, saved = (
        reading.lay_out(600, IDS, VOCABULARY, 0, True),
        json.loads(Path(name, "config.json").read_text()),
    )
    assert len(got["candidates"]) == 2
    for row in got["candidates"]:
        Path(name, "config.json").write_text(
            json.dumps(saved | got["config"] | {"rope_parameters": row["parameters"]})
        )
        model = transformers.AutoModelForCausalLM.from_pretrained(name)
        losses = stock_losses(model, document.ids)
        assert row["dense"]["loss"] == pytest.approx(
            [float(losses[x].mean()) for x in document.prose], abs=1e-3
        )
        assert row["short_perplexity"] == pytest.approx(
            float(stock_losses(model, IDS[:64])[1:].mean().exp()), rel=1e-3
        )
    cache = model(torch.tensor([document.ids])).past_key_values
    held = sum(x.keys.nbytes + x.values.nbytes for x in cache.layers)
    windows = sum(x.keys[:, :, :1].nbytes + x.values[:, :, :1].nbytes for x in cache.layers if x.is_sliding)
    assert got["kv_cache_bytes"] == held + windows  # transformers drops a window's oldest key a step early.


@pytest.mark.usefixtures("lenient")
def test_the_text_has_a_config_to_paste_and_only_the_choice_is_confirmed(run):
    text = run(f"--length 128 --text a.txt --dense -o a.svg {YARN}", 0).out
    (pasted,) = [line for line in text.splitlines() if line.startswith('  "max_position_embeddings"')]
    assert json.loads(f"{{{pasted}}}") == json.loads(shlex.split(text.splitlines()[-1])[-1])
    assert (text.partition("Dense")[2].count("holds up"), text.count("confirmed")) == (1, 1)
    assert "Dense: retrieval by distance" in Path("a.svg").read_text()


def test_with_no_text_and_a_model_that_cannot_copy_none_is_recommended(run):
    captured = run("--length 1e9 --json", 1)
    got = json.loads(captured.out)
    assert (got["recommended"], got["text"], len(got["candidates"])) == (
        None,
        "Python's language reference",
        13,
    )
    assert "no rotation that was tried holds up" in captured.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--length 64", "trained for 64"),
        ("--length 0", "--length is 0"),
        ("--length 1e10", "2^31"),
        ("--length 701 --text a.txt --dense", "700 tokens, but a dense run needs 701"),
        ("--length 99 --text absent.txt", "absent.txt"),
        ("--length 99 --only", "--only needs"),
        ("--length 99 -o a.jpeg", ".png"),
        ("--length 99 --layer-type full", "one rotation"),
        ("""--length 99 --scaling '{"rope_type": "yearn"}'""", "yearn"),
    ],
)
def test_bad_options_are_refused_before_the_weights_are_loaded(run, monkeypatch, line, message):
    monkeypatch.setattr(checkpoint.Checkpoint, "model", lambda *_: pytest.fail("the weights were loaded"))
    captured = run(line, 2)
    assert (captured.out, message in captured.err) == ("", True)


def test_a_model_with_no_rotation_is_refused_from_its_config(run):
    transformers.AutoConfig.for_model("gpt2").save_pretrained("gpt2")
    assert "no rot" in run("--length 4096", 2, "gpt2").err
