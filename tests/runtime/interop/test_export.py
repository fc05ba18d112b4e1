"""The exported C is compiled under the strictest flags, run, and held against `simulate`."""

import math
import runpy
import subprocess

import formulas
import numpy as np
import pytest
import sympy as sp
from exported import COMPILERS, STRICT, assert_matches, built, run_in_c
from mixture import mixed_network
from project import EXAMPLE_PATHS

import dynamold as dm


def mixed_trials():
    rng = np.random.default_rng(1)
    clamp = np.full((2, 12, 3), np.nan)
    clamp[:, 3:7, 1] = rng.normal(size=(2, 4))
    times = 2 + np.cumsum(rng.uniform(0.05, 0.15, 12))
    return dm.Trials(times=times, data={"x": rng.normal(size=(2, 12, 2))}, clamp={"double": clamp})


@pytest.mark.parametrize(("solver", "substeps"), [("euler", 1), ("rk4", 2), ("exponential-euler", 3)])
def test_a_mixed_network_matches_simulate(solver, substeps, tmp_path):
    model, trials = mixed_network().compile(solver, substeps), mixed_trials()
    params = model.init(0)
    run = model.simulate(params, trials, noise=False)
    for compiler in COMPILERS:
        found = run_in_c(model, params, trials, tmp_path, compiler)
        assert_matches(found, run)
        assert not found["status"][:-1].any()
    assert "The noise on τ is left out" in (tmp_path / "mixed.h").read_text(encoding="utf-8")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
def test_the_rarer_functions_and_their_slopes_match_simulate(dtype, tolerance, tmp_path):
    net = formulas.network(formulas.SPECIAL)
    x, a, b = (net.groups[name] for name in "xab")
    x.start, x.dynamics, a.start, a.dynamics, b.start = -0.9, 0.43, -3, 4, 2.1
    model, trials = net.compile("euler", dtype=dtype), dm.Trials(dt=1, samples=5)
    assert_matches(run_in_c(model, {}, trials, tmp_path), model.simulate({}, trials), tolerance)


@pytest.mark.parametrize(("solver", "order"), [("euler", 1), ("heun", 2), ("rk4", 4)])
def test_a_step_of_decay_is_the_solvers_taylor_polynomial(solver, order, tmp_path):
    net = dm.Network("decay")
    net.units("h", 1, bias=False).start = 1
    found = run_in_c(net.compile(solver, substeps=2), {}, dm.Trials(dt=1, samples=2), tmp_path)
    factor = sum((-0.5) ** n / math.factorial(n) for n in range(order + 1))
    assert found["a_h"][1] == pytest.approx(factor**2, rel=1e-14)


def test_float32_stays_in_float32(tmp_path):
    single, double, trials = (
        mixed_network().compile("euler", dtype="float32"),
        mixed_network().compile("euler"),
        mixed_trials(),
    )
    params = single.init(0)
    run = double.simulate(params, trials, noise=False)
    assert_matches(run_in_c(single, params, trials, tmp_path), run, tolerance=1e-4)
    for compiler in COMPILERS:
        flags = [*STRICT, "-Wdouble-promotion", "-Wconversion", "-fsyntax-only"]
        subprocess.run([compiler, *flags, tmp_path / "mixed.c"], check=True)


@pytest.mark.parametrize("path", EXAMPLE_PATHS, ids=lambda path: path.stem)
def test_every_example_matches_simulate(path, tmp_path):
    example, rng = runpy.run_path(str(path)), np.random.default_rng(0)
    net = example["net"]
    solver = example.get("solver", "euler" if net.discrete else "auto")
    controlled = solver in ("auto", "adaptive", "stiff")  # the C ends a step at every sample, and the kernel need not
    model = net.compile(solver, rtol=1e-9) if controlled else net.compile(solver, example.get("substeps", 1))
    data = {name: rng.uniform(0.2, 1, (1, 100, group.size)) for name, group in net._data.items()}
    trials = dm.Trials(dt=1 if net.discrete else 0.05, samples=100, count=1, data=data, by={"subject": ["a"]})
    params = model.init(0, trials)
    found = run_in_c(model, params, trials, tmp_path)
    for name, variable in net.groups.items():
        if connection := getattr(variable, "_connection", None):  # C lists the states of the connections that exist
            found |= {key: connection._structure.unlisted(found[key]) for key in (f"a_{name}", f"d_{name}")}
    assert_matches(found, model.simulate(params, trials, noise=False), 1e-6 if controlled else 1e-9, controlled)


def test_a_sparse_mask_becomes_lists(tmp_path):
    rng = np.random.default_rng(0)
    mask = rng.random((40, 40)) < 0.05
    net = dm.Network("sparse", discrete=True)
    x, h = net.inputs("x", 40), net.units("h", 40, output=sp.tanh, bias=False)
    net.connect("w", h, h, mask=mask)
    net.connect("none", x, h, mask=np.zeros((40, 40)))
    h.start = x.a
    model = net.compile("euler")
    params, states = model.init(0), [rng.normal(size=40)]
    for _ in range(4):
        states.append(params["w"] @ np.tanh(states[-1]))
    for compiler in COMPILERS:
        found = run_in_c(model, params, dm.Trials(dt=1, samples=5, data={"x": states[:1]}), tmp_path, compiler)
        np.testing.assert_allclose(found["a_h"], states, atol=1e-12)
    assert f"weight_w[{mask.sum()}];" in (tmp_path / "sparse.c").read_text(encoding="utf-8")


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_weights_keep_every_bit_in_a_network_without_state(dtype, tmp_path):
    net, limits = dm.Network("bits"), np.finfo(dtype)
    net.layer("y", 5)
    bias = np.array([1 / 3, limits.max, limits.smallest_subnormal, -np.pi * 1e-20, 1e16], dtype)
    for compiler in COMPILERS:
        found = run_in_c(
            net.compile("euler", dtype=dtype), {"y.bias": bias}, dm.Trials(dt=1, samples=2), tmp_path, compiler
        )
        np.testing.assert_array_equal(found["a_y"][0], bias)


def test_the_clock_does_not_drift_and_divergence_is_reported(tmp_path):
    net = dm.Network("clock")
    h = net.units("h", 1, bias=False)
    h.dynamics = h.a**2
    _, source = dm.export(net.compile("euler", dtype="float32"), tmp_path, params={})
    main = """
    #include <math.h>
    #include "clock.h"
    int main(void) {
        clock_state s;
        clock_inputs in = {0};
        clock_init(&s, &in, 0);
        for (long k = 1; k <= 100000; k++)
            if (clock_step(&s, &in, 0.001) || s.t != k * 0.001) return 1;
        if (!isnan(s.d_h[0])) return 2;
        s.a_h[0] = 1e30f;
        return clock_step(&s, &in, 1) == 1 ? 0 : 3;
    }
    """
    assert subprocess.run([built(tmp_path, main, source)]).returncode == 0


@pytest.mark.parametrize(
    ("title", "stem"), [("*/ x ??/", "x"), ("3 τ", "net_3_tau"), ("math", "net_math"), ("!", "net"), ("a", "a")]
)
def test_names_stay_text(title, stem, tmp_path):
    net = dm.Network(title)
    h = net.units("step", 1, bias=False)
    names = ["lambda", "λ", "lambda_", "NAN", "p", "s", "in", "i", "t", "int", "数"]
    h.dynamics = sum(2**n * net.parameter(name, n) for n, name in enumerate(names))
    model = net.compile("euler")
    found = run_in_c(model, model.init(0), dm.Trials(dt=1, samples=2), tmp_path)
    assert found["a_step"][1] == sum(2**n * n for n in range(len(names)))
    assert (tmp_path / f"{stem}.h").exists()


def test_a_fit_replaces_the_files_of_an_earlier_export(xor_model, xor_trials, tmp_path):
    folder = tmp_path / "new" / "it's é"
    fit = dm.train(xor_model, xor_trials, optimizer=dm.Adam(0.1), epochs=3, seed=0, progress=False)
    dm.export(xor_model, folder, "gate", params=xor_model.init(5))
    assert dm.export(fit, folder, "gate") == [folder / "gate.h", folder / "gate.c"]
    assert sorted(path.name for path in folder.iterdir()) == ["gate.c", "gate.h"]
    assert repr(float(fit.params["w"][1, 0])) in (folder / "gate.c").read_text(encoding="utf-8")


def test_a_failed_export_leaves_the_header_as_it_was(xor_model, tmp_path):
    (tmp_path / "xor.h").write_text(old := "// xor: a network exported by dynamold. Compile xor.c as C99 or later")
    (tmp_path / "xor.c").mkdir()
    with pytest.raises(dm.DataError, match=r"xor\.c"):
        dm.export(xor_model, tmp_path, params=xor_model.init(0))
    assert (tmp_path / "xor.h").read_text() == old


@pytest.mark.parametrize("name", ["xor.h", "xor.c"])
@pytest.mark.parametrize(
    "content", [b"int xor(int, int);", b"", b"\xff\0", b"// Mine, from\n// xor: a network exported by dynamold."]
)
def test_a_file_that_was_not_exported_is_kept(xor_model, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(dm.DataError, match=f"{name} exists"):
        dm.export(xor_model, tmp_path, params=xor_model.init(0))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {name: content}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"params": None}, "a model with params="),
        ({"fit": "xor.fit"}, "Pass a fit"),
        ({"params": {}}, "params lacks"),
        ({"name": "../up"}, "C identifier"),
        ({"name": "x\n"}, "C identifier"),
        ({"name": 3}, "C identifier"),
        ({"name": "string"}, "would hide"),
        ({"folder": None}, "path of a folder"),
        ({"folder": __file__}, "Cannot make"),
    ],
)
def test_bad_input_is_refused(change, message, xor_model, tmp_path):
    with pytest.raises(dm.DataError, match=message):
        dm.export(**{"fit": xor_model, "folder": tmp_path, "params": xor_model.init(0)} | change)
    assert not list(tmp_path.iterdir())


def test_a_folder_may_start_with_a_tilde(xor_model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    paths = dm.export(xor_model, "~/c", params=xor_model.init(0))
    assert sorted(tmp_path.rglob("*")) == [tmp_path / "c", *sorted(paths)]
