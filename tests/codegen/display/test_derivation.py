"""The composed partials are evaluated, and held against the kernel and against finite differences."""

import itertools
import os
import re
import subprocess
import sys

import cohort
import numpy as np
import pytest
import sympy as sp
from mixture import mixed_network
from networks import xor_network
from project import ROOT

import dynamold as dm


def evaluate(derivatives, expr, known, shape=()):
    """`expr` at each value of its free indices. `known` holds arrays by symbol, without axes of one unit."""
    symbols = [symbol for symbol in known if expr.has(symbol)]
    indices = derivatives.indices[: len(shape)]
    function = sp.lambdify([*indices, *symbols], expr, "math")
    values = [function(*at, *(known[symbol] for symbol in symbols)) for at in np.ndindex(*shape)]
    return np.reshape(values, shape).astype(float)[()]


def given(derivatives, values):
    return {derivatives.symbols[name]: np.squeeze(x)[()] for name, x in values.items() if name in derivatives.symbols}


def with_named_factors(derivatives, known):
    known = dict(known)
    for left, right in derivatives.definitions.items():
        symbol, shape = (left.base, left.shape) if left.is_Indexed else (left, ())
        known[symbol] = evaluate(derivatives, right, known, tuple(map(int, shape)))
    return known


def matrix(derivatives, expr, known, rows, shape):
    """A partial as (rows, entries of what it is taken by)."""
    sizes = tuple(size for size in (rows, *shape) if size > 1)
    return np.reshape(evaluate(derivatives, expr, known, sizes), (rows, -1))


def rate_network(size=3):
    net = dm.Network("rate")
    h, y = net.units("h", size, output=sp.tanh), net.layer("y", 2)
    net.connect("w", h, h)
    net.connect("v", h, y)
    h.dynamics = (h.net - h.a) / h.parameter("tau", 1.0)
    net.error = dm.errors.position(y, y.data("target"))
    return net


def deep_network(depth):
    net = dm.Network("deep")
    h = below = net.units("h", 2)
    for level in range(depth):
        layer = net.layer(f"z{level}", 2, output=sp.tanh)
        net.connect(f"w{level}", below, layer)
        net.connect(f"skip{level}", (below, below), layer)
        below = layer
    net.connect("back", below, h)
    return net


@pytest.mark.filterwarnings("ignore:.* jumps at a threshold")
def test_the_partials_add_up_to_the_kernels_gradient():
    net, rng, dt = mixed_network(), np.random.default_rng(0), 0.3
    model, d = net.compile("euler"), net.derivatives()
    params, sizes = model.init(1), model.variables
    data = {"x": rng.normal(size=(2, 2)), "target": rng.normal(size=(2, 2))}
    trials = dm.Trials(dt=dt, samples=2, count=2, data=data)[[0, 0]]
    loss, expected = model.loss_and_grad(params, trials, noise=False)
    run = model.simulate(params, trials, noise=False)

    fixed = params | {name: array[0] for name, array in data.items()} | {"double.clamp": np.zeros(3)}
    fixed |= {
        f"{name}.mask": c._structure.mask * 1.0 for name, c in net.connections.items() if c._structure.mask is not None
    }
    first, second = (
        with_named_factors(d, given(d, fixed | {f"{g}.a": run.a[g][0, k] for g in sizes} | {"t": k * dt}))
        for k in range(2)
    )
    error = d.symbols["E#2"]
    assert (first[error] + second[error]) / 2 == pytest.approx(loss, rel=1e-12)
    for name in sizes:
        np.testing.assert_allclose(second[d.symbols[f"{name}.d"]], run.d[name][0, 1], rtol=1e-12)

    def by_state(table, known):
        return np.hstack([matrix(d, table[g], known, 1, [n]) for g, n in sizes.items()])

    def of_state(table, by, shape, known):
        return np.vstack([matrix(d, table[g, by], known, n, shape) for g, n in sizes.items()])

    slopes = [
        (
            known,
            by_state(d.dE_dA, known),
            by_state(d.dE_dD, known),
            np.hstack([of_state(d.dD_dA, g, [n], known) for g, n in sizes.items()]),
        )
        for known in (first, second)
    ]
    for name, gradient in expected.items():
        state, total = of_state(d.dstart_dw, name, gradient.shape, first), 0
        for known, by_a, by_d, jacobian in slopes:
            velocity = jacobian @ state + of_state(d.dD_dw, name, gradient.shape, known)
            total += (by_a @ state + by_d @ velocity + matrix(d, d.dE_dw[name], known, 1, gradient.shape)) / 2
            state = state + dt * velocity
        total = total.reshape(gradient.shape)
        if name == "w":
            total = total + total.T - np.diag(np.diag(total))
        assert gradient.any()
        np.testing.assert_allclose(total, gradient, rtol=1e-9, atol=1e-12, err_msg=name)


def test_closed_forms_match_finite_differences_of_numpy():
    net, rng = dm.Network("closed"), np.random.default_rng(0)
    h, z = net.units("h", 7, bias=False), net.layer("z", 7, output=lambda a: sp.Piecewise((a, a > 0), (a / 9, True)))
    net.connect("u", h, z, rank=2, symmetric=True)
    gated = net.connect("w", z, h)
    gated.term = gated.w * gated.pre.out * (1 - gated.post.a)
    h.dynamics = sp.Piecewise((h.net, dm.sum(z.out) > -50), (0, True)) - h.a * dm.sum(h.net**2)
    d = net.derivatives()
    shapes = {"h.a": (7,), "u.left": (7, 2), "u.scale": (2,), "w": (7, 7), "z.bias": (7,)}
    values = {name: rng.normal(size=shape) for name, shape in shapes.items()}

    def velocity(v):
        z = (v["u.left"] * v["u.scale"]) @ v["u.left"].T @ (1 / (1 + np.exp(-v["h.a"]))) + v["z.bias"]
        drive = (1 - v["h.a"]) * (v["w"] @ np.where(z > 0, z, z / 9))
        return drive - v["h.a"] * (drive @ drive)

    for name, shape in shapes.items():
        closed = d.closed_form(d.dD_dA["h", "h"] if name == "h.a" else d.dD_dw["h", name])
        assert closed.atoms(sp.IndexedBase) <= given(d, values).keys()
        at = (4, *(size - 1 - axis for axis, size in enumerate(shape)))
        nudge = np.zeros(shape)
        nudge[at[1:]] = 1e-6
        above, below = (velocity(values | {name: values[name] + sign * nudge})[4] for sign in (1, -1))
        found = evaluate(d, closed.xreplace(dict(zip(d.indices, at, strict=False))), given(d, values))
        assert found == pytest.approx((above - below) / 2e-6, rel=1e-6), name


def test_the_jacobian_of_xor(xor_model):
    d, params = xor_network().derivatives(), xor_model.init(0)
    start = {"h": [[0.3, -0.8]] * 4, "y": [[0.2]] * 4}
    known = given(d, params | {f"{name}.a": a[0] for name, a in start.items()})
    sizes = xor_model.variables.items()
    blocks = [[matrix(d, d.closed_form(d.dD_dA[g, by]), known, n, [m]) for by, m in sizes] for g, n in sizes]
    trials = dm.Trials(dt=1, samples=2, data={"x": np.ones((4, 2))}, start=start)
    np.testing.assert_allclose(np.block(blocks), xor_model.jacobian(params, trials)[0], rtol=1e-12)


def test_the_jacobian_with_ties_a_sparse_mask_rows_and_states_on_connections():
    model, rng = cohort.model(), np.random.default_rng(0)
    d, params = model.network.derivatives(), model.select(cohort.fit().params, subject="ann", trial=0, day=0)
    there = {"h": np.ones(3, bool), "trace": cohort.PLASTIC, "tag": cohort.SPARSE}
    a = {name: rng.normal(size=mask.shape) * mask for name, mask in there.items()}
    values = {f"{name}.a": x for name, x in a.items()} | {
        "w.mask": 1.0 * there["trace"],
        "far.mask": 1.0 * there["tag"],
    }
    known = given(d, values | {"w": params["w"], "far": model.weights(params, "far").toarray()})

    def block(of, by):
        whole = evaluate(d, d.closed_form(d.dD_dA[of, by]), known, a[of].shape + a[by].shape)
        return whole[there[of]][:, there[by]]

    trials = dm.Trials(dt=1, samples=1, data={"x": [[1]]}, start={name: [a[name][there[name]]] for name in a})
    expected = model.jacobian(params, trials)[0]
    np.testing.assert_allclose(np.block([[block(of, by) for by in a] for of in a]), expected, atol=1e-14)
    assert "over_time(" in str(d.closed_form(d.dE_dA["h"]))


def test_a_rate_network_reads_like_a_textbook():
    d = rate_network().derivatives()
    lines = {line.text: line.latex for _, section in d.sections for line in section}
    assert lines["∂(dh[i]/dt)/∂h[j] = (w[i,j]·(1 − out_h[j]²) − δ_ij)/τ[i]"] == (
        r"\frac{\partial \dot{h}_{i}}{\partial h_{j}} = "
        r"\frac{w_{ij} \, \left(1 - \mathrm{out}_{h,j}^{2}\right) - \delta_{ij}}{\tau_{i}}"
    )
    assert "∂(dh[i]/dt)/∂w[j,k] = δ_ij·out_h[k]/τ[i]" in lines
    assert "E = ½·Σ_i (y[i] − target[i])²" in lines
    assert "∂E/∂h[i] = (1 − out_h[i]²)·Σ_j v[j,i]·(y[j] − target[j])" in lines
    assert str(d) == repr(d)
    assert all(text in str(d) for text in lines)
    for line in dict(d.sections)["∂D/∂w"]:
        assert line.latex in d.latex().replace("&=", "=") and line.latex in d._repr_latex_().replace("&=", "=")

    (i, j), w, out, tau = d.indices[:2], d.symbols["w"], d.symbols["h.out"], d.symbols["tau"]
    assert d.dD_dA["h", "h"] == (w[i, j] * (1 - out[j] ** 2) - sp.KroneckerDelta(i, j)) / tau[i]
    assert d.definitions[out[i]] == sp.tanh(d.symbols["h.a"][i])


def test_it_needs_no_compiler_and_is_the_same_in_every_process():
    code = "import mixture; d = mixture.mixed_network().derivatives(); print(d, d.latex(), d.dD_dA, list(d.symbols))"
    printed = {
        subprocess.check_output(
            [sys.executable, "-X", "utf8", "-c", code],
            cwd=ROOT / "tests" / "support",
            env=os.environ | {"PYTHONHASHSEED": seed, "CC": "no-such-compiler"},
        )
        for seed in ("1", "2")
    }
    assert len(printed) == 1


def test_long_lines_wrap_and_every_line_is_latex():
    from latex2mathml.converter import convert

    d = mixed_network().derivatives()
    assert max(map(len, str(d).splitlines())) <= 100
    for line in itertools.chain(*dict(d.sections).values()):
        assert "\\" not in convert(line.latex), line.latex


def test_size_is_linear_in_depth_and_does_not_depend_on_units():
    short, long = (len(str(deep_network(depth).derivatives())) for depth in (10, 20))
    assert long < 2.2 * short
    assert rate_network(3).derivatives().sections[:-1] == rate_network(3000).derivatives().sections[:-1]


def test_a_closed_form_that_would_explode_is_refused():
    d = deep_network(20).derivatives()
    with pytest.raises(dm.DataError, match="definitions"):
        d.closed_form(d.dD_dA["h", "h"])


def test_distinct_names_stay_distinct():
    names = ["lambda", "lambda_", "λ", "tau", "τ", "tau_m", "E", "t", "i", "j", "a_h", "pi", "x_1", "x1", "_", "数_b"]
    net = dm.Network("names")
    h = net.units("h", 2, bias=False)
    net.connect("delta", h, h)
    h.dynamics = h.net + sp.pi * dm.t + sum(net.parameter(name, 1) * h.a for name in names) + h.data("t")
    net.error = dm.sum(h.a)
    d = net.derivatives()
    assert len({str(symbol) for symbol in d.symbols.values()}) == len(d.symbols)
    assert [index.name for index in d.indices] == list("klnp")
    lines = dict(d.sections)["∂D/∂w"]
    assert len({line.text for line in lines}) == len({line.latex for line in lines}) == len(names) + 1
    for expected in (r"\mathrm{lambda\_}", r"\lambda", r"\tau_{\mathrm{m}}", r"\mathrm{x\_1}", r"\mathrm{delta}_{kl}"):
        assert expected in d.latex()
    assert "E_param is the parameter that was declared as E." in str(d)


@pytest.mark.parametrize("word", ["mask_w", "G + Gᵀ", "clamped_double", "frozen(x)", "noise", "NaN"])
def test_a_remark_appears_only_where_it_applies(word):
    def remarks(net):
        return re.sub(r"\s+", " ", " ".join(line.text for line in dict(net.derivatives().sections)["Notes"]))

    assert word in remarks(mixed_network())
    assert word not in remarks(deep_network(1))


def test_absent_partials_are_zero_and_unknown_names_are_refused():
    d = rate_network().derivatives()
    assert list(d.dD_dw) == [("h", "h.bias"), ("h", "w"), ("h", "tau")]
    assert d.dD_dw["h", "v"] == d.dE_dD["h"] == 0
    for table, key in ((d.dE_dA, "y"), (d.dD_dA, "h"), (d.dD_dw, ("h", "q")), (d.dE_dw, [])):
        with pytest.raises(dm.DataError, match="Give one of"):
            table[key]
    with pytest.raises(dm.DataError, match="Pass a SymPy expression"):
        d.closed_form("h")
