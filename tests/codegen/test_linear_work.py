"""Generating costs in proportion to the distinct subexpressions. Cost is counted in calls and in characters."""

import cProfile
import itertools
import pstats
import re

import pytest
import sympy as sp
from sympy.core.cache import clear_cache

import dynamold as dm


def scalar(net, name="h"):
    return net.units(name, 1, bias=False)


def reactions(net, count):
    species = [scalar(net, f"s{n}") for n in range(count)]
    flux = [net.parameter(f"k{n}", 1.0) * each.a / (1 + species[n - 1].a) for n, each in enumerate(species)]
    for n, each in enumerate(species):
        each.dynamics = flux[n - 1] - flux[n]
    return species[0]


def function_of_a_long_sum(net, count):
    h = scalar(net)
    h.dynamics = sp.sin(sp.Add(*(net.parameter(f"k{n}", 1.0) * sp.cos((n + 1) * h.a) for n in range(count))))
    return h


def long_product(net, count):
    h = scalar(net)
    h.dynamics = sp.Mul(*(h.a - net.parameter(f"k{n}", 1.0) for n in range(count)))
    return h


def largest_of_many(net, count):
    h = scalar(net)
    h.dynamics = sp.Max(*(net.parameter(f"k{n}", 1.0) for n in range(count)), h.a)
    return h


def nested_kinks(net, depth):
    h, x, u, k = scalar(net), net.inputs("x", 1).a, net.inputs("u", 1).a, net.parameter("k", 1.0)
    f = h.a
    for _ in range(depth):
        f = sp.Max(f * sp.sign(x) + sp.Abs(f - k) / 10, sp.Min(f, u))
    h.dynamics = f
    return h


def nested_smoothly(net, depth):
    h, k = scalar(net), net.parameter("k", 1.0)
    f = h.a
    for _ in range(depth):
        f = sp.sin(k * f) + sp.cos(f)
    h.dynamics = f
    return h


def cost(produce, declare, size):
    net = dm.Network("growing")
    net.error = declare(net, size).a ** 2
    clear_cache()
    with cProfile.Profile() as profile:
        text = produce(net)
    return pstats.Stats(profile).total_calls, len(re.findall(r"\w+|\S", text))


PRODUCTS = {
    "kernel": lambda net: net.compile("euler").source,
    "exponential_euler": lambda net: net.compile("exponential-euler").source,
    "derivation": lambda net: str(net.derivatives()),
}
SIZES = {
    reactions: 12,
    function_of_a_long_sum: 24,
    long_product: 24,
    largest_of_many: 10,
    nested_kinks: 3,
    nested_smoothly: 5,
}


@pytest.mark.parametrize(
    ("product", "declare"),
    [*itertools.product(["kernel", "derivation"], SIZES), ("exponential_euler", nested_kinks)],
)
def test_twice_the_size_costs_about_twice_as_much(product, declare):
    cost(PRODUCTS[product], declare, 2)  # SymPy imports much at its first use
    small, large = (cost(PRODUCTS[product], declare, factor * SIZES[declare]) for factor in (1, 2))
    assert large[0] < 2.8 * small[0], "calls"
    assert large[1] < 2.8 * small[1], "symbols"
