"""The column that says whose each trial is."""

import numpy as np
import pandas as pd
import pytest

import dynamold as dm

TEXT = "run,who,t,v\na,7,0,1\nb,3,0,2\na,7,1,3\nc,7,0,4\n"
ASKED = {"data": {"v": "v"}, "time": "t", "by": {"subject": "who"}}


def test_labels_are_numbered_in_order_of_appearance(saved, npz):
    frame = pd.read_csv(saved(TEXT))
    arrays = npz(**{name: np.array(list(column)) for name, column in frame.items()})
    for source in (saved(TEXT), frame, arrays):
        trials = dm.Trials.read(source, trial="run", **ASKED)
        assert list(trials.by["subject"]) == ["7", "3", "7"]
        assert list(trials._rows["subject"].index) == [0, 1, 0]


def test_long_form_stacked_arrays_and_positions(saved, npz):
    long = saved("who,t,what,n\nbo,1,v,1\nann,0,v,2\nbo,0,v,3\n")
    stacked = npz(v=np.zeros((2, 3, 1)), t=np.arange(3), who=np.array(["bo", "ann"]))
    for trials in (
        dm.Trials.read(long, trial="who", quantity="what", value="n", **ASKED),
        dm.Trials.read(stacked, **ASKED),
        dm.Trials.read(saved("a,bo,5\nb,ann,6\n", "bare.csv"), {"v": 2}, dt=1, trial=0, by={"subject": 1}),
    ):
        assert list(trials.by["subject"]) == ["bo", "ann"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (TEXT + "a,3,0,1\n", {"trial": "run"}, "row 6.*trial 'a' began with '7' in row 2.*no two trials the same"),
        (TEXT, {}, "row 3.*trial="),
        (TEXT + "d,,0,1\n", {"trial": "run"}, "subject's label is missing"),
        (TEXT, {"by": {"subject": ["who", "run"]}}, "subject is '3/b'"),
        (TEXT, {"by": 1}, "map names to columns"),
    ],
)
def test_a_trial_has_one_label(saved, text, options, message):
    with pytest.raises(dm.DataError, match=message):
        dm.Trials.read(saved(text), **ASKED | options)
