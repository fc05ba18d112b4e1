"""The content-addressable memory (thesis sections 4.3.4 and 5.2), with the thesis's field, ours, and ablations."""

from __future__ import annotations

import functools
import inspect
from functools import partial
from pathlib import Path

import numpy as np
from outcomes import LONGER, Case, Claim, Outcome, example, first_solved, step, to_the_end
from pictures import picture

import dynamold as dm

PATTERNS = {4: example("memory").PATTERNS, 1: np.array([[-2.0], [0.0], [2.0]])}
UNEQUAL = example("memory").STRENGTHS
STRENGTHS = {"equal": (1 / 3,) * 3, "unequal": UNEQUAL, "reversed": UNEQUAL[::-1]}
SHARPNESS = inspect.signature(dm.errors.memory).parameters["sharpness"].default
EVERY = 10
TEST_SAMPLES = 80


@functools.cache
def memory_model(visible: int, recipe: str) -> dm.Model:
    net = example("memory").network(visible)
    v, patterns = net.groups["v"], PATTERNS[visible]
    strengths = [net.parameter(f"strength{n}", 1, trainable=False) for n in range(len(patterns))]
    if recipe in ("thesis", "as-run"):
        net.error = dm.errors.thesis_memory(v, patterns, strengths)
        net.integrate = "frozen-length" if recipe == "as-run" else "time"
    else:
        changes = {"ours": {}, "state": {"cue": v.a}, "blunt": {"sharpness": 1}}[recipe]
        net.error = dm.errors.memory(v, patterns, strengths, **changes)
    return net.compile(solver="euler")


def memory(visible: int, recipe: str, strengths: str, seeds: range) -> Outcome:
    task, patterns, weights = example("memory"), PATTERNS[visible], np.array(STRENGTHS[strengths])
    model, trials = memory_model(visible, "ours" if recipe == "uniform" else recipe), task.cues(patterns)
    if recipe == "uniform":
        trials = trials.replace(data={"cue": np.random.default_rng(1).uniform(-3, 3, (trials.count, visible))})
    outcome, fits = to_the_end(
        model,
        trials,
        dm.DeltaBarDelta() if recipe == "as-run" else task.optimizer,
        task.epochs,
        seeds,
        partial(task.solved, model, patterns=patterns, samples=TEST_SAMPLES),
        partial(task.solved, model, patterns=patterns, samples=LONGER * TEST_SAMPLES),
        EVERY,
        fixed={f"strength{n}": strength for n, strength in enumerate(weights)},
        batch=task.batch,
    )
    probes, own = task.probes(patterns), np.arange(len(patterns))
    asked = (((probes[:, None] - patterns) ** 2).sum(axis=2) / weights).argmin(axis=1)
    recalled = np.array([task.recall(model, fit.params, probes, patterns, TEST_SAMPLES) for fit in fits])
    solved = recalled[np.isfinite(outcome.epochs)]
    shown = dm.Trials(dt=step(trials), samples=TEST_SAMPLES, data={"cue": np.linspace(-3, 3, 49)[:, None]})
    outcome.details.update(
        kept=np.median(
            [(task.recall(model, fit.params, patterns, patterns, TEST_SAMPLES) == own).sum() for fit in fits]
        ),
        loss=np.median([fit.losses.max(initial=0) for fit in fits]),
        losses=fits[0].losses,
        asked=(asked[:, None] == own).mean(axis=0),
        basins=(solved[..., None] == own).mean(axis=1),
        agreement=(solved == asked).mean(axis=1),
    )
    if visible == 1:
        run = model.simulate(first_solved(outcome, fits).params, shown, strict=False)
        outcome.details.update(t=run.t, paths=run.a["v"][..., 0])
    return outcome


RECIPES = {
    "ours": "",
    "thesis": ", the thesis's field",
    "as-run": ", the thesis's field, delta-bar-delta and frozen-length",
    "state": ", the state in place of the cue",
    "blunt": ", sharpness 1",
    "uniform": ", no cues close to the patterns",
}
_ROWS = [
    *((visible, "ours", strengths) for visible in PATTERNS for strengths in STRENGTHS),
    (4, "thesis", "equal"),
    (1, "thesis", "unequal"),
    (1, "as-run", "unequal"),
    *((visible, recipe, "unequal") for recipe in ("state", "blunt", "uniform") for visible in PATTERNS),
]
CASES = {
    f"memory/{recipe}/{visible}/{strengths}": Case(
        f"Memory, {visible} visible, {strengths} strengths{RECIPES[recipe]}",
        partial(memory, visible, recipe, strengths),
        24 if (visible, recipe, strengths) == (4, "ours", "equal") else None,
    )
    for visible, recipe, strengths in _ROWS
}


def claims(outcomes: dict[str, Outcome]) -> list[Claim]:
    ours = outcomes["memory/as-run/1/unequal"]
    found = f"{ours.solved} of {ours.seeds} solved"
    return [Claim("The memory's field fails, with one visible unit", found, not ours.most(ours.solved))]


def listed(visible: int) -> str:
    rows = (", ".join(f"{x:g}" for x in pattern).replace("-", "−") for pattern in PATTERNS[visible])
    return ", ".join(f"({row})" if visible > 1 else row for row in rows)


def stronger_is_larger(outcomes: dict[str, Outcome], visible: int) -> tuple[int, int]:
    """Among the seeds solved both ways, how many give each outer pattern a larger basin when it is the stronger."""
    one, other = (outcomes[f"memory/ours/{visible}/{strengths}"] for strengths in ("unequal", "reversed"))
    both = np.isfinite(one.epochs + other.epochs)
    gain = np.subtract(*(outcome.details["basins"][both[np.isfinite(outcome.epochs)]] for outcome in (one, other)))
    return int(((gain[:, 0] > 0) & (gain[:, -1] < 0)).sum()), int(both.sum())


def draw(outcomes: dict[str, Outcome], images: Path) -> None:
    shown = {"The thesis's field": "memory/thesis/1/unequal", "dm.errors.memory": "memory/ours/1/unequal"}
    with picture(images / "reproduction_memory.png", 1, 3, size=(10, 3.3)) as (*axes, history):
        for ax, (title, key), colour in zip(axes, shown.items(), ("C1", "C0"), strict=True):
            details = outcomes[key].details
            ax.plot(details["t"], details["paths"].T, color=colour, linewidth=0.6)
            ax.hlines(PATTERNS[1], 0, details["t"][-1], color="black", linestyle=":", linewidth=1)
            ax.set(title=title, xlabel="time", ylabel="visible unit", ylim=(-4.5, 4.5))
            history.semilogy(details["losses"], color=colour, linewidth=1)
        history.set(title="Their losses, on the first seed", xlabel="epoch")

    with picture(images / "memory_fields.png", 1, 2, size=(8, 3), sharex=True) as axes:
        a, patterns, strengths = np.linspace(-3, 3, 1200), PATTERNS[1][:, 0], np.array(UNEQUAL)
        offsets = a[:, None] - patterns
        pulls = strengths / (offsets**2 / 2)
        thesis = -(pulls * offsets).sum(axis=1)
        thesis[abs(thesis) > 30] = np.nan  # break the line at a pole
        ours = np.average(-offsets, axis=1, weights=pulls**SHARPNESS)
        for ax, field, title, colour, reach in zip(axes, (thesis, ours), shown, ("C1", "C0"), (10, 1.2), strict=True):
            ax.axhline(0, color="0.8", linewidth=1)
            ax.plot(a, field, color=colour)
            ax.plot(patterns, 0 * patterns, "o", color="black")
            ax.set(title=title, xlabel="cue", ylabel="velocity asked for at the start", ylim=(-reach, reach))
