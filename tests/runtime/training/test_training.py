import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from networks import assert_same_bits, xor_network

import dynamold as dm
from dynamold.runtime import resources


def by_hand(model, trials, step, epochs, clip=np.inf, factor=lambda epoch: 1):
    """Training in NumPy. `step(gradient, memory, count)` gives the change, before the schedule."""
    params, losses = model.init(0), []
    memories = {name: {} for name in params}
    for epoch in range(epochs):
        loss, gradient = model.loss_and_grad(params, trials)
        shrink = min(1, clip / np.sqrt(sum((g**2).sum() for g in gradient.values())))
        params = {n: params[n] - factor(epoch) * step(g * shrink, memories[n], epoch + 1) for n, g in gradient.items()}
        losses.append(loss)
    return params, losses


def sgd(g, memory, count):
    memory["v"] = 0.8 * memory.get("v", 0) + g
    return 0.3 * memory["v"]


def adam(g, memory, count):
    memory["m"] = 0.9 * memory.get("m", 0) + 0.1 * g
    memory["v"] = 0.999 * memory.get("v", 0) + 0.001 * g**2
    return 0.05 * memory["m"] / (1 - 0.9**count) / (np.sqrt(memory["v"] / (1 - 0.999**count)) + 1e-8)


def delta_bar_delta(g, memory, count):
    rates, agreement = memory.get("rates", 0.5), g * memory.get("mean", 0)
    memory["rates"] = np.select([agreement > 0, agreement < 0], [rates + 0.2, rates * 0.5], rates)
    memory["mean"] = 0.3 * g + 0.7 * memory.get("mean", 0)
    return memory["rates"] * g


@pytest.mark.parametrize(
    ("optimizer", "step", "extras"),
    [
        (dm.SGD(0.3, momentum=0.8), sgd, {}),
        (dm.Adam(0.05), adam, {}),
        (dm.DeltaBarDelta(), delta_bar_delta, {}),
        (dm.SGD(0.3, 0.8, clip=0.02), sgd, {"clip": 0.02}),
        (dm.Adam(0.05, schedule=dm.Cosine()), adam, {"factor": lambda n: (1 + np.cos(np.pi * n / 25)) / 2}),
        (dm.Adam(0.05, schedule=dm.Cosine(1, warmup=4)), adam, {"factor": lambda n: min(1, (n + 1) / 5)}),
        (dm.SGD(0.3, 0.8, schedule=dm.Exponential(5)), sgd, {"factor": lambda n: 0.5 ** (n / 5)}),
        (dm.DeltaBarDelta(schedule=dm.Steps([10], 0.5)), delta_bar_delta, {"factor": lambda n: 0.5 if n >= 10 else 1}),
    ],
)
def test_an_optimiser_follows_its_definition(xor_model, xor_trials, optimizer, step, extras):
    fit = dm.train(xor_model, xor_trials, optimizer=optimizer, epochs=25, seed=0)
    params, losses = by_hand(xor_model, xor_trials, step, 25, **extras)
    np.testing.assert_allclose(fit.losses, losses, rtol=1e-9)
    for name in params:
        np.testing.assert_allclose(fit.params[name], params[name], rtol=1e-8)
    assert (fit.status, fit.epochs, fit.met) == ("finished", 25, None)


def test_both_methods_train_alike(xor_model, xor_trials):
    adjoint, forward = (dm.train(xor_model, xor_trials, epochs=30, method=m) for m in ("adjoint", "forward"))
    np.testing.assert_allclose(forward.losses, adjoint.losses, rtol=1e-10)


@pytest.mark.parametrize("settings", [{}, {"until": "goal"}, {"batch": 3}, {"batch": 1}, {"window": 7}])
@pytest.mark.parametrize("threads", [1, 2])
def test_many_get_the_bits_that_each_would_alone(xor_model, xor_trials, settings, threads):
    how = {"optimizer": dm.Adam(0.1), "epochs": 200, **settings}
    fits = dm.train_many(xor_model, xor_trials, seeds=range(11), threads=threads, **how)
    for seed, fit in enumerate(fits):
        alone = dm.train(xor_model, xor_trials, seed=seed, **how)
        assert_same_bits(fit.params, alone.params)
        np.testing.assert_array_equal(fit.losses, alone.losses)
        assert (fit.seed, fit.status, fit.epochs) == (seed, alone.status, alone.epochs)


def miss(model, params, trials):
    return np.abs(model.simulate(params, trials).final["y"] - trials.data["target"][:, -1]).max()


def test_training_stops_at_the_first_epoch_that_meets_the_goal(xor_model, xor_trials):
    how = {"optimizer": dm.DeltaBarDelta(), "epochs": 2000}
    fit = dm.train(xor_model, xor_trials, until="goal", **how)
    assert fit.status == "met"
    assert len(fit.losses) == fit.met + 1
    assert fit.losses[-1] == xor_model.loss(fit.params, xor_trials)
    judged = dm.train(xor_model, xor_trials, until=lambda fit: miss(xor_model, fit.params, xor_trials) < 0.1, **how)
    assert judged.met == fit.met
    assert_same_bits(judged.params, fit.params)


@pytest.mark.parametrize("batch", [None, 2])
def test_training_stops_at_a_loss(xor_model, xor_trials, batch):
    fit = dm.train(xor_model, xor_trials, dm.Adam(0.05), 5000, until=0.02, batch=batch)
    before = dm.train(xor_model, xor_trials, dm.Adam(0.05), fit.met - 1, batch=batch)
    assert xor_model.loss(fit.params, xor_trials) <= 0.02 < xor_model.loss(before.params, xor_trials)


def test_a_callback_sees_the_fit_so_far_and_changes_nothing(xor_model, xor_trials):
    seen = []
    fit = dm.train(xor_model, xor_trials, epochs=25, callback=seen.append, every=10)
    assert [(so_far.epochs, len(so_far.losses)) for so_far in seen] == [(10, 10), (20, 20), (25, 25)]
    assert_same_bits(seen[0].params, dm.train(xor_model, xor_trials, epochs=10).params)
    assert_same_bits(fit.params, dm.train(xor_model, xor_trials, epochs=25).params)


def test_fresh_trials_come_from_the_seed_and_the_epoch(xor_model, xor_trials):
    drawn = []

    def fresh(rng):
        drawn.append(xor_trials.replace(start={"h": rng.normal(size=(4, 2))}))
        return drawn[-1]

    fit = dm.train(xor_model, fresh, dm.SGD(0), epochs=5, seed=3)
    assert fit.losses.tolist() == [xor_model.loss(fit.params, trials) for trials in drawn]
    assert len(set(fit.losses)) == 5
    other, same = dm.train_many(xor_model, fresh, dm.SGD(0), epochs=5, seeds=[4, 3], params=[fit.params] * 2)
    assert same.losses.tolist() == fit.losses.tolist() != other.losses.tolist()


def test_minibatches_take_each_trial_once_in_a_shuffled_order(xor_model, xor_trials):
    still = dm.train(xor_model, xor_trials, dm.SGD(0), epochs=4, batch=3)
    np.testing.assert_allclose(still.losses, xor_model.loss(still.params, xor_trials), rtol=1e-14)

    def after(first, second):
        params = dm.train(xor_model, xor_trials[first], dm.SGD(1), epochs=1).params
        return dm.train(xor_model, xor_trials[second], dm.SGD(1), epochs=1, params=params).params["w"]

    splits = [after([n for n in range(4) if n != last], [last]) for last in range(4)]
    fits = dm.train_many(xor_model, xor_trials, dm.SGD(1), 1, seeds=range(200), params=[still.params] * 200, batch=3)
    counts = [sum(np.allclose(fit.params["w"], split, rtol=1e-12) for fit in fits) for split in splits]
    assert sum(counts) == 200
    assert min(counts) > 30


def test_early_stopping_keeps_the_best_weights(xor_model, xor_trials):
    how = {"optimizer": dm.Adam(0.05), "validation": xor_trials[3], "every": 5}
    fit = dm.train(xor_model, xor_trials[:3], epochs=5000, patience=40, **how)
    best = min(fit.validation, key=fit.validation.get)
    assert (fit.status, fit.epochs) == ("stopped early", best + 40)
    assert xor_model.loss(fit.params, xor_trials[3]) == fit.validation[best]
    assert_same_bits(fit.params, dm.train(xor_model, xor_trials[:3], dm.Adam(0.05), best).params)
    assert fit.to_frame()["validation"].dropna().to_dict() == fit.validation


def test_training_that_diverges_keeps_its_last_good_weights(xor_model, xor_trials):
    with pytest.raises(dm.DivergenceError, match=r"epoch \d+.*not finite.*rate") as raised:
        dm.train(xor_model, xor_trials, dm.SGD(1e30), epochs=100)
    fit = raised.value.fit
    assert fit.status == "diverged"
    assert np.isfinite(fit.losses).all()
    assert np.isfinite(xor_model.loss(fit.params, xor_trials))
    with pytest.warns(dm.DynamoldWarning):
        shorter = dm.train(xor_model, xor_trials, dm.SGD(1e30), epochs=fit.epochs)
    assert_same_bits(fit.params, shorter.params)


def test_one_member_that_diverges_leaves_the_others_alone(xor_model, xor_trials):
    good = xor_model.init(0)
    with pytest.warns(dm.DynamoldWarning, match="1 of 3"):
        fits = dm.train_many(xor_model, xor_trials, epochs=20, params=[good, good | {"y.bias": [1e200]}, good])
    assert [fit.status for fit in fits] == ["finished", "diverged", "finished"]
    assert_same_bits(fits[0].params, dm.train(xor_model, xor_trials, epochs=20).params)


def test_the_progress_bar_counts_epochs(xor_model, xor_trials, capsys):
    dm.train(xor_model, xor_trials, epochs=12, progress=True)
    assert "12/12" in capsys.readouterr().err
    dm.train(xor_model, xor_trials, epochs=12, progress=False)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "adam"}, "dm.Adam"),
        ({"optimizer": dm.Adam}, "dm.Adam"),
        ({"epochs": -1}, "epochs"),
        ({"epochs": 1e3}, "whole number"),
        ({"seed": -1}, "seed"),
        ({"method": "backward"}, "'adjoint'"),
        ({"batch": 0}, "batch"),
        ({"until": "solved"}, "'goal'"),
        ({"patience": 5}, "validation="),
        ({"validation": "held out"}, "dm.Trials"),
        ({"callback": 3}, "function"),
        ({"threads": 0}, "threads"),
        ({"memory": "a lot"}, "MB"),
        ({"params": {"w": np.zeros((2, 2))}}, "lacks"),
        ({"window": 2, "method": "equilibrium"}, "window"),
        ({"resume": True}, "checkpoint"),
        ({"callback": lambda epoch, loss: None}, "one argument"),
        ({"until": lambda: True}, "one argument"),
        ({"until": lambda fit: fit.losses < 0}, "True or False"),
        ({"validation": dm.Trials(dt=1, samples=2)}, "validation= does not fit"),
        ({"checkpoint": "\ud800"}, "name of a file"),
    ],
)
def test_bad_settings_are_refused(xor_model, xor_trials, settings, message):
    with pytest.raises(dm.DynamoldError, match=message):
        dm.train(xor_model, xor_trials, **settings)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, trials: dm.train(xor_network(), trials),
        lambda model, trials: dm.train(model, lambda rng: None),
        lambda model, trials: dm.train_many(model, trials),
        lambda model, trials: dm.train_many(model, trials, seeds=5),
        lambda model, trials: dm.train_many(model, trials, seeds=range(10**12)),
        lambda model, trials: dm.train_many(model, trials, params=model.init(0)),
        lambda model, trials: dm.Adam(-1),
        lambda model, trials: dm.SGD(0.1, momentum=1),
        lambda model, trials: dm.Adam(schedule="cosine"),
    ],
)
def test_bad_calls_are_refused(xor_model, xor_trials, call):
    with pytest.raises(dm.DataError):
        call(xor_model, xor_trials)


def test_many_keep_their_fits_when_a_later_member_cannot_begin(xor_model, xor_trials):
    draws = iter([xor_trials] * 2)
    with pytest.raises(dm.DataError) as caught:
        dm.train_many(xor_model, lambda rng: next(draws, None), epochs=2, seeds=range(2))
    assert [fit.status for fit in caught.value.fits] == ["finished"]


def test_too_many_fits_are_refused_before_any_is_made(xor_model, xor_trials, monkeypatch):
    monkeypatch.setattr(resources, "available", lambda: 10**8)
    with pytest.raises(dm.DataError, match="50,000 fits needs"):
        dm.train_many(xor_model, xor_trials, seeds=range(50_000))


def test_threads_share_a_model_from_its_first_call(xor_model, xor_trials):
    model = copy.deepcopy(xor_model)
    with ThreadPoolExecutor(4) as pool:
        fits = list(pool.map(lambda seed: dm.train(model, xor_trials, epochs=200, seed=seed), range(8)))
    for fit, alone in zip(fits, dm.train_many(xor_model, xor_trials, epochs=200, seeds=range(8)), strict=True):
        assert_same_bits(fit.params, alone.params)


@pytest.mark.filterwarnings("error::dynamold.DynamoldWarning")
def test_a_warning_of_divergence_that_is_raised_carries_the_results(xor_model, xor_trials):
    with pytest.raises(dm.DynamoldWarning, match="2 of 2 fits diverged") as raised:
        dm.train_many(xor_model, xor_trials, dm.DeltaBarDelta(1e300), epochs=200, seeds=[0, 1])
    assert [fit.status for fit in raised.value.fits] == ["diverged"] * 2
    with pytest.raises(dm.DynamoldWarning, match="1 of 2 runs diverged") as raised:
        dm.sweep(xor_model, xor_trials, dm.DeltaBarDelta(), 200, vary={"optimizer.rate": [0.5, 1e300]})
    assert len(raised.value.sweep.table) == 2
