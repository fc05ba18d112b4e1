"""What takes the default solver, and what must name one."""

import pickle

import numpy as np
import pytest
from networks import scalar_network
from numpy.testing import assert_allclose

import dynamold as dm

TIMES = np.array([0, 1, 2, 4, 8, 24.0])
TRIALS = dm.Trials(times=TIMES, data={"seen": np.exp(-0.3 * TIMES)[None, :, None]})
PACED = dm.Trials(dt=0.1, samples=5, count=1, step_distance=0.1)


def decay(noise=0):
    net, y = scalar_network("y")
    y.dynamics, y.start, y.noise = -net.parameter("k", 0.2) * y.a, 1, noise
    net.error = dm.errors.position(y, y.data("seen"))
    return net


def test_the_default_fits_the_differential_equation(tmp_path):
    fit = dm.train(decay().compile(), TRIALS, dm.LevenbergMarquardt())
    assert_allclose(fit.params["k"], 0.3, rtol=1e-4)
    fit.save(tmp_path / "fit.dynamold")
    swept = dm.sweep(decay(), TRIALS, epochs=0).fit(0)
    models = [fit.model, dm.load(tmp_path / "fit.dynamold").model, pickle.loads(pickle.dumps(fit.model)), swept.model]
    assert [model.solver for model in models] == ["auto"] * 4


def test_a_discrete_network_is_its_map():
    net = dm.elman(1, 2, 1)
    assert net.compile()._recipe == net.compile("auto")._recipe == net.compile("euler")._recipe
    assert net.compile().solver == "euler"
    for name, value in {"solver": "adaptive", "substeps": 2, "rtol": 1e-3}.items():
        with pytest.raises(dm.DeclarationError, match=f"discrete.*Drop {name}="):
            net.compile(**{name: value})


def spiking():
    net, v = scalar_network("v")
    v.dynamics = 2 - v.a
    net.event("spike", v.a > 1, {v: 0}, surrogate=0.1)
    return net


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        ("noise on 'y'", lambda: decay(noise=0.1).compile()),
        ("surrogate= of 'spike'", lambda: spiking().compile()),
        ("substeps=", lambda: decay().compile(substeps=2)),
        ("window=", lambda: dm.train(decay().compile(), TRIALS, dm.Adam(), window=2)),
        ("step_distance=", lambda: (m := decay().compile()).simulate(m.init(0), PACED)),
    ],
)
def test_what_needs_a_fixed_step_asks_for_a_solver(cause, call):
    with pytest.raises(dm.DynamoldError, match=f"{cause}.*solver='euler'"):
        call()


@pytest.mark.parametrize("solver", ["adaptive", "stiff"])
def test_a_named_solver_with_error_control_ignores_the_surrogate(solver):
    assert spiking().compile(solver).solver == solver


def test_a_sweep_may_vary_the_solver_that_a_noisy_network_needs():
    result = dm.sweep(lambda: decay(noise=0.1), TRIALS, epochs=0, vary={"solver": ["euler"]}, check_step=False)
    assert result.fit(0).model.solver == "euler"
