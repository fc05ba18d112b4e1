"""XOR under each error measure (section 5.1 of the thesis), and symmetric XOR (5.2)."""

from __future__ import annotations

import functools
from functools import partial
from pathlib import Path

import numpy as np
from outcomes import Case, Claim, Outcome, example, until_goal
from pictures import picture, solved_over_epochs

import dynamold as dm

EPOCHS = 6000
SHARPNESS = 200
SOFT_START = 1
DODGE_MARGIN = 0.1
SIGMA_PI_OPTIMIZER, SIGMA_PI_EPOCHS = dm.Adam(0.3), 4000

# name: (label, the thesis's epochs, the constants of "system toward target")
MEASURES = {
    "final": ("Final sum of squares", (1660, 1876), None),
    "nodes": ("Nodes toward targets", (942, 1687), None),
    "hybrid": ("Hybrid of the two", (1689,), None),
    "constant": ("System toward target, ε = 0.1", (), {"speed": 0.1, "power": 0}),
    "root": ("System toward target, ε = 0.1√Z", (3500,), {"speed": 0.1, "power": 0.5}),
    "linear": ("System toward target, ε = Z", (2300,), {"speed": 1, "power": 1}),
}
THESIS_STALLED_AT, THESIS_STOPPED_AT, THESIS_SYMMETRIC_EPOCH = 2000, 4000, 8336


@functools.cache
def xor_model(measure: str, integrate: str) -> dm.Model:
    net = example("xor").net
    y = net.groups["y"]
    target = y.data("target")
    nodes, squares = dm.errors.nodes_toward_targets(y, target), dm.errors.position(y, target)
    errors = {
        "final": squares,
        "nodes": nodes,
        "hybrid": dm.errors.hybrid(squares, nodes),
        "soft": dm.errors.soft_start(nodes, SOFT_START),
    }
    if measure not in errors:
        errors[measure] = dm.errors.system_toward_target(y, target, **MEASURES[measure][2], sharpness=SHARPNESS)
    net.error, net.integrate = errors[measure], integrate
    return net.compile(solver="euler")


def xor_trials(inputs: str) -> dm.Trials:
    """The inputs are constant, so the logistic can be applied to the data without changing the network."""
    trials = example("xor").trials
    if inputs == "identity":
        return trials
    return trials.replace(data=trials.data | {"x": 1 / (1 + np.exp(-trials.data["x"]))})


def xor(measure: str, inputs: str, integrate: str, seeds: range) -> Outcome:
    model, optimizer = xor_model(measure, integrate), example("xor").optimizer
    return until_goal(model, "y", xor_trials(inputs), optimizer, EPOCHS, seeds)[0]


def dodges(output: np.ndarray) -> bool:
    """Whether on every trial the output leaves [0, 1] on the same side, and then comes at least halfway back."""
    return any(
        ((beyond.max(axis=1) > DODGE_MARGIN) & (beyond[:, -1] < beyond.max(axis=1) / 2)).all()
        for beyond in (-output, output - 1)
    )


def dodge(measure: str, integrate: str, seeds: range) -> Outcome:
    model, trials, optimizer = xor_model(measure, integrate), xor_trials("logistic"), example("xor").optimizer
    outcome, fits = until_goal(model, "y", trials, optimizer, EPOCHS, seeds)
    outputs = [model.simulate(fit.params, trials, strict=False).a["y"][..., 0] for fit in fits]
    dodged = [output for output, fit in zip(outputs, fits, strict=True) if fit.met is None and dodges(output)]
    outcome.details.update(dodged=len(dodged), output=(dodged or outputs)[0], t=trials.times)
    return outcome


def symmetric(hidden: int, integrate: str, seeds: range) -> Outcome:
    task = example("symmetric_xor")
    net = task.with_hidden_units(hidden) if hidden else task.with_sigma_pi()
    net.integrate = integrate
    optimizer, epochs = (task.optimizer, task.epochs) if hidden else (SIGMA_PI_OPTIMIZER, SIGMA_PI_EPOCHS)
    return until_goal(net.compile(solver="euler"), "v", task.trials, optimizer, epochs, seeds)[0]


def weightings(measure: str) -> tuple[str, ...]:
    """The ways to integrate this measure's error. The last one is the thesis's."""
    return ("final",) if measure == "final" else ("time", "frozen-length")


_REQUIRED = {("nodes", "logistic", "time"): 28, ("nodes", "identity", "frozen-length"): 20}
CASES = {
    **{
        f"xor/{measure}/{inputs}/{integrate}": Case(
            f"XOR, {label[0].lower()}{label[1:]}, {inputs} inputs, {integrate}",
            partial(xor, measure, inputs, integrate),
            _REQUIRED.get((measure, inputs, integrate)),
        )
        for measure, (label, *_) in MEASURES.items()
        for inputs in ("logistic", "identity")
        for integrate in weightings(measure)
    },
    "dodge/soft": Case("Soft start, frozen-length", partial(dodge, "soft", "frozen-length")),
    "dodge/plain": Case("No soft start, frozen-length", partial(dodge, "nodes", "frozen-length")),
    "dodge/time": Case("Soft start, time", partial(dodge, "soft", "time")),
    **{
        f"symmetric-xor/{hidden}/{integrate}": Case(
            f"Symmetric XOR, {hidden} hidden units, {integrate}",
            partial(symmetric, hidden, integrate),
            24 if (hidden, integrate) == (2, "time") else None,
        )
        for hidden in (2, 3)
        for integrate in ("time", "frozen-length")
    },
    "symmetric-xor/sigma-pi": Case("Symmetric XOR, sigma-pi, no hidden units, time", partial(symmetric, 0, "time"), 24),
}


def claims(outcomes: dict[str, Outcome]) -> list[Claim]:
    """Test each claim in the thesis's own setting: logistic inputs, and the error averaged over frozen length."""
    found = []
    for measure, (label, epochs, _) in MEASURES.items():
        ours = outcomes[f"xor/{measure}/logistic/{weightings(measure)[-1]}"]
        if epochs:
            near = ours.most(ours.solved) and min(epochs) / 2 <= ours.median <= 2 * max(epochs)
            thesis = f"{label}: solves XOR in {' and '.join(map(str, epochs))} epochs"
            found.append(Claim(thesis, _solved(ours), near))
        else:
            early = ours.solved_by(THESIS_STALLED_AT)
            thesis = f"{label}: mostly still stalled at epoch {THESIS_STALLED_AT}"
            found.append(Claim(thesis, f"{early} of {ours.seeds} solved by then", not ours.most(early)))

    soft = outcomes["dodge/soft"]
    dodged = soft.details["dodged"]
    found.append(Claim("A soft start leads to the dodge", f"{dodged} of {soft.seeds} dodge", soft.most(dodged)))

    both = [outcomes[f"symmetric-xor/{hidden}/frozen-length"] for hidden in (2, 3)]
    runs = sum(ours.seeds for ours in both)
    early, ever = sum(ours.solved_by(THESIS_STOPPED_AT) for ours in both), sum(ours.solved for ours in both)
    found.append(
        Claim(
            f"Symmetric XOR: not solved by epoch {THESIS_STOPPED_AT}, but once at {THESIS_SYMMETRIC_EPOCH}",
            f"{early} of {runs} solved by {THESIS_STOPPED_AT}, and {ever} in all",
            2 * early < runs and ever > 0,
        )
    )
    return found


def time_against_length(outcomes: dict[str, Outcome]) -> tuple[int, int, int]:
    """The number of settings that were run both ways, and the number in which each way solved more seeds."""
    gains = [
        outcome.solved - outcomes[key.replace("/time", "/frozen-length")].solved
        for key, outcome in outcomes.items()
        if key.startswith("xor/") and key.endswith("/time")
    ]
    return len(gains), sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)


def _solved(outcome: Outcome) -> str:
    median = f", median epoch {outcome.median:.0f}" if outcome.solved else ""
    return f"{outcome.solved} of {outcome.seeds} solved{median}"


def draw(outcomes: dict[str, Outcome], images: Path) -> None:
    with picture(images / "reproduction_xor.png", 2, 2, size=(9, 6), sharex=True, sharey=True) as axes:
        for row, inputs in zip(axes, ("logistic", "identity"), strict=True):
            for ax, which, weighting in zip(row, (0, -1), ("time", "frozen length"), strict=True):
                for index, (measure, (label, *_)) in enumerate(MEASURES.items()):
                    outcome = outcomes[f"xor/{measure}/{inputs}/{weightings(measure)[which]}"]
                    solved_over_epochs(ax, outcome, EPOCHS, label, index)
                thesis = " (the thesis's setting)" * (inputs == "logistic" and which == -1)
                ax.set_title(f"{inputs.capitalize()} inputs, by {weighting}{thesis}")
                ax.label_outer()
        ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)

    with picture(images / "reproduction_dodge.png", size=(6, 3.2)) as ax:
        details, data = outcomes["dodge/soft"].details, example("xor").trials.data
        ax.axhspan(0, 1, color="0.93")
        widths = (7, 5, 3, 1)  # different widths keep coinciding paths visible
        for output, x, target, width in zip(details["output"], data["x"], data["target"], widths, strict=True):
            label = f"{x[0, 0]:.0f} {x[0, 1]:.0f} → {target[0, 0]:.0f}"
            ax.plot(details["t"], output, linewidth=width, label=label)
        ax.set(xlabel="time", ylabel="output's activation")
        ax.legend(frameon=False, ncols=2, loc="lower right")

    with picture(images / "reproduction_symmetric_xor.png", size=(8, 3.2)) as ax:
        for index, key in enumerate(key for key in CASES if key.startswith("symmetric-xor/")):
            epochs = SIGMA_PI_EPOCHS if key.endswith("sigma-pi") else example("symmetric_xor").epochs
            solved_over_epochs(ax, outcomes[key], epochs, CASES[key].label.partition(", ")[2], index)
        ax.axvline(THESIS_SYMMETRIC_EPOCH, color="0.4", linestyle=":", label="the thesis's one solution")
        ax.figure.legend(loc="outside right center", frameon=False)
