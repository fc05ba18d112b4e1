"""The tasks that the thesis proposes but does not train: a flip-flop, cumulative XOR and a limit cycle."""

from __future__ import annotations

from functools import partial
from pathlib import Path

import numpy as np
from outcomes import LONGER, Case, Claim, Outcome, example, first_solved, step, to_the_end
from pictures import picture

import dynamold as dm

EVERY = 50
TEST_SLOTS = 200
CYCLE_STARTS = ((0.2, 0), (3, 3), (-3, 3), (-3, -3), (3, -3))
CYCLE_SAMPLES = 600
CYCLE_TOLERANCE = 0.1


def with_longer_slots(stream: dm.Trials, slot: int) -> dm.Trials:
    """The same pulses, with each slot's last sample extended until the slot is LONGER times as long."""
    repeats = np.where(np.arange(stream.samples) % slot == slot - 1, (LONGER - 1) * slot + 1, 1)
    return dm.Trials(dt=step(stream), data={name: np.repeat(x, repeats, axis=1) for name, x in stream.data.items()})


def sequence(name: str, seeds: range) -> Outcome:
    task = example(name)
    model, slot = task.net.compile(solver="euler"), LONGER * task.SLOT
    slow = with_longer_slots(task.trials(np.random.default_rng(2024), streams=1, slots=TEST_SLOTS), task.SLOT)

    def holds(params: dict) -> bool:
        miss = model.simulate(params, slow).a["h"] - slow.data["target"]
        return bool((abs(miss[0, slot - 1 :: slot, 0]) < 1).all())

    outcome, fits = to_the_end(
        model, task.trials, task.optimizer, task.epochs, seeds, partial(task.solved, model), holds, EVERY
    )
    stream = task.trials(np.random.default_rng(1), streams=1, slots=12)
    run = model.simulate(first_solved(outcome, fits).params, stream)
    outcome.details.update(t=run.t, x=run.a["x"][0], answer=run.a["h"][0, :, 0], target=stream.data["target"][0, :, 0])
    return outcome


def radius_and_period(paths: np.ndarray, dt: float) -> tuple[np.ndarray, np.ndarray]:
    """The mean distance from the origin and the mean period of rotation about it, over each path's second half."""
    x, y = np.moveaxis(paths[:, paths.shape[1] // 2 :], 2, 0)
    angle = np.unwrap(np.arctan2(y, x))
    with np.errstate(divide="ignore"):
        return np.hypot(x, y).mean(axis=1), 2 * np.pi * dt * (x.shape[1] - 1) / abs(angle[:, -1] - angle[:, 0])


def limit_cycle(seeds: range) -> Outcome:
    task = example("limit_cycle")
    model, dt = task.net.compile(task.solver), step(task.trials(np.random.default_rng(0)))

    def paths(params: dict, samples: int = CYCLE_SAMPLES) -> np.ndarray:
        return model.simulate(params, dm.Trials(dt=dt, samples=samples, start={"h": CYCLE_STARTS})).a["h"]

    def solved(params: dict, samples: int = CYCLE_SAMPLES) -> bool:
        radius, period = radius_and_period(paths(params, samples), dt)
        return bool((abs(np.array([radius / task.RADIUS, period / (2 * np.pi)]) - 1) < CYCLE_TOLERANCE).all())

    holds = partial(solved, samples=LONGER * CYCLE_SAMPLES)
    outcome, fits = to_the_end(model, task.trials, task.optimizer, task.epochs, seeds, solved, holds, EVERY)
    radius, period = np.median([radius_and_period(paths(fit.params), dt) for fit in fits], axis=(0, 2))
    outcome.details.update(radius=radius, period=period, paths=paths(first_solved(outcome, fits).params))
    return outcome


CASES = {
    "flip-flop": Case("Flip-flop", partial(sequence, "flip_flop"), 24),
    "cumulative-xor": Case("Cumulative XOR", partial(sequence, "cumulative_xor"), 24),
    "limit-cycle": Case("Limit cycle", limit_cycle, 28),
}


def claims(outcomes: dict[str, Outcome]) -> list[Claim]:
    return []


def draw(outcomes: dict[str, Outcome], images: Path) -> None:
    from matplotlib.patches import Circle

    with picture(images / "reproduction_sequences.png", 2, size=(8, 4.6)) as axes:
        for ax, key in zip(axes, ("flip-flop", "cumulative-xor"), strict=True):
            details = outcomes[key].details
            ax.plot(details["t"], details["target"], color="C3", linewidth=6, label="target")
            ax.plot(details["t"], details["answer"], color="C0", label="unit 0")
            pulses = details["x"] @ [1, -1][: details["x"].shape[1]]
            ax.fill_between(details["t"], pulses, step="post", color="0.75", linewidth=0, label="pulse")
            ax.set(title=CASES[key].label, xlabel="time", ylabel="activation")
        ax.figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)

    with picture(images / "reproduction_limit_cycle.png", size=(4, 4)) as ax:
        for path in outcomes["limit-cycle"].details["paths"]:
            ax.plot(*path[:200].T, linewidth=1, marker="o", markevery=[0])
        ax.add_patch(Circle((0, 0), example("limit_cycle").RADIUS, fill=False, linestyle="--", zorder=3))
        ax.set(xlabel="unit 0", ylabel="unit 1", aspect="equal")
