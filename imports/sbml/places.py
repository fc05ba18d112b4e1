"""Places in a file, for error messages."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from ...dsl.exceptions import DataError, DeclarationError


class Place(NamedTuple):
    file: str
    line: int = 0
    what: str = ""  # such as "the reaction 'r1'"

    def error(self, problem: str) -> DataError:
        where = [self.file, f"line {self.line}" if self.line else "", self.what]
        return DataError(f"{', '.join(filter(None, where))}: {problem}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Report what the DSL refuses as a fault at this place."""
        try:
            yield
        except DeclarationError as refusal:
            raise self.error(str(refusal)) from None
        except RecursionError:
            raise self.error("Its formulas and their functions are nested too deeply. Use assignment rules.") from None
