"""Damaged files, files that are too large, and bad arguments."""

import numpy as np
import pandas as pd
import pytest
from clean_table import ASKED, CLEAN, NAN, ROWS

from dynamold.dsl.exceptions import DataError
from dynamold.runtime.data.tables import columns as table_columns
from dynamold.runtime.data.tables import files as table_files
from dynamold.runtime.data.tables.reading import read_table


def test_damaged_files_give_trials_or_a_data_error(saved, workbook, npz):
    random = np.random.default_rng(0)
    refused = 0
    for path in (saved(CLEAN), workbook(s=ROWS), npz(trial=["a"], t=[0], u=[1], y=[2])):
        whole = np.frombuffer(path.read_bytes(), np.uint8)
        for _ in range(40):
            damaged = whole.copy()
            damaged[random.integers(len(whole), size=2)] = random.integers(128, size=2)
            path.write_bytes(damaged.tobytes())
            try:
                assert read_table(path, **ASKED)["data"]["x"].ndim == 3
            except DataError:
                refused += 1
    assert refused > 40


def test_limits(saved, npz, monkeypatch):
    labels = np.concatenate([np.zeros(8000, int), np.arange(8000)])
    with pytest.raises(DataError, match="padding 8,000 trials"):
        read_table(pd.DataFrame({"k": labels}), {"x": "k"}, dt=1, trial="k")
    monkeypatch.setattr(table_files, "MAX_BYTES", 1000)
    with pytest.raises(DataError, match="has 1,002 bytes"):
        read_table(saved("x\n" + "1\n" * 500), {"x": "x"}, dt=1)
    with pytest.raises(DataError, match="unpacks to"):
        read_table(npz(x=np.zeros(1000)), {"x": "x"}, dt=1)
    monkeypatch.setattr(table_columns, "MAX_CELLS", 10)
    with pytest.raises(DataError, match="more than 10 cells"):
        read_table(saved(CLEAN), **ASKED)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": "absent.csv"}, "Cannot read"),
        ({"source": "."}, "not a regular file"),
        ({"source": "file:///absent.csv"}, "URL"),
        ({"source": 3}, "got int"),
        ({"dt": 1}, "exactly one"),
        ({"time": None}, "exactly one"),
        ({"time": None, "dt": NAN}, "above 0"),
        ({"data": [2]}, "map names to columns"),
        ({"data": ["u (mV)"]}, r"identifiers.*data=\{'x': 'u \(mV\)'\}"),
        ({"trial": []}, "a list of columns"),
        ({"time": {"t", "u"}}, "in order"),
        ({"transpose": "yes"}, "transpose is 'yes'"),
        ({"data": {"x": []}}, "a list of columns"),
        ({"decimal": ";"}, "decimal is ';'"),
        ({"encoding": "runes"}, "not a text encoding"),
        ({"time_unit": "ms"}, "does not apply"),
        ({"time_format": "%Q"}, "not a strptime format"),
        ({"sheet": "one"}, "does not apply"),
        ({"skip_rows": 2}, "not a count"),
        ({"sep": ","}, "no option sep="),
    ],
)
def test_bad_arguments(saved, change, message):
    with pytest.raises(DataError, match=message):
        read_table(**{"source": saved(CLEAN), **ASKED, **change})
