"""Breaks long equations into lines, in plain text and in LaTeX."""

from __future__ import annotations

import bisect
import itertools
import re

_TOKEN = re.compile(
    r"\\(?:begin|end)\{\w+\}|\\(?:left|right).| [-+] | \\, | \\cdot | \\l(?:and|or) |\\[a-zA-Z]+|\\.|.", re.S
)
_BREAKS = {" + ": 0, " - ": 0, r" \lor ": 0, r" \land ": 1, r" \, ": 2, r" \cdot ": 2}  # with their costs
# The widths of tokens, in letters of half an em. Any other command is one letter.
_WIDTHS = {
    **dict.fromkeys((r"\mathrm", r"\text", r"\dot", r"\hat", r"\widehat", r"\!", r"\end{cases}", " "), 0.0),
    **dict.fromkeys((*_BREAKS, "=", "<", ">", r"\le", r"\ge", r"\ne", r"\times", r"\quad", r"\sqrt", "&"), 2.5),
    **{
        r" \, ": 0.4,
        r" \cdot ": 1.5,
        r"\,": 0.4,
        r"\sum": 3.0,
        r"\int": 2.5,
        r"\begin{cases}": 2.5,
        ".": 0.6,
        ",": 0.6,
    },
}


def wrapped(text: str, width: int) -> str:
    """Break a long equation between its cases if possible, and otherwise where the fewest brackets are open."""
    if len(text) <= width:
        return text
    breaks: list[tuple[int, int, int]] = []  # the position, the cost, and the position of the enclosing bracket
    opened = [text.index(" = ") + 2]
    for at, mark in enumerate(text):
        if text[at - 2 : at] == "; ":
            breaks.append((at, 0, opened[-1]))
        elif text.startswith((" if ", " and ", " or "), at - 1):
            breaks.append((at, 4 * len(opened), opened[-1]))
        elif at > opened[0] and (mark == "·" or text[at - 1 : at + 2] in (" + ", " − ")):
            breaks.append((at, 4 * len(opened) + 1 + (mark == "·") * (1 + (text[at + 1] != "Σ")), opened[-1]))
        elif at > opened[0] and text.startswith(")/(", at - 1):
            breaks.append((at, 4 * len(opened) + 3, opened[-1]))
        if mark in "({":
            opened.append(at)
        elif mark in ")}":
            opened.pop()

    lines, start, indent, columns = [], 0, 0, {}
    while later := [place for place in breaks if place[0] > start]:
        fitting = [place for place in later if indent + place[0] - start <= width] or later[:1]
        cases = [place for place in fitting if place[1] == 0]
        if indent + len(text) - start <= width and not (cases and cases[0][2] < start):
            break
        roomy = [place for place in fitting if place[0] - start > width // 4] or fitting
        at, cost, bracket = cases[0] if cases else min(roomy, key=lambda place: (place[1], -place[0]))
        lines.append(" " * indent + text[start:at].rstrip())
        columns.update({position: indent + position - start for position in range(start, at)})
        within_case = cost > 0 and text[bracket] == "{"
        start, indent = at, min(columns[bracket] + 1, width // 2) + 2 * within_case
    return "\n".join([*lines, " " * indent + text[start:]])


def breadth(latex: str) -> float:
    """Estimate how wide the LaTeX is when it is typeset, in letters."""
    tokens = iter(_TOKEN.findall(latex))

    def row() -> float:
        widest = width = 0.0
        while (token := next(tokens, "}")) not in ("}", r"\end{cases}"):
            widest, width = (max(widest, width), 0.0) if token == r"\\" else (widest, width + item(token))
        return max(widest, width)

    def item(token: str) -> float:
        if token in ("{", r"\begin{cases}"):
            return _WIDTHS.get(token, 0) + row()
        if token in ("_", "^"):
            return 0.8 * item(next(tokens, " "))
        if token == r"\frac":
            return 0.5 + max(item(next(tokens, " ")), item(next(tokens, " ")))
        return _WIDTHS.get(token, 1.5 if token.isupper() else 1.0)

    return row()


def broken(latex: str, width: float) -> list[str]:
    """Break a formula into rows, at the operators where the fewest brackets are open."""
    if breadth(latex) <= width:
        return [latex]
    tokens, depth = _TOKEN.findall(latex), 0
    opened: list[int] = []
    closing: dict[int, int] = {}
    breaks: dict[int, tuple[int, ...]] = {0: ()}  # each with the brackets around it
    for at, token in enumerate(tokens):
        depth += (token == "{" or token.startswith(r"\begin")) - (token == "}" or token.startswith(r"\end"))
        if not depth and token.startswith(r"\left"):
            opened.append(at)
        elif not depth and token.startswith(r"\right"):
            closing[opened.pop()] = at
        elif not depth and token in _BREAKS:
            breaks[at] = tuple(opened)

    places, starts = [*breaks, len(tokens)], [0]
    reach = [0.0]
    for start, end in itertools.pairwise(places):
        reach.append(reach[-1] + breadth("".join(tokens[start:end])))
    while True:
        first = starts[-1]
        room = width - (2 * len(breaks[places[first]]) + 4 if first else 0)
        last = max(bisect.bisect_right(reach, reach[first] + room) - 1, first + 1)
        if last == len(places) - 1:
            break
        fitting = range(last, first, -1)
        roomy = [n for n in fitting if reach[n] - reach[first] > room / 4] or fitting
        starts.append(min(roomy, key=lambda n: 3 * len(breaks[places[n]]) + _BREAKS[tokens[places[n]]]))

    cuts = [places[n] for n in starts]
    for at in cuts[1:]:
        tokens[at] = r"\quad" * (1 + len(breaks[at])) + "{}" + (r" \times " if _BREAKS[tokens[at]] == 2 else tokens[at])
    # A \left must meet its \right in the same row, so these brackets get a fixed size.
    for at in {bracket for cut in cuts for bracket in breaks[cut]}:
        tokens[at - 1] = tokens[at - 1].replace(r"\!", "")  # only \left brings a space to take back
        size = r"\bigg" if re.search(r"\\(frac|sum|begin)", "".join(tokens[at : closing[at]])) else r"\big"
        tokens[at], tokens[closing[at]] = f"{size}l{tokens[at][-1]}", f"{size}r{tokens[closing[at]][-1]}"
    return ["".join(tokens[start:end]) for start, end in itertools.pairwise([*cuts, len(tokens)])]
