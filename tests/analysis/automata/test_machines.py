"""State machines and operators, from networks whose machine is known."""

import itertools
import runpy
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from project import ROOT, example_path

import dynamold as dm
from dynamold.analysis import alphabet, operators, state_machine

# Some of these networks have parameters that their error does not read.
pytestmark = pytest.mark.filterwarnings("ignore:.*reach nothing:dynamold.DynamoldWarning")

PULSES = {"set": [[8, -8]] * 4 + [[0, 0]] * 8, "reset": [[-8, 8]] * 4 + [[0, 0]] * 8, "wait": [[0, 0]] * 12}
# Seven states. "a" counts modulo 6, of which the output shows only modulo 3, and "b" resets. The last is not reached.
COUNTER = ([[1, 0], [2, 0], [3, 0], [4, 0], [5, 0], [0, 0], [6, 6]], [1, 0, 0, 1, 0, 0, 1])


@pytest.fixture(scope="module")
def automaton():
    """A network that can be any machine of seven states and two symbols. The layer z also sees the symbol."""
    net = dm.Network("automaton", discrete=True)
    x, h = net.inputs("x", 2), net.units("h", 7, output=dm.identity, bias=False)
    y, z = net.layer("y", 1, bias=False), net.layer("z", 1, bias=False)
    net.connect("table", (h, x), h)
    net.connect("outputs", h, y)
    net.connect("mealy", (h, x), z, trainable=False)
    h.start = h.parameter("first", np.eye(7)[0], trainable=False)
    net.error = dm.sum(h.a**2) + dm.errors.position(y, y.data("target"))
    return net.compile("euler")


def wired(table, outputs, mealy=0):
    return {
        "table": np.eye(7)[table].transpose(2, 0, 1),
        "outputs": [outputs],
        "mealy": np.broadcast_to(mealy, (1, 7, 2)),
        "first": np.eye(7)[0],
    }


@pytest.fixture(scope="module")
def flip_flop():
    net = dm.Network("flip-flop")
    x, h = net.inputs("x", 2), net.units("h", 2, bias=4.0)
    net.connect("w", x, h, init=[[1, 0], [0, 1]])
    net.connect("u", h, h, init=[[0, -8], [-8, 0]])
    return net.compile("euler")


@pytest.fixture(scope="module")
def counter(automaton):
    return state_machine(automaton, wired(*COUNTER), "ab")


def answers_of(table, outputs, state, word):
    return [outputs[state := table[state]["ab".index(symbol)]] for symbol in word]


@pytest.mark.parametrize("seed", range(12))
def test_a_random_machine_comes_back_minimal(automaton, seed):
    rng = np.random.default_rng(seed)
    table, outputs = rng.integers(7, size=(7, 2)), rng.integers(2, size=7).tolist()
    machine = state_machine(automaton, wired(table, outputs), "ab", answers={0: 0, 1: 1})

    words = list(itertools.product("ab", repeat=8))
    assert all(machine.run(word) == answers_of(table, outputs, 0, word) for word in words)
    entered = {state for word in words for state in answers_of(table, range(7), 0, word)}
    future = {state: str([answers_of(table, outputs, state, word) for word in words]) for state in range(7)}
    start_is_extra = future[0] not in {future[state] for state in entered}
    assert len(machine) == len({(outputs[state], future[state]) for state in entered}) + start_is_extra
    assert machine.agreement == 1


def test_the_table_the_frame_and_the_dot_text(counter):
    assert str(counter).splitlines() == [
        "state  output  a   b",
        "S0     1       S1  S0",
        "S1     0       S2  S0",
        "S2     0       S0  S0",
        "Starts in S0. Agrees with the network on 100% of new symbols.",
    ]
    assert counter.to_frame().to_numpy().tolist() == [["S1", "S0"], ["S2", "S0"], ["S0", "S0"]]
    assert '  2 -> 0 [label="a, b"];' in counter.to_dot().splitlines()
    assert counter.renamed({"S1": "one"}).trace("aab") == ["one", "S2", "S0"]


def test_symbols_stay_text(automaton):
    machine = state_machine(automaton, wired(*COUNTER), ['"]; x [a="\\N&lt;', "$^{$\n"])
    assert r'  0 -> 1 [label="\"]; x [a=\"\\N&amp;lt;"];' in machine.to_dot().splitlines()
    assert len(str(machine).splitlines()) == 5
    machine.plot().figure.canvas.draw()


def test_the_drawing_has_every_state_and_symbol(counter):
    ax = plt.subplots()[1]
    assert counter.plot(ax) is ax
    expected = ["S0\n1", "S1\n0", "S2\n0", "start", "a", "a", "b", "b", "a, b"]
    assert sorted(text.get_text() for text in ax.texts) == sorted(expected)


def test_too_few_clusters_show_in_the_agreement(automaton):
    machine = state_machine(automaton, wired(*COUNTER), "ab", clusters=1)
    words = np.random.default_rng(5).choice(["a", "b"], (200, 50)).tolist()
    right = np.mean([np.equal(machine.run(word), answers_of(*COUNTER, 0, word)) for word in words])
    assert machine.agreement_on(words) == pytest.approx(right)
    assert machine.agreement == pytest.approx(right, abs=0.02)
    assert right < 0.95


def test_an_output_that_sees_the_input_answers_while_the_symbol_lasts(automaton):
    mealy = np.random.default_rng(0).integers(2, size=(7, 2))
    machine = state_machine(automaton, wired(*COUNTER, mealy), "ab", output="z")
    word = "aabaaaaaaabbaaab"
    states = [0, *answers_of(COUNTER[0], range(7), 0, word)]
    assert machine.run(word) == [mealy[state, "ab".index(symbol)] for state, symbol in zip(states, word, strict=False)]


def test_transitions_that_were_never_met_are_absent(automaton):
    machine = state_machine(automaton, wired(*COUNTER), "ab", sequences=["a" * 20])
    assert [list(row) for row in machine.transitions.values()] == [["a"]] * 3
    assert machine.agreement_on(["aaba"]) == 0.5
    with pytest.raises(dm.DataError, match="no transition from 'S2' on 'b'"):
        machine.run("aab")


def test_a_continuous_network_gives_its_machine(flip_flop):
    machine = state_machine(flip_flop, flip_flop.init(), PULSES, dt=0.5, start={"h": [-4, 4]})
    assert (machine.outputs, machine.agreement) == ({"S0": "01", "S1": "10"}, 1)
    assert machine.run(["wait", "set", "wait", "set", "reset", "wait"]) == ["01", "10", "10", "10", "01", "01"]


def test_the_alphabet_of_trials_is_enough_to_extract_from(flip_flop):
    words = np.random.default_rng(0).choice(list("sr-"), (5, 30)).tolist()
    words[0] = words[0][:7]
    trials = dm.sequence_trials(words, symbols={"s": [8, -8], "r": [-8, 8], "-": [0, 0]}, hold=6, dt=0.5)
    found = alphabet(flip_flop, trials.replace(start={"h": [[-4, 4]]}))
    assert (list(found), found.hold, found.dt) == (["-8 8", "0 0", "8 -8"], 6, 0.5)
    assert found.sequences == [[{"s": "8 -8", "r": "-8 8", "-": "0 0"}[symbol] for symbol in word] for word in words]
    machine = state_machine(flip_flop, flip_flop.init(), found)
    assert (len(machine), machine.agreement) == (2, 1)


@pytest.mark.parametrize("name", ["flip_flop", "cumulative_xor"])
def test_a_pulse_and_its_rest_are_one_symbol_and_free_units_are_no_answer(name):
    task = SimpleNamespace(**runpy.run_path(str(example_path(name))))
    fit = dm.train(task.net.compile("euler"), task.trials, task.optimizer, task.epochs, seed=task.seed)
    found = alphabet(fit.model, fit.trials)
    assert found.hold == task.SLOT and sum(map(len, found.sequences)) * task.SLOT == fit.trials.lengths.sum()
    machine = state_machine(fit.model, fit.params, found)
    assert (len(machine), machine.agreement) == (2, 1)
    if name == "flip_flop":
        assert machine.run(["10→00", "00", "01→00", "00", "01→00"]) == [1, 1, 0, 0, 0]
    else:
        assert machine.run(["1→0", "0", "1→0", "0", "1→0"]) == [1, 1, 0, 0, 1]


def test_an_alphabet_takes_the_names_that_made_its_trials(flip_flop):
    words = [["set", "wait", "reset"], ["reset", "set"]]
    trials = dm.sequence_trials(words, symbols=PULSES, dt=0.5)
    found = alphabet(flip_flop, trials, symbols=PULSES | {"unused": np.ones((12, 2))})
    assert (list(found), found.sequences, found.hold) == (list(PULSES), words, 12)
    with pytest.raises(dm.DataError, match="none of the symbols"):
        alphabet(flip_flop, trials, symbols={"set": PULSES["set"]})
    with pytest.raises(dm.DataError, match="3 unit"):
        alphabet(flip_flop, trials, symbols="abc")


def test_agreement_is_measured_on_sequences_like_those_given(automaton):
    # "a" only ever opens a word. A second one, which the merged machine has a transition for, would be answered 1.
    params = wired([[1, 6], [2, 1], *[[2, 2]] * 5], [0, 0, 1, 0, 0, 0, 0])
    machine = state_machine(automaton, params, "ab", sequences=["abbb", "ab"])
    assert (len(machine), machine.agreement, machine.agreement_on(["aa"])) == (1, 1, 0.5)


def test_with_a_threshold_the_answer_is_all_that_the_network_expects(automaton):
    params = wired(*COUNTER)
    params["table"] = np.zeros((7, 7, 2))
    params["table"][[1, 2], :, 0], params["table"][3, :, 1] = [[0.55], [0.45]], 1
    given = {"output": "h", "answers": "pqrstuv"}
    assert state_machine(automaton, params, "ab", **given).run("ab") == ["q", "s"]
    assert state_machine(automaton, params, "ab", threshold=0.2, **given).run("ab") == ["q r", "s"]


def test_trials_that_are_not_symbolic_have_no_alphabet(flip_flop):
    bits = dm.sequence_trials([np.eye(2), np.eye(2)])
    assert list(alphabet(flip_flop, bits)) == ["01", "10"]
    for trials in (
        dm.sequence_trials([np.random.default_rng(0).random((100, 2))]),
        dm.Trials(dt=1, samples=9, data={"x": np.eye(2)}),
        bits.replace(times=[0, 1, 3]),
        bits.replace(start={"h": np.eye(2)}),
        bits.replace(clamp={"h": [[0, np.nan]]}),
    ):
        assert alphabet(flip_flop, trials) is None


def test_operators_take_every_state_where_the_table_says(automaton):
    found = operators(automaton, wired(*COUNTER), "ab", sequences=["a" * 12])
    labels = found.states.argmax(axis=1)
    assert labels.tolist() == [1, 2, 3, 4, 5, 0] * 2
    np.testing.assert_array_equal(found.after["a"], np.eye(7)[(labels + 1) % 6])
    assert found.context_dependence == {"a": pytest.approx(1), "b": 0}
    curried = found.curried(labels % 3)
    assert {name: f.leads_to for name, f in curried.items()} == {k: {"a": (k + 1) % 3, "b": 0} for k in range(3)}
    assert found.curried(labels > 0)[True].purity == {"a": 0.8, "b": 1}


def test_operators_are_drawn_from_each_state_to_its_image(automaton):
    found = operators(automaton, wired(*COUNTER), "ab", sequences=["a" * 6])
    projection, axes = dm.analysis.principal_components(found.states), plt.subplots(1, 2)[1]
    assert found.plot(projection=projection, axes=axes) == list(axes)
    arrows = axes[0].collections[0]
    tips = np.column_stack([arrows.X + arrows.U, arrows.Y + arrows.V])
    np.testing.assert_allclose(tips, projection.transform(found.after["a"])[:, :2], atol=1e-12)
    assert [ax.get_title() for ax in found.plot_curried(list("pqrpqr"))] == ["from p", "from q", "from r"]
    names = found.plot(list("pqrpqr"), projection=projection)[0].texts
    places = projection.transform(found.states)[:, :2]
    assert len(names) == 3 and all(np.isclose(places, name.xy).all(axis=1).any() for name in names)
    assert [bar.get_width() for bar in found.plot_context_dependence().patches] == pytest.approx([1, 0])
    with pytest.raises(dm.DataError, match="Pass 2"):
        found.plot(axes=axes[0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": None}, "net.compile"),
        ({"symbols": None}, "alphabet"),
        ({"symbols": "abc"}, "3 unit"),
        ({"sequences": ["abc"]}, "not one of the symbols"),
        ({"sequences": ["a", ""]}, "empty"),
        ({"output": "x"}, "'h', 'y', 'z'"),
        ({"answers": "pq"}, "one value for each unit"),
        ({"answers": {"p": np.nan}}, "finite"),
        ({"threshold": np.nan}, "threshold"),
        ({"threshold": 0.2, "answers": {"p": 0, "q": 1}}, "unit of its own"),
        ({"start": [0]}, "dict"),
        ({"clusters": 0}, "clusters"),
        ({"seed": -1}, "seed"),
        ({"dt": 0.5}, "discrete"),
    ],
)
def test_bad_input_is_refused(automaton, change, message):
    with pytest.raises(dm.DataError, match=message):
        state_machine(**{"model": automaton, "params": wired(*COUNTER), "symbols": "ab"} | change)


def test_continuous_time_needs_the_length_of_a_symbol(flip_flop):
    with pytest.raises(dm.DataError, match="hold="):
        state_machine(flip_flop, flip_flop.init(), "ab")


def test_the_three_functions_are_learned_and_give_the_papers_machine(tmp_path):
    study = SimpleNamespace(**runpy.run_path(ROOT / "experiments" / "three_functions_study.py"))
    task, model = study.task, study.task.net.compile("euler")
    tests = task.trials_for(task.EIGHT_ARGUMENTS)
    learned = ((seed, task.learn(model, seed)) for seed in range(10))
    seed, params = next((seed, params) for seed, params in learned if not task.mistakes(model, params, tests))
    assert task.mistakes(model, model.init(0), tests) > 1000

    machine = study.as_the_task_names_it(state_machine(model, params, task.SYMBOLS, sequences=task.curriculum(seed)))
    states = ["A0", "A1", "R0", "R1", "X0", "X1"]
    after_one = ["A0", "A1", "R1", "R1", "X1", "X0"]
    after_zero = ["A0", "A0", "R0", "R1", "X0", "X1"]
    assert machine.transitions == {
        state: {"AND": "A1", "OR": "R0", "XOR": "X0", "0": zero, "1": one}
        for state, zero, one in zip(states, after_zero, after_one, strict=True)
    }
    assert machine.agreement > 0.99
    assert len(state_machine(model, params, alphabet(model, task.trials_for(task.curriculum(seed))))) == 6

    dependence = study.draw(model, study.Result(seed, params, 0, []), machine, tmp_path)
    assert max(dependence[function] for function in task.FUNCTIONS) < min(dependence["0"], dependence["1"])
    assert len(list(tmp_path.glob("*.png"))) == 4
