"""Python that means something else in an expression is refused or warned of, and honest spellings are left alone."""

import pickle
import types

import numpy as np
import pytest
import sympy as sp
from sympy.core.cache import clear_cache

import dynamold as dm
from dynamold.dsl.dependencies import warn_of_unused
from dynamold.dsl.description import Description

t = dm.t


@pytest.fixture
def n():
    clear_cache()  # SymPy remembers substitutions, and would not ask again
    net = dm.Network("test")
    x, h, y = net.inputs("x", 2), net.units("h", 3), net.layer("y", 3)
    u, v = net.connect("u", x, h), net.connect("v", h, y)
    net.error = dm.errors.position(y, y.data("target"))
    return types.SimpleNamespace(net=net, x=x, h=h, y=y, u=u, v=v)


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        (lambda n: n.h.net if n.h.clamped else -n.h.a, "h.clamped has no value.*Piecewise"),
        (lambda n: n.x.a and n.h.a, "x has no value"),
        (lambda n: not n.h.out, "has no value"),
        (lambda n: n.u.w or 1, "is None"),
        (lambda n: 1 if t else 0, "t has no value"),
        (lambda n: any([dm.sum(n.h.a)]), "has no value"),
        (lambda n: bool(n.u.pre.a), "has no value"),
        (lambda n: n.net.units("g", 1, output=lambda a: a if a else 0), "g.a has no value"),
        (lambda n: n.h.a.subs(t, t - 5), "leaves h.a unchanged"),
        (lambda n: (sp.sin(t) * n.x.a).subs({t: t / 2}), "leaves x unchanged"),
        (lambda n: dm.sum(n.h.out).subs([(t, t - 1)]), "leaves h.a unchanged"),
        (lambda n: np.sum(n.u.pre.a), "np.sum"),
        (lambda n: np.mean(dm.named("q", n.h.a**2)), "np.mean"),
        (lambda n: np.sum(n.h.a**2 + 1), "np.sum.*dm.sum"),
        (lambda n: np.max(sp.exp(n.y.net)), "np.max"),
        (lambda n: np.dot(2 * n.h.a, 3 * n.u.w), "np.dot"),
    ],
)
def test_refused(n, spelling, message):
    with pytest.raises(dm.DeclarationError, match=message):
        spelling(n)


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        (lambda n: n.x.a == 0, r"always False.*sp.Eq\(x, 0\)"),
        (lambda n: n.h.clamped != 1.0, "always True.*sp.Ne"),
        (lambda n: t == 5, "sp.Eq"),
        (lambda n: n.h.out == 0, "sp.Eq"),
        (lambda n: n.h.a.subs(t, 0), "g.start"),
        (lambda n: sp.diff(n.h.a, t), "diff treats h.a as a constant"),
        (lambda n: (t * n.h.out).diff(t, 2), "diff treats h.a"),
        (lambda n: sp.integrate(n.h.a, (t, 0, 10)), "integrate treats h.a"),
        (lambda n: (n.x.a**2).integrate(t), "integrate treats x"),
        (lambda n: sp.limit(n.h.a * (1 + 1 / t), t, sp.oo), "limit treats h.a"),
        (lambda n: dm.errors.position(n.net.units("one", 1), n.y.data("target")), "has 3 unit.*'one' has 1"),
        (lambda n: dm.errors.velocity(n.h, n.net.inputs("one", 1).a), "has 1 unit.*'h' has 3"),
        (lambda n: dm.errors.nodes_toward_targets(n.net.units("one", 1), n.h.a), "has 3 unit"),
        (lambda n: dm.errors.memory_energy(n.net.units("one", 1), [n.x.a]), "A pattern has 2 unit"),
    ],
)
def test_warned_of_at_the_users_line(n, spelling, message):
    with pytest.warns(dm.DynamoldWarning, match=message) as caught:
        spelling(n)
    assert {(each.filename, each.lineno) for each in caught} == {(__file__, spelling.__code__.co_firstlineno)}


def test_honest_spellings_keep_their_meaning(n):
    a, k = n.h.a, n.net.parameter("k", 1.0)
    assert np.sum(free := sp.Symbol("x") + 1) == free and np.sum([a, 2 * k]) == a + 2 * k
    assert np.where([True, False], free, 0).tolist() == [free, 0]
    assert sp.diff(sp.sin(k * t), t) == k * sp.cos(k * t)
    assert sp.integrate(k * t, (t, 0, 2)) == 2 * k
    assert sp.exp(-k * t).subs(t, t - 5) == sp.exp(-k * (t - 5))
    assert sp.diff(t * a**2, a) == 2 * t * a
    assert (a * t).subs({t: 2, a: 3}) == 6
    assert sp.simplify(a * sp.sin(t) ** 2 + a * sp.cos(t) ** 2) == a
    assert sp.solve(a * t - k, t) == [k / a]
    assert (a * t).free_symbols == {a, t}
    assert pickle.loads(pickle.dumps(a)) == a != n.h.net
    assert dm.errors.position(n.h, k * sp.sin(t)) == dm.sum((a - k * sp.sin(t)) ** 2) / 2


def softmax_without_its_sum(n):
    n.net.error = dm.errors.position(n.h, n.y.data("target") * sp.exp(n.y.net) / sp.exp(n.y.net))


def branch_by_equality(n):
    n.h.dynamics = sp.Piecewise((1, 2 * n.h.data("gate") == 0), (n.h.net, True))


def only_in_a_discarded_name(n):
    dm.named("rate", n.h.parameter("tau", 1.0))


def factors_of_an_unread_layer(n):
    n.net.connect("thin", n.h, n.net.layer("z", 3, bias=0.5), rank=1)


def term_without_its_source(n):
    n.u.term = n.u.w


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (softmax_without_its_sum, r"parameters reach nothing.*\['v'\]"),
        (branch_by_equality, r"inputs or data reach nothing.*\['gate'\]"),
        (only_in_a_discarded_name, r"\['tau'\]"),
        (factors_of_an_unread_layer, r"\['z.bias', 'thin.left', 'thin.right'\]"),
        (term_without_its_source, r"inputs or data reach nothing.*\['x'\]"),
    ],
)
def test_what_reaches_nothing_is_named_by_compile(n, slip, message):
    slip(n)
    with pytest.warns(dm.DynamoldWarning, match=message) as caught:
        n.net.compile("euler")
    assert [each.filename for each in caught] == [__file__]


def test_every_way_to_reach_a_result_counts(n, recwarn):
    z, other = n.net.layer("z", 3), n.net.units("other", 1)
    n.net.connect("view", n.net.inputs("shown", 1), z, trainable=False)
    n.net.parameter("spare", 1.0, trainable=False)
    n.h.start, n.h.noise = n.h.parameter("first", 0.0) + n.h.data("cue"), n.net.parameter("sigma", 0.1)
    n.net.goal = n.y.a > n.y.data("floor")
    other.dynamics, n.net.integrate = n.net.parameter("pace", 1.0), "length"
    warn_of_unused(Description(n.net))
    n.net.error = None
    n.net.goal &= n.y.a < n.y.data("target")
    warn_of_unused(Description(n.net))
    assert not recwarn.list


def test_a_piecewise_in_a_condition_may_itself_test_a_named_quantity_or_a_sum():
    net = dm.Network("nested")
    x = net.inputs("x", 3)
    tested = {"named": dm.named("square", x.a**2), "total": dm.sum(x.a), "frozen": sp.sin(dm.frozen(x.a))}
    for name, quantity in tested.items():
        inner = sp.Piecewise((1, quantity > 0.5), (-1, True))
        net.units(name, 3, bias=False).dynamics = sp.Piecewise((7, inner * x.a > 0.1), (x.a, True))
    model, values = net.compile("euler"), np.array([[-2, 0.3, 1], [-0.4, 2, 3], [-0.3, 0.05, 0.6]])
    run = model.simulate(model.init(0), dm.Trials(dt=1, samples=2, data={"x": values}))
    for name, quantity in zip(tested, (values**2, values.sum(1, keepdims=True), np.sin(values)), strict=True):
        wanted = np.where(np.where(quantity > 0.5, 1, -1) * values > 0.1, 7, values)
        np.testing.assert_array_equal(run.d[name][:, 0], wanted)
