"""Tables whose samples run across the page."""

import io

import openpyxl
import pandas as pd
import pytest
from clean_table import ASKED, NAN, ROWS, assert_clean
from numpy.testing import assert_array_equal

import dynamold as dm
from dynamold.runtime.data.tables.reading import read_table

ACROSS = [list(column) for column in zip(*ROWS, strict=True)]
PLATE = "Time,0,600\nA1,0.1,0.2\nA2,0.3,\n"


@pytest.mark.parametrize(
    "top", ["", "Plate 2\n\n", "# note\n", "Read at 600 nm, on a day, in May, by one, of us, at the bench\n"]
)
@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), ("\t", "."), ("  ", ".")])
def test_text(saved, top, separator, mark):
    text = "".join(separator.join(str(cell).replace(".", mark) for cell in row) + "\n" for row in ACROSS)
    assert_clean(read_table(saved(top + text), **ASKED, transpose=True))


def test_workbooks(workbook):
    assert_clean(read_table(workbook(notes=[["About y"]], s=[["Plate 2"], [], *ACROSS]), **ASKED, transpose=True))
    path = workbook(s=[["k", "a", None, "b"], ["x", 1, 2, 3]])
    book = openpyxl.load_workbook(path)
    book["s"].merge_cells("B1:C1")
    book.save(path)
    assert dm.Trials.read(path, ["x"], dt=1, trial="k", transpose=True).lengths.tolist() == [2, 1]


def test_names_and_positions_are_those_of_rows(saved):
    frame = pd.read_csv(io.StringIO(PLATE))
    for source, wells, options in [
        (saved(PLATE), ["A1", "A2"], {"time": "Time"}),
        (saved(PLATE), [1, 2], {"time": 0}),
        (saved("Plate\n" + PLATE, "titled.csv"), [2, 3], {"time": 1, "skip_rows": [1]}),
        (saved("0,600\n0.1,0.2\n0.3,\n", "bare.csv"), [1, 2], {"time": 0}),
        (frame, ["A1", "A2"], {"time": "Time"}),
        (frame.set_index("Time"), ["A1", "A2"], {"time": "Time"}),
        (pd.DataFrame([[0, 600], [0.1, 0.2], [0.3, NAN]]), [1, 2], {"time": 0}),
    ]:
        trials = dm.Trials.read(source, {"y": wells}, transpose=True, **options)
        assert_array_equal(trials.times, [0, 600])
        assert_array_equal(trials.data["y"], [[[0.1, 0.3], [0.2, NAN]]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Time,0,600\nA1,0.1,OVER\n", "column 3, row 'A1': 'OVER' is not a number"),
        ("Time,0,600\nB1,1,2\n", "no row 'A1'. Its rows are: 'Time', 'B1'"),
        ("Time,s,0\nA1,OD,2\n", "column 2.*units.*deleting its column"),
        ("Time,0,600,Mean\nA1,1,2,1.5\n", "column 4.*summary"),
        ("Time 0 600\nA1 2\n", "row 'A1'.*which cells are missing"),
        (f"{PLATE}\n{PLATE}", "rows 2 and 6.*two tables.*skip_rows="),
        ("", "is empty"),
    ],
)
def test_refusals_speak_of_the_file_as_it_is(saved, text, message):
    with pytest.raises(dm.DataError, match=message):
        dm.Trials.read(saved(text), ["A1"], time="Time", transpose=True)


def test_arrays_are_not_transposed(npz):
    with pytest.raises(dm.DataError, match="transpose= does not apply"):
        dm.Trials.read(npz(x=[1, 2]), ["x"], dt=1, transpose=True)
