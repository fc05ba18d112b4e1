"""New trials in each epoch, from a function or from an iterable."""

import itertools

import numpy as np
import pytest
from networks import assert_same_bits

import dynamold as dm
from dynamold.runtime.execution.executor import Executor


def item(seed, count=4, samples=20, **more):
    rng = np.random.default_rng(seed)
    data = {"x": rng.normal(size=(count, samples, 2)), "target": rng.random((count, 1))}
    return dm.Trials(**{"dt": 0.25, "data": data} | more)


ITEMS = [item(seed) for seed in range(3)]


class Loader:
    """It has no length, and another order in each pass."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def __iter__(self):
        return (ITEMS[at] for at in self.rng.permutation(3))


def assert_same_run(one, other):
    assert (one.status, one.losses.tolist(), one.validation) == (other.status, other.losses.tolist(), other.validation)
    assert_same_bits(one.params, other.params)


def test_each_item_is_an_epoch_and_a_list_starts_again(xor_model):
    endless = itertools.cycle(ITEMS)
    drawn = dm.train(xor_model, lambda rng: next(endless), epochs=8)
    for source in (ITEMS, tuple(ITEMS), itertools.cycle(ITEMS), iter(ITEMS * 3)):
        assert_same_run(dm.train(xor_model, source, epochs=8), drawn)


def test_an_iterator_that_runs_out_ends_the_training(xor_model):
    how = {"validation": ITEMS[0], "every": 2}
    fit = dm.train(xor_model, iter(ITEMS), **how)
    assert (fit.status, fit.epochs, list(fit.validation)) == ("finished", 3, [0, 2, 3])
    assert_same_run(dm.train(xor_model, iter(ITEMS), epochs=3, **how), fit)
    assert_same_run(dm.train(xor_model, iter(ITEMS), resume=fit, **how), fit)
    with pytest.warns(dm.DynamoldWarning, match="ran out after 3 of 5 epochs"):
        assert_same_run(dm.train(xor_model, iter(ITEMS), epochs=5, **how), fit)


def test_no_item_is_taken_beyond_the_last_epoch(xor_model):
    items = iter(ITEMS)
    dm.train(xor_model, items, epochs=2)
    assert list(items) == ITEMS[2:]


def test_many_members_share_the_items(xor_model):
    for fit in dm.train_many(xor_model, iter(ITEMS), seeds=range(3)):
        assert_same_run(fit, dm.train(xor_model, ITEMS, epochs=3, seed=fit.seed))


@pytest.mark.parametrize("source", [lambda: ITEMS, lambda: Loader(0), lambda: itertools.cycle(ITEMS)])
def test_resuming_skips_the_items_that_are_done(xor_model, tmp_path, source):
    dm.train(xor_model, source(), epochs=4, checkpoint=tmp_path / "fit")
    resumed = dm.train(xor_model, source(), epochs=11, resume=tmp_path / "fit")
    assert_same_run(resumed, dm.train(xor_model, source(), epochs=11))


def test_resuming_refuses_items_that_it_cannot_repeat(xor_model, tmp_path):
    items = itertools.cycle(ITEMS)
    fit = dm.train(xor_model, items, epochs=4)
    fit.save(tmp_path / "fit", trials=False)
    for source, earlier, message in [
        (items, fit, "another set of trials.*from its start"),
        (iter(ITEMS), fit, "ran out after 3"),
        (itertools.cycle(ITEMS), tmp_path / "fit", "saved without the trials"),
    ]:
        with pytest.raises(dm.DataError, match=message):
            dm.train(xor_model, source, epochs=9, resume=earlier)
    assert dm.train(xor_model, ITEMS, epochs=9, resume=tmp_path / "fit").epochs == 9


@pytest.mark.parametrize(
    ("source", "message"),
    [([], "empty"), (iter([]), "used up"), ([ITEMS[0], (1, 2)], "Item 1 .* dm.Trials"), (np.zeros((2, 2)), "Item 0"),
     ("data.csv", "Use dm.Trials"), ({"x": 1}, "Use dm.Trials"), (set(ITEMS), "Use dm.Trials"), (3, "iterable")],
)  # fmt: skip
def test_what_yields_no_trials_is_refused(xor_model, source, message):
    with pytest.raises(dm.DataError, match=message):
        dm.train(xor_model, source, epochs=3)


def test_a_search_refuses_an_iterable(xor_model):
    with pytest.raises(dm.DataError, match="one fixed loss"):
        dm.train(xor_model, ITEMS, dm.LBFGS())


@pytest.mark.filterwarnings("ignore:The fit ended worse")
def test_the_trials_may_change_in_any_way_between_epochs(xor_model):
    single = {name: x.astype(np.float32) for name, x in item(9).data.items()}
    changed = [
        item(3, count=3), item(4, samples=7), item(5, dt=0.1), item(6, lengths=[20, 3, 5, 9]), item(7, t0=-0.3),
        item(7, t0=-0.2), item(8, start={"h": np.ones((4, 2))}), item(9, data=single), item(1, clamp={"y": 0.5}),
        item(2, dt=None, times=np.arange(20) * np.c_[[0.1, 0.2, 0.3, 0.4]]), item(3, end=dm.End(time=1)),
    ]  # fmt: skip
    items = [each for trials in changed for each in (ITEMS[0], trials)]
    fit = dm.train(xor_model, iter(items), dm.SGD(0))
    assert fit.losses.tolist() == [xor_model.loss(fit.params, trials) for trials in items]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"x": np.full((4, 20, 2), np.nan)}, "is NaN"), ({"x": np.ones((4, 20, 3))}, "has shape"), ({}, "lack")],
)
def test_every_epoch_is_checked(xor_model, wrong, message):
    last = dm.Trials(dt=0.25, samples=20, data={"target": np.ones((4, 1))} | wrong)
    with pytest.raises(dm.DataError, match=message) as caught:
        dm.train(xor_model, [*ITEMS, last])
    assert caught.value.fit.epochs == 3


def test_trials_of_one_form_are_planned_once(xor_model, monkeypatch):
    plans, plan = [], Executor.plan
    monkeypatch.setattr(Executor, "plan", lambda *given, **named: plans.append(1) or plan(*given, **named))
    dm.train(xor_model, map(item, range(20)), check_step=False)
    assert len(plans) == 1


def test_trials_are_drawn_ahead_only_where_nothing_could_notice(xor_model):
    drawn, seen = [], []

    def source():
        for epoch in range(50):
            drawn.append(epoch)
            yield ITEMS[epoch % 3]
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="disk") as caught:
        dm.train(xor_model, source(), epochs=60, every=20, callback=lambda fit: seen.append((fit.epochs, drawn[-1])))
    assert seen == [(20, 20), (40, 40)]
    assert caught.value.fit.losses.tolist() == dm.train(xor_model, ITEMS, epochs=50).losses.tolist()
    drawn.clear()
    fit = dm.train(xor_model, source(), epochs=50, until=caught.value.fit.losses[:40].min())
    assert drawn[-1] <= fit.met + 1
