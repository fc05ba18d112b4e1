"""Error control and an early start in model files, flags and sweeps."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import dynamold as dm
from dynamold.cli import _parser, main
from dynamold.cli.sources import load_source, model_of

MODEL_FILE = """\
import dynamold as dm

net = dm.Network("decay")
y = net.units("y", 1, bias=False)
y.dynamics, y.start = -net.parameter("k", 0.5) * y.a, 1
net.error = dm.sum((y.a - 0.5) ** 2)
trials, epochs = dm.Trials(times=[1, 2, 4]), 2
optimizer, check_step = dm.SGD(0.01), False
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(settings):
        (tmp_path / "decay.py").write_text(MODEL_FILE + settings)
        return "decay.py"

    return write


@pytest.mark.parametrize(
    ("settings", "flags", "recipe"),
    [
        ("", "", ("auto", 1, "float64", 1e-6, None, None)),
        ("rtol = 1e-4", "--max-step 0.5", ("auto", 1, "float64", 1e-4, None, 0.5)),
        ("solver, substeps = 'euler', 4", "--solver auto", ("auto", 1, "float64", 1e-6, None, None)),
        ("solver, rtol, atol = 'adaptive', 1e-4, 1e-9", "--max-step 0.5", ("adaptive", 1, "float64", 1e-4, 1e-9, 0.5)),
        ("solver, substeps = 'rk4', 4", "--solver adaptive --rtol 1e-8", ("adaptive", 1, "float64", 1e-8, None, None)),
        ("solver, rtol = 'adaptive', 1e-4", "--solver rk4", ("rk4", 1, "float64", None, None, None)),
    ],
)
def test_flags_override_the_file(file, settings, flags, recipe):
    words = ["train", file(settings), "--out", "out", *flags.split()]
    arguments = _parser(words).parse_args(words)
    assert model_of(load_source(arguments.file), arguments)._recipe == recipe


@pytest.mark.filterwarnings("default::dynamold.DynamoldWarning")
def test_with_fixed_steps_a_files_tolerance_warns_and_a_flag_is_refused(file, capsys):
    assert not main(["train", file("solver, atol = 'rk4', 1e-3"), "--out", "out"])
    assert dm.load("out/fit.dynamold").model._recipe == ("rk4", 1, "float64", None, None, None)
    assert "`atol` of decay.py is not used" in capsys.readouterr().err
    assert main(["simulate", "out", "--rtol", "1e-3"])
    assert "takes fixed steps" in capsys.readouterr().err


def test_substeps_need_a_named_solver(file, capsys):
    assert main(["simulate", file(""), "--substeps", "4"])
    assert "solver='euler'" in capsys.readouterr().err


def test_a_run_starts_at_t0(file):
    assert not main(["simulate", file(""), "--t0", "0", "--out", "run.csv"])
    assert_allclose(pd.read_csv("run.csv").filter(like="y").iloc[:, 0], np.exp([-0.5, -1, -2]), rtol=1e-5)


@pytest.mark.parametrize(
    ("vary", "expected"),
    [
        ("rtol=1e-3,1e-8", [("adaptive", 1e-3), ("adaptive", 1e-8)]),
        ("solver=adaptive,rk4", [("adaptive", 1e-5), ("rk4", None)]),
    ],
)
def test_a_sweep_varies_them(file, vary, expected):
    assert not main(["sweep", file("solver, rtol = 'adaptive', 1e-5"), "--out", "out", "--vary", vary])
    models = [dm.load(f"out/{name}").model for name in pd.read_csv("out/results.csv")["file"]]
    assert [(model.solver, model._recipe.rtol) for model in models] == expected
