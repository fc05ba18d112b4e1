import copy
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import dynamold as dm

NAN = np.nan


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "times= or dt="),
        ({"dt": 1, "times": [0, 1]}, "not both"),
        ({"dt": 1}, "samples="),
        ({"dt": 0, "samples": 2}, "dt is 0"),
        ({"dt": 1, "samples": 10**15}, "samples"),
        ({"times": [0, 1, 0.5]}, "sample 2 of trial 0 is at 0.5, after 1.0"),
        ({"times": [0, 1], "t0": 0.5}, "t0 is 0.5 in trial 0"),
        ({"times": [[0, 1], [2, 1]]}, "sample 1 of trial 1"),
        ({"times": [0, NAN]}, "is at nan"),
        ({"times": [0, 1], "data": {"x": np.zeros((4, 3, 1))}}, r"\(2,\).*\(4, 3, 1\)"),
        ({"times": [0, 1], "data": {"x": np.zeros((4, 1))}, "start": {"h": np.zeros((3, 1))}}, r"\(3, 1\).*\(4, 1\)"),
        ({"times": [0, 1], "data": {"x": [1, 2, 3]}}, r"3 by the data 'x' of shape \(3,\)"),
        ({"times": [0, 1], "data": {"x": np.zeros((1, 2, 1, 1))}}, r"\(trials, samples, units\)"),
        ({"times": [0, 1], "start": {"h": [1, 2]}}, r"array\[None\].*array\[:, None\]"),
        ({"dt": 1, "data": {"x": np.zeros((9, 2))}}, r"samples=.*array\[None\]"),
        ({"times": [0, 1], "data": {"x": [[1, 2], [3]]}}, "equally long"),
        ({"times": [0, 1], "data": {"x": [["1"]]}}, "real numbers"),
        ({"times": [0, 1], "data": {"x": [[1j]]}}, "real numbers"),
        ({"times": [0, 1], "data": {"x": [[np.inf]]}}, "'x' is inf"),
        ({"times": [0, 1], "data": [[1]]}, "dict"),
        ({"times": [0, 1], "start": {"h": [[0, NAN]]}}, "'h' is nan.*unit 1"),
        ({"times": [0, 1], "lengths": [1, 3]}, "from 1 to 2"),
        ({"times": [0, 1], "labels": ["a", "b"]}, "labels"),
        ({"times": [0, 1], "end": "settled"}, "dm.End"),
        ({"times": [0, 1], "step_distance": 1, "data": {"x": [[[0], [1]]]}}, "'x' cannot vary"),
    ],
)
def test_bad_trials_are_refused(arguments, message):
    with pytest.raises(dm.DataError, match=message):
        dm.Trials(**arguments)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": {"X": np.zeros((4, 2))}}, "lack the data 'target'"),
        ({"data": {"target": np.zeros((4, 1))}}, "lack the data 'x'"),
        ({"data": {"x": np.zeros((4, 40)), "target": np.zeros((4, 1))}}, r"\(4, 40\).*\(4, 2\)"),
        ({"start": {"hh": np.zeros((4, 2))}}, "Did you mean 'h'"),
        ({"clamp": {"x": np.zeros((4, 2))}}, "not a state variable"),
        (
            {"data": {"x": np.where(np.arange(320).reshape(4, 40, 2) == 175, NAN, 0), "target": np.zeros((4, 1))}},
            "'x' is NaN in trial 2, sample 7, unit 1",
        ),
    ],
)
def test_trials_that_do_not_fit_the_model_are_refused(xor_model, xor_trials, changes, message):
    with pytest.raises(dm.DataError, match=message):
        xor_model.loss(xor_model.init(0), xor_trials.replace(**changes))


@pytest.mark.parametrize("size", [2, 4, 50])
@pytest.mark.parametrize("kind", ["data", "clamp"])
def test_as_many_rows_as_samples_need_the_number_of_trials(size, kind):
    rows = np.arange(3.0 * size).reshape(size, 3)
    given = {"dt": 1, "samples": size, kind: {"x": rows, "y": rows, "z": rows[:, 0]}}
    for silent in ({}, {"by": {"subject": ["ann"]}}, {"start": {"h": 1}}, {"t0": 0}, {"lengths": [1]}):
        with pytest.raises(dm.DataError, match=rf"array\[None\].*count={size}"):
            dm.Trials(**given, **silent)
    each = np.ones(size, int)
    for telling in ({"count": size}, {"labels": each}, {"by": {"k": each}}, {"start": {"h": rows}}, {"t0": -each}):
        trials = dm.Trials(**given, **telling)
        for same in (trials, trials[:], trials.replace(**{kind: {"x": rows}}), copy.deepcopy(trials)):
            np.testing.assert_array_equal(getattr(same, kind)["x"][:, -1], rows)
    np.testing.assert_array_equal(getattr(dm.Trials(**given, count=1), kind)["x"], rows[None])


def test_a_vector_is_one_recording_and_a_number_serves_all_trials():
    trials = dm.Trials(dt=1, data={"x": [1, 2, NAN], "dose": 5}, clamp={"v": np.arange(3)}, start={"h": 4})
    assert (trials.count, trials.samples) == (1, 3)
    np.testing.assert_array_equal(trials.data["x"], [[[1], [2], [NAN]]])
    several = trials.replace(count=3)
    np.testing.assert_array_equal(several.data["dose"], np.full((3, 3, 1), 5.0), strict=True)
    np.testing.assert_array_equal(several.clamp["v"][2], [[0], [1], [2]])
    np.testing.assert_array_equal(several.start["h"], [[4], [4], [4]])


def test_a_simulation_needs_no_targets(xor_model, xor_trials):
    run = xor_model.simulate(xor_model.init(0), xor_trials.replace(data={"x": xor_trials.data["x"]}))
    assert {name: a.shape for name, a in run.a.items()} == {"x": (4, 40, 2), "h": (4, 40, 2), "y": (4, 40, 1)}
    np.testing.assert_allclose(run.out["h"], 1 / (1 + np.exp(-run.a["h"])))
    np.testing.assert_allclose(np.diff(run.a["y"], axis=1), 0.25 * run.d["y"][:, :-1], atol=1e-15)
    with pytest.raises(dm.DataError, match="'h', 'y'"):
        run.d["x"]


def test_trials_keep_their_own_copy():
    x = np.zeros((1, 3, 1))
    trials = dm.Trials(dt=1, data={"x": x})
    x[:] = 1
    assert not trials.data["x"].any() and not trials.data["x"].flags.writeable


def test_a_masked_target_is_a_gap(xor_model, xor_trials):
    def loss(target):
        return xor_model.loss(xor_model.init(0), xor_trials.replace(data=xor_trials.data | {"target": target}))

    masked = np.ma.masked_equal([[0], [1], [-9], [0]], -9)
    assert loss(masked) == loss([[0], [1], [NAN], [0]]) == loss([[0], [1], [None], [0]])
    assert loss(masked) == pytest.approx(0.75 * xor_model.loss(xor_model.init(0), xor_trials[[0, 1, 3]]))


def test_trials_of_different_lengths_are_each_as_if_alone(xor_model):
    rng, params, lengths = np.random.default_rng(0), xor_model.init(0), [5, 1, 9, 2]
    data = {"x": rng.normal(size=(4, 9, 2)), "target": rng.normal(size=(4, 9, 1))}
    alone = [
        xor_model.loss_and_grad(
            params, dm.Trials(dt=0.3, samples=k, data={d: x[n : n + 1, :k] for d, x in data.items()})
        )
        for n, k in enumerate(lengths)
    ]
    data["x"][0, 5:] = data["x"][1, 1:] = NAN
    loss, gradient = xor_model.loss_and_grad(params, dm.Trials(dt=0.3, data=data, lengths=lengths))
    assert loss == pytest.approx(np.average([loss for loss, _ in alone], weights=lengths), rel=1e-14)
    by_reading = np.average([gradient["w"] for _, gradient in alone], axis=0, weights=lengths)
    np.testing.assert_allclose(gradient["w"], by_reading, rtol=1e-12)


def test_a_run_and_a_history_become_tables(xor_model, xor_trials, tmp_path):
    fit = dm.train(xor_model, xor_trials, epochs=3)
    run = xor_model.simulate(fit.params, xor_trials.replace(lengths=[40, 2, 3, 4], labels=["a", "b", "c", "d"]))
    run.to_csv(tmp_path / "run.csv")
    fit.to_csv(tmp_path / "history.csv")
    back = dm.Trials.read(tmp_path / "run.csv", {"h": ["h.a[0]", "h.a[1]"]}, time="t", trial="trial")
    np.testing.assert_array_equal(back.data["h"], run.a["h"])
    assert (back.labels, back.lengths.tolist()) == (("a", "b", "c", "d"), [40, 2, 3, 4])
    history = np.genfromtxt(tmp_path / "history.csv", delimiter=",", names=True)
    assert (history["epoch"].tolist(), history["loss"].tolist()) == ([0, 1, 2], fit.losses.tolist())


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("method", "budget"), [("adjoint", 2.2e6), ("forward", 2e5)])
def test_memory_stays_within_its_budget_however_long_the_trials(xor_model, xor_trials, method, budget):
    params, long = xor_model.init(0), xor_trials.replace(samples=200_000)
    xor_model.loss_and_grad(params, xor_trials, method)
    assert peak_bytes(lambda: xor_model.loss_and_grad(params, long, method, memory=2)) < budget


def test_constant_data_is_never_expanded():
    wide = np.broadcast_to(np.ones((16, 1, 1000)), (16, 10_000, 1000))
    assert peak_bytes(lambda: dm.Trials(dt=1, data={"x": wide, "y": wide[:, 0]}).data) < 1e6


def test_what_cannot_fit_is_refused_before_it_is_allocated(xor_model):
    huge = dm.Trials(dt=1, samples=10**6, count=10**6, data={"x": [[0, 1]]})
    with pytest.raises(dm.DataError, match=r"needs [\d,.]+ GB.*last=True"):
        xor_model.simulate(xor_model.init(0), huge)


def test_new_times_keep_the_lengths():
    trials = dm.Trials(dt=1, samples=5, lengths=[5, 2])
    for changes in ({"dt": 0.1}, {"times": trials.times / 1000}, {"samples": 5}):
        assert trials.replace(**changes).lengths.tolist() == [5, 2]
    for changes in ({"samples": 9}, {"times": [0, 1, 2]}):
        with pytest.raises(dm.DataError, match="needs lengths="):
            trials.replace(**changes)
    assert trials.replace(samples=9, lengths=None).lengths.tolist() == [9, 9]


def test_choosing_trials():
    assert dm.Trials(dt=1, samples=2, count=10**9)[-3:].count == 3
    trials = dm.Trials(dt=1, samples=2, count=3, labels=range(3))
    assert [each.labels for each in trials] == [("0",), ("1",), ("2",)]
    with pytest.raises(dm.DataError, match="chooses none"):
        trials[trials.lengths > 2]


def test_a_copy_of_trials_cannot_be_edited_either():
    trials = dm.Trials(dt=1, samples=5, lengths=[5, 2], labels=["a", "b"], end=dm.End(time=3))
    for other in (copy.deepcopy(trials), pickle.loads(pickle.dumps(trials))):
        assert (other.lengths.tolist(), other.labels, other.end) == ([5, 2], trials.labels, trials.end)
        assert not (other.lengths.flags.writeable or other.times.flags.writeable)


def test_inputs_too_are_nan_past_the_end_of_a_trial(xor_model, xor_trials):
    run = xor_model.simulate(xor_model.init(0), xor_trials.replace(lengths=[40, 3, 40, 1]))
    for name in ("x", "h"):
        assert np.isfinite(run.a[name]).all(axis=2).sum(axis=1).tolist() == [40, 3, 40, 1]
    np.testing.assert_array_equal(run.final["x"], xor_trials.data["x"][:, 0])


def test_trials_that_ran_are_checked_again_for_a_loss_and_are_not_kept_alive(xor_model, xor_trials):
    params, inputs_only = xor_model.init(0), xor_trials.replace(data={"x": xor_trials.data["x"]})
    xor_model.simulate(params, inputs_only)
    with pytest.raises(dm.DataError, match="lack the data 'target'"):
        xor_model.loss(params, inputs_only)
    trials = xor_trials.replace()
    assert xor_model.loss(params, trials) == xor_model.loss(params, trials) == xor_model.loss(params, xor_trials)
    alive = weakref.ref(trials)
    del trials
    assert alive() is None
