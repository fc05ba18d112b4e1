"""Reports, and the check of the step, for fits with error control, events, impulses and delays."""

import re

import numpy as np
import pytest

import dynamold as dm

pytestmark = pytest.mark.filterwarnings(r"error:.*lacks \d+ part")


def page_of(fit, folder):
    return dm.analysis.report(fit, folder / "report.html").read_text(encoding="utf-8")


def test_a_network_that_jumps(tmp_path):
    net = dm.Network("cells")
    kick, v = net.inputs("kick", 2), net.units("v", 2, bias=False)
    v.dynamics, v.impulse = net.parameter("drive", 2.0) - v.a, kick.a
    net.connect("w", net.event("spike", v.a > 1, {v: 0}), v, init=0.0)
    net.error = dm.errors.position(v, v.data("target"))
    data = {"kick": np.zeros((1, 2)), "target": np.full((1, 2), 0.5)}
    trials = dm.Trials(times=[0.5, 1, 1, 2, 3], t0=0, data=data)
    page = page_of(dm.train(net.compile("adaptive", rtol=1e-5), trials, dm.Adam(1e-6), 1), tmp_path)
    assert "adaptive solver, rtol 1e−5" in page and "make the state jump" in page
    assert all(heading in page for heading in (">Jumps<", ">∂jump/∂A<", ">∂jump/∂w<"))
    assert re.search(r"spike\s+8\s+2\s", re.sub("<[^>]*>", " ", page))  # each unit fires every ln 2


@pytest.mark.soak
def test_a_cycle_under_error_control_is_not_blamed_on_steps(tmp_path):
    net = dm.Network("van der Pol")
    x, y = (net.units(name, 1, bias=False) for name in "xy")
    x.dynamics, y.dynamics, x.start = y.a, net.parameter("mu", 1.0) * (1 - x.a**2) * y.a - x.a, 2
    net.error = dm.sum(x.a**2)
    page = page_of(dm.train(net.compile("adaptive"), dm.Trials(dt=0.5, samples=20), dm.Adam(1e-6), 1), tmp_path)
    assert "stable cycle of period 6.663" in page and "adaptive steps" not in page


def test_the_check_of_the_step_gives_each_dose_once_and_halves_the_lead_in():
    net = dm.Network("doses")
    y = net.units("y", 1, bias=False)
    y.dynamics, y.start, y.impulse = -net.parameter("k", 0.1) * y.a, 1, 1
    net.error = dm.sum(y.a**2)
    fit = dm.train(net.compile("euler"), dm.Trials(times=[1, 2, 3], t0=0), dm.Adam(1e-12), 1)
    coarse, fine = (np.cumsum(kept ** np.arange(1, 4)) for kept in (0.9, 0.95**2))
    assert fit.step_error == pytest.approx(np.sqrt(np.mean((fine - coarse) ** 2)) / np.ptp(coarse))


def test_a_network_with_a_delay_and_a_ramp(tmp_path):
    net = dm.Network("lagged")
    x, y = net.inputs("x", 1, interpolate="linear"), net.units("y", 1, bias=False)
    y.dynamics = x.a - net.parameter("k", 1.0) * dm.delay(y.a, 0.5)
    net.error = dm.sum(y.a**2)
    model, trials = net.compile("euler"), dm.Trials(dt=0.05, data={"x": np.linspace(0, 1, 40)[None, :, None]})
    assert "without delays" in page_of(dm.train(model, trials, dm.Adam(1e-6), 1), tmp_path)
    with pytest.raises(dm.DataError, match="cannot do with delays"):
        dm.train(model, trials, dm.LBFGS(), 1, shooting=10)
