"""Reads cells as times: timestamps, dates, clock times and durations."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ....dsl.exceptions import DataError
from .columns import Column, Table, shown, tidy
from .numbers import is_missing, is_number

TIME_UNITS = {
    "ms": np.timedelta64(1, "ms"),
    "s": np.timedelta64(1, "s"),
    "min": np.timedelta64(1, "m"),
    "h": np.timedelta64(1, "h"),
    "d": np.timedelta64(1, "D"),
}

# pandas reads 1,5 s as 15 s, and 5 as nanoseconds, so it gets only what has one of these forms.
_CLOCK = re.compile(
    r"([+-]?)(\d{1,5} days?,? \+?)?(\d{1,6}):([0-5]\d)(?::([0-5]\d))?([.,]\d+)?\s*(?:([ap])\.?m\.?)?", re.IGNORECASE
)
_AMOUNT = re.compile(
    r"(\d{1,15}(?:[.,]\d+)?) ?(days?|d|h(?:ours?|rs?)?|min(?:ute)?s?|(?-i:m)|s(?:ec(?:ond)?s?)?|[mnuµμ]s)(?![a-z]) ?",
    re.IGNORECASE,
)
_AMOUNTS = re.compile(rf"[+-]?(?:{_AMOUNT.pattern})+", re.IGNORECASE)
_ISO_DURATION = re.compile(r"-?P(?=\d|T\d)(\d+D)?(T(\d+H)?(\d+M)?(\d+(\.\d+)?S)?)?")
_UNIT_NAMES = {"d": "days", "hrs": "h", "mins": "min", "secs": "s", "μs": "us"}
# The formats that say what 10:30 means. strptime would stop them at 24 hours or 60 minutes.
_PAIRS = ("%H:%M", "%M:%S")
_CLOCK_FORMATS = (*_PAIRS, "%H:%M:%S", "%H:%M:%S.%f", "%M:%S.%f")
_DATE_CODE = re.compile("%[YyGmbBdjUWVxcs]")
_YEAR_FIRST = re.compile(r"\d{4}\D")
_ZONE = re.compile(r":\d\d(?:[.,]\d+)?\s*(?:Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$")


def holds_numbers(column: np.ndarray) -> bool:
    """Whether a time column holds plain numbers, judging by its first value other than 0, which needs no unit."""
    if column.dtype.kind not in "OU":
        return column.dtype.kind not in "mM"
    first = next((str(cell) for cell in column if not is_missing(cell) and tidy(cell) != "0"), "")
    return is_number(first) or not any(map(str.isdigit, first))


def is_duration(text: str) -> bool:
    return any(form.fullmatch(text.replace("−", "-")) for form in (_CLOCK, _AMOUNTS, _ISO_DURATION))


def joined_times(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Join the parts of each time, such as a date and a clock time, as text. It is missing if any part is."""

    def texts(column: np.ndarray) -> list[str]:
        # A spreadsheet's date comes with a midnight, and pandas' clock time with a count of days.
        cells = (tidy(cell) for cell in pd.Series(column).astype(object))
        return [re.sub(r"(?<=\d)[ T]0?0:00:00$|^0 days |^(\d+)\.0$", r"\1", cell) for cell in cells]

    rows = zip(*map(texts, columns), strict=True)
    return np.array(["" if any(map(is_missing, parts)) else " ".join(parts) for parts in rows], object)


def read_moments(
    table: Table, name: Column, dayfirst: bool | None, time_format: str | None, decimal: str | None
) -> np.ndarray:
    """Return dates as datetime64 and durations as timedelta64, so that differences are taken before any rounding."""
    column = table.columns[name]
    if column.dtype.kind in "mM":
        if np.datetime_data(column.dtype)[0] in ("Y", "M"):
            column = column.astype(f"{column.dtype.kind}8[s]")
        return column
    texts = ["" if cell is None else str(cell).strip() for cell in column.tolist()]
    first = next((text for text in texts if not is_missing(text)), "")
    if time_format is not None and time_format not in _CLOCK_FORMATS:
        moments, expected = _parse(texts, time_format), f"time_format={time_format!r}"
        if not _DATE_CODE.search(time_format):
            moments = moments - np.datetime64("1900-01-01")  # the date that strptime supplies
    elif time_format or first == "0" or is_duration(tidy(first)):
        moments = _durations(table, name, texts, time_format, decimal)
        expected = f"time_format={time_format!r}" if time_format else f"a time like {shown(first)}"
    else:
        moments, expected = _dates(table, name, texts, dayfirst), f"a date like {shown(texts[0])}"
    for row in np.flatnonzero(np.isnat(moments)).tolist():
        if not is_missing(texts[row]):
            like = expected if row or time_format else "any known form of number, date or time"
            raise table.error(
                row,
                name,
                f"{shown(texts[row])} does not fit {like}. Correct it, or give the column's format, as in "
                "time_format='%d/%m/%y %H:%M:%S'.",
            )
    return moments


def _durations(
    table: Table, name: Column, texts: Sequence[str], time_format: str | None, decimal: str | None
) -> np.ndarray:
    """Spell each duration or clock time in a way that pandas reads rightly, with NaT for anything else."""

    def clock(row: int, match: re.Match[str]) -> str:
        sign, days, hours, minutes, seconds, fraction, half = match.groups("")
        if not (seconds or fraction or half or time_format in _PAIRS):
            has_seconds = any(text.count(":") == 2 for text in texts)
            remedy = "Write the seconds in every row." if has_seconds else "Pass time_format='%H:%M' or '%M:%S'."
            problem = f"{shown(texts[row])} could be hours and minutes, or minutes and seconds."
            raise table.error(row, name, f"{problem} {remedy}")
        if not (seconds or half or time_format == "%H:%M"):
            hours, minutes, seconds = "0", hours, minutes
        if fraction and not seconds:
            return ""
        hour = int(hours) % 12 + 12 * (half in "pP") if half else int(hours)
        return f"{sign}{days.lower()}{hour}:{minutes}:{seconds or '00'}{fraction[:10].replace(',', '.')}"

    def amount(row: int, match: re.Match[str]) -> str:
        number, unit = match[1], match[2].lower()
        if grouped := re.fullmatch(r"[1-9]\d{0,2}([.,])\d{3}", number):
            if not decimal and (grouped[1] == "," or table.semicolons):
                problem = f"{shown(texts[row])} could have a decimal mark or a thousands separator."
                raise table.error(row, name, f"{problem} Pass decimal=',' or decimal='.'.")
            number = number if grouped[1] == (decimal or ".") else number.replace(grouped[1], "")
        return f"{number.replace(',', '.')}{_UNIT_NAMES.get(unit, unit)} "

    def spelt(row: int) -> str:
        text = " ".join(texts[row].replace("−", "-").split())
        if match := _CLOCK.fullmatch(text):
            return clock(row, match)
        if _AMOUNTS.fullmatch(text):
            return _AMOUNT.sub(lambda match: amount(row, match), text)
        return text if text == "0" or _ISO_DURATION.fullmatch(text) else ""

    try:
        return pd.to_timedelta([spelt(row) for row in range(len(texts))], errors="coerce").to_numpy()
    except OverflowError:
        raise table.error(0, name, "a duration in this column is too long. Give the times as plain numbers.") from None


def _dates(table: Table, name: Column, texts: Sequence[str], dayfirst: bool | None) -> np.ndarray:
    zoned = [bool(_ZONE.search(text)) for text in texts]
    if any(zoned):
        for row, text in enumerate(texts):
            if not zoned[row] and not is_missing(text):
                raise table.error(row, name, f"{shown(text)} has no time zone, but other rows do. Give every row one.")
    if _YEAR_FIRST.match(texts[0]) and not np.isnat(_parse(texts[:1], "ISO8601")[0]):
        return _parse([text.replace(",", ".") for text in texts], "ISO8601")

    # "May" is its own abbreviation, so it does not show whether month names are abbreviated.
    form = _form_of(next((text for text in texts if "May" not in text and not is_missing(text)), texts[0]))
    if "%d" not in form or "%m" not in form or form.startswith("%Y"):
        return _parse(texts, form)
    by_day, by_month = (re.sub("%[dm](.*)%[dm]", order, form) for order in (r"%d\1%m", r"%m\1%d"))
    if dayfirst is not None:
        return _parse(texts, by_day if dayfirst else by_month)
    one, other = _parse(texts, by_day), _parse(texts, by_month)
    if np.isnat(one).any() or np.isnat(other).any():
        return min(one, other, key=lambda moments: int(np.isnat(moments).sum()))
    if not np.array_equal(one - one[0], other - other[0]):
        row = int(np.argmax(one != other))
        raise table.error(
            row,
            name,
            f"{shown(texts[row])} could be {one[row].astype('M8[D]')} or {other[row].astype('M8[D]')}. "
            "Pass dayfirst=True for the first, or dayfirst=False for the second.",
        )
    return one


def _form_of(text: str) -> str:
    # pandas recognises a twelve-hour time only when it equals the 24-hour time, so substitute a morning hour.
    morning = re.sub(r"\d\d?(:\d\d[\d:.]*\s*)[AP]M", r"10\1AM", text[:100], flags=re.IGNORECASE)
    with warnings.catch_warnings():
        # pandas warns about the order of day and month, which is settled later from the whole column.
        warnings.simplefilter("ignore")
        return guess_datetime_format(morning) or "ISO8601"


def _parse(texts: Sequence[str], form: str) -> np.ndarray:
    """Parse times as UTC, with NaT for those that do not match the format."""
    # pandas would read these two words as the current time.
    texts = ["" if text in ("now", "today") else text for text in texts]
    try:
        return pd.to_datetime(texts, format=form, errors="coerce", utc=True).tz_convert(None).to_numpy()
    except (ValueError, re.error) as error:
        raise DataError(f"time_format={form!r} is not a strptime format: {error}.") from None
