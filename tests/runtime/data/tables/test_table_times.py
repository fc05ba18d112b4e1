"""Columns of times and of labels."""

import datetime

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dynamold.dsl.exceptions import DataError
from dynamold.runtime.data.tables.reading import read_table


@pytest.fixture
def times(saved):
    def read(cells, **options):
        return read_table(saved("t;x\n" + "".join(f"{cell};0\n" for cell in cells)), time="t", **options)["times"]

    return read


def test_shared_times_have_one_axis(saved):
    result = read_table(saved("k,t\n1,5\n2,5\n2,6\n"), time="t", trial="k")
    assert_array_equal(result["times"], [5.0, 6.0], strict=True)
    assert_array_equal(result["lengths"], [1, 2])


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1900", "1901,5"], {}, [1900, 1901.5]),
        (["2024-02-28", "2024-03-01"], {"time_unit": "d"}, [0, 2]),
        (["2024-01-02T10:00:00", "2024-01-02 10:00:00.001"], {}, [0, 0.001]),
        (["2024-03-31T01:30:00+01:00", "2024-03-31T03:30:00+02:00"], {}, [0, 3600]),
        (["2024/01/02", "2024/01/03"], {}, [0, 86400]),
        (["12/01/2024", "13/01/2024"], {}, [0, 86400]),
        (["1/12/2024 11:00:00 PM", "1/13/2024 12:30:00 AM"], {"time_unit": "min"}, [0, 90]),
        (["01.02.2024 10:00", "01.02.2024 10:01"], {}, [0, 60]),
        (["01/02/2024", "02/02/2024"], {"dayfirst": True, "time_unit": "d"}, [0, 1]),
        (["01/02/2024", "02/02/2024"], {"dayfirst": False, "time_unit": "d"}, [0, 31]),
        (["31 May 2024", "1 Jun 2024"], {"time_unit": "h"}, [0, 24]),
        (["31 May 2024", "1 June 2024"], {"time_unit": "h"}, [0, 24]),
        (["20240131", "20240201"], {"time_format": "%Y%m%d"}, [0, 86400]),
        (["9:59:59", "10:00:00,25", "25:00:00"], {}, [35999, 36000.25, 90000]),
        (["12:00 am", "11:59 am", "12:01 PM"], {"time_unit": "min"}, [0, 719, 721]),
        (["-00:00.5", "00:59.5", "75:00.0"], {}, [-0.5, 59.5, 4500]),
        (["-0:30", "10:30", "25:00"], {"time_format": "%H:%M", "time_unit": "h"}, [-0.5, 10.5, 25]),
        (["10:30", "75:00"], {"time_format": "%M:%S"}, [630, 4500]),
        (["10h30", "11h00"], {"time_format": "%Hh%M", "time_unit": "h"}, [10.5, 11]),
        (["0 days 23:00:00", "1 days 00:00:00"], {}, [82800, 86400]),
        (["-25:00:00", "−0:30:00", "+0:30:00", "100:00:00"], {"time_unit": "h"}, [-25, -0.5, 0.5, 100]),
        (["-2 days +23:00:00", "-1 day, 23:30:00", "1 day, 1:00:00"], {"time_unit": "h"}, [-25, -0.5, 25]),
        (["-5s", "500 µs", "2 ms", "628s"], {}, [-5, 0.0005, 0.002, 628]),
        (
            ["0", "5m", "30 mins", "1h 30min", "2 H", "2,5 hrs", "1d"],
            {"time_unit": "min"},
            [0, 5, 30, 90, 120, 150, 1440],
        ),
        (["1,500 s"], {"decimal": ","}, [1.5]),
        (["1,500 s"], {"decimal": "."}, [1500]),
        (["PT0.5S", "PT1H30M", "P1D"], {}, [0.5, 5400, 86400]),
    ],
)
def test_times(times, cells, options, expected):
    assert_array_equal(times(cells, **options), expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["0", "2", "1"], "row 4, column 't': '1' does not come after '2' in row 3"),
        (["0", ""], "row 3, column 't': the time is missing"),
        (["2024-01-01", "NA"], "row 3, column 't': the time is missing"),
        (["", "2024-01-01"], "row 2, column 't': the time is missing"),
        (["01/02/2024", "02/02/2024"], "row 2, column 't'.*2024-02-01 or 2024-01-02.*dayfirst="),
        (["13/01/2024", "01/14/2024"], "row 3, column 't'.*time_format="),
        (["10:30", "10:31"], "row 2.*time_format="),
        (["2024-01-01", "now"], "row 3"),
        (["2024-01-01 10:00Z", "2024-01-01 12:00"], "row 3.*no time zone"),
        (["", "0:30:00"], "row 2, column 't': the time is missing"),
        (["1,500 s"], "row 2.*decimal="),
        *((["1s", cell], "row 3.*does not fit") for cell in ("5", "1 2 s", "1-02:00:00", "P1M", "5M", "PT1.5H")),
        (["1s", "999999999999999 days"], "row"),
        (["23:59:59", "00:00:00"], "row 3.*must increase"),
    ],
)
def test_bad_times(times, cells, message):
    with pytest.raises(DataError, match=message):
        times(cells)


def test_durations_in_a_frame_are_kept():
    elapsed = pd.to_timedelta([-25, -0.5, 0.5, 25], unit="h")
    for column in (elapsed, pd.Series(elapsed.to_pytimedelta(), dtype=object), elapsed.astype(str)):
        assert_array_equal(
            read_table(pd.DataFrame({"t": column}), time="t", time_unit="h")["times"], [-25, -0.5, 0.5, 25]
        )


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        ([["2021-04-08", "23:45:00"], ["2021-04-09", "00:00:00"]], {}),
        ([["2021-04-08", "23:45"], ["2021-04-09", "0:00"]], {}),
        ([["4/13/2021", "11:45 PM"], ["4/14/2021", "12:00 AM"]], {}),
        ([["08.04.2021", "23:45"], ["09.04.2021", "00:00"]], {"dayfirst": True}),
        ([[20210408, 2345], [20210409, "0000"]], {"time_format": "%Y%m%d %H%M"}),
        ([[2021, 4, 8, "23:45"], [2021, 4, 9, "00:00"]], {"time_format": "%Y %m %d %H:%M"}),
        ([[datetime.date(2021, 4, 8), datetime.time(23, 45)], [datetime.date(2021, 4, 9), datetime.time(0)]], {}),
        ([[pd.Timestamp("2021-04-08"), pd.Timedelta("23:45:00")], [pd.Timestamp("2021-04-09"), pd.Timedelta(0)]], {}),
    ],
)
def test_a_time_in_several_columns(saved, workbook, rows, options):
    names = list("abcd")[: len(rows[0])]
    frame = pd.DataFrame(rows, columns=names)
    for source in (frame, saved(frame.to_csv(index=False)), workbook(s=[names, *rows])):
        for time in (names, list(range(len(names)))):
            assert_array_equal(read_table(source, time=time, **options)["times"], [0, 900])


def test_a_time_that_lacks_a_part_is_missing(saved):
    with pytest.raises(DataError, match=r"row 3, column 'd \+ c': the time is missing"):
        read_table(saved("d,c\n2021-04-08,23:45:00\n2021-04-09,\n"), time=["d", "c"])


def test_numbers_in_several_columns_are_not_one_number(saved):
    with pytest.raises(DataError, match=r"'1 500' does not fit.*time_format="):
        read_table(saved("day,clock\n1,500\n"), time=["day", "clock"])


@pytest.mark.parametrize("top", ["", "t,x\n"])
def test_durations_by_position(saved, top):
    assert_array_equal(read_table(saved(top + "5s,\n9s,1\n"), {"x": 1}, time=0)["times"], [5, 9])


def test_a_label_in_several_columns(saved):
    path = saved("r,a,t,n\nN,y,0,1\nN,o,0,3\nS,o,0,5\nN,y,7,2\n")
    result = read_table(path, ["n"], time="t", trial=["r", "a"], by={"group": ["a", "r"], "region": "r"})
    assert result["labels"] == ["N/y", "N/o", "S/o"]
    assert result["by"] == {"group": ["y/N", "o/N", "o/S"], "region": ["N", "N", "S"]}
    assert_array_equal(result["data"]["n"][..., 0], [[1, 2], [3, float("nan")], [5, float("nan")]])
    with pytest.raises(DataError, match=r"row 3.*same label, 'a/b/c'"):
        read_table(saved("r,a\na/b,c\na,b/c\n"), dt=1, trial=["r", "a"])


def test_each_trial_has_its_own_origin():
    moments = pd.to_datetime([10**18, 5, 10**18 + 1, 6], utc=True).tz_convert("Asia/Tokyo")
    frame = pd.DataFrame({"k": [1.0, 2.0, 1.0, 2.0]}, index=moments.rename("t"))
    result = read_table(frame, time="t", trial="k")
    assert_array_equal(result["times"], [0, 1e-9])
    assert result["labels"] == ["1", "2"]


@pytest.mark.parametrize("labels", [["left", "Left"], ["1", "1.0"], ["a", "NA"], ["a", "#REF!"]])
def test_doubtful_labels_need_an_option(saved, labels):
    path = saved("k,x\n" + "".join(f"{label},0\n" for label in labels))
    with pytest.raises(DataError, match=r"row 3, column 'k'.*exact_labels=True"):
        read_table(path, dt=1, trial="k")
    assert read_table(path, dt=1, trial="k", exact_labels=True)["labels"] == labels


def test_labels(saved):
    assert read_table(saved("k,x\né,0\n e\u0301 ,0\n"), dt=1, trial="k")["labels"] == ["é"]
    with pytest.raises(DataError, match=r"row 3.*label is missing"):
        read_table(saved("k,x\na,0\n,0\n"), dt=1, trial="k")
