"""The commands on a network with rows, ties, a sparse mask and states on connections."""

import shlex
from pathlib import Path

import cohort
import numpy as np
import pandas as pd
import pytest
from networks import assert_same_bits

import dynamold as dm
from dynamold.cli import main

MODEL = """\
import cohort
import dynamold as dm

net, solver, trials, epochs = cohort.network(), "euler", cohort.trials(), 3
optimizer = dm.Adam(0.01)

def read_trials(path):
    trials = dm.Trials.read(path, {"x": "x", "target": "aim"}, dt=0.5, trial="run", by={"subject": "who"})
    return trials.replace(by=trials.by | {"day": [0, 1, 2]})  # the fit's days have numbers, not labels
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path, **_: path.touch())
    Path("model.py").write_text(MODEL)
    rows = [f"{run},ann,{day},1,0" for run, day in zip("aabbcc", "xxyyzz", strict=True)]
    Path("new.csv").write_text("\n".join(["run,who,day,x,aim", *rows]))
    cohort.fit().save("saved")


def run(command):
    return main(shlex.split(command))


@pytest.mark.parametrize(
    ("more", "flags"),
    [("", "--only first u"), ("only = ['u', 'first']", ""), ("fixed = 'u'", "--only u --only first")],
)
def test_only_some_parameters_are_trained(more, flags):
    Path("model.py").write_text(MODEL + more)
    expected = dm.train(cohort.model(), cohort.trials(), dm.Adam(0.01), epochs=3, only=["first", "u"]).params
    assert run(f"train model.py --out one {flags}") == run(f"sweep model.py --out many {flags}") == 0
    assert_same_bits(dm.load("one/fit.dynamold").params, expected)
    assert_same_bits(dm.load(next(Path("many").glob("*.dynamold"))).params, expected)


@pytest.mark.filterwarnings("default:.*names no parameter")
def test_a_variable_that_names_no_parameter_is_no_setting(capsys):
    Path("model.py").write_text(MODEL + "fixed, only = 3, ['ann']")
    assert run("train model.py --out one") == 0
    assert "`only` of model.py names no parameter" in capsys.readouterr().err
    assert_same_bits(dm.load("one/fit.dynamold").params, cohort.fit().params)


def test_the_starts_of_new_trials_are_inferred(capsys):
    assert run("train model.py --out new --params saved --data new.csv --only u") == 1
    assert "'first' cannot stay fixed" in capsys.readouterr().err
    assert run("train model.py --out new --params saved --data new.csv --only first") == 0
    params = dm.load("new/fit.dynamold").params
    assert params["first"].shape == (3, 3)
    assert_same_bits(params | {"first": 0}, cohort.fit().params | {"first": 0})


def test_a_model_file_and_a_table_are_simulated():
    assert run("simulate model.py --out first.csv") == 0
    expected = cohort.model().simulate(cohort.model().init(0, cohort.trials()), cohort.trials())
    np.testing.assert_allclose(pd.read_csv("first.csv")["trace.a[2,1]"], expected.a["trace"][..., 2, 1].ravel())
    table = "--table new.csv --input x=x --dt 0.5 --trial run --by subject=who --by day=day"
    assert run(f"simulate model.py {table} --last --out table.csv") == 0
    assert list(pd.read_csv("table.csv")["trial"]) == list("abc")


def test_an_export_takes_one_row(capsys):
    assert run("export saved --out c") == 1
    assert "--row subject=bo" in capsys.readouterr().err
    assert run("export saved --out c --row subject=ann --row trial=3") == 0
    params = cohort.model().select(cohort.fit().params, subject="ann", trial=3)
    assert dm.export(cohort.fit(), "same", params=params)[1].read_bytes() == Path("c/cohort.c").read_bytes()
