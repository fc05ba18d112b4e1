"""Empty rows, rows of units, and second tables, in every kind of source."""

import io
import re

import pandas as pd
import pytest
from clean_table import NAN
from numpy.testing import assert_array_equal

import dynamold as dm


@pytest.fixture(params=["text", "workbook", "frame"])
def source(request, saved, workbook):
    return {
        "text": saved,
        "workbook": lambda text: workbook(s=[[cell or None for cell in line.split(",")] for line in text.splitlines()]),
        "frame": lambda text: pd.read_csv(io.StringIO(text), skip_blank_lines=False),
    }[request.param]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,y\n1,2\n,\n3,4\n", [1, NAN, 3]),
        ("x,y\n1,2\n\n\n3,4\n", [1, NAN, NAN, 3]),
        ("x,y\n,\n3,4\n", [NAN, 3]),
        ("x\n1\n\n3\n", [1, NAN, 3]),
    ],
)
def test_an_empty_row_is_a_sample_when_rows_are_a_step_apart(source, text, expected):
    for column in ("x", 0):
        assert_array_equal(dm.Trials.read(source(text), {"x": column}, dt=1).data["x"].ravel(), expected)


def test_an_empty_row_is_a_sample_within_a_trial_but_not_between_two(source):
    table = source("k,who,x\n,,\na,p,1\n,,\na,p,3\n,,\nb,q,4\n")
    trials = dm.Trials.read(table, ["x"], dt=1, trial="k", by=["who"])
    assert (trials.lengths.tolist(), trials.by["who"].tolist()) == ([3, 1], ["p", "q"])
    assert_array_equal(trials.data["x"][0, :, 0], [1, NAN, 3])


def test_an_empty_row_is_no_sample_when_rows_have_times(source):
    assert dm.Trials.read(source("t,x\n0,1\n,\n2,3\n"), ["x"], time="t").times.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("\n\n1,2\n3,4\n,\n\n", {}),
        ("# note\n\n1,2\n3,4\n", {}),
        ("Pilot\n\n1,2\n3,4\n", {}),
        ("x,y\r\r\n1,2\r\r\n3,4\r\r\n", {}),
        ("x,y\n1,2\n,\n3,4\n", {"skip_rows": [3]}),
    ],
)
def test_margins_and_double_spacing_are_not_samples(saved, text, options):
    assert_array_equal(dm.Trials.read(saved(text), {"y": 1}, dt=1, **options).data["y"].ravel(), [2, 4])


@pytest.mark.parametrize("units", [",s,mV", ",s,", "-,h,1/s", ",-,-", "NA,[min],mg/L"])
def test_a_row_of_units_is_named(source, units):
    table = source(f"k,t,x\n{units}\na,0,1\na,1,2\n")
    with pytest.raises(dm.DataError, match=r"(row 2|index 0), .*units.*(skip_rows=|drop)"):
        dm.Trials.read(table, ["x"], time="t", trial="k")
    if not isinstance(table, pd.DataFrame):
        assert dm.Trials.read(table, ["x"], time="t", trial="k", skip_rows=[2]).data["x"].ravel().tolist() == [1, 2]


@pytest.mark.parametrize("between", ["", "\n", ",,\n", "\nSecond plate\n", "\nSecond plate,,\n\n"])
@pytest.mark.parametrize("options", [{"time": "Time"}, {"dt": 1}, {"time": "Time", "trial": "k"}])
def test_two_tables_are_named_with_the_rows_of_each(source, between, options):
    table = source(f"Time,A1,k\n0,1,a\n5,2,a\n{between}Time,A1,k\n0,3,a\n5,4,a\n")
    with pytest.raises(dm.DataError, match=r"two tables.*first ends (in row 3|at index 1)") as refusal:
        dm.Trials.read(table, ["A1"], **options)
    remedies = re.findall(r"skip_rows=range\((\d+), (\d+)\)", str(refusal.value))
    assert len(remedies) == 2 or isinstance(table, pd.DataFrame)
    for ends, expected in zip(remedies, ([1, 2], [3, 4]), strict=False):
        trials = dm.Trials.read(table, ["A1"], skip_rows=range(*map(int, ends)), **options)
        assert trials.data["A1"].ravel().tolist() == expected


@pytest.mark.parametrize("second", ["dose,effect\n1,2\n", "well,dose,effect\nA1,1,2\n"])
def test_a_second_table_may_have_other_columns(saved, second):
    with pytest.raises(dm.DataError, match=r"two tables.*rows 5 to 6"):
        dm.Trials.read(saved(f"t,x\n0,1\n1,2\n\n{second}"), ["x"], time="t")
