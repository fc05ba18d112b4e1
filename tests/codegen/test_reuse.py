"""A named quantity is computed once, and every other value has a name that says what it holds."""

import re

import numpy as np
import pytest
import sympy as sp
from mixture import mixed_network

import dynamold as dm
from dynamold.codegen.kernel import generate
from dynamold.codegen.solvers.tableaux import SOLVERS
from dynamold.dsl.description import Description

OUTPUTS = {
    "function": (dm.softplus, "vsoftplus"),
    "product": (lambda a: 3 * a * sp.erf(a), "verf"),
    "sum": (lambda a: (sp.tanh(a) + 1) / 2, "vtanh"),
}


def adapting(output):
    net = dm.Network("adapting")
    r = net.units("r", 3, output=output, bias=False)
    net.connect("w", r, r)
    used = r.state("used")
    r.dynamics = r.net - r.a - used * r.out + 0.3 * dm.sum(r.out)
    used.dynamics = (1 - r.out) * used + r.out / 4
    net.error = dm.sum((r.out - 2) ** 2)
    return net


@pytest.mark.parametrize("kind", OUTPUTS)
def test_an_output_is_computed_once_and_shown_by_name(kind):
    output, call = OUTPUTS[kind]
    net = adapting(output)
    forward = re.split(r"cdef inline void \w+_adjoint", net.compile("euler").source)[0]
    assert forward.count(f"{call}(") == 1
    d = net.derivatives()
    assert d.text(sections=["Dynamics", "Error"]).count(f"{call[1:]}(") == 1

    a, used, w = np.array([0.3, -1.0, 2.0]), np.array([0.5, 0.1, -0.2]), np.arange(9.0).reshape(3, 3)
    out = np.array([float(output(sp.Float(x))) for x in a])
    given = [d.indices[0], *(d.symbols[name] for name in ("r.a", "used.a", "w"))]
    for name, expected in {"r": w @ out - a - used * out + 0.3 * out.sum(), "used": (1 - out) * used + out / 4}.items():
        velocity = sp.lambdify(given, d.closed_form(d.symbols[f"{name}.d"][given[0]]), "math")
        np.testing.assert_allclose([velocity(i, a, used, w) for i in range(3)], expected, rtol=1e-12)


def test_an_output_is_not_brought_in_where_its_constant_would_cancel():
    net = dm.Network("small")
    x = net.units("x", 1, output=lambda a: sp.tanh(a) + 1, bias=False)
    x.dynamics = sp.tanh(x.a) + 1e-20
    assert "dx/dt = tanh(x) + 1e-20" in str(net.derivatives())


def test_an_output_in_a_continuous_piecewise_is_not_taken_for_a_jump():
    net = dm.Network("joined")
    x, edge = net.units("x", 1, output=sp.tanh, bias=False), net.parameter("edge", 0.5)
    x.dynamics, net.error = sp.Piecewise((x.out, x.a > edge), (sp.tanh(edge), True)), x.a**2
    kernel = generate(Description(net), SOLVERS["euler"], 1, "float64", "adjoint")
    assert kernel.objection is None and kernel.threshold is None


def test_the_error_reads_a_prediction_by_name():
    net = dm.Network("dilution")
    x, volume, offset = net.state("x", 1), net.parameter("volume", 1.0), net.parameter("offset", 0.0)
    x.dynamics = -net.parameter("k", 1.0) * volume * x
    net.observe("level", x / volume + offset)
    assert "score_level = (predicted_level − level)/std_level" in str(net.derivatives())
    source = net.compile("euler").source
    for name in ("k_times_volume", "inverse_of_volume", "surprise_of_level", "level.score = (level.predicted - level)"):
        assert name in source


def test_no_value_is_known_by_a_number_alone():
    net = mixed_network()
    for text in (str(net.derivatives()), net.compile("euler").source):
        assert re.findall(r"\b(?:sum|value|kept|part|scalar|source|mean|total|x|m)_?\d+\b", text) == []
