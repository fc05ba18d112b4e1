"""Lays out the sections of equations, as plain text and as LaTeX."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import sympy as sp

from ...dsl import values
from ...dsl.exceptions import DataError
from ..ir.arrays import refs
from .breaking import breadth, broken, wrapped
from .composition import Composer, Equation
from .naming import Names, latex_prose
from .notation import Latex, Text

WIDTH, LATEX_WIDTH = 100, 68
_NOTES, _INDENT = "Notes", "  "
_FEW_ROWS = 20  # more may need a page break
_PLAIN_WORD = re.compile(r"[A-Za-z0-9.,:;'()/-]+")


@dataclass(frozen=True)
class Line:
    """One equation or note of the printed derivatives.

    Attributes:
        text: The plain text, wrapped to the width of the page.
        latex: The LaTeX source, for math mode.
    """

    text: str
    latex: str


class Steps:
    """The long partials that have a name of their own, each after those that it reads."""

    def __init__(self, steps: Iterable[Equation]) -> None:
        self._steps = {step.left.array: (place, step) for place, step in enumerate(steps)}

    def before(self, equations: Iterable[Equation], seen: set[str]) -> list[Equation]:
        """Put before each equation the steps that it needs, unless they have been `seen`."""
        lines = []
        for equation in equations:
            seen.add(equation.left.array)
            new = [(len(self._steps), equation)]
            for _, line in new:
                wanted = dict.fromkeys(ref.array for ref in refs(line.right) if ref.array not in seen)
                new += [self._steps[array] for array in wanted if array in self._steps]
                seen.update(array for array in wanted if array in self._steps)
            lines += [line for _, line in sorted(new, key=lambda pair: pair[0])]
        return lines


@dataclass(frozen=True)
class Page:
    composer: Composer
    names: Names
    listed: Mapping[str, list[Equation]]
    steps: Steps
    notes: list[str]

    def sections(self) -> list[tuple[str, list[Line]]]:
        latex, found = Latex(self.composer, self.names, {}, LATEX_WIDTH), []
        for heading, equations in self._chosen(None).items():
            texts = self._texts(heading, equations)
            typeset = [" = ".join(latex.sides(equation)) for equation in equations] or [f"{_title(heading)} = 0"]
            found.append((heading, list(map(Line, texts, map(latex_prose, texts) if heading == _NOTES else typeset))))
        return found

    def text(self, sections: Any) -> str:
        return "\n\n".join(
            heading + "\n" + textwrap.indent("\n".join(self._texts(heading, equations)), _INDENT)
            for heading, equations in self._chosen(sections).items()
        )

    def latex(self, symbols: Mapping[str, str], sections: Any, width: int) -> str:
        chosen, lines = self._chosen(sections), [r"\begin{align*}"]
        blocks = self._typeset(chosen, symbols, width)
        # Unless it is told otherwise, amsmath keeps the whole environment on one page.
        height = sum(1 + row.count(r"\\") for rows in blocks.values() for row in rows)
        end = r" \displaybreak[0]\\" if height > _FEW_ROWS else r" \\"
        for heading, rows in blocks.items():
            if heading == _NOTES:
                words = (w if _PLAIN_WORD.fullmatch(w) else f"${latex_prose(w)}$" for w in " ".join(self.notes).split())
                lines.append(rf"\intertext{{{' '.join(words)}}}")
            elif len(chosen) > 1:
                lines.append(rf"\intertext{{${_title(heading)}$}}")
            lines += [row + end for row in rows]
        return "\n".join(lines).removesuffix(end) + "\n" + r"\end{align*}"

    def notebook(self) -> str:
        """The same for MathJax and KaTeX, which have no text between rows."""
        rows = []
        for heading, own in self._typeset(self._chosen(None), {}, WIDTH).items():
            notes = [f"& {latex_prose(row)}" for row in self._texts(heading, [])] if heading == _NOTES else []
            rows += [rf"& \underline{{{_title(heading)}}}", *own, *notes]
        return "$$\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}$$"

    def _chosen(self, sections: Any) -> dict[str, list[Equation]]:
        """The equations of these sections, with each step that they need, even if it belongs to another section."""
        known = {_plain(heading): heading for heading in (*self.listed, _NOTES)}
        wanted = list(known) if sections is None else [sections] if isinstance(sections, str) else sections
        if not (isinstance(wanted, list | tuple) and wanted and all(_plain(each) in known for each in wanted)):
            raise DataError(
                f"The sections are {values.shown(sections)}. Give a list of some of this network's headings: "
                f"{', '.join(known.values())}."
                + " Adjoint and Gradient need adjoint=True, or --adjoint."
                * ("Adjoint" not in self.listed)
            )
        seen: set[str] = set()
        headings = dict.fromkeys(known[_plain(each)] for each in wanted)
        return {heading: self.steps.before(self.listed.get(heading, ()), seen) for heading in headings}

    def _texts(self, heading: str, equations: list[Equation]) -> list[str]:
        if heading == _NOTES:
            return [row for note in self.notes for row in textwrap.wrap(note, WIDTH - 2, subsequent_indent=_INDENT)]
        text = Text(self.composer, self.names)
        return [wrapped(" = ".join(text.sides(equation)), WIDTH - 2) for equation in equations] or [f"{heading} = 0"]

    def _typeset(
        self, chosen: Mapping[str, list[Equation]], symbols: Mapping[str, str], width: int
    ) -> dict[str, list[str]]:
        """Each section's equations, aligned at their equals signs. Sections that are 0 are left out, unless all are."""
        latex = Latex(self.composer, self.names, symbols, width)
        lefts = (latex.sides(Equation(each.left, sp.S.Zero))[0] for own in chosen.values() for each in own)
        room = max(width - max(map(breadth, lefts), default=0) - 3, width / 2)
        latex = Latex(self.composer, self.names, symbols, room - 4)

        def row(equation: Equation) -> str:
            left, right = latex.sides(equation)
            return f"{left} &= " + " \\\\\n  &".join(broken(right, room))

        blocks = {heading: list(map(row, own)) for heading, own in chosen.items() if own or heading == _NOTES}
        return blocks or {heading: [f"{_title(heading)} &= 0"] for heading in chosen}


def _plain(heading: object) -> str:
    return str(heading).replace("∂", "d").lower()


def _title(heading: str) -> str:
    if not heading.startswith("∂"):
        return rf"\textbf{{{heading}}}"
    of, by = (name if len(name) == 1 else rf"\mathrm{{{name}}}" for name in heading[1:].split("/∂"))
    return rf"\partial {of} / \partial {by}"
