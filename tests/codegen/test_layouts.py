"""Every fast path against the plain one, on every target, at sizes that are no multiple of a tile or a vector."""

import functools
import platform
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest
import sympy as sp
from networks import assert_same_bits, finite_difference, generate_afresh, xor_network
from reference import run_trial

import dynamold as dm
from dynamold.codegen.emit import products
from dynamold.codegen.emit.rendering import INCLUDE
from dynamold.codegen.lowering import storage, translation
from dynamold.runtime.build import toolchain
from dynamold.runtime.execution import planning


def network():
    """Dense products both wide and narrow, a sparse one with empty rows, one of low rank, and a pairwise term."""
    rng = np.random.default_rng(0)
    net = dm.Network("odd sizes")
    x, h, g, y = net.inputs("x", 3), net.units("h", 133, sp.tanh), net.units("g", 19), net.layer("y", 5)
    mask = rng.random((133, 133)) < 0.06
    mask[7], mask[:, 9] = False, False
    net.connect("u", x, h)
    net.connect("dense", h, h, mask=rng.random((133, 133)) < 0.9)
    net.connect("sparse", h, h, mask=mask)
    net.connect("thin", h, g, rank=3)
    net.connect("back", g, h)
    net.connect("v", h, y)
    pairwise = net.connect("pairwise", g, g)
    pairwise.term = pairwise.w * dm.logistic(pairwise.pre.a - pairwise.post.a)
    net.error = dm.errors.position(y, y.data("target")) + dm.sum(g.d**2)
    return net


def make_trials(count, samples=37):
    rng = np.random.default_rng(1)
    data = {"x": rng.normal(size=(count, samples, 3)), "target": rng.normal(size=(count, samples, 5))}
    return dm.Trials(dt=0.1, data=data, lengths=np.maximum(samples - np.arange(count), 2))


TRIALS = make_trials(21)


@pytest.fixture(scope="module")
def plain():
    """The parameters, loss and gradient from plain loops, held against the reference and finite differences."""
    with pytest.MonkeyPatch.context() as patch:
        generate_afresh(patch)
        patch.setattr(products, "FEW_WEIGHTS", np.inf)
        patch.setattr(translation, "FEW_WEIGHTS", np.inf)
        patch.setattr(storage, "SPARSE_DENSITY", 0)
        model = network().compile("euler")
    assert "add_product(" not in model.source
    params = model.init(0)
    loss, gradient = model.loss_and_grad(params, TRIALS)
    losses = [run_trial(model, params, TRIALS, n)[0] for n in range(TRIALS.count)]
    assert loss == pytest.approx(np.average(losses, weights=TRIALS.lengths))
    for name, slopes in gradient.items():
        along = finite_difference(lambda p: model.loss(p, TRIALS), params, name, slopes / np.linalg.norm(slopes))
        assert along == pytest.approx(np.linalg.norm(slopes), rel=1e-6)
    return params, loss, gradient


def assert_agrees(model, plain):
    params, loss, gradient = plain
    tolerance = 1e-12 if model.dtype == "float64" else 2e-5
    fast_loss, fast_gradient = model.loss_and_grad(params, TRIALS)
    assert fast_loss == pytest.approx(loss, rel=tolerance)
    for name, slopes in gradient.items():
        np.testing.assert_allclose(fast_gradient[name], slopes, atol=tolerance * np.abs(slopes).max(), rtol=0)


@functools.cache
def fast_model(dtype):
    return network().compile("euler", dtype=dtype)


def force(monkeypatch, layout):
    monkeypatch.setattr(planning.Planner, "layout", lambda *_: layout)


def test_the_fast_paths_are_taken():
    for call in ("add_product(", "set_product(", "add_outer(", "add_sparse_product(", "add_sparse_both(", "modes_thin"):
        assert call in fast_model("float32").source


@pytest.mark.parametrize("layout", ["ACROSS_TRIALS", "ACROSS_SEEDS", "ACROSS_UNITS"])
def test_each_layout_agrees_with_plain_loops(plain, layout, monkeypatch):
    force(monkeypatch, layout)
    assert_agrees(fast_model("float32"), plain)


def test_float64_agrees_with_plain_loops(plain):
    assert_agrees(fast_model("float64"), plain)


def test_a_trial_has_the_same_bits_in_every_layout(monkeypatch):
    model, runs, fits = fast_model("float32"), [], []
    for layout in ("ACROSS_TRIALS", "ACROSS_SEEDS", "ACROSS_UNITS"):
        force(monkeypatch, layout)
        runs.append(model.simulate(model.init(0), TRIALS).a)
        fits.append(dm.train_many(model, TRIALS[0], dm.Adam(0.01), epochs=3, seeds=range(3))[2].params)
    assert_same_bits(runs[0], runs[1])
    assert_same_bits(runs[0], runs[2])
    assert_same_bits(fits[1], fits[2])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("stored", ["float32", "float64"])
def test_data_of_either_precision_reach_their_lanes(dtype, stored):
    model, x = fast_model(dtype), TRIALS.data["x"].astype(stored)
    params, trials = model.init(0), dm.Trials(dt=0.1, data={"x": x, "target": np.zeros((len(x), 5))})
    at_rest = {name: value if name == "u" else 0 * value for name, value in params.items()}
    run = model.simulate(at_rest, trials)
    np.testing.assert_allclose(run.d["h"] + run.a["h"], x @ params["u"].T, atol=1e-5 if dtype == "float32" else 1e-13)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_threads_and_checkpoints_change_no_bit(threads, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    model, trials = fast_model("float32"), make_trials(75, samples=100)
    alone = dm.train(model, trials, epochs=2, batch=50, threads=1)
    shared = dm.train(model, trials, epochs=2, batch=50, threads=threads, memory=0.5)
    assert_same_bits(alone.params, shared.params)
    np.testing.assert_array_equal(alone.losses, shared.losses)
    assert_same_bits(
        dm.train_many(model, trials, epochs=2, batch=50, seeds=[5, 0], threads=threads)[1].params, alone.params
    )


TARGETS = {
    "avx512": ("__AVX512F__", "-march=x86-64-v4"),
    "avx2": ("__AVX2__", "-march=x86-64-v3"),
    "sse2": ("__SSE2__", "-march=x86-64"),
}


# Between them, the precisions cover every number of lanes under each compiler.
@pytest.mark.parametrize(
    ("compiler", "target", "dtype"),
    [
        pytest.param("gcc", "avx512", "float32", marks=pytest.mark.soak),  # where it can run, it is nearly the default
        ("gcc", "avx2", "float64"),
        ("gcc", "sse2", "float64"),
        ("clang", "avx512", "float32"),
        pytest.param("clang", "avx2", "float32", marks=pytest.mark.soak),
        ("clang", "sse2", "float64"),
    ],
)
def test_other_compilers_and_cpus(plain, compiler, target, dtype, monkeypatch):
    macro, flags = TARGETS[target]
    if not shutil.which(compiler) or macro not in toolchain.find().macros:
        pytest.skip(f"needs {compiler} and a CPU with {target}")
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("DYNAMOLD_CFLAGS", flags)
    assert_agrees(network().compile("euler", dtype=dtype), plain)


@pytest.mark.skipif(
    not shutil.which("aarch64-linux-gnu-gcc") or platform.machine() != "x86_64", reason="needs a cross-compiler"
)
def test_a_kernel_cross_compiles_for_arm(tmp_path):
    (tmp_path / "kernel.pyx").write_text(fast_model("float32").source, encoding="utf-8")
    subprocess.run([sys.executable, "-m", "cython", "-I", INCLUDE, "kernel.pyx"], cwd=tmp_path, check=True)
    # Debian's pyconfig.h includes one for each architecture, and this machine's serves for a check of our own code.
    multiarch = tmp_path / "aarch64-linux-gnu"
    multiarch.symlink_to(f"/usr/include/{sysconfig.get_config_var('MULTIARCH')}")
    includes = [f"-I{folder}" for folder in (INCLUDE, sysconfig.get_path("include"), tmp_path)]
    options = ["-O3", "-DREAL_BITS=32", "-DLAYOUT=ACROSS_TRIALS", "-w", "-c", "kernel.c"]
    subprocess.run(["aarch64-linux-gnu-gcc", *toolchain.FLAGS, *includes, *options], cwd=tmp_path, check=True)
    assert (tmp_path / "kernel.o").read_bytes()[18] == 183  # the ELF header's code for AArch64


def test_half_a_vector_gives_the_bits_of_a_whole_one():
    model = xor_network().compile("euler")
    trials = dm.Trials(dt=0.25, samples=20, data={"x": [[0, 0], [0, 1], [1, 0]], "target": [[0], [1], [1]]})
    alone = dm.train(model, trials, dm.Adam(0.01), epochs=5, seed=3, check_step=False)
    among = dm.train_many(model, trials, dm.Adam(0.01), epochs=5, seeds=range(9), check_step=False)[3]
    np.testing.assert_array_equal(alone.losses, among.losses)
