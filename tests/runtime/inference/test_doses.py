"""Tables of doses, against the sum of each dose's closed form."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dynamold as dm

COLUMNS = {"amount": "AMT", "rate": "RATE", "additional": "ADDL", "interval": "II", "measured": "DV"}
ROWS = [
    (1, 0, 100, 25, 2, 3, 70, 0),
    (1, 1, 0, 0, 0, 0, 70, 5),
    (1, 3.5, 0, 0, 0, 0, 80, 6),
    (1, 12, 0, 0, 0, 0, 80, 7),
    (2, 0, 50, 0, 10**9, 4, 60, 0),
    (2, 4, 0, 0, 0, 0, 60, 8),
    (2, 9, 0, 0, 0, 0, 60, 9),
]
TABLE = pd.DataFrame(ROWS, columns=["ID", "TIME", "AMT", "RATE", "ADDL", "II", "WT", "DV"])


def read(table=TABLE, doses=COLUMNS):
    return dm.Trials.read(table, ["AMT", "RATE", "WT", "DV"], time="TIME", trial="ID", doses=doses)


def test_repeats_and_the_ends_of_infusions_get_rows():
    trials, nan = read(), np.nan
    first, second = (
        [x[at, :n].ravel() for x in (trials.times, *trials.data.values())] for at, n in enumerate(trials.lengths)
    )
    assert_array_equal(first[0], [0, 0, 1, 3, 3.5, 4, 6, 7, 10, 12])
    assert_array_equal(first[1:3], [[0] * 10, [0, 25, 25, 50, 50, 25, 50, 25, 0, 0]])
    assert_array_equal(first[3:], [[70] * 4 + [80] * 6, [nan, nan, 5, nan, 6, nan, nan, nan, nan, 7]])
    assert_array_equal(second, [[0, 4, 4, 8, 9], [50, 0, 50, 50, 0], [0] * 5, [60] * 5, [nan, 8, nan, nan, 9]])


def test_a_table_without_any_dose_or_with_marked_rows():
    table = TABLE.assign(AMT=np.nan, RATE=0, ADDL=0, MDV=[1, 0, 1, 0, 1, 0, 0])
    trials = read(table, COLUMNS | {"unmeasured": "MDV"})
    assert_array_equal(trials.data["DV"][0, :, 0], [np.nan, 5, np.nan, 7])
    assert not trials.data["AMT"][0].any()


def test_further_columns_that_change_nothing_are_let_through(tmp_path):
    dosed = 1 * (TABLE["AMT"] > 0)
    TABLE.assign(SS=".", EVID=dosed, MDV=dosed, CMT=np.where(dosed, "gut", "blood")).to_csv(tmp_path / "doses.csv")
    assert_array_equal(read(tmp_path / "doses.csv").data["DV"], read().data["DV"])


def test_a_table_of_doses_that_is_read_as_a_plain_one_does_not_pass_unnoticed():
    with pytest.raises(dm.DataError, match="this rate gives 25, and the amount is 100"):
        dm.Trials.read(TABLE, ["RATE", "DV"], time="TIME", trial="ID")
    with pytest.warns(dm.DynamoldWarning, match="DV of 0 in every row of a dose"):
        dm.Trials.read(TABLE, ["AMT", "DV"], time="TIME", trial="ID")
    assert dm.Trials.read(TABLE, ["RATE", "DV"], time="TIME", trial="ID", doses=[]).data["RATE"][0, 0] == 25


@pytest.mark.soak  # the guide to populations fits such a model
def test_a_lag_delays_boluses_and_infusions_and_has_a_gradient():
    net = dm.Network("lagged")
    depot, amount, lag = net.state("depot"), net.state("amount"), net.parameter("lag", 0.7, bounds=(0.1, 3))
    rate = net.inputs("RATE", 1).a
    depot.dynamics, depot.impulse = -2 * depot, net.inputs("AMT", 1)
    amount.dynamics = dm.delay(2 * depot + rate, lag) - amount / 5
    net.observe("DV", dm.Normal(amount, 1))

    def exact(lag):
        def since(times, starts):
            return np.maximum(np.subtract.outer(times, starts) - lag, 0)

        on, off, oral = since([1, 3.5, 12], [0, 3, 6]), since([1, 3.5, 12], [4, 7, 10]), since([4, 9], [0, 4, 8])
        infused, absorbed = (
            125 * (np.exp(-off / 5) - np.exp(-on / 5)),
            100 / 1.8 * (np.exp(-oral / 5) - np.exp(-2 * oral)),
        )
        return np.append(infused.sum(axis=1), absorbed.sum(axis=1))

    table = TABLE.astype(float)
    table.loc[table["AMT"] == 0, "DV"] = exact(0.4)
    model, trials = net.compile(), read(table)
    assert dm.train(model, trials).params["lag"] == pytest.approx(0.4, rel=1e-4)
    assert_allclose(model.simulate({"lag": 0.7}, trials)["DV"][~np.isnan(trials.data["DV"])], exact(0.7), 1e-5)


@pytest.mark.parametrize(
    ("changes", "doses", "message"),
    [
        ({}, None, "this rate gives 25, and the amount is 100"),
        ({"RATE": -2}, COLUMNS, "negative"),
        ({"RATE": 1}, COLUMNS, "index 1.* no amount"),
        ({"II": 0}, COLUMNS, "no interval"),
        ({"II": 1e-9}, COLUMNS, "over 10,000,000 additional"),
        ({}, {"amount": "AMT", "measured": "DV"}, "'RATE': the dose is an infusion"),
        ({}, {"amount": "AMT", "rate": "RATE", "measured": "DV"}, "'ADDL': the dose is repeated"),
        ({"SS": [0, 0, 0, 0, 1, 0, 0]}, COLUMNS, "index 4, column 'SS': steady-state"),
        ({"evid": [1, 0, 0, 0, 4, 0, 0]}, COLUMNS | {"unmeasured": "evid"}, "index 4.*resets"),
        ({"C": list("..C....")}, COLUMNS, "index 2.*marked as ignored"),
        ({"MDV": [1, 0, 1, 0, 1, 0, 0]}, COLUMNS, "index 2.*'unmeasured'"),
        ({"CMT": [1, 2, 2, 2, 2, 2, 2]}, COLUMNS, "index 4.*own column of amounts"),
        ({"CMT": [1, 2, 2, 3, 1, 2, 2]}, COLUMNS, "index 3.*own column of readings"),
        ({}, "AMT", "Give the columns"),
        ({}, COLUMNS | {"measured": "II"}, "not among the data"),
        ({}, {"amount": "AMT", "measured": "DV", "additional": "ADDL"}, "go together"),
    ],
)
def test_what_would_give_a_wrong_dose_is_refused(changes, doses, message):
    with pytest.raises(dm.DataError, match=message):
        read(TABLE.assign(**changes), doses)
