"""The report's section on a network that is driven by symbols: its state machine, representation and operators."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...runtime.training.fit import Fit
from ..automata.alphabets import Alphabet, Codebook, alphabet, driving, targets
from ..automata.machines import StateMachine, state_machine
from ..automata.operators import Operators, operators
from ..representations.geometry import discriminants
from .blocks import Block, Heading, Note, Text, attempt, counted, number, panels, picture, table
from .trials import NO_TRIALS, excerpt, of_one_row, weight_count

# Limits for each symbol that is read: on the values that are stored, and on the multiplications by weights.
_MOST_VALUES, _MOST_PRODUCTS = 2000, 200_000
_MOST_DRAWN = 12  # the most states, and the most symbols, that are drawn
_FAITHFUL = 0.99
_MOST_LEVELS = 32  # targets with more distinct values than this are graded, and not answers
_EXPECTED = 0.1  # the threshold for an expected symbol, as a fraction from the low target to the high


def symbolic(fit: Fit, book: Codebook | None, answers: Codebook | None) -> Iterator[Block]:
    model = fit.model
    if not (model.variables and driving(model)):
        lacking = "inputs" if model.variables else "units with state"
        yield Note(f"The network has no {lacking}, so there is no state machine to find.")
        return
    if fit.trials is None:
        yield Note(f"{NO_TRIALS}, so its symbols are unknown. dm.analysis.state_machine takes them as an argument.")
        return
    system = model._system
    fit, said = of_one_row(fit, [*system.velocities.values(), *system.outputs.values()])
    trials = excerpt(fit, 200, total=20_000)[0]
    found = alphabet(model, trials, symbols=book)
    if found is None:
        yield Note("The trials are not sequences of a few distinct inputs, so there is no state machine to find.")
        return
    inside = np.arange(trials.samples) < trials.lengths[:, None]
    target_data = [aim[inside] for aim in targets(model, trials).values()]
    if (
        not (book or answers)
        and target_data
        and all(len(np.unique(aim[np.isfinite(aim)])) > _MOST_LEVELS for aim in target_data)
    ):
        yield Note("The targets are graded values, not a few answers, so there is no state machine to find.")
        return
    units = sum(group.size for group in model._description.groups.values())
    if found.hold * units > _MOST_VALUES or found.hold * model.substeps * weight_count(model) > _MOST_PRODUCTS:
        yield Note("The network is too large, or its symbols too long, for a report. Use dm.analysis.state_machine.")
        return
    yield from said
    lasting = "" if model.discrete else f", each lasting {counted(found.hold, 'sample')}"
    naming = "" if book else " Each is named here by its pattern."
    yield Text(f"The trials are sequences of {len(found)} distinct inputs{lasting}.{naming}")
    machines: list[StateMachine] = []
    yield from attempt("Extracting the state machine", _machine, fit, found, answers, target_data, machines)
    yield from attempt("The analysis of the representation", _representation, fit, found, machines)


def _prediction_threshold(target_data: list[np.ndarray]) -> float | None:
    """For one-hot targets, return the threshold above which an output counts as a possible next symbol."""
    rows = target_data[0][np.isfinite(target_data[0]).all(axis=1)] if target_data else np.zeros((0, 0))
    levels = np.unique(rows)
    if len(levels) != 2 or rows.shape[1] < 2 or ((rows == levels[1]).sum(axis=1) != 1).any():
        return None
    return float(levels[0] + _EXPECTED * (levels[1] - levels[0]))


def _merit(machine: StateMachine) -> tuple[float, int]:
    return min(machine.agreement, _FAITHFUL), -len(machine)


def _machine(
    fit: Fit, found: Alphabet, answers: Codebook | None, target_data: list[np.ndarray], machines: list[StateMachine]
) -> Iterator[Block]:
    machine = state_machine(fit.model, fit.params, found, answers=answers)
    # A predicting network spreads its output over the possible next symbols, and which is highest is only chance.
    if (level := _prediction_threshold(target_data)) is not None:
        other = state_machine(fit.model, fit.params, found, answers=answers, threshold=level)
        if _merit(other) >= _merit(machine) and other.outputs != machine.outputs:
            machine = other
            yield Text(
                f"The network may expect several outputs at once, so an answer is all those above {number(level)}."
            )
    machines.append(machine)
    yield Text(
        f"A machine of {counted(len(machine), 'state')} gives the network's answer to {machine._percent} of the "
        "symbols in new random sequences."
    )
    if machine.agreement < _FAITHFUL:
        yield Note("The agreement is poor, so this machine is only a rough picture of the network.", alarming=True)
    if len(machine) <= _MOST_DRAWN:
        height = 4.3 if len(machine) > 2 else 1.8  # two states stand in a row
        yield picture("The state machine. Each state's answer is below its name.", machine.plot, height)
    rows = [
        (state, "–" if answer is None else str(answer), *(machine.transitions[state].get(s, "–") for s in found))
        for state, answer in machine.outputs.items()
    ]
    yield table(
        ("State", "Answer", *map(str, found)),
        rows,
        f"The state that each input leads to. The start is {machine.start}.",
    )


def _representation(fit: Fit, found: Alphabet, machines: list[StateMachine]) -> Iterator[Block]:
    acting = operators(fit.model, fit.params, found)
    labels = None
    for machine in machines:
        if 1 < len(machine) <= _MOST_DRAWN and machine.agreement >= _FAITHFUL:
            labels = [state for sequence in found.sequences for state in machine.trace(sequence)]
    if labels is None or len(set(labels)) < 3:  # two classes have only one discriminant, and a plot needs two
        projection, caption = acting._projection(None), "The network's state after each symbol."
    else:
        projection = discriminants(acting.states, labels)
        caption = "The network's state after each symbol, along the directions that best separate the machine's states."
    yield Heading("Representation")
    yield picture(caption, lambda ax: projection.plot(acting.states, labels, ax=ax), 3.5)
    caption = (
        "How much each input's effect depends on the state: 0 if it forgets the state, and 1 if it only shifts it."
    )
    yield picture(caption, acting.plot_context_dependence, max(3.5, 0.22 * len(found)))
    yield from attempt("Drawing the operators", _operators, acting, labels, projection)


def _operators(acting: Operators, labels: Any, projection: Any) -> Iterator[Block]:
    yield Heading("Inputs as operators")
    if len(acting.after) > _MOST_DRAWN:
        yield Note(f"A report draws the operators of up to {_MOST_DRAWN} inputs. Use dm.analysis.operators.")
        return
    caption = "Where each input takes the states that the network visits."
    yield panels(caption, lambda axes: acting.plot(labels, projection=projection, axes=axes), len(acting.after))
    if labels is not None:
        yield Heading("States as curried functions")
        caption = "Where the inputs take each of the machine's states."
        count = len(set(labels))
        yield panels(caption, lambda axes: acting.plot_curried(labels, projection=projection, axes=axes), count)
