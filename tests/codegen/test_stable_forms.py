"""Formulas as textbooks print them keep their values and slopes at 0 / 0, at saturation and at zero."""

import functools

import formulas
import numpy as np
import pytest
import sympy as sp
from sympy import cosh, exp, log

import dynamold as dm
from dynamold.codegen.lowering.stable_forms import stable_form

EXPONENTIALS = {
    "exprel": lambda v, a, b: dm.exprel(-abs(b) * v**2) + 1 / dm.exprel(v),
    "hodgkin_huxley": lambda v, a, b: 0.1 * (v + 40) / (1 - exp(-(v + 40) / 10)),
    "with_floats": lambda v, a, b: 0.01 * (v + 40.0) / (1.0 - exp(-0.1 * (v + 40.0))),
    "traub": lambda v, a, b: 0.32 * (13.0 - v + a) / (exp((13.0 - v + a) / 4.0) - 1),
    "trained_gate": lambda v, a, b: b * (v - a) / (1 - exp(-(v - a) / b)),
    "named_gate": lambda v, a, b: dm.named("u", v + 40) / (1 - dm.named("e", exp(-dm.named("u", v + 40) / 8))),
    "goldman": lambda v, a, b: v * (a - b * exp(-v / 12.5)) / (1 - exp(-v / 12.5)),
    "abbott_chance": lambda v, a, b: (b * v - a) / (1 - exp(-0.125 * (b * v - a))),
    "uptake": lambda v, a, b: (1 - exp(-(v**2) * b)) / v**2,
    "two_decays": lambda v, a, b: (exp(-(a**2)) - exp(-(v**2))) / (v**2 - a**2),
    "einstein": lambda v, a, b: v**2 * exp(v) / (exp(v) - 1) ** 2,
    "sigmoid": lambda v, a, b: 1 / (1 + exp(-v)),
    "weighted": lambda v, a, b: a / (b + a**2 * exp(v)),
    "rising": lambda v, a, b: (exp(v) / (1 + exp(v))) ** 3,
    "bell": lambda v, a, b: exp(v) / (1 + exp(v)) ** 2,
    "nmda": lambda v, a, b: (v - a) / (1 + b / 3.57 * exp(-0.062 * v)),
    "tanh": lambda v, a, b: (exp(v) - exp(-v)) / (exp(v) + exp(-v)),
    "three_states": lambda v, a, b: exp(v) / (1 + exp(v) + b * exp(-v / 2)),
    "base_ten": lambda v, a, b: 1 / (1 + 10 ** (v - a)),
    "softplus": lambda v, a, b: log(1 + exp(v)) + log(b + exp(-v)),
    "log_sigmoid": lambda v, a, b: log(1 / (1 + exp(-v))),
    "cross_entropy": lambda v, a, b: b * log(1 - 1 / (1 + exp(-v))) + log(1 - dm.logistic(v)),
    "morris_lecar": lambda v, a, b: 1 / cosh((v - a) / b),
    "gompertz": lambda v, a, b: exp(-b * exp(-v / 2.5)),
}
POWERS = {
    "hill": lambda x, k, n: x**n / (k**n + x**n),
    "repression": lambda x, k, n: k**n / (k**n + x**n),
    "dose_response": lambda x, k, n: 1 / (1 + (k / x) ** n),
    "falling": lambda x, k, n: 1 / (1 + (k / x) ** -n),
    "scaled": lambda x, k, n: (x / k) ** n / (1 + (x / k) ** n),
    "numeric": lambda x, k, n: x**4 / (0.5**4 + x**4) + 1 / (1 + (0.5 / x) ** 2.5),
    "michaelis_menten": lambda x, k, n: 1 / (1 + k / x),
    "haldane": lambda x, k, n: 1 / (1 + k / x + x / n),
    "competition": lambda x, k, n: 1 / (1 + (k / x) ** n * (1 + n)),
    "entropy": lambda x, k, n: x**3 * log(x / k),
    "odd_power": lambda x, k, n: abs(x / k) ** (n + 1) * sp.sign(x / k),
    "theta_logistic": lambda x, k, n: x**2 * (1 - (x / k) ** (n / 4)),
}
VOLTAGES = [-2000, -800, -95, -40, -39.999, -27, -20, -1e-4, 0, 0.75, 13, 95, 800]
POINTS = {
    "exponentials": [(v, -40, 2) for v in VOLTAGES] + [(1.5, 3, 2), (1.501, 3, 2), (3, 3, 0.5)],
    "powers": [(x, 0.5, n) for x in (0, -0.0, 1e-3, 0.4, 7) for n in (2, 3.5)] + [(2e-6, 1e-6, 8), (100, 50, 25)],
}
FAMILIES = {"exponentials": EXPONENTIALS, "powers": POWERS}


@functools.cache
def results(family, dtype):
    points = np.array(POINTS[family], dtype)
    return points, formulas.computed(formulas.network(FAMILIES[family]).compile("euler", dtype=dtype), points)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("family", "name"), [(family, name) for family in FAMILIES for name in FAMILIES[family]])
def test_values_and_slopes(family, name, dtype):
    points, got = results(family, dtype)
    formulas.assert_exact(got[name], FAMILIES[family][name], points)


# name: (function of x and n, {(x, n): its slope by x, or None where that is infinite})
EDGES = {
    "hill": (lambda x, n: 1 / (1 + (2 / x) ** n), {(0, 1): 0.5, (0, -1): -0.5, (0, 0.5): None}),
    "odd": (lambda x, n: abs(x) ** n * sp.sign(x), {(0, 1): 1, (-4, 0.5): 0.25, (0, 0.5): None}),
    "scaled_odd": (lambda x, n: abs(2.0 * x) ** n * sp.sign(x), {(0, 1): 2}),
    "two_powers": (lambda x, n: x**n * sp.sqrt(x), {(0, 0.5): 1}),
    "hill_by_log": (lambda x, n: 1 / (1 + exp(n * log(2 / x))), {(0, 1): 0.5}),
    "entropy": (lambda x, n: x**n * log(x), {(0, 1.5): 0, (0, 1): None}),
    "growth": (lambda x, n: x * (1 - x**n), {(0, 0.5): 1}),
    "power": (lambda x, n: (x / 2) ** n, {(0, 1): 0.5, (0, 0.5): None}),
    "sigmoid": (lambda x, n: 1 / (1 + exp(-n * x)), {(-800, 1): 0, (30, 1): np.exp(-30) / (1 + np.exp(-30)) ** 2}),
    "near_miss": (lambda x, n: (x + 1e-3) / (1 - exp(-n * x)), {(0, 1): None}),
}


@pytest.fixture(scope="module")
def edges():
    net = dm.Network("edges")
    g = net.units("g", 1, bias=False)
    g.dynamics = sum(
        f(net.parameter(f"x_{name}", 1.5), net.parameter(f"n_{name}", 2.0)) for name, (f, _) in EDGES.items()
    )
    net.error, net.integrate = g.a, "final"
    return net.compile("euler")


@pytest.mark.parametrize("method", ["adjoint", "forward"])
@pytest.mark.parametrize(("name", "point"), [(name, point) for name in EDGES for point in EDGES[name][1]])
def test_a_slope_is_finite_exactly_where_it_should_be(edges, name, point, method):
    params, slope = edges.init(0) | {f"x_{name}": point[0], f"n_{name}": point[1]}, EDGES[name][1][point]
    trials = dm.Trials(dt=1, samples=2)
    if slope is None:
        with pytest.raises(dm.DivergenceError):
            edges.loss_and_grad(params, trials, method)
    else:
        assert edges.loss_and_grad(params, trials, method)[1][f"x_{name}"] == pytest.approx(slope, rel=1e-12, abs=0)


def test_a_form_may_span_the_end_of_a_connection():
    net = dm.Network("ends")
    x, y, half = net.inputs("x", 2), net.layer("y", 1, bias=False), net.parameter("half", -40.0)
    c = net.connect("w", x, y, init=1.0)
    c.term = c.w * (c.pre.a - half) / c.pre.of(1 - exp(-(x.a - half) / 10))
    net.error = y.a
    model = net.compile("euler")
    loss, gradient = model.loss_and_grad(model.init(0), dm.Trials(dt=1, samples=2, data={"x": [[-40, -9000]]}))
    assert (loss, gradient["half"]) == pytest.approx((10, -0.5))


def test_what_needs_no_rewriting_keeps_its_form_and_its_names():
    net = dm.Network("plain")
    v, k = net.units("g", 2).a, net.parameter("k", 1.0)
    for expr in (-v / k + 1, v / (k + v), v * exp(-v), 1 / (1 + v**2), dm.logistic(v) * log(k), 1 / (1 + v / k)):
        assert stable_form(expr) == expr
    gate = dm.named("gate", 1 / (1 + exp(-v)))
    assert stable_form(gate**3 * (v - k)) == stable_form(gate) ** 3 * (v - k)
    for formula in (EXPONENTIALS | POWERS).values():
        once = stable_form(formula(v, k, net.groups["g"].net))
        assert stable_form(once) == once


@pytest.mark.parametrize("family", FAMILIES)
def test_the_derivation_shows_plain_formulas(family):
    text = str(formulas.network(FAMILIES[family]).derivatives())
    assert "hodgkin_huxley" in text or "dose_response" in text
    assert not any(word in text for word in ("Reciprocal", "Hill", "Whole", "Times"))


def test_the_derivation_keeps_every_sign_of_a_negative_sum():
    net = dm.Network("signs")
    g, p = net.units("g", 1, bias=False), net.parameter("p", 1.0)
    g.dynamics = exp(-g.a - p) + sp.sin(p) * exp(-1.0 * g.a - 1.0 * p**2)
    text = str(net.derivatives())
    assert "exp(−g − p)" in text
    assert "−g + p" not in text


def test_exponential_euler_differentiates_the_forms_twice():
    net = dm.Network("twice")
    g, half = net.units("g", 1, bias=False), net.parameter("half", 1.0)
    g.start, g.dynamics = 1, 1 / (1 + (half / g.a) ** 2.5) - (g.a - half) / (1 - exp(half - g.a)) + 1 / (1 + exp(g.a))
    net.error, net.integrate = g.a, "final"
    model, trials = net.compile("exponential-euler"), dm.Trials(dt=0.5, samples=3)
    above, below = (model.loss({"half": 1 + step}, trials) for step in (1e-6, -1e-6))
    assert model.loss_and_grad({"half": 1.0}, trials)[1]["half"] == pytest.approx((above - below) / 2e-6, rel=1e-7)
