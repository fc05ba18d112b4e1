"""Ties, shared weights, sparse masks, states on connections and means over time, each against the same in NumPy."""

import functools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from networks import finite_difference

import dynamold as dm

N, M, DT = 7, 6, 0.1
RNG = np.random.default_rng(0)
RING = (np.arange(N)[:, None] - np.arange(N)) % N - 1
DENSE, SPARSE, LINKED = RNG.random((N, N)) < 0.6, RNG.random((M, N)) < 0.4, RNG.random((N, N)) < 0.3
LINKED |= LINKED.T
TRIALS = dm.Trials(times=np.cumsum(RNG.uniform(0.05, 0.15, 9)), data={"x": RNG.normal(size=(5, 9, N))})


@functools.cache
def model():
    net = dm.Network("wired")
    net.integrate = "time"
    x, h, g = net.inputs("x", N), net.units("h", N, sp.tanh, bias=False), net.units("g", M, sp.tanh, bias=False)
    ring = net.connect("ring", h, h, tie=RING)
    net.connect("again", x, h, weights=ring)
    up = net.connect("up", h, g, mask=scipy.sparse.csr_array(SPARSE))
    down = net.connect("down", g, h, weights=up.T)
    down.term = down.w * down.pre.out + down.parameter("extra", dm.Normal()) * down.pre.a
    net.connect("mutual", h, h, mask=scipy.sparse.coo_array(LINKED), symmetric=True)
    plastic = net.connect("plastic", h, h, mask=DENSE)
    trace, tag = plastic.state("trace"), up.state("tag")
    trace.dynamics, trace.start = plastic.pre.out * plastic.post.a - trace.a, plastic.w / 2
    tag.dynamics = up.w * up.pre.a - tag.a
    plastic.term, up.term = (plastic.w + trace.a) * plastic.pre.out, up.w * up.pre.out * sp.cos(tag.a)
    centred = dm.named("centred", h.a - dm.over_time(h.a))
    covariance = dm.over_time(plastic.pre.of(centred) * plastic.post.of(centred))
    net.error = dm.sum((covariance - 0.1) ** 2) + dm.sum(centred**4) + dm.sum(tag.d**2) + dm.sum(trace.a**2)
    return net.compile("euler")


def scattered(mask, values):
    whole = np.zeros(mask.shape)
    whole[mask] = values
    return whole


def reference(p):
    ring, up, mutual = (
        np.where(RING < 0, 0, p["ring"][RING]),
        scattered(SPARSE, p["up"]),
        scattered(LINKED, p["mutual"]),
    )
    extra, w, gaps = scattered(SPARSE.T, p["extra"]), p["plastic"] * DENSE, np.diff(TRIALS.times)
    gaps, losses, traces = np.append(gaps, gaps[-1]), [], []
    for inputs in TRIALS.data["x"]:
        h, g, trace, tag, seen = np.zeros(N), np.zeros(M), w / 2, np.zeros((M, N)), []
        for x, gap in zip(inputs, gaps, strict=True):
            dh = (ring + mutual + w + trace) @ np.tanh(h) + ring @ x + up.T @ np.tanh(g) + extra @ g - h
            dg, dtag = (up * np.cos(tag)) @ np.tanh(h) - g, up * h - tag
            seen.append((h, (dtag**2).sum() + (trace**2).sum(), trace))
            trace = trace + gap * (np.outer(h, np.tanh(h)) * DENSE - trace)
            h, g, tag = h + gap * dh, g + gap * dg, tag + gap * dtag
        a, penalty, trace = map(np.array, zip(*seen, strict=True))
        weights = gaps / gaps.sum()
        centred = a - weights @ a
        covariance = np.einsum("t,ti,tj->ij", weights, centred, centred)
        losses.append(((covariance - 0.1) ** 2)[DENSE].sum() + weights @ ((centred**4).sum(axis=1) + penalty))
        traces.append(trace)
    return np.mean(losses), np.array(traces)


def test_the_parameters_have_the_shapes_of_what_is_free():
    shapes = {name: value.shape for name, value in model().init(0).items()}
    sparse = (SPARSE.sum(),)
    assert shapes == {"ring": (N - 1,), "up": sparse, "extra": sparse, "mutual": (LINKED.sum(),), "plastic": (N, N)}


def test_the_run_and_the_loss_are_those_of_numpy():
    params = model().init(0)
    loss, traces = reference(params)
    assert model().loss(params, TRIALS) == pytest.approx(loss, rel=1e-12)
    run = model().simulate(params, TRIALS)
    np.testing.assert_allclose(run.a["trace"], traces, atol=1e-13)
    assert run.d["tag"].shape == (5, 9, SPARSE.sum())
    np.testing.assert_array_equal(run.to_frame()["trace.a[2,3]"], run.a["trace"][:, :, 2, 3].ravel())


@pytest.mark.parametrize("settings", [{}, {"memory": 1e-3}, {"method": "forward"}], ids=str)
def test_the_gradient_is_that_of_numpy(settings):
    params, other = model().init(0), model().init(1)
    for name, slopes in model().loss_and_grad(params, TRIALS, **settings)[1].items():
        # Off the diagonal, the gradient of a symmetric weight counts both of its entries.
        share = np.where(np.eye(N)[LINKED], 1, 0.5) if name == "mutual" else 1
        along = finite_difference(lambda p: reference(p)[0], params, name, other[name])
        assert (share * slopes * other[name]).sum() == pytest.approx(along, rel=1e-6), name


def test_the_weights_are_as_the_network_uses_them():
    params = model().init(0)
    np.testing.assert_array_equal(model().weights(params, "again"), np.where(RING < 0, 0, params["ring"][RING]))
    np.testing.assert_array_equal(model().weights(params, "down").toarray(), scattered(SPARSE, params["up"]).T)
    assert (model().weights(params, "mutual") != model().weights(params, "mutual").T).nnz == 0


def test_a_run_goes_on_from_its_final_states_and_pulls_back_to_them():
    params, x = model().init(0), TRIALS.data["x"]
    whole = model().simulate(params, TRIALS)
    start = {name: whole.a[name][:, 4] for name in model().variables}
    rest = dm.Trials(times=TRIALS.times[4:], data={"x": x[:, 4:]}, start=start)
    run = model().simulate(params, rest)
    np.testing.assert_allclose(run.a["trace"], whole.a["trace"][:, 4:], atol=1e-14)

    cotangent = {"trace": RNG.normal(size=run.a["trace"].shape)}
    found, way = model().vjp(params, rest, cotangent), RNG.normal(size=start["trace"].shape)

    def pairing(start):
        return (model().simulate(params, rest.replace(start=start)).a["trace"] * cotangent["trace"]).sum()

    assert (found.start["trace"] * way).sum() == pytest.approx(
        finite_difference(pairing, start, "trace", way), rel=1e-6
    )
    pushed = model().sensitivities(params, rest)["trace"]["ring"]
    np.testing.assert_allclose(np.tensordot(cotangent["trace"], pushed, 4), found.params["ring"], atol=1e-12)


def test_the_derivatives_print_and_say_what_is_tied():
    text = str(model().network.derivatives())
    assert "over_time(" in text
    assert "tied values" in text
    assert "∂(dtrace[i,j]/dt)/∂trace[k,l]" in text


def test_a_fit_saves_and_resumes(tmp_path):
    whole = dm.train(model(), TRIALS, epochs=4, batch=2)
    dm.train(model(), TRIALS, epochs=2, batch=2).save(tmp_path / "fit")
    resumed = dm.train(model(), TRIALS, epochs=4, batch=2, resume=tmp_path / "fit")
    np.testing.assert_array_equal(resumed.losses, whole.losses)


def test_the_sum_has_no_averaging():
    net = dm.Network("likelihood")
    y = net.layer("y", 2)
    net.error, net.integrate = dm.sum((y.a - y.data("seen")) ** 2), "sum"
    seen, compiled = RNG.normal(size=(19, 6, 2)), net.compile("euler")
    lengths = RNG.integers(1, 7, 19)
    trials, params = dm.Trials(dt=0.3, data={"seen": seen}, lengths=lengths), {"y.bias": np.array([0.5, 1])}
    misses = (params["y.bias"] - seen)[np.arange(6) < lengths[:, None]]
    loss, gradient = compiled.loss_and_grad(params, trials)
    np.testing.assert_allclose([loss, *gradient["y.bias"]], [(misses**2).sum(), *2 * misses.sum(axis=0)])
    assert dm.train(compiled, trials, dm.SGD(0), 1, params=params, batch=4).losses[0] == pytest.approx(loss)


def test_nothing_dense_is_allocated_for_a_sparse_mask():
    size = 30_000
    sources = RNG.integers(size, size=3 * size)
    mask = scipy.sparse.coo_array((np.ones(3 * size), (np.arange(3 * size) // 3, sources)), (size, size))
    tracemalloc.start()
    net = dm.Network("large")
    h = net.units("h", size, sp.tanh)
    net.connect("w", h, h, mask=mask, sign=np.where(np.arange(size) % 5, 1, -1))
    net.error = dm.sum(h.a**2)
    compiled, trials = net.compile("euler"), dm.Trials(dt=0.5, samples=3, count=1)
    fit = dm.train(compiled, trials, dm.SGD(1e-3), 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size**2 / 4
    first = 0.5 * fit.params["h.bias"]
    expected = 0.5 * first + first + 0.5 * (compiled.weights(fit.params, "w") @ np.tanh(first))
    np.testing.assert_allclose(compiled.simulate(fit.params, trials).final["h"][0], expected, atol=1e-14)


def small():
    net = dm.Network("small")
    h, g = net.units("h", 2), net.units("g", 3)
    return net, h, g, net.connect("w", h, g, mask=[[1, 0], [1, 1], [0, 1]])


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda net, h, g, w: net.connect("c", h, h, tie=[[0, 1], [-2, 0]]), "contains -2"),
        (lambda net, h, g, w: net.connect("c", h, h, tie=[[0, 1], [9, 0]]), "contains 9"),
        (lambda net, h, g, w: net.connect("c", h, h, tie=[[0, 0.5], [1, 0]]), "contains 0.5"),
        (lambda net, h, g, w: net.connect("c", h, h, tie=[0, 1]), "weights' shape"),
        (lambda net, h, g, w: net.connect("c", h, h, tie=[[0, 0], [1, 1]], sign=[1, -1]), "different signs"),
        (lambda net, h, g, w: net.connect("c", h, h, tie=[[0, 0], [1, 1]], rank=1), "Drop rank="),
        (lambda net, h, g, w: net.connect("c", g, h, weights=w), r"Use w\.T"),
        (lambda net, h, g, w: net.connect("c", g, h, weights=w.T, init=0.0), "other options"),
        (lambda net, h, g, w: net.connect("c", g, h, weights=np.ones((2, 3))), "init="),
        (lambda net, h, g, w: net.connect("c", g, h, weights=w.T).state("s"), "transpose of the masked"),
        (lambda net, h, g, w: net.connect("c", h, h, mask=scipy.sparse.eye_array(2) / 2), "matrix of weights"),
        (lambda net, h, g, w: net.connect("c", h, h, mask=scipy.sparse.eye_array(3)), r"needs shape \(2, 2\)"),
        (lambda net, h, g, w: net.connect("c", w.state("s"), h), "not a group"),
        (lambda net, h, g, w: w.state("s").data("x"), "data belongs to units"),
        (lambda net, h, g, w: setattr(w.state("s"), "dynamics", h.a), "c.pre.of"),
        (lambda net, h, g, w: setattr(h, "dynamics", dm.over_time(h.a)), "only the error"),
        (lambda net, h, g, w: setattr(net, "goal", dm.over_time(h.a) > 0), "only the error"),
        (lambda net, h, g, w: setattr(net, "error", dm.sum(dm.grad(dm.sum(dm.over_time(h.a)), h))), "dm.grad inside"),
    ],
)
def test_what_has_no_meaning_is_refused(declare, message):
    with pytest.raises(dm.DeclarationError, match=message):
        declare(*small())


def test_a_mean_over_time_needs_the_whole_trial():
    with pytest.raises(dm.DataError, match="over_time needs the whole trial"):
        dm.train(model(), TRIALS, window=2)
    with pytest.raises(dm.DataError, match="over_time is known only once"):
        model().simulate(model().init(0), TRIALS.replace(end=dm.End(error=1)))
