"""The posterior of an epidemic's rates, from the boys in bed on each day of an outbreak at a boarding school.

The counts are from the British Medical Journal 1978, 1:587, and the model is that of Grinsztajn et al. (2021).
It needs the extra `bayes`.
"""

from pathlib import Path

import numpy as np

import dynamold as dm

BOYS, CASES = 763, [3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4]

net = dm.Network("influenza")
well, sick = net.state("well", BOYS - 1), net.state("sick", 1)
beta = net.parameter("beta", 1.0, bounds=(0, None), prior=dm.Normal(2, 1))
gamma = net.parameter("gamma", 0.5, bounds=(0, None), prior=dm.Normal(0.4, 0.5))
scatter = net.parameter("scatter", 0.2, prior=dm.Gamma(1, 5))
well.dynamics = -beta * well * sick / BOYS
sick.dynamics = beta * well * sick / BOYS - gamma * sick
net.observe("cases", dm.NegativeBinomial(sick, 1 / scatter))

trials = dm.Trials(times=np.arange(1, 15), t0=0, data={"cases": CASES})


def plot(result):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    low, middle, high = result.posterior_predictive["cases"].quantile([0.05, 0.5, 0.95], ("chain", "draw"))
    left.fill_between(trials.times, low, high, alpha=0.25, linewidth=0, label="90% of predictions")
    left.plot(trials.times, middle, label="median")
    left.plot(trials.times, CASES, "ko", label="counted")
    left.set(xlabel="day", ylabel="boys in bed")
    left.legend(frameon=False)
    right.scatter(result.posterior["beta"], result.posterior["gamma"], 4, alpha=0.25, linewidths=0)
    right.set(xlabel="β, infections a day", ylabel="γ, recoveries a day")
    return figure


if __name__ == "__main__":
    result = dm.sample(net.compile(), trials)
    draws = result.posterior.assign(R0=result.posterior["beta"] / result.posterior["gamma"])
    for name, own in draws.items():
        print(
            "{:8} from {:#.3g} to {:#.3g}, mean {:#.3g}".format(
                name, *np.quantile(own, [0.05, 0.95]), own.mean().item()
            )
        )

    Path("out").mkdir(exist_ok=True)
    plot(result).savefig("out/influenza.png", dpi=90)
    print("Saved out/influenza.png")
