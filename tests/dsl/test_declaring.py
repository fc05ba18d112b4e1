"""What the DSL refuses, and what it generates. Nothing here is built."""

import os
import subprocess
import sys
import types

import numpy as np
import pytest
import sympy as sp
from project import ROOT

import dynamold as dm


@pytest.fixture
def n():
    net = dm.Network("test")
    x, h, y = net.inputs("x", 2), net.units("h", 3), net.layer("y", 2)
    net.connect("u", x, h)
    return types.SimpleNamespace(net=net, x=x, h=h, y=y, w=net.connect("w", h, h))


def nested(expr, depth):
    for _ in range(depth):
        expr = sp.sin(expr)
    return expr


def doubled(expr, times):
    for _ in range(times):
        expr = sp.sin(expr) + sp.cos(expr)
    return expr


def loop_of_layers(n):
    z = n.net.layer("z", 2)
    n.net.connect("zy", n.y, z)
    n.net.connect("yz", z, n.y)
    n.net.compile("euler")


def start_from_state(n):
    n.h.start = n.h.net
    n.net.compile("euler")


FAULTS = [
    (lambda n: n.net.units("h", 2), "'h' is already taken"),
    (lambda n: n.net.parameter("w", 1), "'w' is already taken"),
    (lambda n: [n.net.parameter("again", 1) for _ in range(2)], "cell twice, make the network again"),
    (lambda n: n.h.state("x"), "'x' is already taken"),
    (lambda n: n.net.units("a; import os", 2), "letters, digits"),
    (lambda n: n.net.units(None, 2), "letters, digits"),
    (lambda n: dm.Network("two\nlines"), "one line"),
    (lambda n: n.net.units("g", 0), "size of 'g'"),
    (lambda n: n.net.units("g", 2.0), "whole number"),
    (lambda n: n.net.units("g", 10**9), "1,000,000"),
    (lambda n: n.net.connect("big", (big := n.net.units("g", 10**5)), big), "limit"),
    (lambda n: n.net.units("g", 2, output=np.tanh), "sp.tanh"),
    (lambda n: n.net.units("g", 2, output="tanh"), "sp.tanh"),
    (lambda n: n.net.units("g", 2, output=lambda a: max(a, 0)), "SymPy"),
    (lambda n: n.net.units("g", 2, output=sp.asinh), "uses asinh"),
    (lambda n: setattr(n.h, "dynamics", sp.Function("f")(n.h.a)), "uses f,"),
    (lambda n: setattr(n.h, "dynamics", sp.DiracDelta(n.h.a)), "uses DiracDelta"),
    (lambda n: setattr(n.h, "dynamics", sp.diff(dm.sum(n.h.a**2), n.h.a)), "dm.grad"),
    (lambda n: setattr(n.h, "dynamics", "__import__('os').getcwd()"), "not a number or a SymPy expression"),
    (lambda n: setattr(n.h, "dynamics", np.ones(3) * n.h.a), "g.parameter"),
    (lambda n: setattr(n.h, "dynamics", sp.Symbol("k") * n.h.a), "symbol 'k'"),
    (lambda n: setattr(n.h, "dynamics", dm.Network("other").units("g", 3).a), "has not declared"),
    (lambda n: setattr(n.h, "dynamics", sp.I * n.h.a), "real numbers"),
    (lambda n: setattr(n.h, "dynamics", n.h.a / 0), "real numbers"),
    (lambda n: setattr(n.h, "dynamics", float("nan")), "real numbers"),
    (lambda n: setattr(n.h, "dynamics", 10**400 * n.h.a), "float64"),
    (lambda n: setattr(n.h, "dynamics", n.h.a**10**6), "exponent"),
    (lambda n: setattr(n.h, "dynamics", nested(n.h.a, 70)), "nested"),
    (lambda n: setattr(n.h, "dynamics", sp.Piecewise(*((k, n.h.a < k) for k in range(70)), (0, True))), "each branch"),
    (lambda n: setattr(n.h, "dynamics", doubled(n.h.a, 14)), "parts"),
    (lambda n: setattr(n.h, "dynamics", sp.Piecewise((1, n.h.a > 0))), "default branch"),
    (lambda n: setattr(n.h, "dynamics", n.h.d), "only the error"),
    (lambda n: setattr(n.h, "dynamics", n.x.a), "3 units of 'h'.*2 units of 'x'"),
    (lambda n: setattr(n.h, "dynamics", n.w.w), "connections of 'w'"),
    (lambda n: setattr(n.h, "dynamic", 0), "Did you mean 'dynamics'"),
    (lambda n: setattr(n.y, "dynamics", 0), "cannot be set"),
    (lambda n: setattr(n.net, "errors", 0), "Did you mean 'error'"),
    (lambda n: setattr(n.net, "error", n.h.a), "dm.sum"),
    (lambda n: setattr(n.net, "error", dm.sum(n.h.a * n.y.a)), "mixes"),
    (lambda n: setattr(n.net, "error", dm.unit(n.h.a, 3)), "unit 3"),
    (lambda n: setattr(n.net, "error", dm.sum(dm.grad(n.h.a, n.h))), "scalar of dm.grad"),
    (lambda n: setattr(n.net, "goal", n.h.a), "condition"),
    (lambda n: setattr(n.net, "integrate", "space"), "'frozen-length'"),
    (lambda n: setattr(n.w, "term", n.w.w * n.h.a), r"c\.pre\.of"),
    (lambda n: n.net.connect("c", (n.h, n.h), n.h).pre.a, r"c\.first"),
    (lambda n: n.net.connect("c", n.h, n.x), "no net input"),
    (lambda n: n.net.connect("c", "h", n.y), "not a group"),
    (lambda n: n.net.connect("c", n.h, n.y, mask=np.ones((3, 2))), r"\(3, 2\).*\(2, 3\)"),
    (lambda n: n.net.connect("c", n.h, n.y, mask=np.full((2, 3), 0.5)), "0 and 1"),
    (lambda n: n.net.connect("c", n.h, n.y, init=np.ones(3)), r"\(3,\).*\(2, 3\)"),
    (lambda n: n.net.connect("c", n.h, n.y, init=np.random.default_rng().normal), "dm.Normal"),
    (lambda n: n.net.connect("c", n.h, n.y, symmetric=True), "square"),
    (lambda n: n.net.connect("c", n.h, n.h, symmetric=True, mask=np.tri(3)), "mask is not"),
    (lambda n: n.net.connect("c", n.h, n.h, symmetric=True, init=np.tri(3)), "not symmetric"),
    (lambda n: n.net.connect("c", n.h, n.h, symmetric=True, sign=[1, 1, -1]), "different signs"),
    (lambda n: n.net.connect("c", n.h, n.y, sign=[1, -1]), "one per source"),
    (lambda n: n.net.connect("c", n.h, n.y, sign=1, init=-1), "sign"),
    (lambda n: n.net.connect("c", n.h, n.y, rank=3), "from 1 to 2"),
    (lambda n: n.net.connect("c", n.h, n.y, rank=1, init=np.ones((2, 3))), "factors"),
    (lambda n: n.net.connect("c", n.h, n.y, rank=1, sign=np.ones((2, 3))), "one sign per source"),
    (lambda n: n.net.connect("c", (n.h, n.h), n.h, rank=1), "sigma-pi"),
    (lambda n: n.net.parameter("p", 2, bounds=(0, 1)), "bounds"),
    (lambda n: n.net.parameter("p", 0, bounds=(1, -1)), "no value"),
    (lambda n: n.net.parameter("p", np.nan), "NaN"),
    (lambda n: dm.Uniform(1, 0), "high"),
    (lambda n: n.h.data("x"), "2 units"),
    (lambda n: dm.errors.velocity(n.y, 0), "state"),
    (lambda n: n.h.state("r") and n.net.compile("euler"), "'r' has no dynamics"),
    (lambda n: n.net.compile(solver="rk45"), "'rk4'"),
    (lambda n: n.net.compile("euler", substeps=0), "substeps"),
    (lambda n: n.net.compile("euler", dtype="float16"), "'float32'"),
    (lambda n: dm.Network("empty").compile("euler"), "no units"),
    (lambda n: n.net.compile("euler").loss({}, dm.Trials(dt=1, samples=2)), "net.error"),
    (lambda n: dm.logistic("1 + 1"), "dm.logistic got '1 \\+ 1'"),
    (lambda n: dm.relu(n.h), "h.a for its activation"),
    (lambda n: dm.softplus(n.h.a, 2), "Pass one number"),
    (lambda n: np.mean(n.h.out), "np.mean"),
    (lambda n: np.sum(n.w.w), "np.sum"),
    (lambda n: sum(n.x.a), "Python's sum"),
    (lambda n: n.h.a[0], "dm.unit"),
    (lambda n: n.y.d, "no 'd'.*net.units"),
    (lambda n: n.h.output, "Did you mean 'out'"),
    (lambda n: n.w.pre.net, "no 'net'.*c.pre.of"),
    (lambda n: setattr(n.w.pre, "out", 1), "'out' cannot be set"),
    (lambda n: setattr(n.h, "start", [1, 2, 3]), "trainable=False"),
    (lambda n: setattr(n.h, "start", dm.Normal()), "init of a parameter"),
    (lambda n: setattr(n.h, "dynamics", n.h.a > 0), "condition into a number"),
    (lambda n: setattr(n.h, "dynamics", sp.Piecewise((1, n.h.clamped), (0, True))), "h.clamped as a condition"),
    (lambda n: setattr(n.h, "dynamics", (n.h.a / 1e3) ** 200), "e-600"),
    (lambda n: setattr(n.h, "dynamics", sp.exp(n.h.a + 1e300)), "float64's range"),
    (lambda n: dm.grad(dm.sum(n.h.a), n.h.net), "Pass a group"),
    (loop_of_layers, "y → z → y"),
    (start_from_state, "start of 'h' depends on itself"),
]


@pytest.mark.parametrize(("fault", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_a_fault_is_refused_with_its_name_and_remedy(n, fault, message):
    with pytest.raises(dm.DeclarationError, match=message):
        fault(n)


def test_a_refused_declaration_leaves_no_trace(n):
    before = n.net.compile("euler").source
    for fault in (lambda: n.net.units("g", 2, decay=sp.asinh), lambda: n.net.connect("g", n.h, n.y, mask=0)):
        with pytest.raises(dm.DeclarationError):
            fault()
    assert n.net.compile("euler").source == before
    assert n.net.units("g", 2).size == 2


def test_a_model_is_unaffected_by_later_edits(n):
    mask = np.ones((2, 3))
    n.net.connect("v", n.h, n.y, mask=mask)
    model = n.net.compile("euler")
    source, params = model.source, model.init(0)
    mask[:] = 0
    n.h.dynamics = 0
    model.network.units("more", 1)
    assert model.network.compile("euler").source == source
    assert model.init(0).keys() == params.keys() and model.init(0)["v"].all()


def test_the_functions_evaluate_in_sympy():
    x = sp.Symbol("x")
    assert float(dm.logistic(2)) == pytest.approx(1 / (1 + np.exp(-2)))
    values = sp.lambdify(x, [dm.logistic(x), dm.softplus(x), dm.relu(x)])(np.array([-800.0, 800.0]))
    np.testing.assert_allclose(values, [[0, 1], [0, 800], [0, 800]])


def test_the_source_does_not_grow_with_the_network():
    def size(units):
        net = dm.Network("recurrent")
        h = net.units("h", units)
        net.connect("w", h, h)
        net.error = dm.errors.position(h, h.data("target"))
        return len(net.compile("euler").source)

    assert size(1000) < 1.05 * size(10)


def test_the_source_is_the_same_in_every_process():
    script = (
        "from random_networks import random_case\n"
        "for seed in range(6): case = random_case(seed); print(case.net.compile(**case.compile_settings).source)"
    )
    sources = {
        subprocess.check_output(
            [sys.executable, "-c", script], cwd=ROOT / "tests" / "support", env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(sources) == 1
