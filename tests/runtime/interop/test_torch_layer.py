"""dm.as_torch against the same network written in PyTorch."""

import copy
import io

import numpy as np
import pytest
from layered import DT, MASK, SAMPLES, SIGNS, TRIALS, any_loss, by_hand, driven, layered, normal, of_subjects, wired

import dynamold as dm

torch = pytest.importorskip("torch", reason="PyTorch is not installed: run `make test-torch`")


def module(dtype="float64", seed=0):
    return dm.as_torch(layered(dtype), layered(dtype).init(seed))


def leaf(array, dtype=torch.float64):
    return torch.tensor(array, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("batch", [1, TRIALS, SAMPLES])
@pytest.mark.parametrize("computed, held", [("float64", "float64"), ("float32", "float32"), ("float64", "float32")])
def test_an_encoder_and_a_loss_get_the_gradients_of_plain_torch(computed, held, batch):
    dtype = getattr(torch, held)
    m = module(computed).to(dtype)
    own = {name.replace("type_", "type"): tensor for name, tensor in m.named_parameters()}
    raw, encoder, start = (leaf(normal(*shape), dtype) for shape in ((batch, SAMPLES, 4), (4, 2), (batch, 3)))

    def slopes(run):
        found = run(torch.tanh(raw @ encoder))
        return dict(found), torch.autograd.grad(any_loss(torch, found), [encoder, start, *own.values()])

    ours = slopes(lambda x: m(driven(), data={"x": x}, start={"h": start}, noise=False))
    tolerance = 1e-11 if held == "float64" else 1e-4
    torch.testing.assert_close(ours, slopes(lambda x: by_hand(torch, own, x, start)), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("ending", [{}, {"lengths": [6, 2, 4]}, {"end": dm.End(time=2.5 * DT)}])
def test_gradcheck_with_noise(ending):
    m, trials = module(), driven(**ending)
    own = dict(m.named_parameters())

    def run(x, start, *tensors):
        arguments = (trials, {"x": x.expand(TRIALS, -1, -1)}, {"h": start})
        return tuple(torch.func.functional_call(m, dict(zip(own, tensors, strict=True)), arguments).values())

    assert torch.autograd.gradcheck(run, (leaf(normal(1, SAMPLES, 2)), leaf(normal(1, 3)), *own.values()))


def test_ties_sparse_masks_rows_and_states_on_connections():
    params, trials = wired().init(0, of_subjects("ann", "bo", "ann")), of_subjects("bo", "bo", "ann")[[2, 0]]
    m, file = dm.as_torch(wired(), wired().init(1, of_subjects("bo", "ann", "ann"))), io.BytesIO()
    torch.save(dm.as_torch(wired(), params).state_dict(), file)
    m.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    m.project()
    want = wired().simulate(params, trials).a
    np.testing.assert_equal({name: a.detach().numpy() for name, a in m(trials).items()}, dict(want))
    np.testing.assert_equal(wired().simulate(m.params, trials).a, want)
    own = dict(m.named_parameters())

    def run(start, *tensors):
        arguments = (trials, None, {"trace": start})
        return tuple(torch.func.functional_call(m, dict(zip(own, tensors, strict=True)), arguments).values())

    assert torch.autograd.gradcheck(run, (leaf(normal(2, 3, 2)), *own.values()))


def test_fresh_noise_follows_the_generator_and_reaches_the_backward_pass():
    m = module()
    np.testing.assert_array_equal(
        m(driven(), seed=3)["h"].detach(), m.model.simulate(m.params, driven(), seed=3).a["h"]
    )

    def run(start):
        torch.manual_seed(1)
        return m(driven(), start={"h": start}, seed=None)["h"]

    with torch.random.fork_rng():
        assert not torch.allclose(m(driven(), seed=None)["h"], m(driven(), seed=None)["h"])
        assert torch.autograd.gradcheck(run, (leaf(normal(1, 3)),))


def test_names_and_saving():
    m, other = module(), module(seed=1)
    assert {name for name, _ in m.named_parameters()} == {"u", "w", "v.left", "v.right", "h.bias", "type_.bias", "tau"}
    assert [name for name, _ in m.named_buffers()] == ["training_"]
    np.testing.assert_equal(m.params, m.model.init(0))
    file = io.BytesIO()
    torch.save(m.eval().state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    for twin in (other, copy.deepcopy(m)):
        assert torch.equal(twin(driven())["type"], m(driven())["type"])


def test_training_keeps_every_constraint():
    params = layered().init(0)
    m, trials, losses = dm.as_torch(layered(), params), driven(), []
    optimizer = torch.optim.AdamW(m.parameters(), 0.1)
    for _ in range(60):
        optimizer.zero_grad()
        losses.append(((m(trials)["h"] - 2) ** 2).mean())
        losses[-1].backward()
        optimizer.step()
        m.project()
    found = m.params
    assert losses[-1] < losses[0] / 2
    assert (found["u"] * SIGNS).min() == 0 and found["tau"].min() == 0.5 and found["training"] == 1
    assert torch.equal(m.w, m.w.T) and not found["w"][MASK == 0].any()
    np.testing.assert_array_equal(m(trials)["h"].detach(), m.model.simulate(found, trials, seed=0).a["h"])
    np.testing.assert_equal(params, layered().init(0))


def test_leaving_the_bounds_is_reported_at_the_users_line():
    m = module()
    m.tau.data[0] = 3
    with pytest.warns(dm.DynamoldWarning, match="'tau' has left its bounds") as caught:
        m(driven())
    assert caught[0].filename == __file__


def test_torch_func_grad():
    m, start = module(), leaf(normal(1, 3))

    def loss(start):
        return m(driven(), start={"h": start})["h"].square().sum()

    torch.testing.assert_close(torch.func.grad(loss)(start), *torch.autograd.grad(loss(start), start))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_other_derivatives_are_refused():
    m, start = module(), leaf(normal(1, 3))

    def loss(start):
        return m(driven(), start={"h": start})["h"].sum()  # its cotangents are constant

    (slope,) = torch.autograd.grad(loss(start), start, create_graph=True)
    with pytest.raises(dm.DynamoldError, match="second derivative"):
        (slope.square().sum() + start.sum()).backward()
    with pytest.raises(dm.DynamoldError, match="second derivative"):
        torch.autograd.functional.hessian(loss, start)
    with pytest.raises(dm.DynamoldError, match="forward mode"):
        torch.func.jvp(loss, (start,), (start,))


def test_dtypes_and_devices():
    for dtype in (torch.float32, torch.bfloat16):
        x = leaf(normal(TRIALS, 2), dtype)
        h = module()(driven(), {"x": x})["h"]
        h.sum().backward()
        assert (h.dtype, x.grad.dtype) == (dtype, dtype)
    with pytest.raises(dm.DataError, match="computes in float32"):
        module("float32").double()(driven())
    with pytest.raises(dm.DataError, match=r"data\['x'\] is on the device meta"):
        module()(driven(), {"x": torch.zeros(1, 2, device="meta")})
    with pytest.raises(dm.DataError, match="real numbers"):
        module()(driven(), {"x": torch.zeros(1, 2, dtype=torch.complex64)})


def test_a_float64_model_between_float32_layers_under_the_compiler():
    cell, before, after = module(), torch.nn.Linear(4, 2), torch.nn.Linear(3, 1)

    def total(raw):
        return after(cell(driven(), {"x": before(raw)})["h"]).square().sum()

    raw = leaf(normal(TRIALS, SAMPLES, 4), torch.float32)
    plain, compiled = (torch.autograd.grad(f(raw), raw)[0] for f in (total, torch.compile(total, backend="aot_eager")))
    torch.testing.assert_close(compiled, plain)


def test_data_reaches_the_start_of_a_trial_that_is_not_equilibrated_beside_one_that_is():
    net = dm.Network("follower")
    u, x = net.inputs("u", 1), net.state("x")
    x.dynamics, x.start = u - x, 3 * u
    model, given = net.compile(), torch.tensor([[2.0], [7.0]], dtype=torch.float64, requires_grad=True)
    trials = dm.Trials(times=[0, 1], data={"u": given.detach().numpy()}, equilibrate={"u": [[np.nan], [5]]})
    ends = dm.as_torch(model, {})(trials, data={"u": given})["x"][:, 1, 0]
    ends.sum().backward()
    np.testing.assert_allclose(ends.detach(), [2 + 4 / np.e, 7 - 2 / np.e], rtol=1e-5)
    for slopes in (given.grad, model.vjp({}, trials, {"x": np.tile([[0.0], [1.0]], (2, 1, 1))}).data["u"]):
        np.testing.assert_allclose(slopes, [[1 + 2 / np.e], [1 - 1 / np.e]], rtol=1e-5)


def test_our_errors_come_through():
    m = module()
    with pytest.raises(dm.DataError, match="cotangent of 'h' is nan"):
        (m(driven())["h"] * np.nan).sum().backward()
    m.training_.fill_(-1e200)
    with pytest.raises(dm.DivergenceError):
        m(driven())
    with pytest.raises(dm.DataError, match="params lacks"):
        dm.as_torch(layered(), {})
