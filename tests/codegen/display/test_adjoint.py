"""The printed adjoint equations and Jacobian, held against SymPy, SciPy and finite differences."""

import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

import dynamold as dm


def epidemic(discrete=False):
    net = dm.Network("epidemic", discrete=discrete)
    S, E = net.state("S", 0.9), net.state("E", net.parameter("seeded", 0.1) ** 2)
    beta, gamma = net.parameter("beta", 1.0), net.parameter("gamma", 0.5)
    infections = dm.named("infections", beta * S * E / (1 + sp.Max(E, 0.02) + dm.t))
    S.dynamics, E.dynamics = -infections, infections - gamma * E
    net.error = (E - 0.3) ** 2 + gamma * S.d**2
    return net


def velocity(t, state, seeded, beta, gamma, largest=max):
    S, E = state
    infections = beta * S * E / (1 + largest(E, 0.02) + t)
    return [-infections, infections - gamma * E]


def error(t, state, *params):
    return (state[1] - 0.3) ** 2 + params[2] * velocity(t, state, *params)[0] ** 2


def differences(loss, params):
    return [(loss(params + step) - loss(params - step)) / 2e-5 for step in 1e-5 * np.eye(len(params))]


def backward_rates(d):
    """The rates of λ and of the gradient's remainder, as a function of time, the state, the parameters, λ and ρ."""
    names = "t", "S", "E.a", "seeded", "beta", "gamma", "lambda_S", "lambda_E", "rho"
    rates = [d.adjoint["S"], d.adjoint["E"], *(-d.integrand[name] for name in ("seeded", "beta", "gamma"))]
    function = sp.lambdify([d.symbols[name] for name in names], [d.closed_form(rate) for rate in rates], "math")
    return lambda *values: np.array(function(*values))


def test_the_adjoint_equations_give_the_gradient_of_the_exact_solution():
    times, params, close = np.linspace(0, 3, 4), np.array([0.4, 1.3, 0.5]), {"rtol": 1e-11, "atol": 1e-13}

    def solved(params):
        return solve_ivp(velocity, (0, 3), [0.9, params[0] ** 2], args=params, dense_output=True, **close).sol

    def loss(params):
        path = solved(params)
        return np.mean([error(t, path(t), *params) for t in times])

    rates, path, carried = backward_rates(epidemic().derivatives(adjoint=True)), solved(params), np.zeros(5)
    for t in times[::-1]:
        carried -= rates(t, *path(t), *params, 0, 0, 1 / len(times))  # the impulse of a sample
        if t:
            between = solve_ivp(lambda t, y: rates(t, *path(t), *params, *y[:2], 0), (t, t - 1), carried, **close)
            carried = between.y[:, -1]
    carried[2] += carried[1] * 2 * params[0]
    np.testing.assert_allclose(carried[2:], differences(loss, params), rtol=1e-5)


def test_a_discrete_network_has_a_recurrence_and_a_sum():
    def states(params):
        found = [np.array([0.9, params[0] ** 2])]
        for t in range(3):
            found.append(found[-1] + velocity(t, found[-1], *params))
        return list(enumerate(found))

    d, params, carried = epidemic(discrete=True).derivatives(adjoint=True), np.array([0.4, 1.3, 0.5]), np.zeros(5)
    rates = backward_rates(d)
    for t, state in states(params)[::-1]:
        carried -= rates(t, *state, *params, *carried[:2], 1)
    carried[2] += carried[1] * 2 * params[0]
    expected = differences(lambda params: sum(error(t, state, *params) for t, state in states(params)), params)
    np.testing.assert_allclose(carried[2:], expected, rtol=1e-7)
    for text in ("ΔS = −infections", "Δλ_S = ", "∂L/∂β = Σ_t ", "∂L/∂seeded = 2·λ_E(0)·seeded"):
        assert text in str(d)


@pytest.mark.parametrize("integrate", ["sum", "length"])
def test_the_adjoint_of_groups_and_layers(integrate):
    net, rng = dm.Network("rate", discrete=True), np.random.default_rng(0)
    h, y = net.units("h", 3, output=sp.tanh, bias=False), net.layer("y", 2, output=sp.sin, bias=False)
    net.connect("w", y, h)
    net.connect("v", h, y)
    h.dynamics = h.net * dm.sum(y.out**2) - h.a / 2
    net.error, net.integrate = dm.sum(y.out * y.a) + dm.sum(h.d * h.out), integrate
    start, values = rng.normal(size=3), rng.normal(size=12)

    def run(values):
        w, v, a, rows = values[:6].reshape(3, 2), values[6:].reshape(2, 3), start, []
        for _ in range(3):
            y = v @ np.tanh(a)
            change = w @ np.sin(y) * np.sum(np.sin(y) ** 2) - a / 2
            rows.append((a, np.sin(y) @ y + change @ np.tanh(a), np.linalg.norm(change)))
            a = a + change
        states, errors, speeds = map(np.array, zip(*rows, strict=True))
        weights = speeds / speeds.sum() if integrate == "length" else np.ones(3)
        return weights @ errors, states, weights

    d, (loss, states, weights) = net.derivatives(adjoint=True), run(values)
    names = ["h.a", "w", "v", "lambda_h", "rho", "L"]
    given = [d.symbols.get(name, sp.Dummy()) for name in names]

    def entries(expr, *shape):
        function = sp.lambdify([*d.indices[: len(shape)], *given], d.closed_form(expr), "math")
        return lambda *known: np.array([function(*at, *known) for at in np.ndindex(shape)])

    rates = entries(d.adjoint["h"], 3), entries(d.integrand["w"], 3, 2), entries(d.integrand["v"], 2, 3)
    adjoint, gradient = np.zeros(3), 0
    for state, weight in zip(states[::-1], weights[::-1], strict=True):
        known = state, values[:6].reshape(3, 2), values[6:].reshape(2, 3), adjoint, weight, loss
        adjoint, gradient = adjoint - rates[0](*known), gradient + np.hstack([rate(*known) for rate in rates[1:]])
    np.testing.assert_allclose(gradient, differences(lambda values: run(values)[0], values), rtol=1e-5, atol=1e-8)


def test_adjoint_equations_that_would_lack_terms_are_refused():
    changes = {
        "need a loss": lambda net, S: setattr(net, "error", None),
        "events": lambda net, S: net.event("refill", when=S < 0.5, reset={S: 1}),
        "delays": lambda net, S: setattr(S, "dynamics", -dm.delay(S.a, 1)),
        "an impulse": lambda net, S: setattr(S, "impulse", -S / 2),
        "noise": lambda net, S: setattr(S, "noise", S / 2),
    }
    for reason, change in changes.items():
        net = epidemic()
        change(net, net.groups["S"])
        with pytest.raises(dm.DeclarationError, match=reason):
            net.derivatives(adjoint=True)
    net = epidemic()
    net.groups["S"].impulse, net.groups["S"].noise = net.groups["S"].data("dose"), 0.1
    assert "dλ_S/dt = " in str(net.derivatives(adjoint=True))
    assert "λ" not in str(net.derivatives())
    with pytest.raises(dm.DataError, match="adjoint=True"):
        net.derivatives().adjoint["S"]


def test_the_jacobian_is_sympys_own():
    d = epidemic().derivatives()
    t, S, E, *params = symbols = [d.symbols[name] for name in ("t", "S", "E.a", "seeded", "beta", "gamma")]
    found, expected = d.jacobian(), sp.Matrix(velocity(t, (S, E), *params, sp.Max)).jacobian([S, E])
    assert found.shape == (2, 2) and found.free_symbols <= set(symbols)
    for size in (0.01, 0.02, 0.3):
        at = dict(zip(symbols, (0.5, 0.7, size, 0.1, 1.3, 0.4), strict=True))
        np.testing.assert_allclose(np.array(found.subs(at), float), np.array(expected.subs(at), float), rtol=1e-12)


def test_the_jacobian_needs_single_units():
    net = dm.Network("wide")
    net.units("h", 3)
    with pytest.raises(dm.DataError, match="'h' has 3"):
        net.derivatives().jacobian()
