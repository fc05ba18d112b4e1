"""The flags that say how to read a table."""

import argparse

from numpy.testing import assert_array_equal

from dynamold.cli import tables


def read(tmp_path, text, flags):
    (tmp_path / "table.csv").write_text(text)
    parser = argparse.ArgumentParser()
    parser.set_defaults(table=tmp_path / "table.csv", dt=None)
    tables.add_arguments(parser)
    return tables.read(parser.parse_args(flags.split()))


def test_columns_by_position(tmp_path):
    for text, flags in (
        (",01,1\n0,1,2\n5,3,4\n", "--time 0 --input x=01,2"),
        (",2,1\n0,2,1\n5,4,3\n", '--time 0 --input x="1","2"'),
        ("t,0,5\na,1,3\nb,2,4\n", "--time t --input x=a,b --transpose"),
        ("0,1,2\n5,3,4\n", "--time 0 --input x=1,2 --no-header"),
    ):
        trials = read(tmp_path, text, flags)
        assert_array_equal(trials.times, [0, 5])
        assert_array_equal(trials.data["x"], [[[1, 2], [3, 4]]])


def test_long_form(tmp_path):
    trials = read(tmp_path, "t,k,v\n0,a,1\n5,a,3\n0,b,2\n5,b,4\n", "--time t --quantity k --value v --input x=a,b")
    assert_array_equal(trials.times, [0, 5])
    assert_array_equal(trials.data["x"], [[[1, 2], [3, 4]]])


def test_columns_under_their_own_names_and_in_parts(tmp_path):
    text = "d,c,r,a,x,y\n2021-04-08,23:45,N,y,1,2\n2021-04-09,00:00,N,y,3,4\n"
    for flags in ("--time d,c --trial r,a --input x,y", "--time d --time c --trial r --trial a --input x --input y"):
        trials = read(tmp_path, text, flags)
        assert (trials.times.tolist(), trials.labels) == ([0, 900], ("N/y",))
        assert {name: x.ravel().tolist() for name, x in trials.data.items()} == {"x": [1, 3], "y": [2, 4]}
