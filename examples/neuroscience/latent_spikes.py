"""Latent dynamics behind Poisson spike counts, with an initial state for each trial.

The spikes are simulated: 40 neurons follow a van der Pol oscillator with a different initial state on each trial.
From the counts alone, the network learns a two-dimensional flow, the neurons' tuning and every initial state. On
held-out trials it infers the initial states from 30 neurons, and is scored on the other 10.
"""

from pathlib import Path

import numpy as np
import sympy as sp
from scipy.integrate import odeint
from scipy.stats import poisson

import dynamold as dm

NEURONS, SCORED = 40, slice(30, None)
BIN, BINS = 0.025, 40  # seconds

net = dm.Network("latent_spikes")
z, hidden = net.units("z", 2, output=dm.identity), net.layer("hidden", 16, output=sp.tanh)
log_rate = net.layer("log_rate", NEURONS, bias=2.5)
net.connect("w_in", z, hidden)
net.connect("w_out", hidden, z, init=dm.Normal(0, 0.01))
net.connect("tuning", z, log_rate, init=dm.Normal(0, 0.1))
z.dynamics = z.net / 0.2
z.start = z.parameter("z0", dm.Normal(0, 0.1), by="trial")
net.error = dm.errors.poisson(log_rate, log_rate.data("counts"), exposure=BIN)
net.integrate = "sum"


def record(count, rng):
    """The true rates in Hz and the spike counts, each (trials, bins, neurons)."""

    def oscillator(point, _):
        x, v = point
        return [7 * v, 7 * ((1 - x**2) * v - x)]

    paths = np.array([odeint(oscillator, start, BIN * np.arange(BINS)) for start in rng.uniform(-2, 2, (count, 2))])
    rates = 15 * np.exp(paths @ rng.normal(0, 0.4, (2, NEURONS)))
    return rates, rng.poisson(BIN * rates)


rates, counts = record(160, np.random.default_rng(1))
trials = dm.Trials(dt=BIN, data={"counts": counts[:128]})
held_out_rates, held_out_counts = rates[128:], counts[128:]
solver = "euler"
optimizer = dm.Adam(0.03, schedule=dm.Cosine())
epochs, seed = 600, 0


def train(seed=seed):
    return dm.train(net.compile(solver), trials, optimizer, epochs, seed=seed)


def infer(fit, counts):
    """Fits only the initial states of new trials, without the scored neurons, and returns their run."""
    seen = counts.astype(float)
    seen[..., SCORED] = np.nan
    new = dm.Trials(dt=BIN, data={"counts": seen})
    # The likelihood has local optima, so each trial begins with the initial state of the best-matching training trial.
    known = fit.model.simulate(fit.params, trials).a["log_rate"]
    match = np.tensordot(np.nan_to_num(seen), known, ([1, 2], [1, 2]))
    match -= BIN * np.exp(np.delete(known, SCORED, axis=2)).sum(axis=(1, 2))
    params = fit.params | {"z0": fit.params["z0"][match.argmax(axis=1)]}
    starts = dm.train(fit.model, new, dm.Adam(0.02, schedule=dm.Cosine()), 100, params=params, only=["z0"])
    return fit.model.simulate(starts.params, new)


def bits_per_spike(rates):
    """How much better these rates predict the scored spikes than each neuron's mean rate does."""
    usual = trials.data["counts"].mean(axis=(0, 1))
    gain = poisson.logpmf(held_out_counts, BIN * rates) - poisson.logpmf(held_out_counts, usual)
    return gain[..., SCORED].sum() / held_out_counts[..., SCORED].sum() / np.log(2)


def draw(run):
    import matplotlib.pyplot as plt

    figure, (raster, tuning, plane) = plt.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
    image = raster.imshow(held_out_counts[0].T, cmap="Greys", aspect="auto", extent=(0, BIN * BINS, NEURONS, 0))
    figure.colorbar(image, label="spikes in a bin")
    raster.set(title="One held-out trial", xlabel="time (s)", ylabel="neuron")
    neuron = SCORED.start + held_out_rates[..., SCORED].std(axis=(0, 1)).argmax()
    true = tuning.plot(run.t, held_out_rates[:3, :, neuron].T, color="orange", linewidth=4)
    found = tuning.plot(run.t, np.exp(run.a["log_rate"][:3, :, neuron].T), color="C0")
    tuning.legend([true[0], found[0]], ["true", "predicted"], frameon=False, ncols=2, loc="upper right")
    tuning.margins(y=0.15)
    tuning.set(title="A scored neuron on three such trials", xlabel="time (s)", ylabel="rate (Hz)")
    plane.plot(*run.a["z"].T, color="C0", linewidth=0.6)
    plane.plot(*run.a["z"][:, 0].T, "k.")
    plane.set(title="Inferred starts and paths", xlabel="z[0]", ylabel="z[1]")
    for ax in (tuning, plane):
        ax.spines[["top", "right"]].set_visible(False)
    return figure


def main():
    run = infer(train(), held_out_counts)
    print(f"Held-out trials: {bits_per_spike(np.exp(run.a['log_rate'])):.3f} bits a spike.")
    print(f"The true rates:  {bits_per_spike(held_out_rates):.3f} bits a spike.")
    Path("out").mkdir(exist_ok=True)
    draw(run).savefig("out/latent_spikes.png", dpi=100)


if __name__ == "__main__":
    main()
