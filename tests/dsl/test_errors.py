"""Each measure against a NumPy formula and finite differences. One kernel holds them all, behind switches."""

import numpy as np
import pytest
import sympy as sp

import dynamold as dm

errors = dm.errors
PATTERNS = np.array([[2.0, -1.0, 0.5], [-1.5, 1.0, 2.0]])
STRENGTHS = np.array([0.75, 0.25])
CONSTANTS = {"speed": 0.7, "power": 0.5, "sharpness": 3.0, "margin": 0.2, "tau": 0.6}


def measures(y, speed, power, sharpness, margin, tau):
    target = y.data("target")
    return {
        "position": errors.position(y, target),
        "position_of_outputs": errors.position(y, target, output=True),
        "velocity": errors.velocity(y, target),
        "direction": errors.direction(y, target, margin),
        "nodes_toward_targets": errors.nodes_toward_targets(y, target, speed, power),
        "system_toward_target": errors.system_toward_target(y, target, speed, power, sharpness),
        "subsistence": errors.subsistence(y),
        "gradient_descent": errors.gradient_descent(y, dm.sum(y.a**2) ** 2 / 4, speed),
        "descent_with_gaps": errors.gradient_descent(y, errors.position(y, target)),
        "memory_energy": errors.memory_energy(y, PATTERNS, [3, 1]),
        "thesis_memory": errors.thesis_memory(y, PATTERNS, [3, 1], speed),
        "soft_start": errors.soft_start(errors.position(y, target), tau),
        "hybrid": errors.hybrid(errors.position(y, target), errors.velocity(y, target)),
        "hints": errors.hints(y, target, speed),
    }


def logistic(x):
    return 1 / (1 + np.exp(-x))


def half_squares(x):
    return np.nansum(x**2, axis=-1) / 2


def formulas(t, a, d, free_d, target, clamped, speed, power, sharpness, margin, tau):
    z = a - target
    need, toward = speed * abs(z) ** power, np.where(z <= 0, d, -d)
    blend = (toward - need) ** 3 / need**2 + 2 * (toward - need) ** 2 / need
    shortfall = np.where(toward < 0, need - toward, np.where(toward > need, 0, blend))
    x = speed * np.nansum(z**2, axis=-1) ** power + np.nansum(z * d, axis=-1)
    offsets = a[..., None, :] - PATTERNS
    wells = half_squares(offsets)
    return {
        "position": half_squares(z),
        "position_of_outputs": half_squares(logistic(a) - target),
        "velocity": half_squares(d - target),
        "direction": half_squares(np.maximum(0, margin - np.sign(target) * d) * (target != 0)),
        "nodes_toward_targets": 2 * half_squares(shortfall),
        "system_toward_target": x * logistic(sharpness * x) * ~np.isnan(target).all(axis=-1),
        "subsistence": half_squares(free_d * clamped),
        "gradient_descent": half_squares(d + speed * (a**2).sum(axis=-1, keepdims=True) * a),
        "descent_with_gaps": half_squares(d + np.nan_to_num(z)),
        "memory_energy": (wells**STRENGTHS).prod(axis=-1),
        "thesis_memory": half_squares(d + speed * ((STRENGTHS / wells)[..., None] * offsets).sum(axis=-2)),
        "soft_start": half_squares(z) * (1 - np.exp(-t / tau)),
        "hybrid": (half_squares(z) + half_squares(d - target)) / 2,
        "hints": speed * half_squares(logistic(a) - target),
    }


def three_units():
    net = dm.Network("measures")
    y = net.units("y", 3)
    net.connect("w", y, y)
    return net, y


NAMES = list(measures(three_units()[1], **CONSTANTS))
rng = np.random.default_rng(0)
TARGET = rng.normal(size=(4, 6, 3))
TARGET[0, 2], TARGET[1, :, 1], TARGET[2, 3, 0] = np.nan, np.nan, 0
CLAMP = np.full((4, 6, 3), np.nan)
CLAMP[3, :4, 2], CLAMP[2, :, 1] = 0.8, -0.4
TRIALS = dm.Trials(
    dt=0.25, samples=6, data={"target": TARGET}, start={"y": rng.normal(size=(4, 3))}, clamp={"y": CLAMP}
)


@pytest.fixture(scope="module")
def model():
    net, y = three_units()
    constants = {name: net.parameter(name, value, trainable=False) for name, value in CONSTANTS.items()}
    net.error = sum(
        net.parameter(f"use_{name}", 0, trainable=False) * error for name, error in measures(y, **constants).items()
    )
    return net.compile("euler")


def switched_on(model, name, **constants):
    return model.init(1) | {f"use_{name}": np.array(1.0)} | {key: np.array(v) for key, v in constants.items()}


CASES = [
    *((name, {}) for name in NAMES),
    *(("system_toward_target", {"power": power}) for power in (0.0, 1.0)),
    ("nodes_toward_targets", {"power": 1.005}),
    ("direction", {"margin": 0.0}),
]


@pytest.mark.parametrize(("name", "constants"), CASES)
def test_the_value_is_the_formula(model, name, constants):
    params = switched_on(model, name, **constants)
    run = model.simulate(params, TRIALS)
    a = run.a["y"]
    free_d = logistic(a) @ params["w"].T + params["y.bias"] - a
    with np.errstate(invalid="ignore"):
        each = formulas(np.arange(6) / 4, a, run.d["y"], free_d, TARGET, ~np.isnan(CLAMP), **CONSTANTS | constants)
    assert each[name].mean() > 1e-3
    assert model.loss(params, TRIALS) == pytest.approx(each[name].mean(), rel=1e-11)


@pytest.mark.parametrize(("name", "constants"), CASES)
def test_the_gradient_agrees_with_finite_differences(model, name, constants):
    params, step = switched_on(model, name, **constants), 1e-6
    _, gradient = model.loss_and_grad(params, TRIALS)
    for key in ("w", "y.bias"):
        nudges = step * np.eye(params[key].size).reshape(-1, *params[key].shape)
        losses = [[model.loss(params | {key: params[key] + way * n}, TRIALS) for n in nudges] for way in (1, -1)]
        np.testing.assert_allclose(gradient[key].ravel(), np.subtract(*losses) / (2 * step), rtol=1e-6, atol=1e-8)


def test_the_root_of_the_distance_has_a_finite_gradient_on_the_target(model):
    on_target = dm.Trials(dt=0.25, samples=6, data={"target": np.ones((4, 3))}, start={"y": np.ones((4, 3))})
    loss, gradient = model.loss_and_grad(switched_on(model, "system_toward_target"), on_target)
    assert np.isfinite(loss) and np.isfinite(gradient["w"]).all()


def test_the_targets_are_not_needed_to_simulate(model):
    run = model.simulate(switched_on(model, "hints"), dm.Trials(dt=0.25, samples=6, start={"y": np.ones((4, 3))}))
    assert run.a["y"].shape == (4, 6, 3)


def test_subsistence_follows_the_group_s_own_dynamics():
    _, y = three_units()
    y.dynamics = (y.net - y.a**3) / 2
    assert errors.subsistence(y) == dm.sum(y.clamped * ((y.net - y.a**3) / 2) ** 2) / 2


def test_patterns_take_names_that_are_free(model):
    _, y = three_units()
    y.parameter("y_pattern0", 0)
    error = errors.memory_energy(y, PATTERNS) + errors.memory_energy(y, PATTERNS)
    assert {s.name for s in error.free_symbols} == {"y.a", *(f"y_pattern{n}" for n in (1, 2, 3, 4))}
    np.testing.assert_array_equal(model.init(0)["y_pattern1"], PATTERNS[1])


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda net, y: errors.position(y.a, 0), "Pass a group"),
        (lambda net, y: errors.position(y, [1, 2, 3]), "g.parameter.*g.data"),
        (lambda net, y: errors.position(y, 0, output="yes"), "True or False"),
        (lambda net, y: errors.direction(net.layer("out", 1), 1), "units with state"),
        (lambda net, y: errors.subsistence(net.inputs("x", 1)), "units with state"),
        (lambda net, y: errors.nodes_toward_targets(y, 0, speed=-1), "speed is -1"),
        (lambda net, y: errors.system_toward_target(y, 0, sharpness=0), "sharpness is 0"),
        (lambda net, y: errors.soft_start(errors.position(y, 0), sp.Integer(0)), "tau is 0"),
        (lambda net, y: errors.hints(y, 0, weight=float("nan")), "weight is nan"),
        (lambda net, y: errors.hybrid(), "no errors"),
        (lambda net, y: errors.hybrid([y.a, y.a]), "not a number or a SymPy expression"),
        (lambda net, y: setattr(net, "error", errors.gradient_descent(y, y.a**2)), "must be one number"),
        (lambda net, y: errors.thesis_memory(y, PATTERNS.T), r"\(patterns, 3\)"),
        (lambda net, y: errors.thesis_memory(y, []), "number of patterns is 0"),
        (lambda net, y: errors.thesis_memory(y, np.ones((1000, 3))), "number of patterns is 1000"),
        (lambda net, y: errors.memory_energy(y, PATTERNS * np.nan), "finite"),
        (lambda net, y: errors.memory_energy(y, PATTERNS, [1]), "list of 2"),
        (lambda net, y: errors.memory_energy(y, PATTERNS, [1, -1]), "strength is -1"),
    ],
)
def test_bad_arguments_are_refused(declare, message):
    with pytest.raises(dm.DeclarationError, match=message):
        declare(*three_units())
