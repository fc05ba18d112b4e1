"""The examples of posteriors and populations, against quadrature and the constants that their data come from."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from project import example_path
from scipy import special, stats
from scipy.integrate import solve_ivp

import dynamold as dm


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.soak
def test_the_influenza_posterior_is_that_of_quadrature():
    example = runpy.run_path(str(example_path("influenza")), run_name="__main__")
    beta, gamma = (x.ravel() for x in np.meshgrid(np.linspace(1.4, 2.2, 40), np.linspace(0.3, 0.85, 40)))
    scatter, cases = np.linspace(0.005, 0.8, 80)[:, None], np.array(example["CASES"])

    def velocity(_, y):
        well, sick = y.reshape(2, -1)
        return np.append(-beta * well * sick / 763, (beta * well / 763 - gamma) * sick)

    start = np.repeat([762.0, 1.0], len(beta))
    sick = solve_ivp(velocity, (0, 14), start, t_eval=np.arange(1, 15), rtol=1e-8).y[len(beta) :]
    logs = stats.nbinom.logpmf(cases, 1 / scatter[..., None], 1 / (1 + sick * scatter[..., None])).sum(axis=-1)
    weights = special.softmax(logs + stats.norm.logpdf(beta, 2, 1) + stats.norm.logpdf(gamma, 0.4, 0.5) - 5 * scatter)
    for name, grid in {"beta": beta, "gamma": gamma, "scatter": scatter}.items():
        draws, mean = example["draws"][name].values, (weights * grid).sum()
        std = np.sqrt((weights * (grid - mean) ** 2).sum())
        assert_allclose([draws.mean(), draws.std()], [mean, std], atol=0.15 * std)
    assert Path("out/influenza.png").exists()


@pytest.mark.soak
def test_phenobarbital_recovers_the_population_that_its_table_is_drawn_from(capsys):
    example, rng, rows = runpy.run_path(str(example_path("phenobarbital"))), np.random.default_rng(0), []
    p, given = example["NONMEM"], 12.0 * np.arange(12)
    for baby in range(1, 151):
        weight, apgar = rng.uniform(0.7, 3), rng.integers(1, 11)
        clearance, volume = (weight * p[name] * rng.lognormal(0, p[f"omega_{name}"]) for name in ("CL", "V"))
        volume *= 1 + p["low_apgar"] * (apgar < 5)
        amounts = weight * np.where(given, 3, 20)
        rows += [(baby, time, amount, weight, apgar, 0) for time, amount in zip(given, amounts, strict=True)]
        for time in (2, 70, 130, 250):
            level = amounts @ (np.exp(clearance / volume * (given - time)) * (given < time)) / volume
            rows.append((baby, time, 0, weight, apgar, level * rng.normal(1, p["sigma"])))
    table = pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "WGT", "APGR", "DV"])
    table.sort_values(["ID", "TIME"]).to_csv("babies.dta", sep=" ", index=False)

    example["main"]("babies.dta")
    estimates, errors, truth = np.loadtxt(capsys.readouterr().out.splitlines()[1:-1], usecols=(1, 2, 3)).T
    assert len(truth) == 6 and (abs(estimates - truth) < 3 * errors).all() and (errors < truth / 3).all()
    assert Path("out/phenobarbital.png").exists()


@pytest.mark.soak
def test_q_learning_recovers_the_population_and_improves_on_single_fits():
    example = runpy.run_path(str(example_path("q_learning")), run_name="__main__")
    fit, errors = example["fit"], dm.analysis.uncertainty(example["fit"]).errors
    assert all(abs(fit.params[name] - true) < 2 * errors[name] for name, true in example["TRUTH"].items())
    alone, together = (np.linalg.norm(found - example["rates"]) for found in example["estimates"].values())
    assert together < 0.8 * alone and Path("out/q_learning.png").exists()


@pytest.mark.parametrize("name", ["influenza", "phenobarbital", "q_learning"])
def test_each_declares_priors_that_have_derivatives(name):
    net = runpy.run_path(str(example_path(name)))["net"]
    priors = {name for name, each in net._parameters.items() if each.prior}
    assert priors and priors <= set(net.derivatives().dP_dw)
