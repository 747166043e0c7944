from dataclasses import replace
from types import SimpleNamespace

import pytest

import ropekit
from bench.compare import contest, table, timing
from bench.compare.roster import CONTENDERS, ROPEKIT, ROPEKIT_SEPARATE, Contender
from bench.compare.workload import THETA, Case, Prepared, Workload

CASE = Case("cpu", "split_half", "f32", 16)


def other_pairing(work: Workload) -> Prepared:
    rope = ropekit.Rope(128, pairing="interleaved", theta=THETA)
    return Prepared(lambda: rope.apply_(*work.inputs, work.positions), work.inputs)


def forgets_k(work: Workload) -> Prepared:
    rope = ropekit.Rope(128, pairing="split_half", theta=THETA)
    return Prepared(lambda: rope.apply_(work.inputs[0], None, work.positions), work.inputs)


def writes_nothing(work: Workload) -> Prepared:
    return Prepared(lambda: None, work.spares)


def named(name: str) -> Contender:
    return next(contender for contender in CONTENDERS if contender.name == name)


@pytest.mark.parametrize("prepare", [other_pairing, forgets_k, writes_nothing])
def test_a_wrong_result_is_reported_and_not_timed(prepare):
    # The honest one goes first, and leaves the right answer in the shared outputs.
    contenders = [named("PyTorch, rotate-half"), replace(ROPEKIT, name="wrong", prepare=prepare)]
    results = contest.run(contenders, [CASE], turns=2)
    assert list(results.timings[CASE]) == ["ceiling", "PyTorch, rotate-half"]
    assert "Failed, and not timed: wrong (split_half, f32, 16 tokens): WrongResultError" in table.markdown(
        results, contenders
    )


def test_an_absent_library_is_listed_as_missing():
    contenders = [ROPEKIT, replace(ROPEKIT, name="absent", library="no_such_library")]
    results = contest.run(contenders, [CASE], turns=2)
    assert results.failures == []
    assert "Missing: absent." in table.markdown(results, contenders)


def test_far_errors_tell_exact_angles_from_f32_ones():
    results = contest.run([ROPEKIT, named("PyTorch, rotate-half")], [CASE], turns=2)
    assert max(results.errors["ropekit", "f32"]) < 1e-6
    assert results.errors["PyTorch, rotate-half", "f32"][-1] > 1e-2
    assert list(results.errors_with_exact_table) == [("PyTorch, rotate-half", "f32")]
    assert max(results.errors_with_exact_table["PyTorch, rotate-half", "f32"]) < 1e-6


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_both_kinds_of_call_pass_the_check(dtype):
    contenders = [ROPEKIT, ROPEKIT_SEPARATE, named("PyTorch, complex"), named("PyTorch, complex, separate")]
    case = replace(CASE, pairing="interleaved", dtype=dtype)
    assert contest.run(contenders, [case], turns=2).failures == []
    for contender in contenders:
        work = Workload(case)
        contender.prepare(work).call()
        assert work.inputs[0].equal(work.originals[0]) != contender.in_place


def test_the_summary_sets_each_kind_of_call_against_the_fastest_of_its_kind():
    medians = {"ceiling": 8, "ropekit": 10, "ropekit, separate": 20, "ONNX Runtime": 30, "torch.compile": 25}
    with_in_place_peers = medians | {"ggml": 50, "ONNX Runtime, aliased": 40}
    results = contest.Results(
        {
            case: {name: timing.Timing(median, 0) for name, median in found.items()}
            for case, found in [(CASE, with_in_place_peers), (replace(CASE, dtype="bf16"), medians)]
        }
    )
    rows = table.markdown(results, [c for c in CONTENDERS if not (c.fused or c.fp8)]).splitlines()[4:6]
    rest = "1.25 (torch.compile) | 2.50 (torch.compile) | 1.25 |"
    assert rows == [
        f"| split_half | f32, 16 tokens | 4.00 (ONNX Runtime, aliased) | {rest}",
        f"| split_half | bf16, 16 tokens | no peer | {rest}",
    ]


def test_a_brief_report_has_the_summary_and_one_form_of_each_library():
    ours = [c for c in CONTENDERS if c.name in ("ropekit", "ropekit, separate")]
    results = contest.run(ours, [CASE], 2)
    full, brief = (table.markdown(results, ours, brief) for brief in (False, True))
    assert brief.splitlines()[:5] == full.splitlines()[:5]
    assert "| ropekit | its own |" in brief
    for detail in ("microseconds", "| ropekit, separate | its own |"):
        assert detail in full
        assert detail not in brief


def test_the_ceiling_is_the_fastest_pass(monkeypatch):
    """Each of these passes gives its own time, in place of the clock."""
    native = SimpleNamespace(count_passes=lambda: 3, run_pass=lambda index, *memory: [5.0, 2.0, 3.0][index])
    monkeypatch.setattr(
        timing, "trial_of", lambda work, call: lambda: x if isinstance(x := call(), float) else 9.0
    )
    assert contest.run([], [CASE], turns=2, native=native).timings[CASE] == {"ceiling": timing.Timing(2.0, 0)}


def test_a_peer_sits_out_a_head_size_that_it_does_not_offer():
    contenders = [ROPEKIT, replace(ROPEKIT, name="narrow", head_dims=(128,))]
    cases = [CASE, replace(CASE, head_dim=80, tokens=8)]
    results = contest.run(contenders, cases, turns=2)
    assert results.failures == []
    assert ["narrow" in results.timings[case] for case in cases] == [True, False]


def test_only_ropekits_own_failure_fails_the_run():
    wrong = replace(ROPEKIT, prepare=other_pairing)
    assert not contest.run([ROPEKIT, replace(wrong, name="peer")], [CASE], turns=2).ropekit_failed
    assert contest.run([wrong], [CASE], turns=2).ropekit_failed


def test_the_fused_step_is_checked_down_to_its_cache():
    ours = next(c for c in CONTENDERS if c.fused and c.library == "ropekit")

    def loses_v(work: Workload) -> Prepared:
        prepared = ours.prepare(work)
        return Prepared(lambda: (prepared.call(), work.fused.v_cache.zero_()), prepared.outputs)

    case = replace(CASE, dtype="bf16", tokens=40, fused=True)
    results = contest.run([ours, ROPEKIT, replace(ours, name="lossy", prepare=loses_v)], [case], turns=2)
    assert list(results.timings[case]) == ["ceiling", "ropekit"]
    assert ["does not hold V" in failure for failure in results.failures] == [True]


@pytest.mark.parametrize("fused", [False, True])
def test_fp8_outputs_are_checked_with_their_scale(fused):
    ours = next(c for c in CONTENDERS if c.fp8 and c.fused == fused and c.library == "ropekit")

    def doubles_k(work: Workload) -> Prepared:
        prepared = ours.prepare(work)
        return Prepared(lambda: (work.inputs[1].mul_(2), prepared.call()), prepared.outputs)

    case = replace(CASE, dtype="bf16", tokens=40, fused=fused, fp8=True)
    results = contest.run([ours, replace(ours, name="wrong", prepare=doubles_k)], [case], turns=2)
    assert list(results.timings[case]) == ["ceiling", "ropekit"]
    assert ["WrongResultError" in failure for failure in results.failures] == [True]


def test_a_gpu_case_is_also_timed_warm_only_if_it_fits_the_cache():
    def colds(tokens):
        return [
            case.cold for case in timing.cache_states(Case("cuda", "split_half", "bf16", tokens), 50 << 20)
        ]

    assert colds(2048) == [False, True]
    assert colds(8192) == [True]
