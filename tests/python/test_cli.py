import csv
import io
import itertools
import json
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import ropekit
from configs import DYNAMIC, GEMMA3, LLAMA3, LONGROPE
from formulas import normal
from ropekit import Rope, plot
from ropekit.cli import main, theta, verify

pytestmark = pytest.mark.usefixtures("folder")


@pytest.fixture
def run(capsys):
    def call(line, status=0):
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        captured = capsys.readouterr()
        assert code == status, captured.err
        return captured

    return call


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setattr(verify, "find_spec", lambda name: None)


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_inspect_sets_configs_and_thetas_side_by_side(run):
    models = strict_json(run("inspect llama-3.1-8b --theta 1e4 5e5 --limit 10000 --json").out)["models"]
    assert [x["model"] for x in models] == ["llama-3.1-8b", "theta 10,000", "theta 500,000"]
    assert [x["scheme"] for x in models] == ["llama3", "default", "default"]
    plain = Rope(128, pairing="split_half")
    assert [x["first_negative_distance"] for x in models] == [None, plain.first_negative(10000), None]
    assert models[1]["slowest_quarter_period"] == pytest.approx(np.pi / 2 * 1e4 ** (126 / 128))


def test_inspect_shows_each_layer_type_and_a_length_limit(run):
    Path("gemma.json").write_text(json.dumps(GEMMA3))
    Path("ntk.json").write_text(json.dumps(DYNAMIC))
    text = run("inspect gemma.json ntk.json").out
    assert "gemma (full_attention); gemma (sliding_attention)" in text
    assert "sequence lengths 1 to 4,096" in text


def test_a_configs_theta_and_scaling_are_replaced_in_every_combination(run):
    linear = {"rope_type": "linear", "factor": 4}
    line = (
        f"inspect llama-3.1-8b --with-theta 1e4 1e6 --with-scaling {{}} --with-scaling '{json.dumps(linear)}'"
    )
    captured = run(f"{line} --limit 10 --json")
    assert {x["model"]: x["inv_freq"] for x in strict_json(captured.out)["models"]} == {
        f"llama-3.1-8b with theta {base:,} and {words}": Rope(
            128, pairing="split_half", theta=base, scaling=scaling
        ).inv_freq.tolist()
        for base in (10**4, 10**6)
        for words, scaling in (("no scaling", None), ("linear factor=4", linear))
    }
    assert captured.err == ""


@pytest.mark.parametrize("command", ["inspect --limit 9", "decay --keys 9", "verify"])
@pytest.mark.usefixtures("without_torch")
def test_several_scalings_follow_one_flag_and_a_config_may_follow_them(run, command):
    linear = """'{"rope_type": "linear", "factor": 4}'"""
    repeated = run(f"{command} llama-3.1-8b --with-scaling {{}} --with-scaling {linear}").out
    assert "no scaling" in repeated
    assert "linear factor=4" in repeated
    assert run(f"{command} llama-3.1-8b --with-scaling {{}} {linear}").out == repeated
    assert run(f"{command} --with-scaling {{}} {linear} llama-3.1-8b").out == repeated


def test_inspect_shows_the_trained_length_under_any_key(run):
    Path("gptj.json").write_text(json.dumps({"model_type": "gptj", "n_positions": 777}))
    models = strict_json(run("inspect llama-3.1-8b gptj.json --theta 1e4 --limit 9 --json").out)["models"]
    lengths = [(x["trained_length"], x["length_before_scaling"]) for x in models]
    assert lengths == [(131072, 8192), (777, None), (None, None)]


def test_scalings_that_differ_only_within_a_list_are_told_apart(run):
    scalings = [LONGROPE["rope_scaling"] | {"short_factor": [factor] * 48} for factor in (1, 2)]
    Path("phi.json").write_text(json.dumps(LONGROPE))
    flags = " ".join(f"--with-scaling '{json.dumps(scaling)}'" for scaling in scalings)
    assert [x["inv_freq"][0] for x in strict_json(run(f"inspect phi.json {flags} --json").out)["models"]] == [
        1,
        0.5,
    ]


@pytest.mark.parametrize("config", [LONGROPE, DYNAMIC])
@pytest.mark.parametrize(("keys", "query", "length"), [(4096, 5, 4096), (4097, 5, 4097), (9, 8191, 8192)])
def test_decay_uses_the_rotation_for_its_length(run, config, keys, query, length):
    Path("model.json").write_text(json.dumps(config))
    captured = run(f"decay model.json --keys {keys} --query {query} --scores --json")
    expected = Rope.from_config(config, seq_len=length).scores(keys, query).tolist()
    assert ([row["score"] for row in strict_json(captured.out)["rows"]], captured.err) == (expected, "")


@pytest.mark.parametrize(
    "figure",
    ["overview --positions 5000", "scores --keys 5000", "decay --keys 5000", "error --max-position 4999"],
)
def test_a_figure_uses_the_rotation_for_its_length(run, monkeypatch, figure):
    drawn = []

    def draw(ropes, *arguments, **options):
        drawn.extend(ropes.values() if isinstance(ropes, dict) else [ropes])
        return plot.Figure()

    for name in plot.__all__:
        monkeypatch.setattr(plot, name, draw)
    Path("model.json").write_text(json.dumps(DYNAMIC))
    run(f"plot {figure} model.json --with-theta 777 -o a.svg")
    assert drawn == [Rope.from_config(DYNAMIC | {"rope_theta": 777}, seq_len=5000)]


def test_a_length_that_is_too_short_is_refused(run):
    Path("phi.json").write_text(json.dumps(LONGROPE))
    captured = run("decay phi.json --keys 5000 --seq-len 10 --scores --json", 2)
    assert not captured.out
    assert "up to a length of 4,096, but 5,000 is shown; raise --seq-len" in captured.err


def test_verify_stays_within_the_valid_lengths(run, without_torch):
    Path("phi.json").write_text(json.dumps(LONGROPE))
    assert strict_json(run("verify phi.json --json").out)["passed"]


def test_inspect_seeks_a_negative_score_only_where_the_rotation_holds(run):
    Path("ntk.json").write_text(json.dumps(DYNAMIC))
    [model] = strict_json(run("inspect ntk.json --json").out)["models"]
    rope = Rope.from_config(DYNAMIC)
    assert Rope(rope.head_dim, pairing=rope.pairing, inv_freq=rope.inv_freq).first_negative(2**22) > 4096
    assert (model["first_negative_distance"], model["searched_below"]) == (None, 4096)


def test_independent_keys_give_unrelated_scores_and_one_key_does_not(run):
    def neighbours_correlation(flags):
        rows = strict_json(run(f"decay --random 3 {flags} --keys 4000 --scores --json").out)["rows"]
        scores = [row["score"] for row in rows]
        return np.corrcoef(scores[1:], scores[:-1])[0, 1]

    assert abs(neighbours_correlation("--independent")) < 0.06
    assert neighbours_correlation("") > 0.8


@pytest.mark.parametrize(
    ("content", "label"),
    [
        ("--q q.npy --k k.npy", "mean score"),
        ("--q q.npy --k k.npy --statistic rms", "rms score"),
        ("--random 0 --independent --keys 9", "mean |score|"),
    ],
)
def test_the_decay_figure_picks_its_statistic_by_the_content(run, content, label):
    np.save("q.npy", normal(1, 128))
    np.save("k.npy", normal(9, 1, 128))
    run(f"plot decay config.json {content} -o a.svg")
    assert f"{label} in buckets" in Path("a.svg").read_text()


def test_configs_with_one_name_are_told_apart(run, folder):
    (folder / "old" / "llama-3.1-8b").mkdir(parents=True)
    (folder / "old" / "llama-3.1-8b" / "config.json").write_text(json.dumps(DYNAMIC))
    models = strict_json(run("inspect llama-3.1-8b old/llama-3.1-8b --json").out)["models"]
    assert [x["model"] for x in models] == ["llama-3.1-8b", "old/llama-3.1-8b"]


@pytest.mark.usefixtures("without_torch")
@pytest.mark.parametrize("model", ["config.json", "--head-dim 46 --rotary-offset 6 --pairing interleaved"])
def test_verify_passes_on_every_cpu_target_and_says_what_it_left_out(run, model):
    report = strict_json(run(f"verify {model} --json").out)
    assert report["passed"]
    assert {x["backend"] for x in report["checks"]} == set(ropekit.backends()) - {"reference", "cuda"}
    assert "portable bfloat16" in report["unchecked"]


@pytest.mark.usefixtures("without_torch")
def test_verify_fails_each_law_that_a_faulty_back_end_breaks(run, monkeypatch):
    exact = Rope.apply_

    def faulty(rope, q, k, positions, backend):
        if rope.pairing == "split_half":
            positions = positions.astype(np.float32).astype(np.int64)
        exact(rope, q, k, positions, backend=backend)

    monkeypatch.setattr(Rope, "apply_", faulty)
    captured = run("verify --json", status=1)
    failed = {x["check"] for x in strict_json(captured.out)["checks"] if x["result"] != "ok"}
    assert failed == {"parity with the oracle", "pairings agree", "q.k depends on distance alone"}
    assert "checks failed" in captured.err


def test_decay_writes_the_bucket_table_as_csv(run):
    rows = list(csv.DictReader(io.StringIO(run("decay --keys 1e3 --query 10 --bucket-size 300 --csv").out)))
    buckets = Rope(128, pairing="split_half").buckets(1000, 10, 300)
    for name in ("start", "count", "mean", "mean_abs", "rms", "max_abs"):
        assert [float(row[name]) for row in rows] == getattr(buckets, name).tolist()


def test_decay_scores_real_content_from_files(run):
    q, k = normal(2, 8), normal(3, 1, 8, seed=1)
    np.save("q.npy", q.astype(np.float64))
    np.save("k.npy", k)
    line = "decay --head-dim 8 --pairing interleaved --q q.npy --k k.npy --query 1 --causal --scores"
    scores = Rope(8, pairing="interleaved").scores(3, 1, q, k).tolist()
    rows = strict_json(run(f"{line} --json").out)["rows"]
    assert [row["score"] for row in rows] == [*scores[0][:2], None, *scores[1][:2], None]
    assert [(row["head"], row["distance"]) for row in rows] == list(itertools.product([0, 1], [1, 0, 1]))
    assert "q from q.npy and k from k.npy; causal mask" in run(line).out


@pytest.mark.parametrize(("keys", "flags"), [(3, ""), (4, "--k-layout heads-first"), (4, "--keys 4")])
def test_decay_reads_a_bfloat16_k_whose_heads_come_first(run, keys, flags):
    q, k = normal(4, 8), normal(keys, 2, 8, seed=1).astype(ml_dtypes.bfloat16)
    np.save("q.npy", q)
    np.save("k.npy", np.ascontiguousarray(k.swapaxes(0, 1)))
    line = "decay --head-dim 8 --pairing interleaved --q q.npy --k k.npy --query 1 --scores --json"
    want = Rope(8, pairing="interleaved").scores(keys, 1, q, k.astype(np.float32))
    assert [row["score"] for row in strict_json(run(f"{line} {flags}").out)["rows"]] == want.ravel().tolist()
    if flags:
        assert "give --k-layout" in run(line, 2).err
    np.save("k.npy", np.stack([k.swapaxes(0, 1)]))
    assert [row["score"] for row in strict_json(run(f"{line} {flags}").out)["rows"]] == want.ravel().tolist()
    np.save("k.npy", np.stack([k, k]))
    assert "save one sequence's K" in run(f"{line} {flags}", 2).err


@pytest.mark.parametrize(
    ("name", "cell"),
    [("=1+1", "'=1+1"), (" @x", "' @x"), ("-2", "'-2"), ('a,"b"', 'a,"b"'), ("a\n\x1b[2J", r"a\n\x1b[2J")],
)
def test_a_models_name_stays_text(run, name, cell):
    Path(f"{name}.json").write_text(json.dumps(LLAMA3))
    config = shlex.quote(f"./{name}.json")
    assert list(csv.reader(io.StringIO(run(f"decay {config} --csv").out)))[1][0] == cell
    assert cell.lstrip("'") in run(f"inspect {config}").out
    assert strict_json(run(f"inspect {config} --json").out)["models"][0]["model"] == name


def test_theta_shows_progress_only_once_a_search_is_long(run, monkeypatch):
    monkeypatch.setattr(theta, "monotonic", lambda: 0)
    quick = run("theta config.json --context 1000 --json")
    assert strict_json(quick.out)["rows"][0]["theta"] == ropekit.smallest_theta(
        1000, 128, steps_per_decade=1000
    )
    assert quick.err == ""
    monkeypatch.setattr(theta, "monotonic", itertools.count().__next__)
    slow = run("theta config.json --context 1000 --json")
    assert slow.out == quick.out
    assert slow.err.startswith("context 1,000: theta 100.2, trial 2 of 10001\n")


def test_theta_is_printed_without_rounding(run):
    text = run("theta --context 4096 --steps-per-decade 100").out
    assert float(text.split()[-1]) == ropekit.smallest_theta(4096, 128)
    assert text.startswith("Grid: 100 steps a decade, from 100 to 1e+12.")


def test_theta_matches_the_table_of_men_et_al(run):
    rows = strict_json(run("theta --context 1024 8192 65536 --json").out)["rows"]
    assert [float(f"{row['theta']:.2g}") for row in rows] == [4.3e3, 8.4e4, 2.1e6]


def test_theta_says_when_none_will_do(run):
    assert "none up to 200" in run("theta --context 1e5 --highest 200", status=1).err


@pytest.mark.parametrize(
    ("figure", "magic"),
    [
        ("overview --positions 16 -o a.png", b"\x89PNG"),
        ("scores --keys 16 --random 1 --causal -o a.svg", b"<?xml"),
        ("decay config.json --theta 1e4 --keys 64 --bound -o a.pdf", b"%PDF"),
        ("error --max-position 100 -o a.PNG", b"\x89PNG"),
    ],
)
def test_plot_writes_the_format_that_the_name_asks_for(run, figure, magic):
    assert Path(strict_json(run(f"plot {figure} --json").out)["output"]).read_bytes().startswith(magic)


def test_plot_scores_names_each_theta_that_it_overlays(run):
    run("plot scores --theta 1e4 5e5 --keys 16 -o a.svg")
    assert all(label in Path("a.svg").read_text() for label in ("theta 10,000", "theta 500,000"))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("", "command"),
        ("inspect absent.json", "absent.json"),
        ("inspect broken.json", "broken: "),
        ("inspect --theta 0", "theta"),
        ("inspect --theta nan", "theta"),
        ("inspect --head-dim 7", "head_dim"),
        ("inspect --head-dim 1e999999999", "whole number"),
        ("inspect config.json --head-dim 64", "--head-dim does not apply"),
        ("inspect --layer-type full_attention", "needs a config"),
        ("inspect --scaling [1]", "JSON object"),
        ("""inspect --scaling '{"rope_type": "wobbly"}'""", "wobbly"),
        ("""inspect --theta 5 --scaling '{"rope_theta": 7}'""", "rope_theta"),
        ("inspect --with-theta 1e6", "--with-theta needs a config"),
        ("verify --with-scaling {}", "--with-scaling needs a config"),
        ("inspect config.json --scaling {}", "--with-scaling"),
        ("inspect config.json --with-theta 0", "theta"),
        ("inspect config.json --with-theta 1e6 nan", "theta"),
        ("""decay config.json --with-scaling '{"rope_type": "wobbly"}'""", "wobbly"),
        ("decay --independent", "--random"),
        ("decay --random 1 --independent --keys 1e9", "in memory"),
        ("decay --random 1 --independent --keys -1", "--keys"),
        ("decay --keys 1.5", "whole number"),
        ("decay --keys -1", "num_keys"),
        ("decay --keys 1e9 --scores", "rows"),
        ("decay --bucket-size 0", "bucket_size"),
        ("decay --csv --json", "not allowed"),
        ("decay --q broken.json", "go together"),
        ("decay --q broken.json --k broken.json", "--pairing"),
        ("decay config.json --q broken.json --k broken.json", "not a .npy"),
        ("theta --context 1e9 0", "--context"),
        ("plot decay -o a.txt", ".png"),
        ("plot decay --keys 0 -o a.png", "num_keys"),
        ("plot overview --theta 1e4 1e5 -o a.png", "one rotation"),
        ("plot error -o absent/a.png --max-position 2", "absent"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(run, folder, line, reason):
    Path("broken.json").write_text("{\n")
    before = set(folder.iterdir())
    captured = run(line, status=2)
    assert (captured.out, captured.err.count("\n")) == ("", 1)
    assert reason in captured.err
    assert set(folder.iterdir()) == before


def test_plot_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "pip install matplotlib" in run("plot overview -o a.png", status=2).err


def test_the_installed_command_ends_quietly_when_its_reader_leaves():
    command = [Path(sysconfig.get_path("scripts")) / "ropekit", "decay", "--scores", "--csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"model,key,distance,score\n"
        process.stdout.close()
        assert process.stderr.read() == b""


def test_a_query_that_sees_no_key_has_no_buckets(run):
    line = "decay --keys 4 --query=-100000000 --causal --bucket-size 1 --json"
    assert strict_json(run(line).out)["rows"] == []
    assert "hides every key" in run("plot decay --query=-3 --causal --bound -o decay.png", 2).err


def test_a_zero_is_refused_in_words_that_suit_a_shell(run):
    assert "theta cannot be 0.0; leave it out" in run("inspect --theta 0", 2).err
