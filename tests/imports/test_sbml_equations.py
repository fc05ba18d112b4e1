"""What SBML's species, reactions and rules mean, against closed forms. The parts of one model share a kernel."""

import numpy as np
import pytest
import sympy as sp
from sbml_text import (
    compartment,
    function,
    initial,
    math,
    parameter,
    rate,
    reaction,
    rule,
    sbml,
    species,
    tag,
    variable,
)

import dynamold as dm
from dynamold.imports.sbml.extraction import read_model
from dynamold.imports.sbml.network import declare_equations
from dynamold.imports.sbml.quantities import Quantities

T = np.linspace(0, 2, 5)
MODEL = sbml(
    function("first_order", "lambda(rate, x, rate * x)"),
    function("slope", "lambda(x, rateOf(x))"),
    compartment("cell", 2),
    compartment("growing", 1, constant=False),
    rate("growing", 0.5),
    parameter("k", 0.7),
    parameter("unused", 3),
    parameter("valueless"),
    parameter("factor", 3),
    # A concentration that is given as an amount becomes two of an amount that is given as a concentration.
    species("A", "cell", amount=4),
    species("B", "cell", 0.5, substance=True),
    reaction("convert", {"A": 1}, {"B": 2}, "cell * first_order(k, A)"),
    # A local parameter hides a global one, and a boundary species is not used up.
    species("source", "cell", 5, boundary=True),
    species("C", "cell", 0, conversionFactor="factor"),
    reaction("feed", {"source": 1}, {"C": 1}, "k * source", {"k": 0.1}),
    species("diluted", "growing", 3),
    species("steered", "growing", 1),
    rate("steered", "-steered"),
    species("D", "cell", amount=0, substance=True),
    reaction("make", {}, {"D": "count"}, "1"),
    rule("count", "2 * time"),
    parameter("twice"),
    initial("twice", "2 * k"),
    parameter("first_A", 99),
    initial("first_A", "A + diluted"),
    variable("total"),
    rule("total", "cell * A + B / 2"),
    variable("falling"),
    rule("falling", "slope(A) + rateOf(diluted) + rateOf(k)"),
)
DECAY = np.exp(-0.7 * T)


@pytest.fixture(scope="module")
def model(read):
    net = read(MODEL)
    net.error = net.groups["B"] + net.groups["C"]
    net.integrate = "final"
    return net.compile(rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "A": 2 * DECAY,
        "B": 1 + 8 * (1 - DECAY),
        "convert": 2.8 * DECAY,
        "C": 0.75 * T,
        "diluted": 3 / (1 + T / 2),
        "diluted_amount": 3,
        "steered": np.exp(-T),
        "D": T**2,
        "count": 2 * T,
        "twice": 1.4,
        "valueless": np.nan,
        "first_A": 5,
        "total": 4.5,
        "falling": -1.4 * DECAY - 1.5 / (1 + T / 2) ** 2,
    }.items(),
)
def test_each_id_has_the_value_that_formulas_read(model, name, expected):
    run = model.simulate(model.init(0), dm.Trials(times=T))
    np.testing.assert_allclose(run[name].ravel(), expected, 1e-7, 1e-12)


def test_constants_are_parameters_and_rate_constants_are_trained(model):
    params = model.init(0)
    assert params == {"cell": 2, "k": 0.7, "unused": 3, "factor": 3, "source": 5, "feed_k": 0.1}
    gradient = model.loss_and_grad(params, dm.Trials(times=T))[1]
    assert gradient == pytest.approx({"k": 16 * np.exp(-1.4), "feed_k": 15})


def test_initial_assignments_follow_the_parameters_and_the_trials_starts(model):
    run = model.simulate(model.init(0) | {"k": 2}, dm.Trials(times=T, start={"A": 10}))
    assert (run["twice"][0, -1, 0], run["first_A"][0, -1, 0]) == pytest.approx((4, 13))


def test_parameters_take_settings(read):
    net = read(MODEL, parameters={"k": {"scale": "log", "bounds": (0.1, 9)}, "twice": {"init": 5}, "cell": {}})
    assert (net._parameters["k"].scale, net._parameters["k"].bounds, net._parameters["twice"].init) == (
        "log",
        (0.1, 9),
        5,
    )
    for settings, message in [
        ({"twice": {"scale": "log"}}, "not a plain constant"),
        ({"kk": {}}, "Did you mean 'k'"),
        ({"k": {"size": 1}}, "Use one of"),
        ({"k": 1}, "Use a dict"),
        ({"k": {"bounds": (1, 2)}}, "the parameter 'k'.*bounds"),
    ]:
        with pytest.raises(dm.DataError, match=message):
            read(MODEL, parameters=settings)


def test_another_reader_can_replace_constants_and_starts(tmp_path):
    (tmp_path / "model.xml").write_text(MODEL)
    net = dm.Network("conditions")
    dose, k = net.inputs("dose", 1), net.parameter("k", 1.0)
    given = {"k": k, "source": dose, "A": lambda own: own.stated("A") * own.value("factor")}
    quantities = Quantities(read_model(tmp_path / "model.xml"), net, given, trainable=False, changing=["unused"])
    declare_equations(quantities)
    assert net.groups["A"].start == 4.0 * quantities.value("factor") / quantities.value("cell")
    assert net.groups["C"].dynamics.has(dose.a)
    assert quantities.resets({"unused": sp.S.One}) == {net.groups["unused"]: 1}
    assert [name for name, each in net._parameters.items() if each.trainable] == ["k"]


def test_level_2_has_its_defaults_and_its_formulas_for_stoichiometry(read):
    product = tag("speciesReference", tag("stoichiometryMath", math("3 * k")), species="B")
    law = tag("kineticLaw", math("v") + tag("listOfParameters", tag("parameter", id="v", value=4)))
    sides = tag("listOfReactants", tag("speciesReference", species="A")) + tag("listOfProducts", product)
    parts = [tag("species", id=name, compartment="cell", initialConcentration=1) for name in "AB"]
    parts += [tag("compartment", id="cell", size=2), tag("parameter", id="k", value=5)]
    head = 'xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"'
    net = read(sbml(*parts, tag("reaction", sides + law, id="r"), head=head))
    velocities = [net.groups[name].dynamics for name in "AB"]
    numbers = {symbol: float(net._parameters[symbol.name].init) for symbol in velocities[1].free_symbols}
    assert [float(velocity.xreplace(numbers)) for velocity in velocities] == [-2, 30]


def test_a_constraint_is_an_output_and_a_warning(read):
    with pytest.warns(dm.DynamoldWarning, match="constraint_1"):
        net = read(sbml(variable("x", 0), rate("x", 1), tag("constraint", math("x < 1"))))
    assert [net._outputs["constraint_1"].expr.subs(net.groups["x"].a, x) for x in (0, 2)] == [1, 0]


def test_an_imported_network_prints_its_derivatives(read):
    assert "convert" in str(read(MODEL).derivatives())
