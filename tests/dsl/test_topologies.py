"""Masks, symmetry, signs, low rank, bounds and fixed parameters, all through training."""

import numpy as np
import pytest
import sympy as sp

import dynamold as dm

SIGNS = np.array([1, 1, 1, -1, -1])
NO_SELF = ~np.eye(5, dtype=bool)


@pytest.fixture(scope="module")
def model():
    net = dm.Network("structured")
    h = net.units("h", 5, output=sp.tanh)
    net.connect("dale", h, h, sign=SIGNS, mask=NO_SELF)
    net.connect("mirror", h, h, symmetric=True, mask=NO_SELF, sign=-1)
    net.connect("thin", h, h, rank=2, sign=SIGNS)
    net.connect("thin_mirror", h, h, rank=2, symmetric=True, mask=NO_SELF)
    net.connect("fixed", h, h, trainable=False, init=0.1)
    offset = net.connect("offset", h, h, mask=np.eye(5))
    offset.term = sp.log(offset.w**2) / 50  # infinite where a mask would leave a zero
    h.dynamics = (h.net - h.a) / h.parameter("tau", 1.0, bounds=(0.9, 1.1))
    net.error = dm.errors.position(h, h.data("target"))
    return net.compile("euler", dtype="float32")


@pytest.fixture(scope="module")
def trials():
    rng = np.random.default_rng(0)
    return dm.Trials(dt=0.1, data={"target": rng.normal(size=(3, 15, 5))}, start={"h": rng.normal(size=(3, 5))})


def test_the_structure_holds_after_every_update(model, trials):
    def check(fit):
        w = {name: model.weights(fit.params, name) for name in model.network.connections}
        assert (w["dale"] * SIGNS >= 0).all() and (w["thin"] * SIGNS >= 0).all() and (w["mirror"] <= 0).all()
        assert not any(w[name].diagonal().any() for name in ("dale", "mirror", "thin_mirror"))
        np.testing.assert_array_equal(w["mirror"], w["mirror"].T)
        np.testing.assert_allclose(w["thin_mirror"], w["thin_mirror"].T, atol=1e-5)
        assert np.linalg.matrix_rank(w["thin"], tol=1e-4) <= 2
        assert (w["fixed"] == np.float32(0.1)).all()
        assert (np.abs(fit.params["tau"].astype(float) - 1) <= 0.1).all()

    fit = dm.train(model, trials, dm.Adam(0.05), epochs=100, callback=check)
    assert fit.losses[-1] < 0.8 * fit.losses[0]
    assert (fit.params["dale"][NO_SELF] == 0).any(), "no sign was put to the test"
    assert np.isclose(np.abs(fit.params["tau"] - 1), 0.1).any(), "no bound was put to the test"


def test_a_masked_weight_adds_nothing_and_has_no_gradient(model, trials):
    params = model.init(0)
    loss, gradient = model.loss_and_grad(params, trials)
    assert model.loss(params | {"dale": np.where(NO_SELF, params["dale"], np.nan)}, trials) == loss
    assert not gradient["dale"].diagonal().any() and not gradient["offset"][NO_SELF].any()
    assert "fixed" not in gradient


def test_a_symmetric_gradient_is_the_sum_of_both_directions(model, trials):
    gradient = model.loss_and_grad(model.init(0), trials)[1]
    np.testing.assert_allclose(gradient["mirror"], gradient["dale"] + gradient["dale"].T, atol=1e-6)


def test_a_fixed_parameter_may_be_left_out(model, trials):
    params = model.init(0)
    assert model.loss({name: params[name] for name in params.keys() - {"fixed"}}, trials) == model.loss(params, trials)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mirror": -np.triu(np.ones((5, 5)))}, "symmetric"),
        ({"dale": np.ones((5, 5))}, "'dale'.*sign"),
        ({"tau": np.full(5, 2)}, "'tau'.*bounds"),
        ({"tau": np.ones(4)}, r"\(4,\).*\(5,\)"),
        ({"tau": np.full(5, np.nan)}, "'tau'.*finite"),
        ({"tau": "slow"}, "real numbers"),
        ({"tua": 1}, "Did you mean 'tau'"),
    ],
)
def test_parameters_that_break_the_structure_are_refused(model, trials, change, message):
    with pytest.raises(dm.DataError, match=message):
        dm.train(model, trials, params=model.init(0) | change)


def test_first_values_follow_the_seed_and_not_the_other_parameters(model):
    net = model.network
    net.parameter("another", dm.Normal(3, 0.1), trainable=False)
    wider = net.compile("euler", dtype="float32").init(7)
    assert all((wider[name] == value).all() for name, value in model.init(7).items())
    assert (model.init(8)["dale"] != wider["dale"]).any()
    assert wider["another"].shape == () and abs(wider["another"] - 3) < 0.5
