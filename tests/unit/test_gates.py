"""`--fail-on`, on made-up results."""

import math
import random

import pytest
import typer

import bench
from bench.analysis.checks import Check
from bench.cli.gate import CONDITIONS, Gate
from bench.report.derived import rebuild
from bench.report.words import checks
from bench.store.reasons import Reason, Why
from bench.store.records import Finding
from tests.support.helpers import made_result, made_run, matchbench, rows

OLD_AND_NEW = {"variants": ["old", "new"], "variant": {"old": {"model": "convnet"}, "new": {}}}
UNSUPPORTED = {"status": "unsupported", "agreement": "unchecked", "error": "no graph", "turns": 0, "losses": []}


def result(path, new=lambda seed: {}, old=lambda seed: {}, seeds=5):
    rng = random.Random(0)

    def runs(plan):
        first = made_run("old", noise=0.02, rng=rng, agreement="baseline", **old(plan.seed))
        return [first, made_run("new", noise=0.02, rng=rng, **new(plan.seed))]

    return made_result(path, runs, seeds=seeds, **OLD_AND_NEW)


def status(path, fail_on="", is_check=False):
    gate = Gate.parse(fail_on, is_check=is_check)
    try:
        gate.enforce(rebuild(path, gate.checks))
    except typer.Exit as stop:
        return stop.exit_code
    return 0


def ending_at(*losses, **fields):
    return lambda seed: {"losses": [2.0] * 18 + [losses[seed]] * 2, **fields}


@pytest.mark.parametrize("why", Why)
def test_every_reason_has_its_words(why):
    assert checks.because(Reason(why=why, detail="x", step=1)).startswith("because ")


def test_every_check_can_be_asked_about():
    assert {check for checks in CONDITIONS.values() for check in checks} == set(Check)


@pytest.mark.parametrize(
    ("seconds", "seeds", "flags", "status"),
    [(0.011, 5, [], 1), (0.0103, 5, [], 0), (0.0103, 5, ["--threshold", "1"], 1), (0.008, 5, [], 0), (0.02, 1, [], 3)],
)
def test_only_a_clear_slowdown_past_the_threshold_fails(tmp_path, seconds, seeds, flags, status):
    done = matchbench(
        "resume", result(tmp_path, lambda seed: {"seconds": seconds}, seeds=seeds), "--fail-on", "slower", *flags
    )
    assert done.returncode == status
    assert {0: "", 1: "Gate failed (slower): mlp: new", 3: "cannot judge new in mlp"}[status] in done.stderr
    # The result remembers what was asked, so the table and the Python interface say what the gate said.
    outcome = {0: "passed", 1: "failed", 3: "unknown"}[status]
    assert [row["outcome"] for row in rows(tmp_path / "checks.csv") if row["check"] == "speed"] == [outcome]
    assert list(bench.load(tmp_path).checks.query("check == 'speed'").outcome) == [outcome]


def test_a_slower_loader_is_slower_although_the_training_is_faster(tmp_path):
    result(tmp_path, lambda seed: {"seconds": 0.005, "data_wait": 0.9}, lambda seed: {"data_wait": 0.2})
    (assessment,) = bench.load(tmp_path).assessments
    ((variant, found),) = assessment.worsenings
    assert (variant.name, found.change.ratio.value) == ("new", pytest.approx(4, rel=0.02))
    assert (assessment.recommended.name, assessment.standing, status(tmp_path, "slower")) == ("old", "caution", 1)


@pytest.mark.parametrize(
    ("seconds", "expected"), [([0.005, 0.02, 0.01], 3), ([0.0104, 0.0125, 0.0101], 3), ([0.0097, 0.0103, 0.01], 0)]
)
def test_a_speed_that_noise_hides_does_not_pass(tmp_path, seconds, expected):
    assert status(result(tmp_path, lambda seed: {"seconds": seconds[seed]}, seeds=3), "slower") == expected


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (ending_at(0.1, 0.2, 0.3), ending_at(0.13, 0.25, 0.38), 1),
        (ending_at(0.1, 0.2, 0.3), ending_at(1300, 50, 3000), 1),
        (ending_at(-3, -3.1, -2.9), ending_at(-2, -2.2, -2), 1),
        (ending_at(0.1, 0.2, 0.3, val_accuracy=0.9), ending_at(0.1, 0.2, 0.3, val_accuracy=0.85), 1),
        (ending_at(0.1, 0.2, 0.3, val_loss=0.3), ending_at(0.1, 0.2, 0.3, val_loss=math.nan), 1),
        (ending_at(0.1, 0.2, 0.3), ending_at(0.1, 0.2, math.nan, status="nonfinite", first_bad_step=9), 1),
        (ending_at(0.1, 0.2, 0.3), ending_at(0.101, 0.204, 0.301), 0),
        (ending_at(0.1, 0.2, 0.3), ending_at(0.05, 0.12, 0.2), 0),
        (ending_at(1e-6, 1e-6, 1e-6), ending_at(3e-6, 3e-6, 3e-6), 0),
        (ending_at(0.1, 0.2, 0.3), ending_at(0.3, 0.1, 0.3), 3),
        (ending_at(0.1, 0.2, 0.3), lambda seed: {"losses": [0.04] * 18 + [0.03] * 2}, 3),
        (ending_at(0.1, 0.2, 0.3), lambda seed: ending_at(0.1, 0.2, 0.3, status="ok" if seed else "error")(seed), 3),
        (ending_at(0.1, 0.2, 0.3), ending_at(0.1, 0.2, 0.3, loss_is_known=False), 3),
    ],
)
def test_worse_judges_the_final_loss_and_the_validation_score(tmp_path, old, new, expected):
    assert status(result(tmp_path, new, old, seeds=3), "worse") == expected


@pytest.mark.parametrize(("last", "expected"), [(0.1, 0), (0.09, 3)])
def test_one_seed_shows_that_nothing_is_worse_only_if_the_losses_are_equal(tmp_path, last, expected):
    assert status(result(tmp_path, ending_at(last), ending_at(0.1), seeds=1), "worse") == expected


@pytest.mark.parametrize(
    ("phase", "accuracy", "expected"), [("update", None, 0), ("loss", None, 3), ("loss", 0.9, 0), ("loss", 0.5, 1)]
)
def test_a_changed_loss_is_judged_by_the_accuracy_alone(tmp_path, phase, accuracy, expected):
    def runs(plan):
        old = made_run("old", agreement="baseline", val_accuracy=accuracy and 0.9)
        return [old, made_run("new", agreement="differs", losses=[1.0] * 18 + [0.4] * 2, val_accuracy=accuracy)]

    finding = Finding(variant="new", cause="different_model", phase=phase, message="m", wrong=True)
    made_result(tmp_path, runs, lambda plan: [finding], **OLD_AND_NEW)
    assert (status(tmp_path, "worse"), list(bench.load(tmp_path).summary.state)) == (expected, ["sound", "different"])
    assert ("DIFFERENT" in (tmp_path / "summary.md").read_text()) == bool(expected)


@pytest.mark.parametrize(("last", "expected"), [(0.0, 3), (0.48, 0), (0.9, 1)])
def test_a_much_lower_loss_on_other_data_shows_nothing(tmp_path, last, expected):
    def runs(plan):
        return [
            made_run("old", agreement="baseline"),
            made_run("new", agreement="differs", losses=[1.0] * 18 + [last] * 2),
        ]

    finding = Finding(variant="new", cause="different_training", phase="input", message="m", wrong=True)
    assert status(made_result(tmp_path, runs, lambda plan: [finding], **OLD_AND_NEW), "worse") == expected


def test_a_crash_in_one_seed_is_not_outweighed_by_the_speed_of_the_others(tmp_path):
    assert status(result(tmp_path, lambda seed: {} if seed else {"status": "crashed"}), "slower") == 3


def test_a_variant_that_learns_less_is_not_recommended_however_fast(tmp_path):
    verdict = bench.load(result(tmp_path, ending_at(*[0.8] * 5, seconds=0.005), ending_at(*[0.1] * 5))).verdicts["mlp"]
    assert (verdict.recommended, verdict.standing) == ("old", "caution")


@pytest.mark.parametrize(
    ("fields", "statuses"),
    [
        (UNSUPPORTED, {"failed": 3, "nonfinite": 3, "differs": 3, "findings": 3, "slower": 3, "worse": 3}),
        (UNSUPPORTED | {"status": "error"}, {"failed": 1, "nonfinite": 3, "differs": 3, "slower": 3, "worse": 3}),
        ({"agreement": "unchecked"}, {"failed": 0, "nonfinite": 0, "differs": 3, "findings": 3, "unhealthy": 0}),
        ({"not_audited": Reason(why="losses_part", step=3)}, {"differs": 3}),
        ({"not_audited": Reason(why="todays_file", detail="a.py")}, {"differs": 3, "slower": 3, "worse": 3}),
        ({"loss_is_known": False}, {"failed": 0, "nonfinite": 3, "differs": 0, "findings": 3}),
        ({"turns": 0}, {"differs": 0, "slower": 3}),
    ],
)
def test_what_is_unknown_stops_only_the_gates_that_ask_about_it(tmp_path, fields, statuses):
    result(tmp_path, lambda seed: fields, seeds=2)
    assert {condition: status(tmp_path, condition) for condition in statuses} == statuses


@pytest.mark.parametrize(
    ("keys", "fields", "expected"),
    [
        ({}, {}, 0),
        ({"variants": ["imperative", "symbolic"]}, {}, 3),
        ({"variants": ["imperative", "symbolic"]}, {"repeats_another": True}, 0),
    ],
)
def test_an_unsupported_variant_is_missed_only_if_it_was_asked_for(tmp_path, keys, fields, expected):
    def runs(plan):
        special = {"imperative": {"agreement": "baseline"}, "symbolic": UNSUPPORTED | fields}
        return [made_run(name, **special.get(name, {})) for name in plan.variants]

    assert status(made_result(tmp_path, runs, seeds=1, **keys), is_check=True) == expected


def test_check_does_not_ask_about_what_was_switched_off_but_a_gate_does(tmp_path):
    result(tmp_path, lambda seed: {"agreement": "unchecked", "not_audited": Reason(why="switched_off")})
    assert (status(tmp_path, is_check=True), status(tmp_path, "differs", is_check=True)) == (0, 3)
    assert bench.load(tmp_path).verdicts["mlp"].standing == "unchecked"


def test_new_code_is_not_sound_if_the_old_did_not_run(tmp_path):
    def runs(plan):
        return [made_run("old", **UNSUPPORTED | {"status": "error"}), made_run("new", agreement="baseline")]

    made_result(tmp_path, runs, **OLD_AND_NEW)
    assert (status(tmp_path, "differs"), list(bench.load(tmp_path).summary.state)) == (3, ["faulty", "unchecked"])


def test_a_single_variant_has_no_agreement_to_be_unknown(tmp_path):
    made_result(tmp_path, lambda plan: [made_run("static", agreement="baseline")], variants=["static"])
    assert status(tmp_path, ",".join(CONDITIONS), is_check=True) == 0
    assert [row["check"] for row in rows(tmp_path / "checks.csv")] == ["completion", "finite", "health"]


def test_a_secret_in_a_reason_is_masked(tmp_path):
    reason = Reason(why="limit", detail="no answer from https://me:hunter2secret@example.com/x")
    rebuild(result(tmp_path, lambda seed: {"not_audited": reason}))
    assert "example.com" in (tmp_path / "checks.csv").read_text()
    assert not [file for file in tmp_path.rglob("*.*") if b"hunter2secret" in file.read_bytes()]


def test_a_users_own_checks_csv_in_an_older_result_is_not_replaced(tmp_path):
    (result(tmp_path) / "checks.csv").write_text("mine\n")
    with pytest.raises(bench.UserError, match="was not written by matchbench"):
        rebuild(tmp_path)
    assert (tmp_path / "checks.csv").read_text() == "mine\n"


def test_the_summary_has_the_verdict_and_keeps_text_as_text(tmp_path):
    rebuild(result(tmp_path, lambda seed: {"seconds": 0.005, "note": "see <b>@someone</b>"}))
    text = (tmp_path / "summary.md").read_text()
    assert "**Use new:** 1.99x" in text and "| old | 3," in text
    assert "<b>" not in text and "@someone" not in text
