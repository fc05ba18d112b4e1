"""The Newton iteration, on fields whose zeros and minima are known."""

import numpy as np
import pytest

from dynamold.runtime import newton


def test_each_start_solves_its_own_equations():
    squares = np.array([[2.0], [9e4], [4e-12], [-1.0]])
    ends, misfits = newton.descend(
        lambda x, which: x**2 - squares[which],
        lambda x, _: newton.balanced(2 * x[:, None], abs(x)),
        np.ones((4, 1)),
        99,
    )
    assert ends[:3] == pytest.approx(np.sqrt(squares[:3]), rel=1e-14, abs=0)
    assert (misfits <= newton.ROUNDING).tolist() == [True, True, True, False]


def test_a_conservation_law_is_no_obstacle():
    rates = np.array([[-2.0, 1.0], [2.0, -1.0]])
    ends, misfits = newton.descend(
        lambda x, _: x @ rates.T, lambda x, _: newton.balanced(rates[None], abs(x)), np.array([[3.0, 1.0]]), 20
    )
    assert misfits[0] <= newton.ROUNDING and ends[0, 0] > 1 and ends[0, 1] == pytest.approx(2 * ends[0, 0])
