"""Trials that end by themselves, steps of constant distance, and the gradient at equilibrium."""

import numpy as np
import pytest
import sympy as sp
from networks import assert_same_bits, finite_difference, xor_network
from scipy.special import expit

import dynamold as dm

ENDS = {
    "settled": dm.End(settled=0.01),
    "time": dm.End(time=1.0),
    "distance": dm.End(distance=0.9),
    "error": dm.End(error=0.05),
}


@pytest.fixture(scope="module")
def model():
    """Visible units with resonant hidden ones, scored on subsistence and position."""
    net = dm.Network("resonant")
    v, h = net.units("v", 3), net.units("h", 4, output=sp.tanh)
    net.connect("vv", v, v, symmetric=True)
    net.connect("hv", v, h)
    net.connect("hh", h, h, init=dm.Uniform(-0.5, 0.5))
    net.connect("vh", h, v)
    net.error = dm.sum(v.clamped * (v.net - v.decay) ** 2 + (v.a - v.data("target")) ** 2 + v.d * v.a) / 20
    net.integrate = "time"
    return net.compile("heun")


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(0)
    clamp = np.where(rng.random((11, 3)) < 0.4, rng.normal(size=(11, 3)), np.nan)
    start = {"h": rng.normal(size=(11, 4)) * np.linspace(0.1, 2, 11)[:, None]}
    return dm.Trials(dt=0.1, samples=2000, data={"target": rng.normal(size=(11, 3))}, clamp={"v": clamp}, start=start)


def speeds(run):
    return np.sqrt(sum((d**2).sum(axis=-1) for d in run.d.values()))


@pytest.mark.parametrize("why", ENDS)
def test_each_trial_ends_at_its_own_first_sample_past_the_limit(model, trials, why):
    params = model.init(0)
    whole, run = model.simulate(params, trials), model.simulate(params, trials.replace(end=ENDS[why]))
    for n, length in enumerate(run.lengths):

        def reached(k, n=n):
            """Whether sample k is past the limit."""
            if why == "error":
                return k and model.loss(params, trials[n].replace(samples=k)) * k * 0.1 >= 0.05
            speed = speeds(whole)[n]
            return {"settled": speed[k] < 0.01, "time": k >= 10, "distance": speed[:k].sum() * 0.1 >= 0.9}[why]

        assert run.ended[n] == (why if reached(length - 1) else "samples")
        assert not reached(length - 2)
        np.testing.assert_array_equal(run.a["h"][n, :length], whole.a["h"][n, :length])
        assert np.isnan(run.a["h"][n, length:]).all()
    assert why in run.ended
    assert why == "time" or len(set(run.lengths)) > 3
    assert_same_bits(model.simulate(params, trials.replace(end=ENDS[why]), last=True).final, run.final)


@pytest.mark.parametrize("method", ["adjoint", "forward"])
@pytest.mark.parametrize("step_distance", [None, 0.05])
@pytest.mark.parametrize("why", ENDS)
def test_the_gradient_holds_the_lengths_and_times_fixed(model, trials, why, step_distance, method):
    params, ending = model.init(0), trials.replace(samples=300, end=ENDS[why], step_distance=step_distance)
    run = model.simulate(params, ending)
    fixed = trials.replace(times=run.t, lengths=run.lengths)
    loss, gradient = model.loss_and_grad(params, ending, method)
    assert loss == model.loss(params, fixed)
    assert_same_bits(gradient, model.loss_and_grad(params, fixed, method)[1])
    assert gradient["hh"].sum() == pytest.approx(finite_difference(lambda p: model.loss(p, fixed), params, "hh"))


def test_steps_cover_a_constant_distance_up_to_the_longest_step(model, trials):
    run = model.simulate(model.init(0), trials.replace(samples=200, step_distance=0.05))
    np.testing.assert_allclose(np.diff(run.t), np.minimum(0.05 / speeds(run)[:, :-1], 0.1), rtol=1e-10)
    assert 0.1 < np.mean(np.diff(run.t) < 0.099) < 0.9


def test_the_gradient_at_equilibrium_agrees_with_finite_differences(model, trials):
    params = model.init(0)

    def settled_loss(params):
        """By a long run, with no Newton step and no solve."""
        return model.loss(params, trials.replace(samples=1, start=model_state(params)))

    def model_state(params):
        final = model.simulate(params, trials, last=True).final
        return {name: final[name] for name in model.variables}

    loss, gradient = model.loss_and_grad(params, trials.replace(end=dm.End(settled=1e-3)), "equilibrium")
    assert loss == pytest.approx(settled_loss(params), rel=1e-9)
    for name, slopes in gradient.items():
        for place in np.ndindex(slopes.shape):
            direction = np.zeros(slopes.shape)
            direction[place] = direction[place[::-1] if name == "vv" else place] = 1
            assert slopes[place] == pytest.approx(finite_difference(settled_loss, params, name, direction), abs=1e-8)


def test_training_at_equilibrium_descends(model, trials):
    settling = trials.replace(end=dm.End(settled=1e-4))
    fit, other = dm.train_many(model, settling, dm.SGD(0.5), epochs=10, seeds=[0, 1], method="equilibrium")
    assert (np.diff(fit.losses) < 0).all()
    assert other.losses[0] == model.loss_and_grad(model.init(1), settling, "equilibrium")[0]


def test_a_trial_that_does_not_settle_is_reported(model, trials):
    cut_short = trials.replace(lengths=[2000] * 9 + [3, 2000])
    with pytest.raises(dm.UnsettledError, match=r"Trials \[9\] did not settle") as raised:
        model.loss_and_grad(model.init(0), cut_short, "equilibrium")
    assert raised.value.trials == (9,)
    with pytest.raises(dm.UnsettledError) as raised:
        dm.train(model, cut_short, method="equilibrium")
    assert_same_bits(raised.value.fit.params, model.init(0))


def test_the_final_gradient_of_a_settled_feedforward_network_is_backpropagation(xor_trials):
    net = xor_network()
    net.error = dm.errors.position(net.groups["y"], net.groups["y"].data("target"))
    net.integrate = "final"
    model = net.compile("euler")
    p, x, target = model.init(0), xor_trials.data["x"][:, 0], xor_trials.data["target"][:, 0]
    hidden = expit(x @ p["w"].T + p["h.bias"])
    delta_y = (hidden @ p["v"].T + p["y.bias"] - target) / 4
    delta_h = delta_y @ p["v"] * hidden * (1 - hidden)
    backpropagated = {"v": delta_y.T @ hidden, "y.bias": delta_y.sum(0), "w": delta_h.T @ x, "h.bias": delta_h.sum(0)}
    for method in ("adjoint", "equilibrium"):
        gradient = model.loss_and_grad(p, xor_trials.replace(samples=200), method)[1]
        for name, slopes in backpropagated.items():
            np.testing.assert_allclose(gradient[name], slopes, rtol=1e-10)


def test_the_jacobian_is_the_slope_of_the_velocity(model, trials):
    params, free = model.init(0), trials.replace(clamp=None, samples=1)
    jacobian = model.jacobian(params, free)
    for unit, direction in enumerate(np.eye(4)):

        def velocity(start):
            return np.concatenate(list(model.simulate(params, free.replace(start=start)).d.values()), axis=2)[:, 0]

        np.testing.assert_allclose(
            jacobian[..., 3 + unit], finite_difference(velocity, free.start, "h", direction), atol=1e-9
        )
