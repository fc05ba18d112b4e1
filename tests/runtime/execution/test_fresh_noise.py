"""A call without a seed draws fresh noise, and the run says how to repeat it."""

import os
import warnings

import numpy as np
import pytest
from networks import assert_same_bits, scalar_network

import dynamold as dm

TRIALS, PARAMS = dm.Trials(dt=0.1, samples=11), {"sigma": 0.5}


@pytest.fixture(scope="module")
def model():
    net, y = scalar_network("y")
    y.dynamics, y.noise, net.error = 0, net.parameter("sigma", 0.5), dm.sum(y.a**2)
    return net.compile("euler")


def test_each_call_draws_afresh(model):
    calls = [
        lambda **seed: model.simulate(PARAMS, TRIALS, **seed).final["y"].item(),
        lambda **seed: model.loss(PARAMS, TRIALS, **seed),
        lambda **seed: model.loss_and_grad(PARAMS, TRIALS, **seed)[0],
    ]
    for call in calls:
        assert len({call() for _ in range(5)}) == 5
        assert call(seed=0) == call(seed=0) != call(seed=1)


def test_a_runs_seed_repeats_it(model):
    run = model.simulate(PARAMS, TRIALS)
    again = model.simulate(PARAMS, TRIALS, seed=run.seed)
    assert_same_bits(run.a, again.a)
    assert again.seed == run.seed


def test_a_loss_and_its_gradient_share_their_noise(model):
    loss, gradient = model.loss_and_grad(PARAMS, TRIALS)
    assert gradient["sigma"] == pytest.approx(2 * loss / 0.5)  # the loss is proportional to sigma²


def test_a_run_without_noise_draws_no_seed(model, xor_model, xor_trials):
    assert model.simulate(PARAMS, TRIALS, noise=False).seed == 0
    assert xor_model.simulate(xor_model.init(), xor_trials).seed == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_process_draws_other_noise(model):
    model.simulate(PARAMS, TRIALS)
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the threads of other tests
        child = os.fork()
    if not child:
        try:
            os.write(writing, str(model.simulate(PARAMS, TRIALS, threads=1).seed).encode())
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as pipe:
        theirs = int(pipe.read())
    os.waitpid(child, 0)
    assert theirs != model.simulate(PARAMS, TRIALS).seed


def test_a_derivative_of_a_run_has_the_noise_of_the_last_one(model):
    run, ones = model.simulate(PARAMS, TRIALS), {"y": np.ones((1, 11, 1))}
    calls = [
        lambda **seed: model.vjp(PARAMS, TRIALS, ones, **seed).params["sigma"],
        lambda **seed: model.sensitivities(PARAMS, TRIALS, **seed)["y"]["sigma"].sum(),
    ]
    for call in calls:
        assert call(seed=run.seed) == pytest.approx(run.a["y"].sum() / 0.5)
        assert call(noise=False) == 0
        assert call() == call(seed=run.seed) != call(seed=0)


def test_training_stays_repeatable(model):
    one, other = (dm.train(model, TRIALS, dm.Adam(), 3, validation=TRIALS) for _ in range(2))
    assert one.seed == 0 and np.array_equal(one.losses, other.losses) and one.validation == other.validation
