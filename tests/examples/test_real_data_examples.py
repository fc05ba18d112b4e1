"""The examples that fit real data, run on files of the same layout that are simulated from known constants."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from project import ROOT, example_path
from scipy.integrate import solve_ivp

import dynamold as dm
from dynamold.dsl.symbols import Named

RATES = {"alpha": 0.7, "beta": 0.035, "gamma": 0.55, "delta": 0.018}
TANKS = {"pump_gain": 0.05, "upper_outlet": 0.056, "lower_outlet": 0.06, "area_ratio": 0.9}
CAUGHT = 0.7
experiment = runpy.run_path(str(ROOT / "experiments" / "real_data.py"))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def printed_numbers(capsys):
    """The last number on each line, by the line's first word."""
    lines = (line.removesuffix(" V").split() for line in capsys.readouterr().out.splitlines())
    return {words[0]: float(words[-1]) for words in lines if words[0] != "Saved"}


def tank_record(phase):
    """A pump's voltage and the level that it causes, in tanks with sharp brims."""
    time = 4.0 * np.arange(384)
    pump = 3.3 + 1.9 * np.sin(time / 110 + phase) + 0.9 * np.sin(time / 37 + 2 * phase)
    upper, lower, levels, step = 5.0, 5.0, [], 0.05
    for volts in pump:
        levels.append(lower)
        for _ in range(round(4 / step)):
            falling = step * TANKS["upper_outlet"] * upper**0.5
            upper += step * TANKS["pump_gain"] * volts - falling
            overflow, upper = max(upper - 10, 0), min(upper, 10)
            lower += TANKS["area_ratio"] * (falling + CAUGHT * overflow) - step * TANKS["lower_outlet"] * lower**0.5
            lower = min(lower, 10)
    return pump, np.array(levels)


@pytest.fixture(scope="module")
def tanks_file(tmp_path_factory):
    (u_est, y_est), (u_val, y_val) = tank_record(0), tank_record(0.4)
    assert y_est.max() == y_val.max() == 10
    rows = [",".join(f"{x:.5g}" for x in row) for row in zip(u_est, u_val, y_est, y_val, strict=True)]
    lines = ['"uEst","uVal","yEst","yVal","Ts",', f"{rows[0]},4,", *(f"{row},," for row in rows[1:])]
    path = tmp_path_factory.mktemp("tanks") / "tanks.csv"
    path.write_text("\n".join(lines) + "\n\n\n")
    return path


@pytest.mark.soak
def test_lynx_and_hare_recovers_the_rates(capsys):
    def velocity(_, state):
        hare, lynx = state
        return (RATES["alpha"] - RATES["beta"] * lynx) * hare, (RATES["delta"] * hare - RATES["gamma"]) * lynx

    years = np.arange(1900, 1921)
    hares, lynxes = solve_ivp(velocity, years[[0, -1]], (25, 6), t_eval=years, rtol=1e-9).y
    rows = (f"{year}, {lynx:.3f}, {hare:.3f}" for year, lynx, hare in zip(years, lynxes, hares, strict=True))
    Path("pelts.csv").write_text("\n".join(["# Made from known rates", "# No noise", "Year, Lynx, Hare", *rows]))

    runpy.run_path(str(example_path("lynx_hare")))["main"]("pelts.csv")
    assert printed_numbers(capsys) == pytest.approx(RATES, rel=0.005)
    assert Path("out/lynx_hare.png").exists()


@pytest.mark.soak
def test_theophylline_recovers_the_constants_of_the_closed_form(capsys):
    times, rows = np.array([0, 0.25, 0.5, 1, 2, 4, 7, 12, 24]), ["Subject,Dose,Time,conc"]
    for subject, dose in ((1, 4.0), (2, 5.5)):
        levels = dose * 1.5 / (0.4 * (1.5 - 0.07)) * (np.exp(-0.07 * times) - np.exp(-1.5 * times))
        rows += [f"{subject},{dose},{time},{level:.2f}" for time, level in zip(times, levels, strict=True)]
    Path("serum.csv").write_text("\n".join(rows))
    runpy.run_path(str(example_path("theophylline")))["main"]("serum.csv")
    truth = {"absorption": 1.5, "elimination": 0.07, "volume": 0.4}
    truth |= {f"{name}[1]": value for name, value in truth.items()}
    assert printed_numbers(capsys) == pytest.approx(truth, rel=0.005)

    experiment["theophylline"]("serum.csv")
    rows = (line.split() for line in capsys.readouterr().out.splitlines() if line.startswith(" "))
    assert {name: float(value) for name, value, *_ in rows} == pytest.approx(truth, rel=0.005)


def test_stat5_keeps_the_amount_of_each_kind():
    example = runpy.run_path(str(example_path("stat5")))
    model = example["net"].compile()
    params = dict.fromkeys(model.init(0), 0.05) | {"phosphorylation": 1e4}
    a = model.simulate(params, dm.Trials(dt=20, samples=7)).a
    for kind, share in (("A", 0.693), ("B", 0.307)):
        inside = 2 * a[f"nuclear_{kind * 2}"] + a["nuclear_AB"]
        np.testing.assert_allclose(a[kind] + 2 * a[kind * 2] + a["AB"] + inside * 0.45 / 1.4, 207.6 * share)
        assert inside.max() > 10


@pytest.mark.soak
def test_the_network_predicts_a_record_that_it_never_saw(tanks_file, capsys):
    runpy.run_path(str(example_path("cascaded_tanks")))["main"](tanks_file)
    assert printed_numbers(capsys)["Test"] < 0.2 * tank_record(0.4)[1].std()
    assert Path("out/cascaded_tanks.png").exists()


@pytest.mark.soak
@pytest.mark.filterwarnings("ignore:. of 8 fits.* did not converge:dynamold.DynamoldWarning")  # only the best counts
def test_the_grey_box_recovers_the_tanks(tanks_file, capsys):
    example = experiment["Example"]("tanks_grey_box")
    fit, _ = example.best(example.read(tanks_file), experiment["GREY_BOX_GRID"][0])
    assert {name: fit.params[name] for name in TANKS} == pytest.approx(TANKS, rel=0.01)
    assert fit.params["caught"] == pytest.approx(CAUGHT, rel=0.01)

    example.file["main"](tanks_file, starts=2)
    assert printed_numbers(capsys)["Test"] < 0.05
    assert Path("out/tanks_grey_box.png").exists()


@pytest.mark.soak
def test_selection_prefers_what_predicts_hidden_targets(tanks_file):
    example = experiment["Example"]("cascaded_tanks")
    example.file["epochs"] = 200
    grid = [{"penalty": 10}, {"penalty": 1e-3}]
    assert experiment["select"](example, example.read(tanks_file), grid, [0]) == grid[1]


def test_the_grey_box_drains_nothing_from_an_empty_tank_whatever_its_parameters():
    net, rng = runpy.run_path(str(example_path("tanks_grey_box")))["net"], np.random.default_rng(0)
    for tank in (net.groups["upper"], net.groups["lower"]):
        rate = tank.dynamics.replace(lambda node: isinstance(node, Named), lambda node: node.args[1]).subs(tank.a, 0)
        for _ in range(20):
            at = {x: rng.normal(0, 3) for x in sorted(rate.free_symbols, key=str)}
            at = {x: abs(value) if str(x) in (*TANKS, "caught") else value for x, value in at.items()}
            assert rate.xreplace(at) >= 0


def test_each_fold_hides_its_own_targets_and_nothing_else():
    ramp = np.arange(256.0).reshape(1, -1, 1)
    stretches = []
    for stretch, masked in experiment["folds"](dm.Trials(dt=4, data={"pump": ramp, "measured": -ramp})):
        np.testing.assert_array_equal(np.flatnonzero(np.isnan(masked.data["measured"])), stretch)
        np.testing.assert_array_equal(masked.data["pump"], ramp)
        stretches.append(stretch)
    np.testing.assert_array_equal(np.concatenate(stretches), np.arange(8, 256))


def test_the_demo_shows_the_truth_table(capsys):
    runpy.run_path(str(example_path("xor")), run_name="__main__")
    first, second, _, output = np.loadtxt(capsys.readouterr().out.splitlines()[-4:]).T
    np.testing.assert_allclose(output, first != second, atol=0.1)
