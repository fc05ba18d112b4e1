"""SBML's events, against what its specification prescribes. The parts of one model share a kernel."""

import numpy as np
import pytest
from sbml_text import compartment, event, parameter, rate, rule, sbml, species, variable

import dynamold as dm

T = np.arange(5.0)
MODEL = sbml(
    *(variable(name, 1) for name in ("x", "early", "late", "kept", "lapsed", "started", "never", "gate", "width")),
    event("change", "time >= 1", {"x": 5, "gate": 0}, priority=2),
    event("from_trigger", "time >= 1", {"early": "x"}, priority=1),
    event("from_effect", "time >= 1", {"late": "x"}, priority=1, from_trigger=False),
    event("persists", "time >= 1 && gate > 0.5", {"kept": 2}, priority=0),
    event("lapses", "time >= 1 && gate > 0.5", {"lapsed": 2}, priority=0, persistent=False),
    event("begin", "true", {"started": 2}, at_start=True),
    event("already", "time >= 0", {"never": 2}),
    # A compartment that doubles keeps its amounts. A concentration is assigned at the size before the event.
    compartment("cell", constant=False),
    rule("cell", "width"),
    species("inert", "cell", 4),
    species("ruled", "cell", 4),
    species("assigned", "cell", 4),
    species("delayed", "cell", 4),
    rate("ruled", 1),
    event("grow", "time == 2", {"width": "2 * width", "assigned": 6}),
    event("later", "time > 1.5", {"delayed": "inert + time"}, delay="x / 5"),
)


@pytest.fixture(scope="module")
def run(read):
    model = read(MODEL).compile()
    return model.simulate(model.init(0), dm.Trials(times=T))


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "early": 1,
        "late": [1, 5, 5, 5, 5],
        "kept": [1, 2, 2, 2, 2],
        "lapsed": 1,
        "started": 2,
        "never": 1,
        "inert": [4, 4, 2, 2, 2],
        "ruled": [4, 5, 3, 4, 5],
        "assigned": [4, 4, 3, 3, 3],
        "delayed": [4, 4, 2, 5.5, 5.5],
    }.items(),
)
def test_each_variable_changes_as_sbml_prescribes(run, name, expected):
    np.testing.assert_allclose(run[name].ravel(), expected, 1e-9)


def test_only_the_events_that_need_a_queue_have_one(run):
    assert {name.partition("__")[0] for name in run.a if "__" in name} == {"from_trigger", "later"}
    assert {name: len(firings) for name, firings in run.events.items() if len(firings) != 1} == {
        "lapses": 0,
        "already": 0,
    }


def test_the_length_of_a_queue_can_be_chosen(read):
    text = sbml(variable("x", 0), event("tick", "sin(time) > 0", {"x": "x + 1"}, delay=100))
    assert [read(text, **options).groups["tick__due"].size for options in ({}, {"pending": 40})] == [16, 40]


@pytest.mark.parametrize(
    ("message", "parts"),
    {
        "random order": [event("a", "time > 1", {"x": 1}, priority=2), event("b", "time > 1", {"x": 2}, priority="k")],
        "'k', which is constant": [event("a", "time > 1", {"k": 1})],
        "an assignment rule does too": [rule("x", 1), event("a", "time > 1", {"x": 1})],
        "It names 'y'": [event("a", "time > 1", {"y": 1})],
        "negative": [event("a", "time > 1", {"x": 1}, delay=-1)],
    }.items(),
)
def test_an_event_without_one_meaning_is_refused(read, message, parts):
    with pytest.raises(dm.DataError, match=rf"line \d+, the event .*{message}"):
        read(sbml(parameter("k", 2), variable("x", 0), *parts))
