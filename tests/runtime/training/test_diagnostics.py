"""Data and training that look fine and are not. Any DynamoldWarning that a test does not expect is an error."""

import numpy as np
import pytest

import dynamold as dm

TIMES = np.linspace(0, 10, 50)
DECAY = dm.Trials(times=TIMES, data={"target": np.exp(-TIMES / 5)[None, :, None]})
BLANK = DECAY.replace(data={"target": np.full((1, 50, 1), np.nan)})
RECORDING = np.ones((50, 3))


def warns(message):
    return pytest.warns(dm.DynamoldWarning, match=message)


@pytest.fixture(scope="module")
def model():
    net = dm.Network("membrane")
    y = net.units("y", 1)
    y.dynamics, y.start = -y.a * 1e-12 / net.parameter("C", 2e-12), 1
    net.error, net.goal = dm.errors.position(y, y.data("target")), abs(y.a - y.data("target")) < 0.01
    return net.compile("euler")


def gently(model, trials, **settings):
    return dm.train(model, trials, dm.SGD(1e-22), 20, **settings)


@pytest.mark.parametrize(
    "arguments",
    [
        {"dt": 0.1, "data": {"x": RECORDING[None], "target": RECORDING}},
        {"times": TIMES, "data": {"x": RECORDING, "target": RECORDING}},
        {"dt": 0.1, "samples": 50, "clamp": {"target": RECORDING}, "start": {"h": [[0]]}},
    ],
)
def test_one_recording_taken_for_many_trials(arguments):
    with pytest.raises(dm.DataError, match=r"shape \(50, 3\).*50 trials.*array\[None\]"):
        dm.Trials(**arguments)
    assert len(dm.Trials(**arguments, count=50)[:].replace(end=None)) == 50


@pytest.mark.parametrize(
    "evidence",
    [{"count": 50}, {"lengths": [50] * 50}, {"start": {"h": RECORDING}}, {"clamp": {"h": np.ones((50, 50, 1))}}],
)
def test_many_constant_trials_that_are_meant(evidence):
    assert dm.Trials(times=TIMES, data={"target": RECORDING}, **evidence).count == 50


@pytest.mark.parametrize("until", [0.01, "goal", lambda fit: fit.losses[-1] < 0.01])
@pytest.mark.parametrize("trials", [BLANK, lambda rng: BLANK])
def test_no_target_meets_no_criterion(model, trials, until):
    with warns("every value of the target 'target' is NaN.*until= is ignored"):
        fits = [gently(model, trials, until=until)]
        fits += dm.train_many(model, trials, dm.SGD(0), 20, seeds=[0, 1], until=until)
    assert [(fit.status, fit.met) for fit in fits] == [("finished", None)] * 3


def test_no_target_in_a_loss_or_in_held_out_trials(model):
    with warns("is NaN"):
        assert model.loss(model.init(), BLANK) == 0
    with warns("held-out trials"):
        gently(model, DECAY, validation=BLANK)


def test_a_target_counts_only_where_it_is_read(model):
    target = np.where(np.arange(50) == 30, 0.5, np.nan)[None, :, None]
    once = DECAY.replace(data={"target": target})
    assert gently(model, once, until=1).met == 0
    assert gently(model, once.replace(lengths=[31]), until="goal").status in ("met", "finished")
    with warns("is NaN"):
        model.loss(model.init(), once.replace(lengths=[30]))
    with warns("where the goal is tested"):
        assert gently(model, once, until="goal").met is None


def test_a_parameter_far_smaller_than_the_step(model):
    with warns("") as caught:
        dm.train(model, DECAY, dm.Adam(0.01))
    first, second = (str(each.message) for each in caught)
    assert "about 0.01 a step" in first and "'C' (2e-12)" in first and "ended worse than it began" in second
    assert {each.filename for each in caught} == {__file__}
    with warns("") as caught:
        dm.train(model, DECAY, dm.SGD(0.1), 5)
    assert "far larger than the initial size of 'C'" in str(caught[0].message)


def test_a_rate_that_suits_the_parameter(model):
    # Euler's steps multiply by 1 − Δt / τ.
    exact = 1e-12 * TIMES[1] / (1 - np.exp(-TIMES[1] / 5))
    assert dm.train(model, DECAY, dm.Adam(1e-13)).params["C"] == pytest.approx(exact, rel=1e-3, abs=0)


def test_many_fits_share_one_warning_that_keeps_them(model):
    starts = [model.init() | {"C": size} for size in (5.1e-12, 1e-12, 5.1e-12)]
    with pytest.raises(dm.DynamoldWarning, match=r"2 of 3 fits, those at \[0, 2\], ended worse") as raised:
        dm.train_many(model, DECAY, dm.Adam(3e-12), 2, params=starts)
    assert [fit.status for fit in raised.value.fits] == ["finished"] * 3


@pytest.mark.parametrize("epochs", [3, 40])
def test_a_loss_that_varies_by_chance_is_not_worse(model, epochs):
    def noisy(rng):
        return DECAY.replace(data={"target": DECAY.data["target"] + rng.normal(0, 0.3, (1, 50, 1))})

    fits = dm.train_many(model, noisy, dm.SGD(0), epochs, seeds=range(16))
    assert any(fit.losses[-1] > 1.1 * fit.losses[0] for fit in fits)


def test_a_sweep_warns_too(model):
    with warns("is NaN"):
        assert list(dm.sweep(model, BLANK, dm.SGD(0), 3, until=0.01).table["status"]) == ["finished"]
