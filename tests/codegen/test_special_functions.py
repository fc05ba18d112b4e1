"""The rarer functions, in the kernel, a saved fit, the derivation and the exported C."""

import functools

import formulas
import numpy as np
import pytest

import dynamold as dm
from dynamold.dsl.records import from_record, to_record

POINTS = [(0.3, -1.25, 2), (-0.9, 0.5, -3), (0.999, 4, 0.7), (1e-6, 30, 1.5), (-0.2, 150, 0.4)]


@functools.cache
def model(dtype):
    return formulas.network(formulas.SPECIAL).compile("euler", dtype=dtype)


@functools.cache
def results(dtype):
    return formulas.computed(model(dtype), np.array(POINTS, dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", formulas.SPECIAL)
def test_values_and_slopes(name, dtype):
    formulas.assert_exact(results(dtype)[name], formulas.SPECIAL[name], np.array(POINTS, dtype))


def test_erfc_keeps_its_tail_and_heaviside_its_middle():
    got = formulas.computed(model("float64"), np.array([[0.0, -10, 1]]))
    assert got["normal_tail"][0, 0] == pytest.approx(-53.23128515051247 - 1, rel=1e-14)
    assert got["step"][0, 0] == 0.5 * -10


def test_a_saved_network_has_the_same_equations():
    net = formulas.network(formulas.SPECIAL)
    again = from_record(to_record(net), dm.Network)
    for name in formulas.SPECIAL:
        assert again.groups[name].dynamics == net.groups[name].dynamics


def test_the_derivation_names_them():
    text = str(formulas.network(formulas.SPECIAL).derivatives())
    assert all(f"{name}(" in text for name in ("sinh", "asin", "atan2", "erfc", "polygamma", "log1p", "floor"))
