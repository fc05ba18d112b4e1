"""A population fit of phenobarbital in 59 newborns (Grasela and Donn 1985), with a visual predictive check.

The table has NONMEM's layout, with the columns ID, TIME, AMT, WGT, APGR and DV. Pharmpy distributes it as pheno.dta,
together with the NONMEM run whose estimates are below.
"""

import argparse
from pathlib import Path

import numpy as np
import sympy as sp

import dynamold as dm

NONMEM = {
    "CL": 0.0046956,
    "V": 0.98426,
    "low_apgar": 0.15892,
    "omega_CL": 0.17132,
    "omega_V": 0.16705,
    "sigma": 0.11507,
}

net = dm.Network("phenobarbital")
dose, weight, apgar = (net.inputs(name, 1) for name in ("AMT", "WGT", "APGR"))


def varying(name, typical):
    typical, spread = net.parameter(name, typical, scale="log"), net.parameter(f"omega_{name}", 0.3, scale="log")
    return typical * sp.exp(net.parameter(f"eta_{name}", 0.0, by="subject", prior=dm.Normal(0, spread)))


clearance = weight * varying("CL", 0.01)  # litres an hour
volume = weight * varying("V", 1.0) * sp.Piecewise((1 + net.parameter("low_apgar", 0.1), apgar < 5), (1, True))
amount = net.state("amount")
amount.dynamics, amount.impulse = -clearance / volume * amount, dose
net.observe("DV", dm.Normal(amount / volume, net.parameter("sigma", 0.2, scale="log") * amount / volume))


def read_trials(path):
    columns, doses = ["AMT", "WGT", "APGR", "DV"], {"amount": "AMT", "measured": "DV"}
    return dm.Trials.read(path, columns, time="TIME", trial="ID", by={"subject": "ID"}, doses=doses)


def predictive_check(fit, edges=(12, 60, 100, 140, 200)):
    """Compare the readings' percentiles, in bins of time, with those of 500 simulated studies."""
    from matplotlib.figure import Figure

    measured = ~np.isnan(fit.trials.data["DV"][..., 0])
    times = np.broadcast_to(fit.trials.times, measured.shape)[measured]
    studies = [fit.trials, *(fit.replicate(seed=seed) for seed in range(500))]
    readings = np.array([study.data["DV"][measured, 0] for study in studies])
    bins = np.digitize(times, edges)
    groups = [bins == each for each in np.unique(bins)]
    middles = [np.median(times[group]) for group in groups]

    ax = Figure(figsize=(7, 3.8), layout="constrained").subplots()
    ax.plot(times, readings[0], ".", color="0.55", label="readings")
    for percent in (90, 50, 10):
        found = np.transpose([np.percentile(readings[:, group], percent, axis=1) for group in groups])
        (line,) = ax.plot(middles, found[0], "o-", label=f"their {percent}th percentile")
        ax.fill_between(
            middles, *np.percentile(found[1:], [2.5, 97.5], axis=0), color=line.get_color(), alpha=0.2, lw=0
        )
    ax.set(xlabel="hours", ylabel="concentration, mg/L", title="Each band holds 95% of the simulated studies")
    ax.legend(frameon=False)
    return ax.figure


def main(path):
    fit = dm.train(net.compile(), read_trials(path))
    table = dm.analysis.uncertainty(fit).to_frame().loc[list(NONMEM), ["estimate", "error"]]
    print(table.assign(NONMEM=NONMEM).to_string(float_format="{:#.4g}".format))

    Path("out").mkdir(exist_ok=True)
    predictive_check(fit).savefig("out/phenobarbital.png", dpi=90)
    print("Saved out/phenobarbital.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the table")
    main(parser.parse_args().path)
