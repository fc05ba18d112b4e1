"""Text as people save it gives the trials of a clean table, or an error that says where and why."""

import numpy as np
import pytest
from clean_table import ASKED, CLEAN, NAN, assert_clean
from numpy.testing import assert_array_equal

from dynamold.dsl.exceptions import DataError, DynamoldWarning
from dynamold.runtime.data.tables.reading import read_table


@pytest.fixture
def column(saved):
    """The values of the column x."""
    return lambda text, **options: read_table(saved(text), {"x": "x"}, dt=1, **options)["data"]["x"].ravel()


FORMS = {
    "clean": CLEAN,
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands points": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned": "".join("".join(f"{cell:>9}" for cell in line.split(",")) + "\n" for line in CLEAN.split()),
    "single spaces": CLEAN.replace(",", " "),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace("trial,t,u,y", " Trial , T,U\xa0,Y "),
    "stray spaces": CLEAN.replace(",", " , "),
    "title": '"Pilot, day 2\nRig:,4\n\n' + CLEAN,
    "title of the names": "trial, t, u, y\n" + CLEAN.replace(",", ";"),
    "comments": "# trial,t,u,y\n" + CLEAN.replace("a,0,", "# it's \"odd\n  #again\na,0,") + "# end",
    "header in a comment": "# made by hand\n# " + CLEAN.replace(",", " "),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "quotes": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.split()),
    "line breaks in cells": CLEAN.replace("\n", ',"one\n# two"\n').replace("# two", "two", 1),
    "typographic minus": CLEAN.replace("-", "−"),
    **{f"missing {word}": CLEAN.replace("NaN", word) for word in ("", "NA", "n/a", "#N/A", "null", "-")},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_trials(saved, form):
    assert_clean(read_table(saved(FORMS[form]), **ASKED))


def test_a_step_gives_one_trial(saved):
    result = read_table(saved("x,y,step,\n1,2,4,\n3,4,,\n\n"), {"v": ["x", "y"]}, dt=4)
    assert_array_equal(result.pop("data")["v"], [[[1, 2], [3, 4]]])
    assert result == {"dt": 4.0, "samples": 2, "clamp": {}, "start": {}, "lengths": None, "labels": None}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x\n1,5\n2\n", {"decimal": ","}, [1.5, 2]),
        ("x;y\n1,234;0\n", {"decimal": ","}, [1.234]),
        ("x;y\n1,234;0\n", {"decimal": "."}, [1234]),
        ("x;y\n1,234;0\n0,5;0\n", {}, [1.234, 0.5]),
        ("x,y\n1.234,0\n", {}, [1.234]),
        ('x\n"4,000"\n"1,234.5"\n', {}, [4000, 1234.5]),
        ("x\n-\n1\n", {"missing": "-"}, [NAN, 1]),
        ("x,X\n1,2\n", {}, [1]),
        ("x\nt,x\n0,2\n", {}, [2]),
        ("x\nTRUE\nfalse\n", {}, [1, 0]),
        ("x,y\n#N/A,1\n2,3\n", {}, [NAN, 2]),
        ("x\nlost\n-999.0\ninf\n1\n", {"missing": ["lost", -999, np.inf]}, [NAN, NAN, NAN, 1]),
        ("t,x\ns,mV\n0,1\n", {"skip_rows": [2]}, [1]),
        ("k,x\n#1,2\n3,4\n", {"comment": ""}, [2, 4]),
        ("k,x\n#1,2\n3,4\n", {"comment": "#"}, [4]),
        ("#,x\n1,2\n", {}, [2]),
        ("k,x\n% 1,2\n3,4\n", {"comment": "%"}, [4]),
        ("time (s)   x\n0          2\n", {}, [2]),
        ("when  x\n2024-01-02 10:00:00  2\n", {}, [2]),
    ],
)
def test_values(column, text, options, expected):
    assert_array_equal(column(text, **options), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1;0\n1,234;0\n", r"row 3, column 'x': '1,234' could be 1.234 or 1234. Pass decimal=','"),
        ("x;y\n1.234;0\n", r"row 2, column 'x'.*decimal='\.'"),
        ('x\n0.5\n"1,234"\n', r"row 3, column 'x'.*decimal="),
        ("x;y\n0.5;0\n0,5;0\n", r"row 3, column 'x'.*decimal comma.*row 2"),
        ("x\n1,5\n", r"row 2 has 2 cells.*decimal=','"),
        ("Title\n\nx,y\n# note\n1,2\nabc,3\n", r"row 6, column 'x': 'abc' is not a number.*missing="),
        ("x\n1_000\n", "not a number"),
        ("x,y\n#DIV/0!,1\n", "not a number"),
        ("x\n1\n1e999\n", "row 3.*not finite"),
        ("x,y,\n1,5,2\n", "row 2 has 3 cells"),
        ('x,y\n1,"a\n2,b\n', "row 2: a quote is not closed"),
        ('x,y\n1,"a\n2,"b\n3,c\n', "row 2: a quote is not closed"),
        ("x,x\n1,2\n", "matches columns 1 and 2"),
        ("A long title in words\nalpha;beta\n1;2\n", "no column 'x'. Its columns are: 'alpha', 'beta'"),
        ("alpha beta\n1 2\n", "Its columns are: 'alpha', 'beta'"),
        ("k,x\n#1,2\n", "row 2.*comment or a sample.*comment="),
        ("k,x\n1,2\n2,3\nTotal,5\n", r"row 4.*summary.*skip_rows=\[4\]"),
        ("x\n\n1\n\n2\n", "every second row is empty"),
        ("k,x\n-,-\n1,2\n", "row 2.*units"),
        ("x,y\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_refusals_say_where_and_why(column, text, message):
    with pytest.raises(DataError, match=message):
        column(text)


def test_two_names_do_not_share_a_column_by_accident(saved):
    with pytest.raises(DataError, match="'V' and 'v' both match"):
        read_table(saved("V,w\n1,2\n"), {"x": ["V", "v"]}, dt=1)


def test_numerals_as_names_never_match_a_row_of_data(saved):
    assert read_table(saved("0,1\n0,1\n2,3\n"), {"x": ["0", "1"]}, dt=1)["samples"] == 2
    with pytest.raises(DataError, match="no column"):
        read_table(saved("5,6\n0,1\n2,3\n"), {"x": ["0", "1"]}, dt=1)


def test_encoding_is_named_and_never_guessed(saved):
    path = saved("µ\n1\n", encoding="cp1252")
    with pytest.raises(DataError, match=r"not UTF-8.*encoding="):
        read_table(path, {"x": "µ"}, dt=1)
    assert read_table(path, {"x": "µ"}, dt=1, encoding="cp1252")["samples"] == 1
    assert_clean(read_table(saved(CLEAN, encoding="utf-16"), **ASKED, encoding="utf-16"))


def test_a_column_without_values_is_pointed_out(saved):
    with pytest.warns(DynamoldWarning, match="no value in column 'x'"):
        assert np.isnan(read_table(saved("t,x\n0,\n1,NA\n"), {"x": "x"}, time="t")["data"]["x"]).all()
