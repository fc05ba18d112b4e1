"""Places in a file, for error messages."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...dsl.exceptions import DataError, DeclarationError


class Place(NamedTuple):
    file: str
    line: int | None = 0  # None in a model that is put together from several files
    what: str = ""  # such as "the reaction 'r1'"

    def __str__(self) -> str:
        return ", ".join(filter(None, [self.file, f"line {self.line}" if self.line else "", self.what]))

    def at(self, element: Any) -> Place:
        """The same place, at the line of a libSBML element."""
        return self if self.line is None else self._replace(line=element.getLine() or self.line)

    def error(self, problem: str) -> DataError:
        return DataError(f"{self}: {problem}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Report what the DSL refuses as a fault at this place."""
        try:
            yield
        except DeclarationError as refusal:
            raise self.error(str(refusal)) from None
        except RecursionError:
            raise self.error("Its formulas and their functions are nested too deeply. Use assignment rules.") from None
