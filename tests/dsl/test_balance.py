"""The default first weights under Dale's law."""

import numpy as np
import pytest

import dynamold as dm
from dynamold.dsl.records import to_record

SIZE = 200
DALE = np.repeat([1, -1], [160, 40])
MIXED = np.tile([1, 1, 1, 1, -1], 40)
RANDOM = np.random.default_rng(0).random((SIZE, SIZE))
APART = abs((np.arange(SIZE)[:, None] - np.arange(SIZE) + SIZE // 2) % SIZE - SIZE // 2)  # on a ring
NEAR_AND_FAR = np.where(MIXED > 0, APART < 20, APART >= 20)


def network(**options):
    net = dm.Network("dale")
    h = net.units("h", SIZE, output=dm.relu)
    net.connect("w", h, h, **options)
    return net


def draws(**options):
    model = network(**options).compile("euler")
    return [model.weights(model.init(seed), "w") for seed in range(3)]


FORMS = {
    "by source": {"sign": DALE},
    "one inhibitory": {"sign": np.repeat([1, -1], [SIZE - 1, 1])},
    "some free": {"sign": np.repeat([1, -1, 0], [120, 20, 60])},
    "excitatory or free": {"sign": np.repeat([1, 0], [150, 50])},
    "excitatory": {"sign": 1},
    "inhibitory": {"sign": -1},
    "by connection": {"sign": np.where(RANDOM < 0.8, 1, -1)},
    "two camps": {"sign": np.outer(DALE, DALE)},
    "sparse": {"sign": DALE, "mask": RANDOM < 0.03},
    "near and far": {"sign": MIXED, "mask": NEAR_AND_FAR},
    "symmetric": {"sign": DALE, "mask": np.outer(DALE, DALE) > 0, "symmetric": True},
    "rank 1": {"sign": DALE, "rank": 1},
    "rank 20, excitatory": {"sign": 1, "rank": 20},
    "rank 3, near and far": {"sign": MIXED, "rank": 3, "mask": NEAR_AND_FAR},
}


@pytest.mark.parametrize("form", FORMS)
def test_the_eigenvalues_stay_up_to_about_1_and_the_structure_holds(form):
    options = FORMS[form]
    for w in draws(**options):
        assert 1e-3 < abs(np.linalg.eigvals(w)).max() < 1.25
        assert (w * options["sign"] >= 0).all()
        assert (w != 0).sum() == np.sum(options.get("mask", np.ones_like(w)))
        assert (w == w.T).all() == ("symmetric" in options)


@pytest.mark.parametrize("options", [{}, {"mask": RANDOM < 0.5}, {"rank": 4}])
def test_each_target_gets_as_much_inhibition_as_excitation(options):
    for w in draws(sign=DALE, **options):
        np.testing.assert_allclose(w.sum(axis=1), 0, atol=1e-12)


def test_rectified_units_stay_bounded_at_the_usual_variance():
    for w in draws(sign=DALE):
        assert (w**2).mean() == pytest.approx(1 / SIZE, rel=0.05)
        a = np.ones(SIZE)
        for _ in range(200):
            a = w @ np.maximum(a, 0) + RANDOM[0]
        assert abs(a).max() < 10


def test_an_init_that_is_given_is_kept():
    for w in draws(sign=DALE, init=dm.Uniform(0.2, 0.3)):
        assert ((abs(w) >= 0.2) & (abs(w) <= 0.3)).all()


def test_the_record_is_that_of_earlier_checkpoints():
    reach = (3 / SIZE) ** 0.5
    assert to_record(network(sign=DALE))["parts"][1]["inits"] == [["Uniform", -reach, reach]]
