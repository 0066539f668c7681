"""`matchbench history`, on made-up results."""

import weakref

from bench.analysis.history import History
from bench.report import history_page
from bench.report.words import history as history_words
from bench.store.folder import Folder
from bench.store.records import Finding
from tests.support.helpers import made_result, made_run, matchbench, rows
from tests.support.nights import amend, edit, night


def test_a_step_is_placed_and_explained(tmp_path):
    for day in range(1, 9):
        night(tmp_path / "results", day, *(0.0125, "1.9.1") * (day >= 5))
    done = matchbench("history", cwd=tmp_path)
    assert done.returncode == 0 and "8 results, 1 change." in done.stdout
    table = rows(tmp_path / "results/history.csv")
    (step,) = [row for row in table if row["began"]]
    assert (len(table), step["result"], step["variant"]) == (16, "r94", "static")
    assert "(-20%)" in step["began"] and step["environment_changes"] == "mxnet: 1.9.0 \u2192 1.9.1"


def test_a_changed_definition_breaks_the_trend_and_is_no_step(tmp_path):
    for day in range(1, 5):
        night(tmp_path, day, 0.01 if day < 3 else 0.02, batch_size=8 if day < 3 else 16)
    history = History(tmp_path)
    assert {(event.what, event.result.path.name) for event in history.events} == {("definition", "r96")}
    history_page.write(history)
    assert '"y":[1.0,1.0,null,1.0,1.0]' in (tmp_path / "index.html").read_text()


def test_the_start_of_a_fault_is_a_change(tmp_path):
    night(tmp_path, 1), night(tmp_path, 2, fields={"status": "crashed"})
    assert [event.change.key for event in History(tmp_path).having("regression")] == [("mlp", "static", "failures")]


def test_foreign_things_are_ignored_and_damage_is_named(tmp_path):
    sound, broken, undated, torn = (night(tmp_path, day) for day in range(1, 5))
    (broken / "manifest.json").write_text("{")
    edit(undated, created="yesterday")
    next(torn.glob("matches/*")).write_text("")
    (tmp_path / "latest").symlink_to(sound.name)
    (tmp_path / "alias").symlink_to(sound.name)
    (tmp_path / "app").mkdir()
    (tmp_path / "app/manifest.json").write_text("{}")
    history = History(tmp_path)
    assert [result.path for result in history.results] == [sound, torn]
    assert all(
        str(path) in said for path, said in zip([torn, undated, broken], history_words.warnings(history), strict=True)
    )


def test_one_result_is_held_at_a_time(tmp_path, monkeypatch):
    for day in range(1, 4):
        night(tmp_path, day)
    held, read = [], Folder.read

    def watched(folder):
        assert not any(match() for match in held)
        stored = read(folder)
        held.append(weakref.ref(stored.matches[0]))
        return stored

    monkeypatch.setattr(Folder, "read", watched)
    assert len(History(tmp_path).results) == 3


def test_a_root_without_results_exits_2(tmp_path):
    result = night(tmp_path / "full", 1)
    for root, said in [(tmp_path / "absent", "no such folder"), (tmp_path, "no result"), (result, "one result")]:
        done = matchbench("history", root)
        assert done.returncode == 2 and said in done.stderr


def said(root):
    history = History(root)
    return [history_words.headline(history), *map(str, history_words.tally(history)), *history_words.remarks(history)]


def test_a_fall_that_cannot_be_judged_is_inconclusive(tmp_path):
    night(tmp_path, 1), night(tmp_path, 2)
    assert said(tmp_path) == [
        "No regression found.",
        "Regressed: nothing.",
        "Inconclusive: nothing.",
        "Never compared: nothing.",
    ]
    seconds = iter([0.007, 0.02, 0.008, 0.018, 0.011])

    def runs(plan):
        return [made_run("imperative", 0.02), made_run("static", next(seconds))]

    noisy = amend(made_result(tmp_path / "noisy", runs, variants=["imperative", "static"]), health_checked=True)
    edit(noisy, created="2026-01-03T02:00:00+00:00")
    assert said(tmp_path)[1:3] == ["Regressed: nothing.", "Inconclusive: static in mlp."]


def test_only_a_change_for_the_worse_is_a_regression(tmp_path):
    night(tmp_path, 1, 0.02, fields={"status": "crashed"}), night(tmp_path, 2, 0.02), night(tmp_path, 3)
    assert said(tmp_path)[0].startswith("No regression found")
    assert said(tmp_path)[-1] == "The reference variant may have slowed in mlp."
    night(tmp_path, 4, 0.02)
    assert said(tmp_path)[:2] == ["1 regression found; 1 began at the latest result.", "Regressed: static in mlp."]


def test_what_the_latest_result_lacks_was_never_compared(tmp_path):
    def make(day, **keys):
        made = made_result(tmp_path / str(day), lambda plan: [made_run("static")], variants=["static"], **keys)
        edit(made, created=f"2026-01-0{day}T02:00:00+00:00", suite="nightly")
        return made

    make(1, workload=[{"name": "kept"}, {"name": "gone"}])
    next(make(2, workload=[{"name": "kept"}]).glob("matches/*")).unlink()
    assert said(tmp_path)[3] == "Never compared: some seeds of kept and gone."


def test_a_health_finding_is_said(tmp_path):
    night(tmp_path, 1, findings=lambda plan: [Finding(variant="static", cause="dead_units", message="All are at 0.")])
    assert said(tmp_path)[-1] == "The model itself has a fault in mlp."


def outcomes(root):
    history_page.write(History(root))
    return [row["outcome"] for row in rows(root / "history.csv") if row["variant"] == "static"]


def test_more_non_finite_runs_and_a_higher_loss_are_regressions(tmp_path):
    for day, (bad_seeds, loss) in enumerate([(1, 0.5), (1, 0.8), (5, 0.8)], 1):

        def runs(plan, bad_seeds=bad_seeds, loss=loss):
            bad = {"status": "nonfinite", "first_bad_step": 1} if plan.key[1] < bad_seeds else {}
            return [made_run("imperative"), made_run("static", losses=[1, loss], **bad)]

        made = made_result(tmp_path / str(day), runs, variants=["imperative", "static"])
        edit(made, created=f"2026-01-0{day}T02:00:00+00:00")
    assert [event.change.measure for event in History(tmp_path).having("regression")] == ["NaN incidence", "final loss"]
    assert outcomes(tmp_path) == ["", "regression", "regression"]


def test_a_fall_too_small_for_two_results_is_found_over_several(tmp_path):
    for day in range(1, 10):
        night(tmp_path, day, 0.01 if day < 6 else 0.01075)
    assert outcomes(tmp_path) == ["", *["unchanged"] * 4, "inconclusive", *["unchanged"] * 3]
    history = History(tmp_path)
    (event,) = history.events
    assert (event.result.path.name, event.change.outcome, event.change.span[:2]) == ("r93", "regression", (5, 4))
    assert history_words.look(history) == "bad"


def test_a_latest_result_that_cannot_be_compared_is_not_called_free_of_regressions(tmp_path):
    for day, steps in enumerate([200, 200, 100], 1):
        night(tmp_path, day, steps=steps)
    assert said(tmp_path)[0] == "Nothing in the latest result could be compared with the one before."
