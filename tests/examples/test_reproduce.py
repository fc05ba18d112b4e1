"""experiments/reproduce.py: its judgements on known paths, its page on made-up outcomes, and a short real run."""

import dataclasses
import importlib
import sys

import numpy as np
import pytest
from project import ROOT

import dynamold as dm

SEEDS = range(32)


@pytest.fixture(scope="module")
def script():
    folder = str(ROOT / "experiments")
    sys.path.insert(0, folder)
    yield importlib.import_module("reproduce")
    sys.path.remove(folder)


def outcome(script, solved, epoch=1500):
    """The first `solved` seeds pass at `epoch`, and every other seed holds."""
    paths = np.zeros((4, 5))
    details = {
        **{"dodged": 32 - solved, "radius": 2, "period": 6, "kept": 3, "loss": 1, "losses": np.ones(5)},
        **{"asked": np.ones(3) / 3, "basins": np.ones((solved, 3)) / 3, "agreement": np.ones(solved)},
        **{"t": np.arange(5), "output": paths, "paths": paths},
    }
    return script.Outcome(np.where(np.arange(32) < solved, epoch, np.nan), np.arange(32) % 2 == 0, 0.5, details)


def page(script, solved, epoch=1500):
    return script.page({key: outcome(script, solved, epoch) for key in script.CASES}, SEEDS, "## Last", 1, 2)


def line(text, start):
    return next(row for row in text.splitlines() if row.startswith(start))


def test_the_pages_figures_and_verdicts_follow_the_outcomes(script):
    good, slow, bad = page(script, 30), page(script, 30, epoch=5000), page(script, 0)
    claim = "| Nodes toward targets: solves XOR"
    assert line(good, claim).endswith("| 30 of 32 solved, median epoch 1500 | Reproduces |")
    assert line(slow, claim).endswith("median epoch 5000 | **Does not reproduce** |")
    assert line(bad, claim).endswith("| 0 of 32 solved | **Does not reproduce** |")
    assert "| Flip-flop | 30 | 1500 | 0.50 | 15 |" in good
    assert "| Flip-flop | 0 | – | 0.50 | 0 |" in bad
    assert "None fell short" in good
    assert "**Flip-flop fell short**, with 0 where 24 of 32 are required." in bad
    assert "None fell short" not in bad
    assert "nan" not in bad
    assert good.endswith("## Last\n")


def test_the_required_share_scales_with_the_seeds(script):
    case = script.CASES["limit-cycle"]
    assert [case.falls_short(outcome(script, solved)) for solved in (27, 28)] == [True, False]
    few = [script.Outcome(np.array([1] * solved + [np.nan] * (8 - solved)), np.ones(8, bool), 0) for solved in (6, 7)]
    assert [case.falls_short(each) for each in few] == [True, False]


def test_a_quick_run_trains_and_leaves_the_page_alone(script, tmp_path, capsys):
    assert script.main(["--only", "limit-cycle", "--seeds", "1"], docs=tmp_path) == 0
    assert "1 of 1 solved,   1 hold" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []


def test_falling_short_is_an_error(script, tmp_path, capsys, monkeypatch):
    failing = dataclasses.replace(script.CASES["flip-flop"], run=lambda seeds: outcome(script, 23))
    monkeypatch.setitem(script.CASES, "flip-flop", failing)
    assert script.main(["--only", "flip-flop"], docs=tmp_path) == 1
    assert "Flip-flop: 23 of 32 solved, below the required 24" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("arguments", [["--seeds", "0"], ["--only", "nothing"], ["--first-seed", "-1"]])
def test_bad_options_are_refused(script, arguments):
    with pytest.raises(SystemExit, match="2"):
        script.main(arguments)


def test_solved_and_held_agree_with_a_plain_simulation(script, xor_model, xor_trials):
    found, fits = script.shared.until_goal(xor_model, "y", xor_trials, dm.DeltaBarDelta(), 150, range(12))
    target = xor_trials.data["target"][:, 0]
    longer = dm.Trials(dt=0.25, samples=200, data={"x": xor_trials.data["x"][:, 0]})
    right = np.array([(abs(xor_model.simulate(fit.params, longer).a["y"] - target[:, None]) < 0.1) for fit in fits])
    solved = np.isfinite(found.epochs)
    assert 0 < found.solved < 12
    assert right[solved, :, 39].all()
    assert found.held == (solved & right[:, :, -1].all(axis=(1, 2))).sum()


def test_a_dodge_leaves_on_one_side_on_every_trial_and_returns(script):
    dodges, t = script.xor_study.dodges, np.linspace(0, 10, 40)
    dart = np.tile(-3 * t * np.exp(-t), (4, 1))
    assert dodges(dart)
    assert dodges(1 - dart)
    assert not dodges(np.vstack([dart[:2], 1 - dart[2:]]))
    assert not dodges(np.tile(-t, (4, 1)))
    assert not dodges(dart / 100)


def test_radius_and_period_of_a_circle_and_of_a_point(script):
    angle = 2 * np.pi * np.arange(600) * 0.1 / 5
    paths = np.stack([3 * np.column_stack([np.cos(angle), np.sin(angle)]), np.ones((600, 2))])
    radius, period = script.dynamics_study.radius_and_period(paths, 0.1)
    np.testing.assert_allclose([radius, period], [[3, np.sqrt(2)], [5, np.inf]])


def test_longer_slots_keep_their_pulses_and_targets(script):
    task = script.shared.example("flip_flop")
    stream = task.trials(np.random.default_rng(0), streams=1, slots=6)
    slow = script.dynamics_study.with_longer_slots(stream, task.SLOT)
    pulses, longer = (trials.data["x"].reshape(6, -1, 2) for trials in (stream, slow))
    np.testing.assert_array_equal(longer, np.pad(pulses, [(0, 0), (0, 4 * task.SLOT), (0, 0)]))
    ends = [trials.data["target"].reshape(6, -1, 2)[:, -1] for trials in (stream, slow)]
    np.testing.assert_array_equal(*ends)
