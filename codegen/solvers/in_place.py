"""Lets the operations of a fixed-step solver overwrite the activations, so that none copies what it leaves alone."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ..ir.program import Term
from ..ir.system import System


def share_if_safe(system: System, results: Mapping[str, str], terms: Iterable[Term]) -> None:
    """Let each variable's result take the place of its activations, unless a term would then read the new ones."""
    terms = list(terms)
    for name, result in results.items():
        state = system.activations[name]
        first = next(at for at, term in enumerate(terms) if term.result.array == result)
        own = all(ref.indices == terms[first].result.indices for ref in terms[first].reads if ref.array == state)
        if own and not any(ref.array == state for term in terms[first + 1 :] for ref in term.reads):
            system.arrays[result].shares = state


def gate_resets(system: System) -> None:
    """Compute a reset only for the units that fire. The others then keep their activations, if those are in place."""
    arrays, events = system.arrays, system.events.values()
    for event in events:
        firing = arrays[event.firing]
        for name, value in event.resets.items():
            jumped = system.resets[name]
            alone = arrays[jumped].shares and sum(name in other.resets for other in events) == 1
            if firing.axes and arrays[value].shape == firing.shape:
                system.gates |= dict.fromkeys([value, jumped] if alone else [value], firing.ref)
