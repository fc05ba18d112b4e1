"""The result of `net.derivatives()`: a network's equations and partials, as text and as SymPy expressions."""

from __future__ import annotations

import collections
import functools
import itertools
import textwrap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from ...dsl import values
from ...dsl.declaration import Declaration
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ..ir.arrays import Ref, refs
from ..lowering.network import PRIOR
from .composition import Composer, Equation, Sweep, leaves
from .naming import Names, latex_prose
from .notation import WIDTH, Latex, Text, wrapped
from .remarks import remarks
from .symbolic import Converter, index

_INDENT = "  "


@dataclass(frozen=True)
class Line:
    """One equation or note of the printed derivatives.

    Attributes:
        text: The plain text, wrapped to the width of the page.
        latex: The LaTeX source, for math mode.
    """

    text: str
    latex: str


class NoSuchPartial(DataError, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes


class Partials(Mapping[Any, sp.Expr]):
    """A mapping from names to partial derivatives, as SymPy expressions.

    Iteration lists only the nonzero partials, but looking up any other valid name gives 0. An unknown name raises an
    error that is both a `DataError` and a `KeyError`.
    """

    def __init__(
        self, found: Mapping[Any, Equation], convert: Callable[[Equation], sp.Expr], *choices: Mapping[str, str]
    ) -> None:
        self._found, self._convert, self._choices = found, convert, choices

    def __getitem__(self, key: Any) -> sp.Expr:
        parts = key if isinstance(key, tuple) and len(self._choices) > 1 else (key,)
        if len(parts) != len(self._choices) or not all(
            isinstance(part, str) and part in names for part, names in zip(parts, self._choices, strict=True)
        ):
            wanted = ", then ".join(f"one of {values.listed(names)}" for names in self._choices)
            raise NoSuchPartial(f"There is no partial for {values.shown(key)}. Give {wanted}.")
        return self._convert(self._found[key]) if key in self._found else sp.S.Zero

    def __contains__(self, key: object) -> bool:
        return key in self._found

    def __iter__(self) -> Iterator[Any]:
        return iter(self._found)

    def __len__(self) -> int:
        return len(self._found)

    def __repr__(self) -> str:
        return repr(dict(self))


class Derivatives:
    """A network's equations and partial derivatives in index notation, as returned by `net.derivatives()`.

    Print it for plain text, or display it in Jupyter for typeset formulas. The attributes below map names to SymPy
    expressions, and give 0 for a partial that vanishes. An expression's free indices are the first of `indices`, in the
    order of the left-hand side.

    Attributes:
        dE_dA: `dE_dA["h"]` is the partial of the error with respect to the activations of the group "h".
        dE_dD: `dE_dD["h"]` is the partial of the error with respect to the velocities of "h".
        dE_dw: `dE_dw["w"]` is the partial of the error with respect to the trainable parameter "w".
        dD_dA: `dD_dA["h", "g"]` is the partial of the velocities of "h" with respect to the activations of "g".
        dD_dw: `dD_dw["h", "w"]` is the partial of the velocities of "h" with respect to "w".
        dP_dw: `dP_dw["w"]` is the partial of P, the negative logarithm of the priors, with respect to "w".
        dstart_dw: `dstart_dw["h", "w"]` is the partial of the initial state of "h" with respect to "w".
    """

    def __init__(self, _network: Declaration) -> None:
        network = Description(_network)
        self._composer = composer = Composer(network)
        system, self._name = composer.system, _network.name
        states = {name: system.activations[name] for name in system.velocities}
        trained = {name: array for name, array in system.parameters.items() if system.arrays[array].trainable}
        error = {"E": system.error} if system.error else {}
        noises, prior = system.noises, {"P": PRIOR} if PRIOR in system.arrays else {}
        results = [*system.velocities.values(), *system.starts.values(), *noises.values(), *error.values()]
        jumps = {name: name for name in (*system.impulses.values(), *system.resets.values(), *system.spikes.values())}
        jumps |= {name: name for name in system.arrivals.values()}
        jumps |= {event.spike: event.spike for event in system.events.values() if event.surrogate}
        pasts = {delay.past: delay.past for delay in system.delays}
        results += [*jumps, *prior.values()]
        sweeps = {result: composer.sweep(result) for result in results}
        self._steps: dict[str, Equation] = {}
        listed: dict[str, list[Equation]] = {}

        def partials(heading: str, of: Mapping[str, str], by: Mapping[str, str]) -> Partials:
            found, lines, scalar = {}, listed.setdefault(heading, []), of is error or of is prior
            ranks = {array: (rank, name) for rank, (name, array) in enumerate(by.items())}
            for name, result in of.items():
                sweep = sweeps[result]
                for array in sorted(sweep.by_source.keys() & ranks.keys(), key=ranks.__getitem__):
                    found[ranks[array][1] if scalar else (name, ranks[array][1])] = sweep.by_source[array]
                    lines += [*self._new_steps(sweep, sweep.by_source[array]), sweep.by_source[array]]
            return Partials(found, self._right_side, *([by] if scalar else [of, by]))

        self.dE_dA = partials("∂E/∂A", error, states)
        self.dE_dD = partials("∂E/∂D", error, system.velocities)
        self.dE_dw = partials("∂E/∂w", error, trained)
        self.dD_dA = partials("∂D/∂A", system.velocities, states)
        self.dD_dw = partials("∂D/∂w", system.velocities, trained)
        self.dstart_dw = partials("∂start/∂w", system.starts, trained)
        self.dP_dw = partials("∂P/∂w", prior, trained)
        partials("∂noise/∂A", noises, states)
        partials("∂noise/∂w", noises, trained)
        partials("∂D/∂past", system.velocities, pasts)
        partials("∂E/∂past", error, pasts)
        partials("∂jump/∂A", jumps, states | {event.fired: event.fired for event in system.events.values()})
        partials("∂jump/∂w", jumps, trained)

        needed = composer.needed([*results, *system.quantities.values(), *system.jumps, *self._delayed()])
        definitions = {name: composer.definition(name) for name in needed}
        quoted = [ref for quotient in composer.quotients.values() for ref in (quotient.of, quotient.by)]
        quoted += [ref for lines in listed.values() for equation in lines for ref in refs(equation.right)]
        self._definitions = _with_lone_sums_inlined(composer, definitions, set(quoted))
        self._names = Names(composer)
        always = ["∂D/∂A", "∂D/∂w"] * bool(states) + ["∂E/∂A", "∂E/∂D"] * bool(error and states)
        self._listed = self._equations(noises) | {h: lines for h, lines in listed.items() if lines or h in always}
        self._remarks = remarks(network, composer, self._names, self._definitions)

    def _delayed(self) -> list[str]:
        return [array for delay in self._composer.system.delays for array in (delay.present, delay.lag)]

    def _new_steps(self, sweep: Sweep, equation: Equation) -> list[Equation]:
        """Return the named intermediate partials that `equation` uses and that have not been listed yet."""
        wanted, new = {ref.array for ref in refs(equation.right)}, []
        for step in reversed(sweep.steps):
            if step.left.array in wanted and step.left.array not in self._steps:
                wanted.update(ref.array for ref in refs(step.right))
                new.append(step)
        self._steps |= {step.left.array: step for step in reversed(new)}
        return new[::-1]

    def _equations(self, noises: Mapping[str, str]) -> dict[str, list[Equation]]:
        system, left = self._composer.system, dict(self._definitions)
        for start in system.starts.values():
            if left[start].right == 0:
                del left[start]
        parts = {
            "Dynamics": system.velocities.values(),
            "Start": system.starts.values(),
            "Noise": noises.values(),
            "Delays": self._delayed(),
            "Jumps": system.jumps,
            "Layers": system.activations.values(),
            "Outputs": system.readouts.values(),
            "Error": [system.error],
            "Priors": [PRIOR] * (PRIOR in system.arrays),
        }
        found = {h: [left.pop(name) for name in self._composer.needed(parts[h]) if name in left] for h in parts}
        return {heading: lines for heading, lines in found.items() if lines}

    @functools.cached_property
    def sections(self) -> list[tuple[str, list[Line]]]:
        """The printed form, as a list of `(heading, lines)`. Each line has the attributes `text` and `latex`."""
        text, latex = Text(self._composer, self._names), Latex(self._composer, self._names)

        def line(equation: Equation) -> Line:
            return Line(wrapped(" = ".join(text.sides(equation)), WIDTH - 2), " = ".join(latex.sides(equation)))

        sections = [
            (heading, [line(equation) for equation in equations] or [Line(f"{heading} = 0", _zero(heading))])
            for heading, equations in self._listed.items()
        ]
        rows = [row for remark in self._remarks for row in textwrap.wrap(remark, WIDTH - 2, subsequent_indent=_INDENT)]
        return [*sections, ("Notes", [Line(row, latex_prose(row)) for row in rows])]

    def latex(self) -> str:
        """Typeset the equations and partials.

        Returns:
            The LaTeX source of an `align*` environment, which needs only the package amsmath.
        """
        return f"\\begin{{align*}}\n{self._latex_rows()}\n\\end{{align*}}"

    def _latex_rows(self) -> str:
        rows = []
        for heading, lines in self.sections:
            title = _quotient(heading) if heading.startswith("∂") else rf"\textbf{{{heading}}}"
            rows += [rf"& \underline{{{title}}}", *(rf"& \quad {line.latex}" for line in lines)]
        return " \\\\\n".join(rows)

    def _repr_latex_(self) -> str:
        return f"$$\\begin{{aligned}}\n{self._latex_rows()}\n\\end{{aligned}}$$"

    def __repr__(self) -> str:
        blocks = [
            heading + "\n" + textwrap.indent("\n".join(line.text for line in lines), _INDENT)
            for heading, lines in self.sections
        ]
        return "\n\n".join([f"Network {self._name}", *blocks])

    @property
    def indices(self) -> tuple[sp.Symbol, ...]:
        """The free indices: i, j, k and l, unless the network uses one of these letters as a name."""
        return tuple(map(index, itertools.islice(self._names.letters(), 4)))

    @functools.cached_property
    def symbols(self) -> Mapping[str, Any]:
        """A dict from names such as "h.a", "h.out", "w" and "t" to their `IndexedBase`, or `Symbol` for a scalar."""
        system, arrays = self._composer.system, self._composer.arrays
        read = (ref.array for equation in self._definitions.values() for ref in refs(equation.right))
        used = {*system.parameters.values(), *system.activations.values(), *self._definitions, *self._steps, *read}
        return {arrays[name].label: self._converter.symbol(name) for name in arrays if name in used}

    @functools.cached_property
    def definitions(self) -> Mapping[sp.Expr, sp.Expr]:
        """A dict from each named factor, such as `out_h[i]`, to its formula. Each comes after the factors it reads."""
        return dict(map(self._converter.sides, (self._definitions | self._steps).values()))

    def closed_form(self, expr: Any) -> sp.Expr:
        """Substitute the definitions of all named factors into an expression.

        Args:
            expr: A SymPy expression, such as `dE_dA["y"]`.

        Returns:
            An equal expression in activations, velocities, parameters, data and time alone.

        Raises:
            DataError: If `expr` is not a SymPy expression, or the result would have more than 20,000 symbols.
        """
        if not isinstance(expr, sp.Expr):
            raise DataError(f"closed_form got {values.shown(expr)}. Pass a SymPy expression, such as .dE_dA['y'].")
        return self._converter.closed_form(expr)

    @functools.cached_property
    def _converter(self) -> Converter:
        return Converter(self._composer, self._names, self._definitions | self._steps)

    def _right_side(self, equation: Equation) -> sp.Expr:
        return self._converter.sides(equation)[1]


def derive(network: Declaration) -> Derivatives:
    return Derivatives(network)


def _with_lone_sums_inlined(
    composer: Composer, definitions: dict[str, Equation], quoted: set[Ref]
) -> dict[str, Equation]:
    """Inline each dm.sum that is read only once and appears in no partial, since it needs no name."""
    uses = collections.Counter(ref for equation in definitions.values() for ref in leaves(equation.right))
    lone: dict[Ref, sp.Expr] = {}
    kept = {}
    for name, equation in definitions.items():
        right = equation.right.xreplace(lone)
        if composer.arrays[name].is_sum and uses[equation.left] == 1 and equation.left not in quoted:
            lone[equation.left] = right
        else:
            kept[name] = Equation(equation.left, right)
    return kept


def _quotient(heading: str) -> str:
    of, by = (name if len(name) == 1 else rf"\mathrm{{{name}}}" for name in heading[1:].split("/∂"))
    return rf"\partial {of} / \partial {by}"


def _zero(heading: str) -> str:
    return f"{_quotient(heading)} = 0"
