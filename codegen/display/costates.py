"""The adjoint equations and the gradient's integral, composed from the same partials as all the others."""

from __future__ import annotations

from collections.abc import Mapping

import sympy as sp

from ...dsl.exceptions import DeclarationError
from ..ir.arrays import Ref, refs
from ..ir.program import Term
from .composition import Composer, Equation, Integrated, Sweep, is_long


class Costates:
    """With H = Σ μ·D and μ = λ + ρ·∂E/∂D, the adjoint obeys dλ/dt = −∂H/∂A − ρ·∂E/∂A.

    The gradient is ∫ (∂H/∂w + ρ·∂E/∂w) dt + ∂G/∂w, where G = Σ λ(0)·A(0). ρ holds the samples' weights in the loss L.
    """

    def __init__(self, composer: Composer, sweeps: Mapping[str, Sweep], trained: Mapping[str, str]) -> None:
        system = composer.system
        _check(composer)
        by_error, self.loss, self.weight = sweeps[str(system.error)].by_source, composer.add("L"), composer.add("rho")
        self.definitions: list[Equation] = []
        self.adjoint: dict[str, Equation] = {}
        self.integrands: dict[str, Equation] = {}
        self.gradient: list[Equation] = []

        def of_error(array: str) -> sp.Expr:
            found = by_error.get(array)
            return sp.S.Zero if not found else self.weight * (found.left if is_long([found.right]) else found.right)

        costates, moving, starting = {}, [], []
        for name, velocity in system.velocities.items():
            term = system.definitions[velocity][0]
            own = factor = costates[name] = composer.add(f"lambda_{name}", term.loops.values())
            direct = of_error(velocity)
            if system.integrate == "length":  # the weights follow the speed
                squared = composer.definition(system.definitions[str(system.speed)][0].reads[0].array).right
                direct += self.weight * (Ref(str(system.error)) - self.loss) * composer.whole(velocity) / squared
            if direct != 0:
                factor = composer.add(f"mu_{name}", term.loops.values())
                self.definitions.append(Equation(factor, own + direct))
            at = term.result.indices
            moving.append(Term(own, Ref(factor.array, at) * term.result, term.loops, term.mask))
            first = composer.add(f"start_{own.array}", term.loops.values()).array
            composer.starts[first] = own.array
            starting.append(Term(own, Ref(first, at) * Ref(system.starts[name], at), term.loops, term.mask))

        self.steps: list[Equation] = []
        by_moving, by_starting = self._swept(composer, "H", moving), self._swept(composer, "G", starting)
        for name, own in costates.items():
            state, rate = system.activations[name], composer.add(f"d_{own.array}", composer.arrays[own.array].axes)
            composer.rates[rate.array] = own.array
            self.adjoint[name] = Equation(rate, -by_moving.get(state, 0) - of_error(state))
        for name, array in trained.items():
            inside = by_moving.get(array, 0) + of_error(array)
            number, rest = inside.as_coeff_Mul()
            if (total := number * Integrated(rest) + by_starting.get(array, 0)) != 0:
                self.gradient.append(composer.named(self.loss, composer.whole(array), total))
            if inside != 0:
                self.integrands[name] = Equation(self.gradient[-1].left, inside)

    def _swept(self, composer: Composer, label: str, terms: list[Term]) -> dict[str, sp.Expr]:
        total = composer.add(label, terms=terms).array
        sweep = composer.sweep(total)
        if sweep.steps:  # they are partials of the total, so the reader must know it
            self.definitions.append(composer.definition(total))
            self.steps += sweep.steps
        return {array: equation.right for array, equation in sweep.by_source.items()}


def _check(composer: Composer) -> None:
    system = composer.system
    if not system.error:
        raise DeclarationError("The adjoint equations need a loss. Set net.error or call net.observe.")
    pushes = (
        composer.definition(array).right - composer.whole(system.activations[name])
        for name, array in system.impulses.items()
    )
    moving = system.dependents([*system.states, *(name for name, array in system.arrays.items() if array.trainable)])
    further = {
        "events": system.events,
        "delays": system.delays,
        "an impulse that reads a state or a trained parameter": any(
            ref.array in moving for push in pushes for ref in refs(push)
        ),
        "noise that reads a state or a trained parameter": moving.intersection(system.noises.values()),
        "dm.over_time along the path's length": system.means and system.integrate == "length",
    }
    for what in filter(further.get, further):
        raise DeclarationError(
            f"The adjoint equations cannot be printed for a network with {what}, which adds further terms. Leave out "
            "adjoint=True to see every partial that the kernel's adjoint uses."
        )
