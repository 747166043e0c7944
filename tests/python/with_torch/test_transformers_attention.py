"""`ropekit attention` prints what a model's eager attention weights add up to."""

import csv
import io
import json
import math
import random
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from tqdm import tqdm

from ropekit.cli import checkpoint, main, studies
from ropekit.cli.attention import figure
from tiny_transformers import YARN, save, tiny

IDS = random.Random(0).choices(range(3, 60), k=40)
TEXT = " ".join(f"w{token}" for token in IDS[:20]) + "\n" + " ".join(f"w{token}" for token in IDS[20:])
IDS.insert(20, 60)  # The line break.
PLAIN = {"rope_type": "default", "rope_theta": 1e3}


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkpoints")
    torch.manual_seed(0)
    llama = tiny("llama", rope_parameters=PLAIN, num_attention_heads=4, num_key_value_heads=2, head_dim=16)
    for name, model in {"llama": llama, "gemma": tiny("gemma3_text"), "glm": tiny("glm")}.items():
        (root / name).mkdir()
        save(model, root / name)
    return root


@pytest.fixture
def run(checkpoints, tmp_path, monkeypatch, capsys):
    shutil.copytree(checkpoints, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text(TEXT)

    def call(line, status=0):
        capsys.readouterr()
        code = main(["attention", "--text", "a.txt", *shlex.split(line)])
        captured = capsys.readouterr()
        assert code == status, captured.err
        return captured

    return call


def refusal(run, line):
    before = sorted(Path().iterdir())
    captured = run(f"{line} --quiet", 2)
    assert (captured.out, captured.err.count("\n"), sorted(Path().iterdir())) == ("", 1, before)
    return captured.err


@torch.no_grad()
def assert_eager(got, folder, edges, tokens=41, queries=slice(None), sinks=1, **settings):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager", **settings)
    ids, keys = torch.tensor([IDS[:tokens]]), torch.arange(tokens)
    output = model(ids, labels=ids, output_attentions=True)
    weights = torch.cat(output.attentions).flatten(0, 1)[:, queries]
    bucket = torch.bucketize((keys[:, None] - keys)[queries], torch.tensor(edges), right=True)
    bucket[:, :sinks] = 0
    want = torch.stack([(weights * (bucket == b)).sum(2).mean(1) for b in range(len(edges) + 1)], 1)
    np.testing.assert_allclose([[row["sink"], *row["mass"]] for row in got["rows"]], want, atol=5e-5)
    np.testing.assert_allclose([got["sink"], *got["mass"]], want.mean(0), atol=5e-5)
    assert got["perplexity"] == pytest.approx(math.exp(output.loss), rel=1e-4)


def test_each_rotation_gives_what_a_model_built_with_it_does(run):
    yarn = {key: value for key, value in YARN.items() if key != "rope_theta"}
    got = json.loads(run(f"llama --by head --json --theta 10 50 --scaling '{json.dumps(yarn)}'").out)
    assert (got["edges"], got["tokens"], got["truncated"]) == ([0, 1, 4, 16], 41, False)
    wanted = [PLAIN, yarn | {"rope_theta": 10.0}, yarn | {"rope_theta": 50.0}]
    for one, parameters in zip(got["runs"], wanted, strict=True):
        assert_eager(one, "llama", got["edges"], rope_parameters=parameters)


def test_a_theta_can_change_one_layer_type(run):
    got = json.loads(run("gemma --by head --json --theta 7 --layer-type full_attention").out)
    parameters = transformers.AutoConfig.from_pretrained("gemma").rope_parameters
    assert_eager(got["runs"][0], "gemma", got["edges"])
    parameters["full_attention"]["rope_theta"] = 7.0
    assert_eager(got["runs"][1], "gemma", got["edges"], rope_parameters=parameters)
    assert [row["window"] for row in got["runs"][0]["rows"]] == [6, 6, None, None]


def test_a_key_that_would_have_no_effect_can_be_ignored(run):
    config = Path("llama/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rope_thetha": 5.0}))
    assert "ignore 'rope_thetha'" in refusal(run, "llama --theta 10")
    got = json.loads(run("llama --by head --json --theta 10 --ignore rope_thetha").out)
    for one, theta in zip(got["runs"], (1e3, 10.0), strict=True):
        assert_eager(one, "llama", got["edges"], rope_parameters=PLAIN | {"rope_theta": theta})


def test_sampled_queries_a_token_limit_sinks_and_edges(run):
    got = json.loads(run("llama --by head --json --max-tokens 30 --queries 3 --sinks 4 --edges 0 2 9").out)
    assert (got["tokens"], got["truncated"], got["queries"]) == (30, True, 3)
    assert_eager(got["runs"][0], "llama", [0, 2, 9], tokens=30, queries=[5, 15, 25], sinks=4)


def test_the_table_and_the_csv_hold_the_means_of_the_chosen_heads(run):
    heads = json.loads(run("llama --by head --json").out)["runs"][0]["rows"]
    want = np.mean([[row["sink"], *row["mass"]] for row in (heads[5], heads[6])], 0)
    (row,) = csv.DictReader(io.StringIO(run("llama --layers 1 --heads 1 2 --csv").out))
    assert [float(row[name]) for name in ("sink", "from_0", "from_1", "from_4", "from_16")] == pytest.approx(
        want
    )
    *_, names, last = run("llama --layers 1 --heads 1 2").out.splitlines()
    assert names.split()[:6] == ["layer", "sink", "0", "1-3", "4-15", "16+"]
    assert last.split()[:6] == ["1", *(f"{100 * share:.1f}" for share in want)]


@pytest.mark.parametrize(
    ("name", "channels", "pair", "wavelength"),
    [
        ("llama", [2, 10], "2", 1e3 ** (2 / 8)),
        ("glm", [2, 3], "1", 1e4 ** (1 / 4)),
        ("glm", [9], "", math.inf),
    ],
)
def test_pairs_show_the_wavelength_that_a_head_uses(run, name, channels, pair, wavelength):
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    layer = model.model.layers[0].self_attn
    for projection in (layer.q_proj, layer.k_proj):  # Only the last head of each is narrowed.
        projection.weight.data[[row - 16 for row in range(16) if row not in channels]] = 0
    model.save_pretrained(name)
    rows = list(csv.DictReader(io.StringIO(run(f"{name} --by head --layers 0 --pairs --csv").out)))
    (row,) = [row for row in rows if float(row["q_share"]) > 0.99]
    assert (row["head"], row["pair"]) == (rows[-1]["head"], pair)
    assert (float(row["wavelength"]), float(row["k_share"])) == pytest.approx((math.tau * wavelength, 1))
    head = json.loads(run(f"{name} --by head --layers 0 --json").out)["runs"][0]["rows"][-1]
    assert head["q_wavelength"] == (pytest.approx(math.tau * wavelength) if pair else None)


def test_a_kernel_is_the_models_mean_logit_where_content_is_constant(run):
    """With one token throughout, the first layer's q and k are their own means."""
    Path("a.txt").write_text("w7 " * 12)
    got = json.loads(run("llama --by head --layers 0 --theta 50 --kernel 100 --json -o a.svg").out)
    assert got["kernel_edges"] == [0, 1, 4, 16, 64, 100]
    for one, theta in zip(got["runs"], (1e3, 50.0), strict=True):
        model = transformers.AutoModelForCausalLM.from_pretrained(
            "llama", attn_implementation="eager", rope_parameters=PLAIN | {"rope_theta": theta}
        )
        with torch.no_grad():
            logits = (
                model(torch.full((1, 100), 7), output_attentions=True).attentions[0][0, :, -1].log().flip(1)
            )
        want = torch.stack([x.mean(1) for x in logits.tensor_split([1, 4, 16, 64], 1)], 1)
        kernels = np.array([row["kernel"] for row in one["rows"]])
        np.testing.assert_allclose(kernels - kernels[:, :1], want - want[:, :1], atol=1e-3)
    assert "The logit of mean q and k" in Path("a.svg").read_text()


def test_a_kernel_ends_at_the_window(run):
    *_, names, sliding, full = run("gemma --kernel 1e6 --edges 0 4 16").out.splitlines()
    assert names.split() == ["layer", "0-3", "4-15", "16-999999"]
    assert (sliding.split()[-1], sliding.split().count("-"), full.split().count("-")) == ("-", 1, 0)
    (row,) = csv.DictReader(io.StringIO(run("gemma --kernel 1e6 --edges 0 4 16 --by model --csv").out))
    assert f"{float(row['logit_from_16']):.2f}" == full.split()[-1]


def test_a_kernel_of_dynamic_ntk_has_the_rotation_of_its_length(run):
    Path("ntk").mkdir()
    save(tiny("llama dynamic"), Path("ntk"))
    theta = 1e3 * (1 + 2 * (600 / 12 - 1)) ** (16 / 14)
    own, fixed = json.loads(run(f"ntk --kernel 600 --theta {theta} --scaling {{}} --json").out)["runs"]
    assert own["kernel"] == pytest.approx(fixed["kernel"], abs=1e-4)


def test_the_figure_keeps_a_name_as_text(run):
    Path("gemma").rename(r"$\wrong$")
    run(r"'$\wrong$' --theta 10 --by head -o a.svg")
    assert all(
        text in Path("a.svg").read_text() for text in (r"$\wrong$ on 41 tokens", "theta 10: perplexity")
    )


def test_the_figure_joins_only_neighbouring_layers(run, monkeypatch):
    drawn, draw = [], figure.draw
    monkeypatch.setattr(figure, "draw", lambda *given: drawn.append(draw(*given)) or drawn[0])
    Path("deep").mkdir()
    save(tiny("llama", num_hidden_layers=4), Path("deep"))
    run("deep --layers 0 1 3 -o a.svg")
    (line,) = [line for axes in drawn[0].axes if "sink" in axes.get_title() for line in axes.lines]
    np.testing.assert_array_equal(line.get_xdata(), [0, 1, np.nan, 3])


def test_progress_goes_to_standard_error(run, monkeypatch):
    monkeypatch.setattr("tqdm.tqdm", lambda **options: tqdm(**options | {"delay": 0, "mininterval": 0}))
    captured = run("llama --theta 10 --json")
    assert "4/4" in captured.err
    assert run("llama --theta 10 --json --quiet") == (captured.out, "")


def test_a_bom_and_crlf_change_nothing(run):
    clean = run("llama --json").out
    Path("a.txt").write_text(TEXT, encoding="utf-8-sig", newline="\r\n")
    assert run("llama --json").out == clean


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(checkpoint.Checkpoint, "model", lambda *_: pytest.fail("the weights were loaded"))


@pytest.mark.usefixtures("no_weights")
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "has no text"),
        (b"\xef\xbb\xbf \r\n", "has no text"),
        (b"w3", "too short"),
        (b"\x89PNG\r\n", "not UTF-8"),
        (TEXT.encode("utf-16"), "UTF-16"),
        (TEXT.encode("utf-16-le"), "UTF-16"),
    ],
    ids=range(6),
)
def test_a_bad_text_is_named(run, data, message):
    Path("a.txt").write_bytes(data)
    assert message in refusal(run, "llama -o a.png")


@pytest.mark.usefixtures("no_weights")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("llama --text absent.txt", "absent.txt"),
        ("absent", "absent"),
        ("llama/config.json", "folder"),
        ("llama -o absent/a.png", "absent/a.png"),
        ("llama -o a.jpeg", ".png"),
        ("llama --edges 1 2", "rise from 0"),
        ("llama --queries 0", "--queries is 0"),
        ("llama --kernel 0", "--kernel is 0"),
        ("llama --kernel 1e10", "2^31"),
        ("llama --sinks 41", "only 41 tokens"),
        ("llama --layers 2", "0 to 1"),
        ("llama --heads -1", "0 to 3"),
        ("llama --theta -1", "theta"),
        ("""llama --scaling '{"rope_type": "yearn"}'""", "yearn"),
        ("gemma --theta 10 --layer-type full", "full_attention"),
        ("llama --theta 10 --layer-type full", "one rotation"),
        ("llama --device abacus", "--device abacus"),
    ],
)
def test_bad_options_are_refused_before_the_weights_are_loaded(run, line, message):
    assert message in refusal(run, line)


@pytest.mark.usefixtures("no_weights")
@pytest.mark.parametrize(("family", "message"), [("gpt2", "no rotary module"), ("t5", "not a causal")])
def test_a_model_of_another_kind_is_refused_from_its_config(run, family, message):
    transformers.AutoConfig.for_model(family, num_hidden_layers=1).save_pretrained("llama")
    assert message in refusal(run, "llama")


def test_a_missing_package_names_the_extra(run, monkeypatch):
    monkeypatch.setattr(studies, "find_spec", lambda name: None if name == "matplotlib" else name)
    assert "matplotlib: install ropekit[attention]" in refusal(run, "llama -o a.png")


def test_a_damaged_checkpoint_is_refused(run):
    config = Path("llama/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 3}))
    assert "lacks 9 of its weights" in refusal(run, "llama")
    Path("llama/model.safetensors").write_bytes(b"version https://git-lfs")
    assert "cannot load the weights" in refusal(run, "llama")
    for path in Path("gemma").glob("tokenizer*"):
        path.unlink()
    assert "tokenizer" in refusal(run, "gemma")
