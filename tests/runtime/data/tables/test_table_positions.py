"""Rows shorter than their header, and columns that are given by their position."""

import numpy as np
import pandas as pd
import pytest
from clean_table import CLEAN, NAN, ROWS, assert_clean
from numpy.testing import assert_array_equal

import dynamold as dm
from dynamold.runtime.data.tables.reading import read_table

pytestmark = pytest.mark.filterwarnings("error::dynamold.DynamoldWarning")

BY_POSITION = {"data": {"x": [3, 2]}, "clamp": {"c": 3}, "start": {"s": np.int64(2)}, "time": 1, "trial": 0}
BARE = CLEAN.partition("\n")[2]


@pytest.fixture
def values(saved):
    return lambda text, columns, **options: read_table(saved(text), {"x": columns}, dt=1, **options)["data"]["x"][0]


def test_settings_in_the_header_do_not_make_the_rows_short(saved):
    path = saved("N,U1,First,Step,\nindex,V,-1e-3,2e-6,\n0,0.01,\n1,0.02,\n")
    assert_array_equal(dm.Trials.read(path, {"u": "U1"}, dt=2e-6, skip_rows=[2]).data["u"], [[[0.01], [0.02]]])


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_times_under_an_empty_header_cell(tmp_path, suffix):
    frame, path = pd.DataFrame({"v": [3.0, 4.0]}, index=[0.5, 2]), tmp_path / f"table{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path)
    for column in ("v", 1):
        trials = dm.Trials.read(path, {"v": column}, time=0)
        assert_array_equal(trials.times, [0.5, 2])
        assert_array_equal(trials.data["v"], [[[3], [4]]])


@pytest.mark.parametrize("separator", ",;\t|")
def test_a_short_row_lacks_its_last_cells(values, separator):
    text = "t,x,y,note\n0,1\n1,2,3,fine\n2\n3,,5\n".replace(",", separator)
    for columns in (["x", "y"], [1, 2], ["x", 2]):
        assert_array_equal(values(text, columns), [[1, NAN], [2, 3], [NAN, NAN], [NAN, 5]])


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("x  y  z\n1  2  3\n4     6\n", ["x"], r"row 3 has 2 cells.*which cells are missing.*skip_rows=\[3\]"),
        ("x  y  z\n1     3\n4     6\n", [1], "row 2 has 2 cells.*which cells are missing"),
        ("1  2  3\n4     6\n", [1], "row 2 has 2 cells.*which cells are missing"),
        ("7     3\n4  5  6\n", [1], "row 1 has 2 cells.*which cells are missing"),
        ("k,x\na,2\nEnd of record\n", ["x"], "row 3.*may be a note"),
        ("t,x,y\n0,1,2\nSamples,1\n", ["x"], "row 3.*may be a note"),
        ("t,x\n0,1\n1.5;2.5\n", ["x"], "row 3.*another separator"),
        ("x;y;\n1;2\n3;;4\n", ["y"], "row 3 has 3 cells"),
        ('"x","y"\n"a",1.5,2\n', ["x", 2], "no column 2"),
        ("5,6\n3,4\n", [2], "no column 2. Its positions run from 0 to 1"),
        ("1,2\n3,4\n", [-1], "no column -1"),
        ("x\nlost\n1\n", [0], "row 2, column 0: 'lost' is not a number"),
        ("t,x\ns,mV\n0,1\n", [1], "row 2, column 1: 'mV' is not a number"),
        ("t,405,470\n0,1,2\n", [1], "row 1 could be a header or a sample.*header=True"),
        (",405,470\n0,1,2\n", [1], "row 1 could be a header or a sample"),
        ("470,405\n8,9\n", [405], "no column 405"),
        ("t,470,405\ns,8,9\n", ["t", 405], "no column 405.*label as a string, as in '405'"),
        ("t,2,1\n7,8,9\n", [1, 2], "row 1 could be a header or a sample"),
        ("x,y\n1,2\n", ["x", 0], "'x' and 0 both match"),
        ("2,5\n3,25\n", [0], "one column or two.*decimal="),
        ("Rig;4\na;5;6\n", [1], "row 1 could be a header or a sample"),
        ("Rig;4\na;5;6\n", [2], "row 1 could be a header or a sample"),
        ("Rig,4\nleft,0.5\nleft,0.7\n", [1], "row 1 could be a header or a sample"),
        ("Rig,4\nGain,2\nleft,5\nright,7\nleft,6\nright,8\n", [1], "row 1 could be a header or a sample"),
        ("x,x\n1,2\n", ["x"], "position from 0, which is 0 or 1"),
    ],
)
def test_what_is_in_doubt_is_refused(values, text, columns, message):
    with pytest.raises(dm.DataError, match=message):
        values(text, columns)


@pytest.mark.parametrize(
    ("text", "message"),
    [("t,x,y\n0,1,2\n1,3", "ends in the middle of row 3"), ("t,x,y\n0,1,\n1,3\n", "row 3 ends early")],
)
def test_a_short_row_that_looks_damaged_is_pointed_out(saved, text, message):
    with pytest.warns(dm.DynamoldWarning, match=message) as caught:
        assert_array_equal(dm.Trials.read(saved(text), {"x": "x"}, time="t").data["x"], [[[1], [3]]])
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "top", ["", "trial,t,u,y\n", ",,u,u\n", "Pilot\n", "Pilot, day two\n\ntrial,t,u,y\n", "# note\n"]
)
@pytest.mark.parametrize(
    ("separator", "mark"), [(",", "."), (", ", "."), (";", ","), ("\t", ","), ("|", "."), ("  ", ".")]
)
def test_positions_need_no_header(saved, top, separator, mark):
    if top.startswith(",") and separator == "  ":
        top = "?,?,u,u\n"
    assert_clean(read_table(saved((top + BARE).translate({ord(","): separator, ord("."): mark})), **BY_POSITION))


@pytest.mark.parametrize(
    ("text", "columns", "options", "expected"),
    [
        ("0,1.5\n1,2.5\n", [0, 1], {}, [[0, 1.5], [1, 2.5]]),
        ("0,0,1\n1,0,1\n", [0, 1], {}, [[0, 0], [1, 0]]),
        ("0,5  2,5\n1,5  3\n", [0], {"header": False}, [[0.5], [1.5]]),
        ("2,5\n3\n", [0], {"decimal": ","}, [[2.5], [3]]),
        ("2,5\n3,25\n", [0], {"decimal": "."}, [[2], [3]]),
        ("a  2,5\nb  3,25\n", [1], {}, [[2.5], [3.25]]),
        ("Rig;4\n;x\n5;6\n", [0], {}, [[5]]),
        ("ann,4\nbo,5\ncy,7\n", [1], {}, [[4], [5], [7]]),
        ("left,4\nright,5\nleft,7\n", [1], {}, [[4], [5], [7]]),
        ("sham,4\nleft,5\nleft,7\n", [1], {"header": False}, [[4], [5], [7]]),
        ("7,\n8,9\n", [1], {}, [[NAN], [9]]),
        ("7,lost\n8,9\n", [1], {"missing": "lost"}, [[NAN], [9]]),
        ("7,8\n2,3.5,4\n", [0], {}, [[7], [2]]),
        ("2024-01-02 10:00,5\n2024-01-02 10:01,6\n", [1], {}, [[5], [6]]),
        ("time (s)  rate (Hz)\n2  3\n", [0, 1], {}, [[2, 3]]),
        ('"x","y"\n"a",1.5,2\n', [1, 2], {}, [[1.5, 2]]),
        ("x,\n1,2\n", ["x", 1], {}, [[1, 2]]),
        ("x,\n1.5,2\n", ["x"], {}, [[1.5]]),
        ("t,405,470\n0,1,2\n", [1], {"header": True}, [[1]]),
        # An integer is a position, whatever the header or a title says.
        ("t,2,1\n7,8,9\n", [1, 2], {"header": True}, [[8, 9]]),
        ("t,2,1\n7,8,9\n", ["1", "2"], {}, [[9, 8]]),
        ("well,24h,48h\nA,1,2\n", [1, 2], {}, [[1, 2]]),
        ("t,2,1\n7,8,9\n", ["t", 1], {}, [[7, 8]]),
        ("Rat 2 control\n0 10 100\n1 11 101\n", [2], {}, [[100], [101]]),
        ("# channels 2 1 0\n0 10 100\n", [2], {}, [[100]]),
        ("Spectra\n1,0\n5,6\n", [0, 1], {}, [[1, 0], [5, 6]]),
        ("0,1\n0.5,0.6\n", [0, 1], {}, [[0, 1], [0.5, 0.6]]),
        ("1,0\n8,9\n", [0, 1], {"header": True}, [[8, 9]]),
        ("1,0\n8,9\n", [0, 1], {"header": False}, [[1, 0], [8, 9]]),
    ],
)
def test_values_by_position(values, text, columns, options, expected):
    assert_array_equal(values(text, columns, **options), expected)


DESCRIBED = """\
Bureau of Soils
Name:   Seepage   (seepage.dat)

Data:   1 Response  (y = depth)
        1 Predictor (x = hours)
        3 Observations

Model:  2 Parameters (b1 and b2)
        y = b1*x + b2

        Start 1   Start 2
  b1 =   5    2.5    2.38E+00

Degrees of Freedom:    1


Data:   y        x
      1.5E0     7.0E0
      2.5E0    11.0E0
      4.0E0    14.5E0
"""


@pytest.mark.parametrize("options", [{}, {"skip_rows": range(1, 17)}, {"header": True}])
def test_a_description_and_a_caption_above_the_samples(saved, options):
    for y, x in [(0, 1), ("y", "x"), ("y", 1)]:
        trials = dm.Trials.read(saved(DESCRIBED), {"y": y}, time=x, **options)
        assert (trials.times.tolist(), trials.data["y"].ravel().tolist()) == ([7, 11, 14.5], [1.5, 2.5, 4])
        assert dm.Trials.read(saved(DESCRIBED), {"y": y}, dt=1, **options).data["y"].ravel().tolist() == [1.5, 2.5, 4]


def test_samples_with_words_are_not_taken_for_a_description(saved):
    with pytest.raises(dm.DataError):
        read_table(saved("t,y\n0,BLQ\n1,BLQ\n\nt,y\n0,5\n1,6\n"), {"y": 1}, time=0)


def test_positions_in_workbooks_frames_and_arrays(workbook, npz):
    for rows in (ROWS, ROWS[1:], [["Pilot"], [], *ROWS], [["Pilot"], *ROWS[1:]]):
        assert_clean(read_table(workbook(s=rows), **BY_POSITION))
    assert_clean(read_table(workbook(notes=[["About y"]], s=ROWS), **BY_POSITION))
    path = workbook(one=ROWS[:2], two=ROWS)
    with pytest.raises(dm.DataError, match="several sheets"):
        read_table(path, **BY_POSITION)
    assert_clean(read_table(path, **BY_POSITION, sheet="two"))
    frame = pd.DataFrame(ROWS[1:], columns=["", "", "u", "u"])
    assert_clean(read_table(frame, **BY_POSITION))
    arrays = {f"a{at}": np.array(list(frame.iloc[:, at])) for at in range(4)}
    assert_clean(read_table(npz(**arrays), **BY_POSITION))
    numbered = pd.DataFrame({1: [7], 0: [8]})
    assert_array_equal(read_table(numbered, {"x": [0, 1]}, dt=1)["data"]["x"], [[[7, 8]]])
    assert_array_equal(read_table(numbered, {"x": ["0", "1"]}, dt=1)["data"]["x"], [[[8, 7]]])


def test_a_sample_in_a_sheet_is_not_taken_for_labels(workbook):
    path = workbook(s=[["k", "x", "y"], ["a", 5, 6], ["a", 2, 1], ["a", 7, 8]])
    assert_array_equal(read_table(path, {"x": [1, 2]}, dt=1)["data"]["x"], [[[5, 6], [2, 1], [7, 8]]])


@pytest.mark.parametrize(
    "text",
    [
        "0,<0.05\n1,3.2\n2,2.1\n",
        "# t,c\n0,BLQ\n1,3.2\n2,2.1\n",
        "0,#DIV/0!\n1,3.2\n2,2.1\n",
        "0,5.5,predose\n1,3.2,7\n2,2.1,8\n",
    ],
)
def test_a_first_sample_with_text_in_it_is_not_dropped_as_a_header(saved, text):
    with pytest.raises(dm.DataError, match="could be a header or a sample"):
        read_table(saved(text), {"y": 1}, time=0)
    read = read_table(saved(text), {"y": 1}, time=0, header=False, missing=["<0.05", "BLQ", "#DIV/0!"])
    assert_array_equal(read["times"], [0, 1, 2])


def test_a_commented_header_does_not_cost_the_first_sample(saved):
    path = saved("# t y\n0.5 1\n1 2\n2 3\n")
    with pytest.raises(dm.DataError, match="comment in row 1, or the numbers in row 2"):
        read_table(path, {"y": 1}, time=0, header=True)
    assert_array_equal(read_table(path, {"y": 1}, time=0, header=False)["times"], [0.5, 1, 2])
    assert_array_equal(read_table(path, {"y": 1}, time=0, header=True, skip_rows=[1])["times"], [1, 2])


def test_a_date_above_the_samples_is_not_a_sample(values):
    with pytest.raises(dm.DataError, match="row 1 could be a header or a sample"):
        values("2024-03-05\n0,1.5\n1,1.25\n", 1)


def test_a_label_with_a_space_between_aligned_cells_is_in_doubt(saved, values):
    with pytest.raises(dm.DataError, match="'rat 1' could be one cell or several"):
        read_table(saved("rat 1  0  5\nrat 1  1  6\nrat 2  0  7\n"), {"y": 2}, time=1, trial=0)
    assert_array_equal(values("1.0 -2.0  3.0\n2.0  NaN  4.0\n", 2), [[3], [4]])
