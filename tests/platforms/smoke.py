"""A short check of everything that depends on the compiler or the operating system.

`make test` does not collect this file. The goals for other platforms and compilers run it by name.
"""

import subprocess
import sys
import threading

import numpy as np
import pytest
import sympy as sp
from networks import assert_same_bits, assert_slopes
from project import example_path
from scipy.integrate import solve_ivp

import dynamold as dm
from dynamold.runtime.storage import archive, locks


def network():
    net = dm.Network("recurrent")
    x, h = net.inputs("x", 3), net.units("h", 19, sp.tanh, bias=False)
    net.connect("u", x, h)
    net.connect("w", h, h, mask=np.ones((19, 19), bool))
    net.error = dm.errors.position(h, h.data("target"))
    return net


def make_trials(count, samples):
    rng = np.random.default_rng(0)
    data = {"x": rng.normal(size=(count, 3)), "target": rng.normal(size=(count, 19))}
    return dm.Trials(times=np.linspace(0, 2, samples), data=data)


def test_xor_is_learned(xor_model, xor_trials):
    fit = dm.train(xor_model, xor_trials, optimizer=dm.DeltaBarDelta(), epochs=2000, seed=0)
    np.testing.assert_allclose(xor_model.simulate(fit.params, xor_trials).a["y"][:, -1, 0], [0, 1, 1, 0], atol=0.15)


@pytest.mark.parametrize("solver", ["adaptive", "stiff"])
def test_error_control_agrees_with_scipy_and_finite_differences(solver):
    model, trials = network().compile(solver, dtype="float64", rtol=1e-9), make_trials(5, 6)
    params = model.init(0)
    run = model.simulate(params, trials)

    def velocity(t, a, x):
        return params["u"] @ x + params["w"] @ np.tanh(a) - a

    for states, x in zip(run.a["h"], trials.data["x"], strict=True):
        exact = solve_ivp(velocity, (0, 2), states[0], args=(x[0],), rtol=1e-11, atol=1e-12)
        np.testing.assert_allclose(states[-1], exact.y[:, -1], atol=1e-6)
    assert_slopes(lambda p: model.loss(p, trials), params, model.loss_and_grad(params, trials)[1])


def test_two_threads_give_the_bits_of_one(monkeypatch):
    model, trials = network().compile("euler", dtype="float32"), make_trials(128, 400)
    alone = dm.train(model, trials, dm.Adam(0.01), epochs=5, threads=1)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(2), raising=False)
    shared = dm.train(model, trials, dm.Adam(0.01), epochs=5, threads=2)
    assert shared.losses[-1] < shared.losses[0]
    assert_same_bits(alone.params, shared.params)


def test_a_checkpoint_has_one_writer_and_resumes(xor_model, xor_trials, tmp_path):
    path = tmp_path / "café ∂.dynamold"

    def second_writer(fit):
        with pytest.raises(dm.DataError, match="Another run is writing"):
            dm.train(xor_model, xor_trials, epochs=5, checkpoint=path, resume=True)

    dm.train(xor_model, xor_trials, dm.Adam(0.01), epochs=2, checkpoint=path, callback=second_writer)
    dm.train(xor_model, xor_trials, epochs=5, checkpoint=path, resume=True)
    assert_same_bits(dm.load(path).params, dm.train(xor_model, xor_trials, dm.Adam(0.01), epochs=5).params)
    assert list(tmp_path.iterdir()) == [path]


def test_a_killed_writer_blocks_nobody_and_its_files_are_removed(tmp_path):
    program = """
import pathlib
from dynamold.runtime.storage import archive, locks
with locks.claimed(pathlib.Path("fit")), archive.replacing("fit"):
    print("writing", flush=True)
    input()
"""
    path, pipes = tmp_path / "fit", dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, text=True, **pipes) as writer:
        assert writer.stdout.readline() == "writing\n", writer.stderr.read()
        with pytest.raises(dm.DataError, match="Another run is writing"), locks.claimed(path):
            pass
        with pytest.raises(dm.DataError, match="Another run is writing"), archive.replacing(path):
            pass
        assert sorted(left.suffix for left in tmp_path.iterdir()) == [".lock", ".partial"]
        writer.kill()
    with locks.claimed(path), archive.replacing(path) as file:
        file.write(b"second\n")
    assert path.read_bytes() == b"second\n" and list(tmp_path.iterdir()) == [path]


def test_a_file_is_replaced_although_a_reader_has_it_open_for_a_moment(tmp_path):
    path = tmp_path / "fit"
    path.write_bytes(b"old")
    with path.open("rb") as reader, archive.replacing(path) as file:
        file.write(b"new")
        threading.Timer(0.3, reader.close).start()
    assert path.read_bytes() == b"new" and list(tmp_path.iterdir()) == [path]


def test_the_command_line_derives_trains_and_simulates(tmp_path):
    def run(*words):
        command = [sys.executable, "-m", "dynamold", *words]
        result = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert b"out_h" in run("derive", example_path("xor"))
    run("train", example_path("xor"), "--out", "out", "--epochs", "3")
    run("train", example_path("xor"), "--out", "out", "--epochs", "4", "--overwrite")
    assert dm.load(tmp_path / "out" / "fit.dynamold").epochs == 4
    assert len(run("simulate", "out", "--last").splitlines()) == 5
