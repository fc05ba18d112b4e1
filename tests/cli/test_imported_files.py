"""SBML and PEtab on the command line, and training from many starts. The problem is that of the guide to PEtab."""

import io
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from project import ROOT, code_blocks
from scipy import stats

import dynamold as dm
from dynamold.cli import main

GUIDE = ROOT / "docs" / "guides" / "petab.md"
TRAIN, REPORT = (line.removeprefix("dynamold ") for line in re.findall("^dynamold .*", GUIDE.read_text("utf-8"), re.M))
OUT = Path("out/turnover")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(code_blocks(GUIDE)[0], {})


@pytest.fixture
def run(capsys, monkeypatch):
    def run(command, status=0):
        with monkeypatch.context() as patched:
            if command.startswith("train"):  # drawing takes longer than training
                patched.setattr("matplotlib.figure.Figure.savefig", lambda self, path, **_: path.touch())
            found = main(shlex.split(command))
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


def table(path):
    return pd.read_csv(path, sep="\t")


def test_many_starts_find_the_regression_of_the_logarithms_and_can_be_added_to(run):
    assert "8 starts: 8 converged" in run(TRAIN).out
    estimates = table(OUT / "estimates.tsv").set_index("parameterId")["nominalValue"]
    simulations = table(OUT / "simulations.tsv")["simulation"]
    for (condition, rows), gel in zip(
        table("measurements.tsv").groupby("simulationConditionId"), ("gel1", "gel2"), strict=True
    ):
        slope, intercept = np.polyfit(rows["time"], np.log(rows["measurement"]), 1)
        np.testing.assert_allclose(estimates[[f"k_{condition}", gel]], [-slope, np.exp(intercept)], 1e-4)
        np.testing.assert_allclose(simulations[rows.index], np.exp(intercept + slope * rows["time"]), 1e-4)
    fit, starts = dm.load(OUT / "fit.dynamold"), pd.read_csv(OUT / "starts/results.csv")
    assert (fit.losses[-1], fit.trials.labels) == (pytest.approx(starts["loss"].min()), ("drug", "control"))

    assert "--resume" in run(TRAIN, 1).err
    written = (first := OUT / "starts" / starts["file"][0]).stat().st_mtime_ns
    assert "10 starts" in run(f"{TRAIN} --starts 10 --resume").out
    assert first.stat().st_mtime_ns == written
    run(f"train problem.yaml --out {OUT} --nominal --overwrite")
    assert not (OUT / "starts/results.csv").exists()


@pytest.mark.parametrize("command", ["train --starts 2", "train --nominal", "sweep"])
def test_a_fixed_parameter_keeps_its_nominal_value(run, command):
    run(f"{command} problem.yaml --out out --fixed sigma")
    assert {float(dm.load(path).params["sigma"]) for path in Path("out").rglob("*.dynamold")} == {0.1}


def test_a_problem_is_simulated_at_its_nominal_values_and_its_priors_matter_only_to_training(run):
    parameters = table("parameters.tsv").assign(objectivePriorType="normal", objectivePriorParameters="1;1")
    parameters.to_csv("parameters.tsv", sep="\t", index=False)
    drug = pd.read_csv(io.StringIO(run("simulate problem.yaml").out)).query("trial == 'drug'")
    np.testing.assert_allclose(drug["blot"], 10 * np.exp(-drug["t"]), 1e-4)
    run("train problem.yaml --out with --nominal --quiet --epochs 1")
    run("train problem.yaml --out without --no-priors --nominal --quiet --epochs 1")
    first, alone = (pd.read_csv(f"{folder}/history.csv")["loss"][0] for folder in ("with", "without"))
    prior = stats.truncnorm(parameters["lowerBound"] - 1, parameters["upperBound"] - 1, loc=1)
    assert first - alone == pytest.approx(-prior.logpdf(parameters["nominalValue"]).sum())


@pytest.mark.soak
def test_an_sbml_model_is_simulated_from_time_0(run):
    Path("times.csv").write_text("t\n1\n2\n")
    for flags in ("--dt 1 --samples 3", "--table times.csv --time t"):
        found = pd.read_csv(io.StringIO(run(f"simulate model.xml {flags}").out))
        np.testing.assert_allclose(found["P.a[0]"], np.exp(-found["t"]), 1e-4)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train model.xml --out out", "model.xml has no trials"),
        ("simulate model.xml", "--dt and --samples"),
        ("train problem.yaml --out out --data measurements.tsv", "Only a Python model file can"),
        ("train problem.yaml --out out --starts 0", "--starts"),
        ("train problem.yaml --out out --nominal --scheduler cluster.json", "Pass --starts N too"),
        ("train model.xml --out out --nominal", "is for a PEtab problem"),
        ("report problem.yaml --out report.html", "a fit is needed"),
        ("simulate problem.yaml --out model.xml", "writes no .xml file"),
    ],
)
def test_a_misuse_is_explained(run, command, message):
    assert message in run(command, 1).err


def test_the_derivatives_of_an_sbml_model_are_printed(run):
    assert "turnover" in run("derive model.xml").out


@pytest.mark.soak
def test_the_report_has_the_waterfall_plot_and_every_observable(run):
    names = [f"blot{n}" for n in range(13)]
    observables = {"observableId": names, "observableFormula": "gel1 * gel2^0 * P", "noiseFormula": "sigma * gel2"}
    pd.DataFrame(observables).to_csv("observables.tsv", sep="\t", index=False)
    measured = table("measurements.tsv").drop(columns="observableParameters")
    pd.concat(measured.assign(observableId=name) for name in names).to_csv("measurements.tsv", sep="\t", index=False)
    run(TRAIN)
    run(REPORT)
    page = Path("report.html").read_text("utf-8")
    assert all(text in page for text in ("The final loss of each start", "1 to 7 of 13", "8 to 13 of 13"))


@pytest.mark.soak
def test_the_starts_run_on_dask(run):
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, dashboard_address=None, host="127.0.0.1"
    ) as cluster:
        run(f"{TRAIN} --scheduler {cluster.scheduler_address}")
    run("train problem.yaml --out here --starts 8")
    assert (OUT / "estimates.tsv").read_text() == Path("here/estimates.tsv").read_text()
