"""Parameters with a row for each subject or trial, and training only some parameters."""

import functools
import pickle

import numpy as np
import pytest
from networks import assert_same_bits

import dynamold as dm
from dynamold.runtime.build import cache
from dynamold.runtime.execution import planning

COUNT, SAMPLES = 21, 6
WHO = [("ann", "bo", "cy")[n] for n in np.random.default_rng(0).integers(3, size=COUNT)]
TRIALS = dm.Trials(dt=1, samples=SAMPLES, by={"subject": WHO})


@functools.cache
def model(by_trial=True):
    """a(k) = first + k · gain · drive · dose."""
    net = dm.Network("rows")
    h = net.units("h", 2, bias=False)
    drive = h.parameter("drive", dm.Normal(), by="subject", bounds=(-9, 9))
    dose = net.parameter("dose", 2.0, trainable=False, by="subject")
    h.dynamics = dm.named("rate", net.parameter("gain", 0.7) * drive * dose)
    h.start = h.parameter("first", dm.Normal(), by="trial") if by_trial else 0
    net.error = dm.sum(h.a**2)
    return net.compile("euler")


def closed_form(params):
    rows = np.array([list(dict.fromkeys(WHO)).index(name) for name in WHO])
    k = np.arange(SAMPLES)[:, None]
    a = params["first"][:, None] + k * params["gain"] * 2 * params["drive"][rows][:, None]
    slopes = 2 * a / (COUNT * SAMPLES)
    drive = np.zeros((3, 2))
    np.add.at(drive, rows, (slopes * k * 2 * params["gain"]).sum(axis=1))
    gain = (slopes * k * 2 * params["drive"][rows][:, None]).sum()
    return a, {"drive": drive, "gain": gain, "first": slopes.sum(axis=1)}


@pytest.mark.parametrize("layout", ["ACROSS_TRIALS", "ACROSS_SEEDS", "ACROSS_UNITS"])
@pytest.mark.parametrize("method", ["adjoint", "forward"])
def test_each_trial_reads_and_moves_its_own_row(layout, method, monkeypatch):
    monkeypatch.setattr(planning.Planner, "layout", lambda *_: layout)
    params = model().init(0, TRIALS)
    a, expected = closed_form(params)
    np.testing.assert_allclose(model().simulate(params, TRIALS).a["h"], a)
    gradient = model().loss_and_grad(params, TRIALS, method)[1]
    assert gradient.keys() == expected.keys()
    for name, slopes in gradient.items():
        np.testing.assert_allclose(slopes, expected[name], err_msg=name)


def test_sensitivities_are_zero_outside_a_trials_row():
    found = model().sensitivities(model().init(0, TRIALS), TRIALS)["h"]["first"]
    np.testing.assert_array_equal(found[:, 3], np.einsum("tr,uv->turv", np.eye(COUNT), np.eye(2)))


def test_a_trial_keeps_its_row_in_a_part_and_a_copy():
    params, chosen = model().init(0, TRIALS), [17, 2, 9]
    part = pickle.loads(pickle.dumps(TRIALS[chosen].replace(dt=1.0)))[1:]
    np.testing.assert_allclose(model().simulate(params, part).a["h"], closed_form(params)[0][chosen[1:]])
    assert list(part.by["subject"]) == [WHO[2], WHO[9]]


def test_seeds_that_share_lanes_and_minibatches_keep_their_bits():
    many = dm.train_many(model(), TRIALS, epochs=3, seeds=range(5), batch=2)
    assert_same_bits(many[3].params, dm.train(model(), TRIALS, epochs=3, seed=3, batch=2).params)


def test_other_trials_are_matched_by_label(tmp_path):
    dm.train(model(False), TRIALS, dm.Adam(0.01), epochs=2, check_step=False).save(tmp_path / "fit")
    fit, order = dm.load(tmp_path / "fit"), tuple(dict.fromkeys(WHO))
    assert fit.labels == {"subject": order}
    others = dm.Trials(dt=1, samples=2, by={"subject": [order[2], order[0]]})
    for params in (
        fit.params,
        {name: 1 * value for name, value in fit.params.items()},
        pickle.loads(pickle.dumps(fit)).params,
    ):
        final = model(False).simulate(params, others).final["h"]
        np.testing.assert_allclose(final, 2 * fit.params["gain"] * fit.params["drive"][[2, 0]])


@pytest.mark.parametrize("method", ["adjoint", "forward"])
def test_the_starts_of_new_trials_are_inferred_with_no_new_build(method, monkeypatch, tmp_path):
    fit = dm.train(model(), TRIALS, dm.Adam(0.01), epochs=2, method=method)
    monkeypatch.setattr(cache, "_build", None)
    new = dm.Trials(dt=1, samples=SAMPLES, by={"subject": ["cy"] * 4})
    params = fit.params | {"first": model().init(1, new)["first"]}
    settings = {"params": params, "only": ["first"], "method": method}
    inferred = dm.train(model(), new, dm.SGD(1.0), 60, checkpoint=tmp_path / "fit", **settings)
    assert_same_bits(inferred.params | {"first": 0}, fit.params | {"first": 0})
    rate = 2 * fit.params["gain"] * fit.params["drive"][fit.labels["subject"].index("cy")]
    np.testing.assert_allclose(inferred.params["first"], np.tile(-2.5 * rate, (4, 1)), atol=1e-9)
    assert dm.train(model(), new, epochs=61, resume=tmp_path / "fit", **settings).epochs == 61


def test_fixed_is_the_complement_of_only():
    fixed = dm.train(model(), TRIALS, dm.Adam(0.01), epochs=3, fixed="gain")
    assert_same_bits(fixed.params, dm.train(model(), TRIALS, dm.Adam(0.01), epochs=3, only=("first", "drive")).params)
    assert fixed.params["gain"] == 0.7


def run(trials, params=None):
    return model(False).simulate(model(False).init(0, TRIALS) if params is None else params, trials)


def by_subject(*who):
    return dm.Trials(dt=1, samples=2, by={"subject": who})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model().init(0), r"model.init\(seed, trials\)"),
        (lambda: run(dm.Trials(dt=1, samples=2)), "Give each trial's row"),
        (lambda: run(by_subject("ann", "dee")), "subject 'dee' has no row"),
        (lambda: run(by_subject(0, 3)), "subject 3 has no row"),
        (lambda: run(by_subject(1), model(False).init(0, by_subject("1", "2"))), "could mean row 1"),
        (lambda: TRIALS.replace(by={"subject": {"ann", "bo"}}), "no order"),
        (lambda: model().select(model().init(0, TRIALS), subject="dee"), "Use one of .*'ann'"),
        (lambda: model().select(model().init(0, TRIALS), trial=21), "from 0 to 20"),
        (lambda: model().select(model().init(0, TRIALS), trial="first"), "no labels"),
        (lambda: model().select(model().init(0, TRIALS), person=0), "No parameter has by='person'"),
        (lambda: by_subject(0, -1), "row number from 0"),
        (lambda: by_subject(0, "ann"), "by"),
        (lambda: TRIALS.replace(by={"subject": [0, 1]}), "21 trials"),
        (lambda: model().loss(model().init(0, TRIALS), by_subject("ann", "bo")), "21 rows by 'trial'.*need 2"),
        (lambda: dm.train(model(), TRIALS, dm.Adam(0.01), validation=TRIALS), "validation= have no rows"),
        (lambda: dm.train(model(), TRIALS, dm.Adam(0.01), only=["frist"]), "Did you mean 'first'"),
        (lambda: dm.train(model(), TRIALS, dm.Adam(0.01), only=["dose"]), "trainable=False"),
        (lambda: dm.train(model(), TRIALS, dm.Adam(0.01), only=[]), "nothing to train"),
        (lambda: dm.train(model(), TRIALS, dm.Adam(0.01), only=["gain"], fixed=["first"]), "both"),
    ],
)
def test_bad_rows_and_names_are_refused(call, message):
    with pytest.raises(dm.DataError, match=message):
        call()


def test_rows_without_labels_are_never_matched_by_order():
    ordered, other = by_subject("ann", "bo"), by_subject("bo", "ann")
    plain = {name: np.array(value) for name, value in model(False).init(0, ordered).items()}
    plain["drive"] = [[1, 2], [3, 4]]
    for call in (
        lambda: run(other, plain),
        lambda: dm.train(model(False), other, dm.Adam(0.01), params=plain),
        lambda: dm.train_many(model(False), other, dm.Adam(0.01), params=[model(False).init(0, other), plain]),
    ):
        with pytest.raises(dm.DataError, match=r"labels.*model.init\(0, trials\) \| params"):
            call()
    named = model(False).init(0, ordered) | {"gain": 0.5} | plain | {"gain": 0.5}
    np.testing.assert_array_equal(run(other, pickle.loads(pickle.dumps(named))).final["h"], [[3, 4], [1, 2]])
    np.testing.assert_array_equal(run(ordered, model(False).init(0, other) | named).final["h"], [[1, 2], [3, 4]])
    np.testing.assert_array_equal(run(by_subject(1, 0), plain | {"gain": 0.5}).final["h"], [[3, 4], [1, 2]])


def test_a_sweep_gives_one_value_to_every_labelled_row():
    given = {"drive": 1.0, "dose": 3.0}
    fit = dm.sweep(model(False), TRIALS, dm.Adam(0.01), epochs=1, params=given).fit(0)
    assert fit.labels == {"subject": tuple(dict.fromkeys(WHO))}


def test_rows_that_were_saved_without_labels_take_those_of_the_saved_trials(tmp_path):
    fit = dm.train(model(False), TRIALS, dm.Adam(0.01), epochs=1, check_step=False)
    fit.params.update({name: np.array(value) for name, value in fit.params.items()})
    fit.save(tmp_path / "fit")
    assert dm.load(tmp_path / "fit").labels == {"subject": tuple(dict.fromkeys(WHO))}


def test_labelled_parameters_are_a_tree_for_jax():
    jax = pytest.importorskip("jax")
    trials = by_subject("ann", "bo")
    params = model(False).init(0, trials)
    layer = dm.as_jax(model(False), labels=params)
    slopes = jax.grad(lambda given: layer(given, trials[[1]])["h"].sum())(params)
    np.testing.assert_allclose(slopes["drive"], [[0, 0], [1.4, 1.4]], rtol=1e-6)
    assert jax.tree.structure(layer.project(params)) == jax.tree.structure(slopes)
    with pytest.raises(dm.DataError, match="labels=params"):
        dm.as_jax(model(False))(slopes, trials)


def test_rows_by_trial_need_trials_that_stay():
    with pytest.raises(dm.DataError, match="new in every epoch"):
        dm.train(model(), lambda rng: TRIALS, epochs=1)


def test_identifiers_taken_for_row_numbers_are_pointed_out():
    with pytest.warns(dm.DynamoldWarning, match="206 rows"):
        dm.train(model(), dm.Trials(dt=1, samples=SAMPLES, by={"subject": [101, 205]}), dm.Adam(0.01), epochs=0)
