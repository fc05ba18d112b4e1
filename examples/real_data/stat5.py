"""The dimerisation of STAT5 (Boehm et al. 2014): a stiff signalling model, fitted from random starts.

STAT5A and STAT5B are phosphorylated in pairs, enter the nucleus, and return as monomers. The file is the model's
measurement table in PEtab's long form. docs/real-data.md says where to get it.
"""

import argparse
from pathlib import Path

import sympy as sp

import dynamold as dm

CYTOPLASM, NUCLEUS = 1.4, 0.45  # volumes
TOTAL, SHARE_OF_A, SENSITIVITY_TO_A = 207.6, 0.693, 0.107
MEASURES = ("pSTAT5A_rel", "pSTAT5B_rel", "rSTAT5A_rel")

net = dm.Network("stat5")


def unknown(name):
    return net.parameter(name, dm.LogUniform(1e-5, 1e5), bounds=(1e-5, 1e5), scale="log")


def species(name, start=0):
    state = net.state(name, start)
    state.dynamics = 0
    return state


free = {"A": species("A", TOTAL * SHARE_OF_A), "B": species("B", TOTAL * (1 - SHARE_OF_A))}
stimulus = dm.named("stimulus", unknown("phosphorylation") * 1.25e-7 * sp.exp(-unknown("epo_decay") * dm.t))
transport = {kind: (unknown(f"import_{kind}"), unknown(f"export_{kind}")) for kind in ("homo", "hetero")}
phosphorylated = {"A": 0, "B": 0}
for first, second in ("AA", "AB", "BB"):
    outside, inside = species(first + second), species(f"nuclear_{first}{second}")
    entry, leaving = transport["homo" if first == second else "hetero"]
    paired = stimulus * free[first] * free[second]
    outside.dynamics = paired - entry * outside
    inside.dynamics = entry * outside * CYTOPLASM / NUCLEUS - leaving * inside
    for half in (first, second):
        free[half].dynamics += leaving * inside * NUCLEUS / CYTOPLASM - paired
    # The mass spectrometer sees the two kinds with different sensitivity, except in a mixed pair.
    for kind, seen in (("A", SENSITIVITY_TO_A), ("B", 1 - SENSITIVITY_TO_A)):
        phosphorylated[kind] += outside * (2 * seen if first == second == kind else int(first != second))

all_a = phosphorylated["A"] + SENSITIVITY_TO_A * free["A"]
all_b = phosphorylated["B"] + (1 - SENSITIVITY_TO_A) * free["B"]
percents = (100 * phosphorylated["A"] / all_a, 100 * phosphorylated["B"] / all_b, 100 * all_a / (all_a + all_b))
for name, percent in zip(MEASURES, percents, strict=True):
    net.observe(name, percent)


def read_trials(path):
    return dm.Trials.read(path, list(MEASURES), time="time", quantity="observableId", value="measurement")


starts = 32


def main(path, starts=starts):
    import matplotlib.pyplot as plt

    from dynamold.analysis import plots

    fits = dm.train_many(net.compile(), read_trials(path), seeds=range(starts))
    losses = {fit: fit.losses[-1] for fit in fits if not fit.failure}
    best = min(losses, key=losses.get)
    print(f"{sum(loss < losses[best] + 0.05 for loss in losses.values())} of {starts} starts reach {losses[best]:.3f}")
    found = dm.analysis.uncertainty(best)
    print(found.to_frame(0.95).to_string())

    figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
    plots.starts(fits, axes[0])
    for ax, name in zip(axes[1:], ("phosphorylation", "export_hetero"), strict=True):
        plots.profile(found.profile(name), ax)
    Path("out").mkdir(exist_ok=True)
    figure.savefig("out/stat5.png", dpi=90)
    print("Saved out/stat5.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the measurement table")
    main(parser.parse_args().path)
