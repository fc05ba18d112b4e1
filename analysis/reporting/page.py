"""The HTML report: one file that describes a network, its training and what it learned."""

from __future__ import annotations

import base64
import contextlib
import itertools
import os
from collections.abc import Iterator
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from ..._version import __version__
from ...dsl import values
from ...dsl.callers import warn
from ...dsl.exceptions import DataError
from ...dsl.weights.structure import Structure
from ...runtime.execution.recipes import CONTROL
from ...runtime.storage import archive
from ...runtime.training.fit import Fit, load
from ...runtime.training.optimizers import LevenbergMarquardt
from ...runtime.training.step_check import TOLERATED
from .. import plots
from ..automata.alphabets import Codebook, codebook
from ..automata.machines import answer_book
from ..plots import diagram
from ..plots.courses import measured
from ..plots.fitting import Starts
from ..uncertainty.estimates import Uncertainty
from .behaviour import behaviour
from .blocks import (
    Block,
    Code,
    Failure,
    Note,
    attempt,
    counted,
    number,
    picture,
    rendered,
    table,
)
from .dynamics import dynamics
from .equations import equations_of, typeset
from .estimates import Assessment, assessed, estimates, trained_values
from .measurements import fitted, residuals, states
from .parameters import parameter_rows
from .symbols import symbolic

MOST_CODE = 6000  # lines
MOST_MATRICES = 8  # the most connections that are plotted
_ENDINGS = {
    "finished": "Training ran for {epochs}.",
    "met": "Training met its stopping criterion after {epochs}.",
    "converged": "Training converged after {epochs}.",
    "stopped early": "Training stopped early, after {epochs}, when the held-out loss no longer fell.",
    "diverged": "Training diverged after {epochs}.",
    "interrupted": "Training was interrupted after {epochs}.",
    "running": "This is a checkpoint, taken after {epochs}.",
}


def report(
    fit: Fit | str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    symbols: Any = None,
    answers: Any = None,
    starts: Starts | None = None,
) -> Path:
    """Write one HTML page that describes a fit: its estimates, equations, training, behaviour and dynamics.

    The page is self-contained, and runs no script. A part that fails says so in the page and gives a warning, and the
    rest still appears. docs/guides/report.md lists the sections.

    Args:
        fit: A `Fit`, or the path of a saved one.
        path: The HTML file to write. An existing file is replaced.
        symbols: Names for the input patterns, as in `dm.sequence_trials`. By default, a symbol is shown as its pattern.
        answers: Names for the output patterns, as in `dm.sequence_trials`.
        starts: The fits of which this is the best, for a waterfall plot: a list, or the `table` of a sweep.

    Returns:
        The path of the page.

    Raises:
        DataError: If the fit cannot be loaded, `path` cannot be written or is the fit's own file, or `symbols` or
            `answers` do not match the network.
    """
    target = archive.local_path(path)
    if isinstance(fit, str | os.PathLike):
        if os.path.realpath(archive.local_path(fit)) == os.path.realpath(target):
            raise DataError(f"The report would overwrite its fit, {fit}. Give it another path, such as 'report.html'.")
        fit = load(fit)
    if not isinstance(fit, Fit):
        raise DataError(f"The fit is {values.shown(fit)}. Pass what dm.train returns, or the path of a saved fit.")
    book = codebook(fit.model, symbols)
    answer_names = None if answers is None else answer_book(fit.model, None, answers)
    # The file is opened first, so that a path that cannot be written is refused before the analyses run.
    with archive.replacing(target) as file:
        assessment = assessed(fit)
        sections = _sections(fit, assessment, book, answer_names, starts)
        page = rendered(
            "report.html",
            name=fit.model.name,
            lead=_lead(fit),
            facts=_facts(fit, assessment),
            sections=sections,
            version=__version__,
            font=base64.b64encode(resources.files(__package__).joinpath("templates/maths.woff").read_bytes()).decode(),
        )
        file.write(page.encode(errors="xmlcharrefreplace"))
    if failures := [block.text for blocks in sections.values() for block in blocks if isinstance(block, Failure)]:
        warn(f"{target} lacks {counted(len(failures), 'part')}. {failures[0]}")
    return target


def _sections(
    fit: Fit, assessment: Assessment, book: Codebook | None, answers: Codebook | None, starts: Starts | None
) -> dict[str, list[Block]]:
    """A fit to measurements leads with its estimates, and a network that learned a task with its wiring."""
    network, derived = fit.model._description, list[Any]()  # _equations stores the derivatives, for their own section
    u = assessment if isinstance(assessment, Uncertainty) else None
    parts = {
        "Network": attempt("The description of the network", _network, fit),
        "Equations": attempt("The derivation", equations_of, fit.model.network, derived),
        "Starts": attempt("The waterfall plot", _starts, starts),
        "Training": attempt("The training curve", _training, fit),
        "Fit": attempt("The simulation", behaviour, fit),
        "Estimates": attempt("The standard errors", estimates, fit, assessment),
        "State machine": attempt("The search for symbols", symbolic, fit, book, answers),
        "Dynamics": attempt("The analysis of the dynamics", dynamics, fit, book, _is_measured(fit)),
        "Weights": attempt("The description of the weights", _weights, fit),
        "Derivatives": attempt("Typesetting", typeset, derived),
        "Code": attempt("Generating the code", _code, fit),
    }
    if _is_measured(fit):
        applies = {"Network": network.connections, "State machine": book or answers, "Weights": network.connections}
        first = {
            "Estimates": itertools.chain(_alarms(fit), parts.pop("Estimates")),
            "Starts": parts.pop("Starts"),
            "Fit": attempt("The picture of the measurements", fitted, fit, u),
            "States": attempt("The picture of the states", states, fit, u),
            "Equations": parts.pop("Equations"),
        }
        parts = first | {title: part for title, part in parts.items() if title != "Fit" and applies.get(title, True)}
    elif u:
        parts["Estimates"] = itertools.chain(parts["Estimates"], attempt("The residuals", residuals, fit))
    elif assessment is None or fit.trials is None:
        del parts["Estimates"]
    return {title: blocks for title, part in parts.items() if (blocks := list(part))}


def _is_measured(fit: Fit) -> bool:
    network = fit.model._description
    return bool(network.observations or (not network.connections and measured(network)))


def _lead(fit: Fit) -> str:
    model = fit.model
    steps = f", {model.substeps} steps a sample" if model.substeps > 1 else ""
    steps += "".join(f", {name} {number(value)}" for name in CONTROL if (value := getattr(model._recipe, name)))
    kind = "discrete time" if model.discrete else f"continuous time ({model.solver} solver{steps})"
    noun, verb = ("model", "fitted") if _is_measured(fit) else ("network", "trained")
    kind = f"A {noun} in {kind}" if model.variables else f"A {noun} without state"
    ending = _ENDINGS[fit.status].format(epochs=counted(fit.epochs, "epoch"))
    if fit.status != "met" and (best := fit._chosen_epoch) is not None:
        ending += f" The weights are those of epoch {best:,}, the best on the held-out trials."
    return f"{kind}, {verb} by {type(fit.optimizer).__name__} from seed {fit.seed}. {ending}"


def _facts(fit: Fit, u: Assessment) -> list[tuple[str, str]]:
    if isinstance(u, Uncertainty) and _is_measured(fit):
        facts = [("Readings", f"{u._at.readings:,}"), ("Trials", f"{u._at.trials.count:,}")]
        facts.append(("Estimated values", f"{len(u._at.entries):,}"))
        with contextlib.suppress(DataError):  # a mean of log-densities has neither
            facts += [(name, f"{x:,.1f}".replace("-", "−")) for name, x in (("AIC", u.aic), ("BIC", u.bic))]
        return facts
    facts = [
        ("State variables", f"{sum(fit.model.variables.values()):,}"),
        ("Trained values", f"{trained_values(fit):,}"),
        ("Epochs", f"{fit.epochs:,}"),
    ]
    if len(fit.losses):
        facts += [("First loss", number(fit.losses[0], 3)), ("Last loss", number(fit.losses[-1], 3))]
    if fit.validation:
        facts.append(("Best held-out loss", number(np.fmin.reduce(list(fit.validation.values())), 3)))
    return facts


def _network(fit: Fit) -> Iterator[Block]:
    network = fit.model._description
    if 0 < len(network.groups) <= diagram.MOST_GROUPS:
        width, height = diagram.size(network)
        dashed = " A dashed arrow means that one group's equations read another directly"
        dashed += ", or that an event resets it." if network.events else "."
        caption = "The wiring." + dashed * diagram.has_direct_links(network)
        yield picture(caption, partial(plots.wiring, fit), float(np.clip(height, 1.2, 7)), wide=width > 6.5)
    elif network.groups:
        yield Note(f"A diagram of {len(network.groups):,} groups would be unreadable, so there is none.")
    groups = [(name, diagram.kind(group), f"{group.size:,}") for name, group in network.groups.items()]
    groups += [(name, diagram.kind(event), f"{event.size:,}") for name, event in network.events.items()]
    yield table(("Group", "Kind", "Size"), groups)
    links = [
        (name, " × ".join(source.name for source in link.sources), link.target.name, _form(network.structures[name]))
        for name, link in network.connections.items()
    ]
    if links:
        yield table(("Connection", "From", "To", "Weights"), links)


def _form(structure: Structure) -> str:
    traits = {
        f"those of {structure.shared}{' transposed' * structure.transposed}": structure.shared is not None,
        f"sparse ({counted(structure.count, 'connection')})": structure.sparse,
        "masked": structure.mask is not None,
        "tied": structure.tie is not None,
        "symmetric": structure.symmetric,
        "signed": structure.sign is not None,
        f"rank {structure.rank}": structure.factored,
        "fixed": not all(weights.trainable for weights in structure.weights),
    }
    return ", ".join([" × ".join(map(str, structure.shape)), *(trait for trait, has in traits.items() if has)])


def _alarms(fit: Fit) -> Iterator[Block]:
    if fit.failure:
        yield Note(f"{fit.failure} This report describes the last good parameters.", alarming=True)
    if (fit.step_error or 0) > TOLERATED:
        yield Note("The step is too coarse, so the parameters compensate for the solver's error.", alarming=True)


def _starts(starts: Starts | None) -> Iterator[Block]:
    if starts is not None:
        caption = "The final loss of each start. If only one reached the best, more starts may find a better fit."
        yield picture(caption, partial(plots.starts, starts), 2.9, wide=True)


def _training(fit: Fit) -> Iterator[Block]:
    if not _is_measured(fit):
        yield from _alarms(fit)
    if len(fit.losses):
        yield picture("The loss at each epoch.", partial(plots.loss, fit), 2.9)
    else:
        yield Note("No epoch was completed, so there is no training curve.")
    settings, optimizer = fit._progress.settings, fit.optimizer
    rows = [("Optimiser", type(optimizer).__name__)]
    constants = {name: getattr(optimizer, name, None) for name in (*optimizer._ranges, "clip")}
    rows += [(name.capitalize(), number(value, 6)) for name, value in constants.items() if value is not None]
    rows += [("Schedule", repr(schedule))] if (schedule := getattr(optimizer, "schedule", None)) else []
    method = "forward" if isinstance(optimizer, LevenbergMarquardt) else settings.method
    rows += [("Gradient", f"{method}, in {fit.model.dtype}")]
    rows += [("Batch", counted(settings.batch, "trial"))] if settings.batch else []
    rows += [("Window", counted(settings.window, "step"))] if settings.window else []
    rows += [("Shooting", f"segments of {counted(settings.shooting, 'sample')}")] if settings.shooting else []
    if fit.step_error is not None:
        rows.append(("Shift with half the step", f"{number(100 * fit.step_error, 2)}% of the range"))
    if fit.trials:
        up_to = "up to " if fit.trials.end or np.ptp(fit.trials.lengths) else ""
        rows.append(("Trials", f"{fit.trials.count:,}, of {up_to}{counted(fit.trials.samples, 'sample')}"))
    yield table(("Setting", "Value"), rows)


def _weights(fit: Fit) -> Iterator[Block]:
    network = fit.model._description
    for name, connection in list(network.connections.items())[:MOST_MATRICES]:
        height = float(np.clip(1.1 + 0.4 * connection.shape[0], 1.7, 3.2))
        caption = f"The connection {name}." + " Masked weights are grey." * network.structures[name].masked
        yield picture(caption, partial(plots.weights, fit, connection=name), height)
    if len(network.connections) > MOST_MATRICES:
        yield Note(f"Only the first {MOST_MATRICES} of {len(network.connections):,} connections are drawn.")
    if rows := parameter_rows(fit):
        yield table(("Parameter", "Shape", "Values"), rows)


def _code(fit: Fit) -> Iterator[Block]:
    lines = fit.model.source.splitlines()
    yield Code(f"The Cython kernel that was generated from the equations ({len(lines):,} lines)", lines[:MOST_CODE])
    if len(lines) > MOST_CODE:
        yield Note(f"Only the first {MOST_CODE:,} lines are here. model.source has them all.")
