"""Every operator of SBML's MathML against NumPy, in a kernel and folded as a constant. Also formulas at the limits."""

import re

import numpy as np
import pytest
from sbml_text import compartment, initial, parameter, reaction, rule, sbml, species, variable
from scipy.special import gamma

import dynamold as dm
from dynamold.codegen.lowering.network import lower
from dynamold.dsl.description import Description

X = np.array([-2.5, -0.4, 0.3, 1, 2, 7.5])
PLAIN = {name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
INVERTED = dict(zip(("csc", "sec", "cot", "csch", "sech", "coth"), PLAIN, strict=True))
STEPS = ", ".join(f"{n}, x < {n / 10 - 3.05:.2f}" for n in range(100))
FORMULAS = {
    **{f"{name}(x)": function for name, function in PLAIN.items()},
    **{f"arc{name}(x)": getattr(np, f"arc{name}") for name in PLAIN},
    **{f"{name}(x)": lambda x, of=of: 1 / PLAIN[of](x) for name, of in INVERTED.items()},
    **{f"arc{name}(x)": lambda x, of=of: getattr(np, f"arc{of}")(1 / x) for name, of in INVERTED.items()},
    "exp(x) + exponentiale^x - pi": lambda x: 2 * np.exp(x) - np.pi,
    "ln(x) + log10(x) + log(3, x)": lambda x: np.log(x) + np.log10(x) + np.log(x) / np.log(3),
    "sqrt(x) + root(3, x) + x^x": lambda x: np.sqrt(x) + x ** (1 / 3) + x**x,
    "abs(x) * x^-3": lambda x: abs(x) / x**3,
    "floor(x) + 10 * ceil(x)": lambda x: np.floor(x) + 10 * np.ceil(x),
    "factorial(ceil(abs(x)))": lambda x: gamma(np.ceil(abs(x)) + 1),
    "quotient(x, -2) + 10 * rem(x, -2)": lambda x: np.trunc(x / -2) + 10 * np.fmod(x, -2),
    "min(x, 1, 2 * x) + max(x, 0)": lambda x: np.minimum(np.minimum(x, 1), 2 * x) + np.maximum(x, 0),
    "(0 < x < 2) + 2 * (x == 1) + 4 * (x != 2)": lambda x: ((x > 0) & (x < 2)) + 2 * (x == 1) + 4 * (x != 2),
    "xor(x > 0, x >= 1, x <= 2)": lambda x: (x > 0) ^ (x >= 1) ^ (x <= 2),
    "implies(x > 0, !(x < 2) || false) && (x - 2)": lambda x: ((x <= 0) | (x >= 2)) & (x != 2),
    "1 / (x > 0) + 0^x": lambda x: 1 / (x > 0) + 0**x,
    "piecewise(rem(piecewise(x, x > 1, 2), 0.75), lt(x > 0, arcsinh(x)), 3)": lambda x: np.where(
        (x > 0) < np.arcsinh(x), np.where(x > 1, x, 2) % 0.75, 3
    ),
    "piecewise(1, x < 0, x, x < 2)": lambda x: np.select([x < 0, x < 2], [1, x], np.nan),
    "piecewise(1, piecewise(x, x > 0, -x) > 1, 0)": lambda x: abs(x) > 1,
    f"piecewise({STEPS}, -1)": lambda x: np.where(x > 7, -1, np.floor(10 * x + 31.5)),
    "piecewise(INF, x > 1, x / 0, x > 0, NaN)": lambda x: np.where(x > 0, np.inf, np.nan),
    "exp(-INF * x) + (x < INF) + (NaN == NaN)": lambda x: np.exp(-np.inf * x) + 1,
    "x * avogadro / 6.02214179e23 + 1.1e-3": lambda x: x + 0.0011,
}
LONG = "species_" + "bound_to_" * 40


def expected(formula):
    with np.errstate(all="ignore"):
        return FORMULAS[formula](X)


@pytest.fixture(scope="module")
def run(read):
    rules = [part for n, text in enumerate(FORMULAS) for part in (variable(f"y{n}"), rule(f"y{n}", text))]
    chain = [part for n in range(1, 41) for part in (variable(f"z{n}"), rule(f"z{n}", f"z{n - 1} + sin(z{n - 1})"))]
    odd = [variable(LONG), rule(LONG, "<ci>lambda</ci>"), parameter("lambda", 3)]
    model = read(
        sbml(variable("x"), rule("x", "time"), variable("z0"), rule("z0", "x"), *rules, *chain, *odd)
    ).compile()
    return model.simulate(model.init(0), dm.Trials(times=X))


@pytest.mark.parametrize("formula", FORMULAS, ids=lambda formula: formula[:40])
def test_an_operator_has_its_value_in_a_kernel(run, formula):
    np.testing.assert_allclose(run[f"y{list(FORMULAS).index(formula)}"].ravel(), expected(formula), 1e-13, 1e-15)


@pytest.mark.parametrize("formula", FORMULAS, ids=lambda formula: formula[:40])
def test_an_operator_of_numbers_is_folded_to_the_same_value(read, formula):
    texts = (re.sub(r"\bx\b", f"({x})", formula) for x in X)
    net = read(sbml(*(part for n, text in enumerate(texts) for part in (parameter(f"y{n}"), initial(f"y{n}", text)))))
    values = {name: each.init for name, each in net._parameters.items()}
    values |= {name: str(output.expr) for name, output in net._outputs.items()}  # inf and nan
    np.testing.assert_allclose([float(values[f"y{n}"]) for n in range(len(X))], expected(formula), 1e-13, 1e-15)


def test_a_chain_of_rules_that_doubles_at_each_link_is_computed_once(run):
    z = X
    for _ in range(40):
        z = z + np.sin(z)
    np.testing.assert_allclose(run["z40"].ravel(), z)


def test_an_id_may_be_long_or_a_keyword(run):
    assert (run[LONG] == 3).all()


def test_a_species_may_take_part_in_any_number_of_reactions(read):
    law = "k * A^2 / (k + A) / (1 + exp(-A)) * " + " * ".join(f"cos(A + {n})" for n in range(20))
    reactions = [reaction(f"r{n}", {"A": 1}, {}, law) for n in range(120)]
    net = read(sbml(compartment("cell"), species("A", "cell", 1), parameter("k", 2), *reactions))
    system = lower(Description(net))
    assert {f"let_r{n}" for n in range(120)} <= system.sources(system.velocities.values())
