"""Butcher's order conditions, one for each rooted tree, in rational arithmetic."""

import functools
import math
from fractions import Fraction

import numpy as np
import pytest

from dynamold.codegen.solvers.tableaux import SOLVERS

ROUNDED = 1e-13  # the published tableaux have decimals, or rational stand-ins for surds


@functools.cache
def trees(order):
    """A tree is the sorted tuple of its branches."""
    if order == 1:
        return {()}
    return {tuple(sorted((*t, branch))) for n in range(1, order) for t in trees(n) for branch in trees(order - n)}


def size(tree):
    return 1 + sum(map(size, tree))


def density(tree):
    return size(tree) * math.prod(map(density, tree))


def matrix(solver):
    a = np.full((solver.stages, solver.stages), Fraction(0))
    for stage, row in enumerate(solver.rows[:-1], 1):
        a[stage, : stage + 1] = (*row, solver.diagonal)
    return a


def elementary_weights(a, tree):
    return math.prod((a @ elementary_weights(a, branch) for branch in tree), start=np.full(len(a), Fraction(1)))


def order_of(solver, weights, theta=Fraction(1)):
    def holds(tree):
        return abs(weights @ elementary_weights(matrix(solver), tree) - theta ** size(tree) / density(tree)) < ROUNDED

    return next(order for order in range(7) if not all(map(holds, trees(order + 1))))


def test_all_trees_are_there():
    assert [len(trees(order)) for order in range(1, 7)] == [1, 1, 2, 4, 9, 20]


@pytest.mark.parametrize(("name", "order"), [("euler", 1), ("heun", 2), ("rk4", 4), ("adaptive", 5), ("stiff", 4)])
def test_a_tableau_has_its_order(name, order):
    solver = SOLVERS[name]
    weights = np.array(solver.rows[-1])
    assert order_of(solver, weights) == order
    if solver.controlled:
        assert order_of(solver, weights - solver.estimate) == order - 1


@pytest.mark.parametrize(("name", "order"), [("adaptive", 4), ("stiff", 3)])
def test_the_dense_output_has_its_order_and_ends_at_the_step(name, order):
    solver = SOLVERS[name]
    for theta in (Fraction(n, 6) for n in range(1, 6)):
        weights = sum(theta**power * np.array(row) for power, row in enumerate(solver.dense, 1))
        assert order_of(solver, weights, theta) == order
    assert np.abs(np.sum(solver.dense, axis=0) - solver.rows[-1]).max() < ROUNDED


def test_the_implicit_method_is_l_stable():
    a = matrix(SOLVERS["stiff"]).astype(float)
    assert tuple(matrix(SOLVERS["stiff"])[-1]) == SOLVERS["stiff"].rows[-1]  # so its last stage is its step

    def amplification(z):
        return abs(np.linalg.solve(np.eye(len(a)) - z * a, np.ones(len(a)))[-1])

    assert max(map(amplification, 1j * np.geomspace(1e-2, 1e6, 200))) <= 1 + 1e-12
    assert amplification(-1e8) < 1e-6
