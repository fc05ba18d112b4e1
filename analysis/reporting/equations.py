"""A network's equations and derivatives, typeset."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...runtime.model import Network
from .blocks import Block, Heading, Note, Text, counted, equations

MOST_EQUATIONS = 300  # lines, of the equations and again of the derivatives


def equations_of(network: Network, derivatives: list[Any] | None = None) -> Iterator[Block]:
    """Yield the equations. If `derivatives` is given, add the partial derivatives to it, and yield the notes too."""
    sections = dict(network.derivatives().sections)
    notes = sections.pop("Notes", [])
    yield from typeset([section for section in sections.items() if not section[0].startswith("∂")])
    if derivatives is not None:
        derivatives += [section for section in sections.items() if section[0].startswith("∂")]
        yield Text(" ".join(line.text.strip() for line in notes[:MOST_EQUATIONS]))


def typeset(sections: list[Any]) -> Iterator[Block]:
    room = MOST_EQUATIONS
    for heading, lines in sections:
        if room > 0:
            yield Heading(heading)
            yield equations(lines[:room])
        room -= len(lines)
    if room < 0:
        yield Note(f"{counted(-room, 'more line')} left out. net.derivatives() has them all.")
