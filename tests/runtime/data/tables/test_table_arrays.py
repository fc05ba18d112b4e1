"""DataFrames and .npz files."""

import numpy as np
import pandas as pd
import pytest
from clean_table import ASKED, NAN, ROWS, assert_clean
from numpy.testing import assert_array_equal

from dynamold.dsl.exceptions import DataError
from dynamold.runtime.data.tables.reading import read_table


def test_frames():
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0])
    for form in (frame, frame.convert_dtypes(), frame.astype(object), frame.set_index(["trial", "t"])):
        assert_clean(read_table(form, **ASKED))
    assert not np.shares_memory(read_table(frame, time="u", trial="u")["times"], frame["u"].to_numpy())
    assert read_table(pd.DataFrame({"x": [1, NAN, 2]}), {"x": "x"}, dt=1)["samples"] == 3
    with pytest.raises(DataError, match="complex"):
        read_table(pd.DataFrame({"x": [1j]}), {"x": "x"}, dt=1)


def test_npz_columns_and_matrices(npz):
    trial, t, u, y = zip(*ROWS[1:], strict=True)
    y = np.array(y, float)
    path = npz(trial=trial, t=t, u=u, y=y, both=np.column_stack([y, u]))
    assert_clean(read_table(path, **ASKED))
    assert_clean(read_table(path, **ASKED | {"data": {"x": "both"}}))


def test_npz_trials(npz):
    x, t = np.arange(24.0).reshape(2, 3, 4), np.array([[0, 1, 2], [0, 2, 4]])
    path = npz(x=x, t=t, shared=[7, 8, 9], first=[[1, 2], [3, 4]])
    result = read_table(path, {"x": ["x", "shared"]}, start={"a": "first", "b": "x"}, time="t")
    assert_array_equal(result["data"]["x"][..., :4], x)
    assert_array_equal(result["data"]["x"][..., 4], [[7, 8, 9]] * 2)
    assert_array_equal(result["start"]["a"], [[1, 2], [3, 4]])
    assert_array_equal(result["start"]["b"], x[:, 0])
    assert_array_equal(result["times"], t)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.array([{}]), "y": [1]}, "objects are never loaded"),
        ({"x": [1, 2], "y": [1]}, r"'y' has shape \(1,\). Expected .* 2 samples"),
        ({"x": 1, "y": 1}, r"shape \(\)"),
        ({"x": np.ones((2, 2, 2)), "y": np.ones((2, 2))}, r"Expected \(trials, samples, units\)"),
        ({"x": [1], "z": [1]}, "columns are: 'x', 'z'"),
    ],
)
def test_bad_npz(npz, arrays, message):
    with pytest.raises(DataError, match=message):
        read_table(npz(**arrays), {"v": ["x", "y"]}, dt=1)


def test_a_frames_columns_may_be_numbers_or_have_levels():
    summary = pd.DataFrame({"t": [0, 0, 1], "y": [1, 3, 5]}).groupby("t").agg({"y": ["mean", "max"]})
    assert_array_equal(read_table(summary, {"x": [("y", "mean")]}, time="t")["data"]["x"], [[[2], [5]]])
    assert_array_equal(read_table(pd.DataFrame({0.5: [1, 2]}), {"x": 0.5}, dt=1)["data"]["x"], [[[1], [2]]])
    with pytest.raises(DataError, match=r"with its \.drop"):
        read_table(pd.DataFrame({"y": ["volts", 1]}), {"x": "y"}, dt=1)
