"""Workbooks."""

import datetime
import re
import zipfile

import openpyxl
import pandas as pd
import pytest
from clean_table import ASKED, NAN, ROWS, assert_clean
from numpy.testing import assert_array_equal

from dynamold.dsl.exceptions import DataError
from dynamold.runtime.data.tables.reading import read_table


def test_workbooks(workbook):
    shifted = [["Pilot"], [], *([None, *row] for row in ROWS[:3]), [], ["# note"]]
    shifted += [[None, *row] for row in ROWS[3:]]
    assert_clean(read_table(workbook(notes=[["About y"]], pilot=shifted), **ASKED))
    path = workbook(one=ROWS[:2], two=ROWS)
    assert_clean(read_table(path, **ASKED, sheet="Two"))
    with pytest.raises(DataError, match=r"'one', 'two'.*sheet="):
        read_table(path, **ASKED)
    with pytest.raises(DataError, match="no sheet 'three'"):
        read_table(path, **ASKED, sheet="three")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([datetime.datetime(2024, 1, 2), datetime.datetime(2024, 1, 2, 0, 1, 30)], [0, 90]),
        ([datetime.date(1900, 2, 28), datetime.date(1900, 3, 1)], [0, 86400]),
        ([datetime.time(10), datetime.time(10, 1, 30)], [36000, 36090]),
        ([datetime.timedelta(seconds=86370), datetime.timedelta(seconds=86460)], [86370, 86460]),
    ],
)
def test_workbook_times(workbook, cells, expected):
    assert_array_equal(read_table(workbook(s=[["t"], *zip(cells)]), time="t")["times"], expected)


@pytest.mark.parametrize(
    ("number_format", "day", "seconds"),
    [
        ("mm:ss.000", 0, [0, 0.0005, 0.001]),
        ("[h]:mm:ss.000", 0, [0, 0.0005, 90000.0005]),
        ("yyyy-mm-dd hh:mm:ss.000", 45000, [0, 0.0005, 0.001]),
        ("hh:mm:ss.000", 45000, [0, 0.0005, 0.001]),
        *((form, 0, [-90000, -1800, 0, 84600, 90000, 6e6]) for form in ("[h]:mm:ss", "h:mm:ss", "d hh:mm", "[mm]:ss")),
    ],
)
def test_times_are_read_as_stored_whatever_their_format_shows(workbook, number_format, day, seconds):
    path = workbook(s=[["t"], *([day + each / 86400] for each in seconds)])
    book = openpyxl.load_workbook(path)
    for cell in book["s"]["A"][1:]:
        cell.number_format = number_format
    book.save(path)
    for column in ("t", 0):
        assert_array_equal(read_table(path, time=column)["times"], seconds)


def test_a_header_that_is_merged_down_adds_no_sample(workbook):
    path = workbook(s=[["x"], [None], [1], [2]])
    book = openpyxl.load_workbook(path)
    book["s"].merge_cells("A1:A2")
    book.save(path)
    assert_array_equal(read_table(path, ["x"], dt=1)["data"]["x"].ravel(), [1, 2])


def test_formulas_give_their_stored_value_or_an_error(workbook, tmp_path):
    path = workbook(s=[["x"], [1], ["=A2*2"]])
    with pytest.raises(DataError, match=r"sheet 's', row 3, column 'x': the formula"):
        read_table(path, {"x": "x"}, dt=1)
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "computed.xlsx", "w") as new:
        for name in old.namelist():
            new.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>2</v>", old.read(name)))
    assert_array_equal(read_table(tmp_path / "computed.xlsx", {"x": "x"}, dt=1)["data"]["x"], [[[1], [2]]])


def test_a_merged_cell_counts_for_each_of_its_rows(tmp_path):
    frame = pd.DataFrame({"trial": list("aabbb"), "u": [1, 1, 2, 2, 3], "t": [0, 1, 0, 1, 2], "y": [5, 6, NAN, 8, 9]})
    frame.set_index(["trial", "u", "t"]).to_excel(tmp_path / "merged.xlsx")
    assert len(openpyxl.load_workbook(tmp_path / "merged.xlsx").active.merged_cells.ranges) == 4
    result = read_table(tmp_path / "merged.xlsx", {"x": ["u", "y"]}, time="t", trial="trial")
    assert result["labels"] == ["a", "b"]
    assert_array_equal(result["data"]["x"], [[[1, 5], [1, 6], [NAN, NAN]], [[2, NAN], [2, 8], [3, 9]]])


def test_merged_cells_belong_to_their_own_sheet(workbook):
    path = workbook(one=[["x", "y"], [1, 2], [None, 3]], two=[["x", "y"], [1, 2], [None, 3]])
    book = openpyxl.load_workbook(path)
    book["two"].merge_cells("A2:A3")
    book.save(path)
    for sheet, expected in (("one", [1, NAN]), ("two", [1, 1])):
        assert_array_equal(read_table(path, {"x": "x"}, dt=1, sheet=sheet)["data"]["x"].ravel(), expected)
