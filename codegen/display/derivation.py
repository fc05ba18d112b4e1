"""The result of `net.derivatives()`: a network's equations and partials, as text and as SymPy expressions."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy as sp

from ...dsl import values
from ...dsl.declaration import Declaration
from ...dsl.description import Description
from ...dsl.exceptions import DataError
from ..ir.arrays import refs
from ..lowering.network import PRIOR
from .composition import Composer, Equation, leaves, renamed
from .costates import Costates
from .naming import Names, is_formula
from .pages import LATEX_WIDTH, Line, Page, Steps
from .remarks import remarks
from .symbolic import Converter, index


class NoSuchPartial(DataError, KeyError):
    __str__ = Exception.__str__  # KeyError would put the message in quotes


class NotDerived(DataError, AttributeError):
    pass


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


class _Symbols(dict[str, Any]):
    """A group's name also finds its activation."""

    def __missing__(self, name: str) -> Any:
        if (found := self.get(f"{name}.a")) is None:
            raise KeyError(name)
        return found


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

    def __init__(self, _network: Declaration, adjoint: bool = False) -> None:
        network = Description(_network)
        self._composer = composer = Composer(network)
        system, self._name = composer.system, _network.name
        states = {name: system.activations[name] for name in system.velocities}
        trained = {name: array for name, array in system.parameters.items() if system.arrays[array].trainable}
        self._trained, error = trained, {"E": system.error} if system.error else {}
        noises, prior = system.noises, {"P": PRIOR} if PRIOR in system.arrays else {}
        results = [*system.velocities.values(), *system.starts.values(), *noises.values(), *error.values()]
        jumps = {name: name for name in (*system.impulses.values(), *system.resets.values(), *system.spikes.values())}
        jumps |= {name: name for name in system.arrivals.values()}
        jumps |= {event.spike: event.spike for event in system.events.values() if event.surrogate}
        pasts = {delay.past: delay.past for delay in system.delays}
        results += [*jumps, *prior.values()]
        sweeps = {result: composer.sweep(result) for result in results}
        listed: dict[str, list[Equation]] = {}

        def partials(heading: str, of: Mapping[str, str], by: Mapping[str, str]) -> Partials:
            found, lines, scalar = {}, listed.setdefault(heading, []), of is error or of is prior
            ranks = {array: (rank, name) for rank, (name, array) in enumerate(by.items())}
            for name, result in of.items():
                sweep = sweeps[result]
                for array in sorted(sweep.by_source.keys() & ranks.keys(), key=ranks.__getitem__):
                    found[ranks[array][1] if scalar else (name, ranks[array][1])] = sweep.by_source[array]
                    lines.append(sweep.by_source[array])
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
        steps = [step for sweep in sweeps.values() for step in sweep.steps]
        self._costates = costates = Costates(composer, sweeps, trained) if adjoint else None
        if costates:
            listed["Adjoint"] = [*costates.definitions, *costates.adjoint.values()]
            listed["Gradient"] = costates.gradient
            steps += [*sweeps[error["E"]].by_source.values(), *costates.definitions, *costates.steps]
        named = Steps(steps)
        shown = named.before(itertools.chain(*listed.values()), set())
        self._inlined: dict[str, Equation] = {}
        self._definitions = self._inline_unnamed(definitions, shown)
        used = {equation.left for equation in shown}
        self._steps = {step.left.array: self._opened(step) for step in steps if step.left in used}
        self._names = Names(composer)
        always = ["∂D/∂A", "∂D/∂w"] * bool(states) + ["∂E/∂A", "∂E/∂D"] * bool(error and states)
        listed = {h: list(map(self._opened, lines)) for h, lines in listed.items() if lines or h in always}
        notes = remarks(network, composer, self._names, self._definitions, costates)
        self._page = Page(composer, self._names, self._equations(noises) | listed, Steps(self._steps.values()), notes)

    def _delayed(self) -> list[str]:
        return [array for delay in self._composer.system.delays for array in (delay.present, delay.lag)]

    def _inline_unnamed(self, definitions: dict[str, Equation], partials: list[Equation]) -> dict[str, Equation]:
        """Write out each value that nobody named, if it is short or is read only once. Return the other definitions."""
        composer, kept = self._composer, dict[str, Equation]()
        uses = collections.Counter(
            ref.array for each in (*definitions.values(), *partials) for ref in leaves(each.right)
        )
        quotients = (composer.quotients.get(each.left.array) for each in (*definitions.values(), *partials))
        quoted = {ref.array for quotient in quotients if quotient for ref in (quotient.of, quotient.by)}
        for name, equation in definitions.items():
            array = composer.arrays[name]
            needless = composer.is_short(name) or (array.is_unnamed and not array.is_part and uses[name] == 1)
            (self._inlined if needless and name not in quoted else kept)[name] = self._opened(equation)
        return kept

    def _opened(self, equation: Equation) -> Equation:
        own = {ref: self._inlined[ref.array] for ref in refs(equation.right) if ref.array in self._inlined}
        written = {ref: renamed(e.right, dict(zip(e.left.indices, ref.indices, strict=True))) for ref, e in own.items()}
        return Equation(equation.left, equation.right.xreplace(written))

    def _equations(self, noises: Mapping[str, str]) -> dict[str, list[Equation]]:
        system, left = self._composer.system, dict(self._definitions)
        for start in system.starts.values():
            if left[start].right == 0:
                del left[start]
        for route in system.routes.values():
            if route.each:  # its delays are a table, and the lag that they share is 0
                del left[route.lag]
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
        return self._page.sections()

    def text(self, *, sections: str | Sequence[str] | None = None) -> str:
        """Write the equations and partials as plain text, as `print` does.

        Args:
            sections: The headings of the sections to write, in order. The default is all of them.

        Returns:
            The text, wrapped at 100 columns.

        Raises:
            DataError: If the network has no such section.
        """
        return f"Network {self._name}\n\n" * (sections is None) + self._page.text(sections)

    def latex(
        self,
        symbols: Mapping[str, str] | None = None,
        sections: str | Sequence[str] | None = None,
        width: int = LATEX_WIDTH,
    ) -> str:
        """Typeset the equations and partials.

        Args:
            symbols: Your own LaTeX for some names, such as `{"blood": "C", "absorption": "k_a"}`. The names are those
                of groups and the keys of `symbols`.
            sections: The headings of the sections to typeset, in order, such as `["Dynamics", "∂D/∂A"]`. A "d" may
                stand for "∂". The default is all of them. A single section gets no heading.
            width: About how many letters fit in a line. Longer equations are broken. The default suits LaTeX's
                article class, and 45 suits one of two columns.

        Returns:
            The LaTeX source of an `align*` environment, which needs only the package amsmath.

        Raises:
            DataError: If a name or a section is unknown, a symbol is not a piece of a formula, or `width` is not from
                30 to 10,000.
        """
        return self._page.latex(self._own_symbols(symbols), sections, values.whole(width, "width", 30, 10_000))

    def _own_symbols(self, symbols: Any) -> dict[str, str]:
        """Check the user's symbols, and return them by array."""
        if not isinstance(symbols, Mapping | None):
            raise DataError(
                f"symbols is {values.shown(symbols)}. Give a dict from names to LaTeX, such as {{'tau': 'T'}}."
            )
        arrays, system = self._composer.arrays, self._composer.system
        named = {name: array for array, name in self._names.of.items() if array not in self._composer.quotients}
        named |= {arrays[array].label: array for array in named.values()} | system.activations
        for name, symbol in (symbols or {}).items():
            if name not in named:
                raise DataError(
                    f"symbols has the unknown name {values.shown(name)}. Use one of {values.listed(self.symbols)}."
                )
            if not (isinstance(symbol, str) and is_formula(symbol)):
                raise DataError(
                    f"The symbol for {name!r} is {values.shown(symbol)}. Give LaTeX for math mode, with balanced "
                    r"braces and no $, %, &, # or line break, as a raw string such as r'\tau_m'."
                )
        return {named[name]: symbol.strip() for name, symbol in (symbols or {}).items()}

    def _repr_latex_(self) -> str:
        return self._page.notebook()

    def __repr__(self) -> str:
        return self.text()

    def jacobian(self) -> sp.Matrix:
        """Assemble ∂D/∂A, for a network whose state variables are single units.

        Returns:
            A SymPy matrix in closed form, over `symbols`. Its rows and columns are the state variables, in the order
            of their declaration.

        Raises:
            DataError: If a state variable has several units, or an entry would have more than 20,000 symbols.
        """
        system = self._composer.system
        places = {name: place for place, name in enumerate(system.velocities)}
        for name in places:
            if (size := system.arrays[system.activations[name]].size) != 1:
                raise DataError(
                    f"jacobian() needs state variables of one unit each, but {name!r} has {size:,}. Use .dD_dA for the "
                    "formula of each block, or model.jacobian for the numbers."
                )
        matrix = sp.zeros(len(places))
        for (of, by), slope in self.dD_dA.items():
            matrix[places[of], places[by]] = self.closed_form(slope)
        return matrix

    @property
    def adjoint(self) -> Partials:
        """`adjoint["h"]` is dλ/dt for the adjoint λ of the group "h". It needs `net.derivatives(adjoint=True)`."""
        return Partials(self._asked_for().adjoint, self._right_side, self._composer.system.velocities)

    @property
    def integrand(self) -> Partials:
        """`integrand["w"]` is what the gradient by "w" integrates. It needs `net.derivatives(adjoint=True)`."""
        return Partials(self._asked_for().integrands, self._right_side, self._trained)

    def _asked_for(self) -> Costates:
        if not self._costates:
            raise NotDerived("The adjoint equations have not been derived. Call net.derivatives(adjoint=True).")
        return self._costates

    @property
    def indices(self) -> tuple[sp.Symbol, ...]:
        """The free indices: i, j, k and l, unless the network uses one of these letters as a name."""
        return tuple(map(index, itertools.islice(self._names.letters(), 4)))

    @functools.cached_property
    def symbols(self) -> Mapping[str, Any]:
        """A dict from names such as "h.a", "h.out", "w" and "t" to their `IndexedBase`, or `Symbol` for a scalar."""
        system, arrays = self._composer.system, self._composer.arrays
        equations = itertools.chain(self._definitions.values(), *self._page.listed.values())
        read = (ref.array for equation in equations for ref in refs(equation.right))
        used = {*system.parameters.values(), *system.activations.values(), *self._definitions, *self._steps, *read}
        return _Symbols({arrays[name].label: self._converter.symbol(name) for name in arrays if name in used})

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
        return self._converter.sides(self._opened(equation))[1]


def derive(network: Declaration, adjoint: bool = False) -> Derivatives:
    return Derivatives(network, adjoint)
