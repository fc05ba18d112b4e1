"""model.objective against a closed form, and the prepared calls beneath it."""

import ctypes
import functools
import gc
import multiprocessing
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import dynamold as dm

TIMES = np.linspace(0, 1, 6)
SEEN = 2 / (1 + 3 * TIMES)


@functools.cache
def model():
    """x = first / (1 − rate · first · t), which blows up if the rate is large."""
    net = dm.Network("pairs")
    rate = net.parameter("rate", -1.0, bounds=(-5, 5), scale="linear")
    x = net.state("x", start=net.parameter("first", 1.0, bounds=(0.1, 10), scale="log"))
    x.dynamics = rate * x**2
    net.error, net.integrate = dm.sum((x.a - net.inputs("seen", 1).a) ** 2), "sum"
    return net.compile(rtol=1e-9)


def trials(count=1):
    return dm.Trials(times=TIMES, data={"seen": SEEN[None, :, None]}, count=count)


def exact(x):
    return ((1 / (np.exp(-x[1]) - x[0] * TIMES) - SEEN) ** 2).sum()


def test_the_loss_and_its_gradient_are_in_the_order_and_on_the_scales_declared():
    f, x = model().objective(trials()), np.array([-0.7, 0.4])
    assert f.names == ["rate", "first"]
    assert_allclose(f.x0, [-1, 0])
    assert_allclose(f.bounds, [[-5, 5], np.log([0.1, 10])])
    assert f.params(x) == pytest.approx({"rate": -0.7, "first": np.exp(0.4)})
    assert_allclose(f.vector(f.params(x)), x)
    assert f.params(f.bounds[:, 1])["first"] <= 10
    loss, slopes = f.value_and_grad(x)
    assert_allclose([loss, f(list(x))], exact(x), rtol=1e-7)
    assert_allclose(slopes, [exact(x + 1e-20j * way).imag * 1e20 for way in np.eye(2)], rtol=1e-6)


def test_scipy_minimises_it():
    f = model().objective(trials())
    found = minimize(f.value_and_grad, f.x0, jac=True, bounds=f.bounds)
    assert f.params(found.x) == pytest.approx({"rate": -1.5, "first": 2}, rel=1e-4)


def test_only_and_fixed_hold_the_others_at_their_values():
    for choice in ({"only": ["first"]}, {"fixed": ["rate"]}):
        f = model().objective(trials(), {"rate": -0.3, "first": 3.0}, **choice)
        assert f.names == ["first"] and f([0.2]) == pytest.approx(exact([-0.3, 0.2]))


def test_each_row_has_its_own_result_and_a_failure_is_infinite():
    f = model().objective(trials(3))
    rows = np.random.default_rng(0).uniform(-1, 0, (21, 2))
    rows[[2, 9, 20]] = [4, 1], [np.nan, 0], [0, 1e4]
    losses, slopes = f.value_and_grad(rows)
    assert_array_equal(np.flatnonzero(losses == np.inf), [2, 9, 20])
    assert np.isnan(slopes[2]).all()
    assert_array_equal(f(rows), losses)
    assert_array_equal(slopes, [f.value_and_grad(row)[1] for row in rows])


@pytest.mark.parametrize("x", [1.0, [1.0], np.zeros((2, 3)), np.zeros((0, 2)), np.zeros((1, 1, 2)), "ab", None])
def test_a_wrong_vector_is_refused(x):
    with pytest.raises(dm.DataError, match="x "):
        model().objective(trials())(x)


def test_threads_and_pickles_give_the_same_numbers():
    f, rows = model().objective(trials()), np.random.default_rng(1).uniform(-1, 0, (400, 2))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(f, rows)), pickle.loads(pickle.dumps(f))(rows))


def test_the_entry_for_c():
    entry, arrays = model().objective(trials()).c_entry(), (np.array([-0.7, 0.4]), np.zeros(1), np.zeros(2))
    function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(entry.function)
    assert function(entry.context, (ctypes.c_void_p * 3)(*(x.ctypes.data for x in arrays))) == 0
    assert_array_equal(np.r_[arrays[1:]], np.r_[model().objective(trials()).value_and_grad(arrays[0])])


def test_a_prepared_call_does_not_keep_its_trials():
    own = trials()
    model().loss_and_grad(model().init(), own)
    watched = weakref.ref(own)
    del own
    gc.collect()
    assert watched() is None


def shared_loss():
    return model().loss(model().init(), trials(5000), threads=2)


@pytest.mark.skipif(sys.platform != "linux", reason="It counts threads, and forks")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_helper_threads_serve_again_and_a_fork_starts_its_own():
    first, threads = shared_loss(), {thread.id for thread in psutil.Process().threads()}
    assert [shared_loss() for _ in range(20)] == [first] * 20
    assert len({thread.id for thread in psutil.Process().threads()} - threads) <= 1
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(shared_loss).get(60) == first
