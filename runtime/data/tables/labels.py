"""Reads cells as the labels of trials or quantities."""

from __future__ import annotations

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np
import pandas as pd

from .columns import SPREADSHEET_ERROR, Column, Table, folded, shown, tidy

_NO_LABEL = {"na", "n/a", "#n/a", "nan"}


def read_labels(table: Table, names: Sequence[Column], *, exact: bool, of: str) -> tuple[np.ndarray, list[str]]:
    """Return each row's index among the labels, and the labels in order of first appearance.

    A label in several columns is their cells joined by slashes.
    """
    label_of_row, labels = _read_column(table, names[0], exact, of)
    for name in names[1:]:
        codes, parts = _read_column(table, name, exact, of)
        label_of_row, pairs = pd.factorize(label_of_row * len(parts) + codes)
        labels = [f"{labels[pair // len(parts)]}/{parts[pair % len(parts)]}" for pair in pairs]
        if (again := pd.Index(labels).duplicated()[label_of_row]).any():
            row = int(again.argmax())
            label = shown(labels[label_of_row[row]])
            raise table.error(row, name, f"different cells join to the same label, {label}. Replace their slashes.")
    return label_of_row, labels


def _read_column(table: Table, name: Column, exact: bool, of: str) -> tuple[np.ndarray, list[str]]:
    column = table.columns[name]
    try:
        codes, cells = pd.factorize(column)
    except (TypeError, ValueError):
        raise table.error(0, name, f"expected text or numbers to label each {of}.") from None
    texts = [_text(cell) for cell in cells]
    # A missing cell has the code -1, which picks the empty label at the end.
    label_of_row, labels = pd.factorize(np.array([*texts, ""], object)[codes])
    first_rows = np.unique(label_of_row, return_index=True)[1]
    seen: dict[str | Decimal, int] = {}
    for label, row in zip(labels, first_rows.tolist(), strict=True):
        if not label:
            problem = f"the {of}'s label is missing. Give every sample one, or leave the row out {table.dropping}."
        elif not exact and (folded(label) in _NO_LABEL or SPREADSHEET_ERROR.fullmatch(label)):
            problem = (
                f"{shown(label)} looks like a missing label. Correct it, or pass exact_labels=True if it is a {of}."
            )
        elif not exact and (other := seen.setdefault(_canonical(label), row)) != row:
            problem = (
                f"{shown(label)} looks like the label {shown(labels[label_of_row[other]])} in {table.row_name(other)}. "
                f"Spell them alike, or pass exact_labels=True if each is a {of} of its own."
            )
        else:
            continue
        raise table.error(row, name, problem)
    return label_of_row, list(labels)


def _text(cell: Any) -> str:
    if isinstance(cell, float | np.floating) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, np.datetime64):
        return str(np.datetime_as_string(cell, unit="auto"))
    return tidy(cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else cell)


def _canonical(label: str) -> str | Decimal:
    """Reduce a label to a form that ignores likely typing slips: case, a final full stop, and leading zeros."""
    text = folded(label).rstrip(".")
    try:
        return number if (number := Decimal(text.replace("_", " "))).is_finite() else text
    except InvalidOperation:
        return text
