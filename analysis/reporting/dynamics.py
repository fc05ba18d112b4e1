"""The report's fixed points, cycles and phase portraits, under each constant input of the trials."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ...codegen.ir.system import TIME
from ...dsl.exceptions import DivergenceError, UnsettledError
from ...runtime.data.trials import Trials
from ...runtime.training.fit import Fit
from .. import plots
from ..automata.alphabets import Codebook, driving
from ..dynamics.cycles import LimitCycle, limit_cycle
from ..dynamics.equilibria import FixedPoints, fixed_points
from ..dynamics.field import Field
from ..dynamics.lyapunov import lyapunov
from ..dynamics.scales import nondimensional
from ..dynamics.slow_points import SlowPoint, slow_points
from ..plots import palette
from ..plots.portraits import window_round
from ..representations.states import variable_scales
from .blocks import Block, Note, Text, attempt, counted, number, numbers, picture, table
from .states import trajectories
from .trials import MOST_SAMPLES, NO_TRIALS, Condition, conditions, excerpt, of_one_row, states_of, weight_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_VARIABLES, MOST_WEIGHTS = 128, 100_000
_LARGE = 32  # with more state variables than this, fewer inputs and starts are tried
_CYCLE_STEPS = 3000


@dataclass(frozen=True)
class _Orbit:
    """One period of a cycle, as computed with the model's own solver and step."""

    step: float
    period: float
    states: np.ndarray
    scales: np.ndarray
    width: float  # in those scales and over many turns, since the steps of one turn miss its extremes

    def width_over(self, cycle: LimitCycle) -> float:
        return float(self.width / np.linalg.norm(np.ptp(cycle.states, axis=0) / self.scales))


@dataclass
class _Finding:
    condition: Condition
    points: FixedPoints = field(default_factory=FixedPoints)
    slow: list[SlowPoint] = field(default_factory=list)
    cycle: LimitCycle | None = None
    stepped: _Orbit | None = None
    fate: str = ""
    planar: bool = False

    @property
    def plain(self) -> bool:
        return self.fate == "settles" and [point.kind for point in self.points] == ["stable"]

    @property
    def held(self) -> dict[str, Any]:
        return {"data": self.condition.data, "clamp": self.condition.clamp}

    @property
    def under(self) -> str:
        return f" with {self.condition}" if str(self.condition) else ""


def dynamics(fit: Fit, book: Codebook | None = None, notable_only: bool = False) -> Iterator[Block]:
    """With `notable_only`, yield nothing if there can be no search, or the state simply settles to one point."""
    model, size = fit.model, sum(fit.model.variables.values())
    if reason := _obstacle(fit):
        if notable_only:
            return
        yield Note(reason)
        yield from attempt("The projection of the trials", trajectories, fit, [])
        return
    fit, caveat_blocks = of_one_row(fit, model._system.velocities.values())
    if fit.trials is None:
        chosen = [Condition({name: np.zeros(units) for name, units in driving(model).items()}, {})]
        why = f"{NO_TRIALS}, so the inputs are held at zero." * bool(driving(model))
    else:
        chosen, why = conditions(model, excerpt(fit, 256)[0], 6 if size <= 8 else 4 if size <= _LARGE else 1, book)

    findings: list[_Finding] = []
    failures: list[Block] = []
    for condition in chosen:
        failures += attempt("The search for fixed points", _search, fit, _Finding(condition), findings)
    if notable_only and not failures and all(finding.plain for finding in findings):
        return
    yield from caveat_blocks
    if findings:
        yield Text(f"{why} {_search_summary(findings)}".strip())
        yield from _tables(fit, findings)
        yield from _slow_table(fit, findings)
    yield from dict.fromkeys(failures)
    points = [point for finding in findings for point in finding.points]
    slow = [point for finding in findings for point in finding.slow]
    yield from attempt("The projection of the trials", trajectories, fit, points, slow)
    informative = [finding for finding in findings if finding.planar or not finding.plain]
    yield from (_portrait(fit, finding) for finding in informative)
    if points:
        caption = "The eigenvalues at the fixed points. One on the shaded side makes its point unstable."
        yield picture(caption, partial(plots.spectrum, points[:50]), 3.9)
    if len(informative) < len(findings):
        yield Note(
            "No phase portrait is drawn for an input under which more than two variables simply settle to a single "
            "fixed point."
        )


def _obstacle(fit: Fit) -> str | None:
    system, size = fit.model._system, sum(fit.model.variables.values())
    if not size:
        return "The network has no units with state, so it has no fixed points or cycles."
    if system.jumps:
        return "Events or impulses make the state jump, and fixed points and cycles are sought only in a smooth flow."
    if system.delays:
        return "The dynamics read the past, and fixed points and cycles are sought only in a flow without delays."
    if TIME in system.sources(system.velocities.values()):
        return (
            "The dynamics read the time, so there is no constant vector field in which to look for fixed points or "
            "cycles."
        )
    if size > MOST_VARIABLES or weight_count(fit.model) > MOST_WEIGHTS:
        return (
            f"A report searches networks of up to {MOST_VARIABLES} state variables and {MOST_WEIGHTS:,} weights, and "
            "this one is larger. dm.analysis.fixed_points has no such limit."
        )
    return None


def _search(fit: Fit, finding: _Finding, findings: list[_Finding]) -> Iterator[Block]:
    starts = 32 if sum(fit.model.variables.values()) > _LARGE else None
    finding.points = fixed_points(fit.model, fit.params, starts=starts, **finding.held)
    held = sum(np.isfinite(row).sum() for row in finding.condition.clamp.values())
    finding.planar = sum(fit.model.variables.values()) - held <= 2
    findings.append(finding)
    yield from attempt("The search for a cycle", _find_cycle, fit, finding)
    yield from attempt("The search for slow points", _find_slow, fit, finding)


def _find_slow(fit: Fit, finding: _Finding) -> tuple[Block, ...]:
    """Find the slow points near the trials, other than the fixed points that are already listed."""
    if fit.trials is None:
        return ()
    states, run = states_of(fit, excerpt(fit, 24)[0])
    if (run.ended == "diverged").any():
        return ()
    found = slow_points(fit.model, fit.params, run, count=32, **finding.held)
    rests = np.array([point.state for point in finding.points]).reshape(-1, states.shape[-1])
    scaled = _scaled_field(fit, finding, np.nan_to_num(np.nanmax(np.abs(states), axis=1)))
    rests, places = scaled.points_of(rests), [scaled.points_of(point.state) for point in found]
    finding.slow = [
        point for point, place in zip(found, places, strict=True) if (np.abs(rests - place).max(axis=1) > 1e-3).all()
    ]
    return ()


def _find_cycle(fit: Fit, finding: _Finding) -> tuple[Block, ...]:
    """Look for a cycle from the start of a trial, and then from near an unstable fixed point."""
    starts = [{name: rows[0] for name, rows in _trial_starts(fit, finding.condition).items()}]
    rng = np.random.default_rng(0)
    for point in [point for point in finding.points if not point.stable][-1:]:
        scaled = _scaled_field(fit, finding, point.state[None])
        centre = scaled.points_of(point.state[None])
        state = scaled.states(centre + 0.01 * (np.abs(centre) + 1) * rng.normal(size=centre.shape))[0]
        starts.append({name: state[span] for name, span in scaled.spans.items()})
    for start in starts:
        try:
            finding.cycle = limit_cycle(fit.model, fit.params, start=start, steps=_CYCLE_STEPS, **finding.held)
        except UnsettledError:
            finding.fate = finding.fate or _aperiodic_fate(fit, finding, start)
        except DivergenceError:
            finding.fate = finding.fate or "runs away"
        if cycle := finding.cycle:
            finding.fate += "; from elsewhere, " * bool(finding.fate)
            finding.fate += f"reaches {'an' if cycle.kind == 'unstable' else 'a'} {cycle.kind} cycle"
            finding.fate += f" of period {number(cycle.period, 5)}"
            finding.stepped = _solver_orbit(fit, finding, cycle)
            break
        finding.fate = finding.fate or "settles"
    return ()


def _scaled_field(fit: Fit, finding: _Finding, states: np.ndarray) -> Field:
    unscaled = Field(fit.model, fit.params, **finding.held)
    return nondimensional(unscaled, unscaled.points_of(states))


def _has_fixed_steps(fit: Fit) -> bool:
    """Whether the solver takes fixed steps. Only then can its cycle differ from that of the differential equation."""
    return not fit.model.discrete and fit.model._recipe.rtol is None


def _solver_orbit(fit: Fit, finding: _Finding, cycle: LimitCycle) -> _Orbit | None:
    """Run the model's solver from the cycle with the trials' step, and return its orbit if that is periodic too."""
    if not _has_fixed_steps(fit) or fit.trials is None or fit.trials.step_distance:
        return None
    times = np.unique(np.atleast_2d(fit.trials.times)[0, : fit.trials.lengths[0]])
    if len(times) < 2:
        return None
    step = float(np.median(np.diff(times)))
    if not 8 <= (turn := cycle.period / step) <= MOST_SAMPLES / 10:
        return None
    sizes = fit.model.variables
    start = np.split(cycle.states[:1], np.cumsum(list(sizes.values()))[:-1], axis=1)
    held: dict[str, Any] = {
        kind: {name: row[None] for name, row in rows.items()} for kind, rows in finding.held.items()
    }
    samples = min(int(30 * turn), MOST_SAMPLES)
    trial = Trials(dt=step, samples=samples, start=dict(zip(sizes, start, strict=True)), **held)
    scales = variable_scales(cycle.states, sizes.values())
    alone = replace(fit, params=Field(fit.model, fit.params, **finding.held).params)  # this trial has no rows
    late = states_of(alone, trial)[0][0, samples // 2 :] / scales
    least = 1e-3 * np.ptp(cycle.states / scales, axis=0).max()
    if not np.isfinite(late).all() or (extent := np.linalg.norm(np.ptp(late, axis=0))) < least:
        return None
    # Find the returns to a Poincaré section through the first point, keeping those close to that point.
    ahead = (late - late[0]) @ (late[1] - late[0])
    before = np.flatnonzero((ahead[:-1] < 0) & (ahead[1:] >= 0))
    share = ahead[before] / (ahead[before] - ahead[before + 1])
    crossings = late[before] + share[:, None] * (late[before + 1] - late[before])
    returns = np.r_[0, (before + share)[np.linalg.norm(crossings - late[0], axis=1) < 0.05 * extent]]
    if len(returns) < 4 or np.ptp(turns := np.diff(returns)) > 0.05 * turns.mean():
        return None
    return _Orbit(step, step * turns.mean(), late[-int(turns.mean()) - 2 :] * scales, scales, float(extent))


def _aperiodic_fate(fit: Fit, finding: _Finding, start: dict[str, np.ndarray]) -> str:
    fate = f"neither settles nor repeats in {_CYCLE_STEPS:,} steps"
    try:
        found = lyapunov(fit.model, fit.params, start=start, steps=500, trajectories=8, **finding.held)
    except DivergenceError:
        return f"{fate}, and runs away from nearby"
    exponent = f"a largest Lyapunov exponent of {number(found.exponent, 3)} ± {number(found.uncertainty, 2)}"
    return f"{'is chaotic' if found.chaotic else fate}, with {exponent}"


def _trial_starts(fit: Fit, condition: Condition) -> dict[str, np.ndarray]:
    """Return the starts of some trials with these inputs, or else of the first trial. Empty without trials."""
    if fit.trials is None:
        return {}
    trials = excerpt(fit, 256, 1)[0][list(condition.trials[:8] or [0])]
    run = fit.model.simulate(fit.params, trials, noise=False, strict=False)
    return {name: np.nan_to_num(run.a[name][:, 0]) for name in fit.model.variables}


def _search_summary(findings: list[_Finding]) -> str:
    searches = [finding.points for finding in findings]
    converged, started = (sum(getattr(search, count) for search in searches) for count in ("converged", "started"))
    more = (
        "" if all(search.exhausted for search in searches) else " New ones were still appearing, so there may be more."
    )
    found = counted(sum(map(len, searches)), "fixed point")
    return f"A search without noise found {found}; {converged:,} of its {started:,} starts converged.{more}"


def _tables(fit: Fit, findings: list[_Finding]) -> Iterator[Block]:
    inputs = len(findings) > 1 or (bool(findings[0].under) and not findings[0].fate)
    fates = [(str(finding.condition) or "none", finding.fate) for finding in findings if finding.fate]
    if len(findings) == 1:
        yield from (Text(f"From its start{findings[0].under}, the network {fate}.") for _, fate in fates)
    elif len(fates) == len(findings) and {fate for _, fate in fates} == {"settles"}:
        yield Text("From its start the network settles under each input. No limit cycle was found.")
    elif fates:
        yield table(("Input", "From its start, the network"), fates)
    cycling = [(finding, finding.cycle) for finding in findings if finding.cycle and _has_fixed_steps(fit)]
    if len(cycling) == 1:
        yield _solver_note(fit, *cycling[0])
    elif cycling:
        yield _solver_table(fit, cycling)
    rows = [
        [
            *[str(finding.condition) or "none"] * inputs,
            point.kind,
            numbers(point.state),
            _eigenvalues(point.eigenvalues),
        ]
        for finding in findings
        for point in finding.points
    ]
    if rows:
        header = ("Point", *["Input"] * inputs, "Kind", f"State ({numbers(list(fit.model.variables), form=str)})")
        rule = "modulus below 1" if fit.model.discrete else "negative real parts"
        caption = f"A point is stable if all its eigenvalues have {rule}. The least stable eigenvalues come first."
        yield table((*header, "Eigenvalues"), [(str(at), *row) for at, row in enumerate(rows, 1)], caption)


def _slow_table(fit: Fit, findings: list[_Finding]) -> Iterator[Block]:
    inputs = len(findings) > 1
    rows = [
        (
            *[str(finding.condition) or "none"] * inputs,
            number(p.speed, 3),
            numbers(p.state),
            _eigenvalues(p.eigenvalues),
        )
        for finding in findings
        for p in finding.slow
    ]
    if rows:
        header = (
            *["Input"] * inputs,
            "Speed",
            f"State ({numbers(list(fit.model.variables), form=str)})",
            "Eigenvalues",
        )
        yield table(header, rows, "Slow points near the trials: local minima of the speed, where the network lingers.")


def _solver_note(fit: Fit, finding: _Finding, cycle: LimitCycle) -> Note:
    text = f"The cycle{finding.under} is that of the differential equation. The model was trained in {fit.model.solver}"
    if (orbit := finding.stepped) is None:
        return Note(f"{text} steps, which only approximate it.")
    return Note(
        f"{text} steps of {number(orbit.step / fit.model.substeps)}, which give a period of {number(orbit.period, 3)} "
        f"and an orbit {orbit.width_over(cycle):.2f} times as wide."
    )


def _solver_table(fit: Fit, cycling: list[tuple[_Finding, LimitCycle]]) -> Block:
    rows = []
    for finding, cycle in cycling:
        orbit = finding.stepped
        stepped = (number(orbit.period, 3), f"{orbit.width_over(cycle):.2f}") if orbit else ("–", "–")
        rows.append((str(finding.condition) or "none", number(cycle.period, 3), *stepped))
    solver = fit.model.solver
    caption = f"The cycles are those of the differential equation, and the model was trained in {solver} steps."
    return table(("Input", "Period", f"In {solver} steps", "Times as wide"), rows, caption)


def _eigenvalues(eigenvalues: np.ndarray) -> str:
    def written(value: complex) -> str:
        return number(value.real, 3) + (f" ± {number(value.imag, 3)}i" if value.imag else "")

    return numbers(eigenvalues[eigenvalues.imag >= 0].tolist(), 3, written)


def _visited_limits(fit: Fit, finding: _Finding) -> np.ndarray | None:
    """Return limits around the trials and a single stable point. The default ones may be tiny if it starts there."""
    if fit.trials is None or not finding.plain or finding.condition.clamp or sum(fit.model.variables.values()) > 2:
        return None
    states, run = states_of(fit, excerpt(fit, 24)[0])
    if (run.ended == "diverged").any():
        return None
    seen = np.vstack([states[np.isfinite(states).all(axis=-1)], finding.points[0].state])
    return window_round(seen, _scaled_field(fit, finding, seen).scale)


def _portrait(fit: Fit, finding: _Finding) -> Block:
    def draw(ax: Axes) -> None:
        limits = _visited_limits(fit, finding)
        plots.phase_portrait(fit, ax, points=finding.points, cycle=finding.cycle, limits=limits, **finding.held)
        if (orbit := finding.stepped) and finding.planar and orbit.states.shape[1] == 2:
            label = f"in {fit.model.solver} steps"
            ax.plot(*orbit.states.T, color=palette.BLACK, linestyle=":", linewidth=1.6, label=label, zorder=3)
            palette.legend(ax)

    caveat = " The arrows are the flow in this plane alone, which trajectories may leave." * (not finding.planar)
    return picture(f"The phase portrait{finding.under}.{caveat}", draw, 3.9)
