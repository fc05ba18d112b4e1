"""Runs each example of docs/guides/neuroscience.md as a script, and checks what its network then does."""

import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from project import ROOT, example_path


def test_the_cued_evidence_is_added_up_along_a_line_attractor(trained):
    example = trained("context_decision")
    params = example.fit.params
    for cued in (0, 1):
        coherence, run = example.new_run(example.fit, cued)
        total = run.final["total"][:, 0]
        slopes = np.linalg.lstsq(coherence, total - total.mean())[0]
        np.testing.assert_allclose(slopes, np.eye(2)[cued], atol=0.05)
        ideal = scipy.special.ndtr(abs(coherence[:, cued]) * np.sqrt(example.OFFSET - example.ONSET)).mean()
        assert np.mean(total * coherence[:, cued] > 0) > ideal - 0.03

        points = example.line_attractor(example.fit, cued)
        held = [point.a["total"][0] for point in points]
        assert len(points) >= 3 and min(held) < -0.5 and max(held) > 0.5
        rates = []
        for a in (point.a["h"] for point in points):
            velocity = params["w"] @ np.tanh(a) + params["w_context"][:, cued] + params["h.bias"] - a
            assert np.linalg.norm(velocity) < 0.05
            rates.append(np.sort(np.linalg.eigvals(params["w"] / np.cosh(a) ** 2).real) - 1)
        across, along = np.transpose(rates)[-2:]
        assert np.median(abs(along)) < 0.08 and np.median(across) < -0.3 and across.max() < 0


@pytest.mark.soak
def test_the_latent_dynamics_predict_neurons_that_inference_never_saw(trained):
    example = trained("latent_spikes")
    assert example.fit.params["z0"].shape == (128, 2)
    rates = np.exp(example.infer(example.fit, example.held_out_counts).a["log_rate"])
    assert example.bits_per_spike(rates) > 0.9 * example.bits_per_spike(example.held_out_rates) > 0.1
    scored = (values[..., example.SCORED].ravel() for values in (rates, example.held_out_rates))
    assert np.corrcoef(*scored)[0, 1] > 0.95

    silenced = example.held_out_counts.copy()
    silenced[..., example.SCORED] = 0
    np.testing.assert_array_equal(np.exp(example.infer(example.fit, silenced).a["log_rate"]), rates)


def test_a_new_pattern_is_stored_in_the_synapses(trained):
    example = trained("plastic_memory")
    assert example.recall(example.fit).min() > 0.88
    assert example.recall(example.fit, ["trace"]).min() > 0.95
    assert example.recall(example.fit, ["h"])[0] < 0.7


def test_one_kernel_holds_a_bump_anywhere_on_the_ring(trained):
    example = trained("ring_attractor")
    kernel = example.fit.params["kernel"]
    assert kernel.shape == (17,) and kernel[:3].min() > 0 > kernel[8:].max()
    angles = np.linspace(0, 2 * np.pi, 37)
    assert np.degrees(abs(example.remembered(example.fit, angles))).max() < 1

    weights, alignment = scipy.linalg.circulant([*kernel, *kernel[-2:0:-1]]), np.cos(example.PREFERRED - 4)
    a = 2 * alignment
    for _ in range(600):
        a += 0.25 * (weights @ scipy.special.expit(a) + example.fit.params["drive"] - a)
    np.testing.assert_allclose(scipy.special.expit(a), 0.9 * np.exp(2 * (alignment - 1)), atol=0.1)


def test_the_study_of_seeds_prints_a_figure_for_each(monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    main = runpy.run_path(str(ROOT / "experiments/neuroscience_seeds.py"))["main"]
    main(["--seeds", "2", "--only", "ring_attractor"])
    (row,) = (line for line in capsys.readouterr().out.splitlines() if line.startswith("spread"))
    spreads = [float(word) for word in row.partition("degrees")[2].split()]
    assert len(spreads) == 2 and 3 < min(spreads) <= max(spreads) < 15


def test_the_large_sparse_experiment_trains_saves_and_loads_at_a_small_size():
    command = [sys.executable, ROOT / "experiments/large_sparse.py", "--units", "300", "--fan-in", "5"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    before, after = map(float, re.search(r"from ([\d.]+) to ([\d.]+)\.", printed).groups())
    assert after < before
    assert 0.01 < float(re.search(r"Run again .* ([\d.]+)\n", printed)[1]) < 2


def test_the_conductances_are_recovered_from_a_voltage_trace(trained, capsys):
    example = trained("hodgkin_huxley")
    printed = dict(re.findall(r"(\w+) += ([\d.]+)", capsys.readouterr().out))
    np.testing.assert_allclose([float(printed[name]) for name in example.TRUTH], [120, 36, 0.3, 1], rtol=0.02)


def test_spiking_units_tell_the_order_of_two_tones(trained):
    example = trained("spiking_order")
    new = example.trials(np.random.default_rng(5), 200)
    run, onsets = example.simulate(new), new.data["tones"].argmax(axis=1)
    assert np.mean((run.final["answer"][:, 0] > 0) == (onsets[:, 0] < onsets[:, 1])) > 0.95
    assert run.events["spike"]["trial"].nunique() == 200


def test_the_yin_yang_points_fill_the_symbol():
    xy, classes = runpy.run_path(str(example_path("yin_yang")))["points"](0, 2000)
    yin, yang, dots = (xy[classes == own] - 0.5 for own in range(3))
    assert len(yin) == len(yang) == len(dots) == 2000
    assert np.hypot(abs(dots[:, 0]) - 0.25, dots[:, 1]).max() < 0.1
    # A half disc, plus one small half disc and less the other, less a dot: its moments over its area.
    centroid = np.array([-np.pi / 64 + np.pi / 400, 1 / 12 - 1 / 48]) / (np.pi / 8 - np.pi / 100)
    np.testing.assert_allclose([yin.mean(axis=0), yang.mean(axis=0)], [centroid, -centroid], atol=0.015)


@pytest.mark.soak
def test_the_first_output_to_fire_classifies_the_yin_yang_points(trained):
    example = trained("yin_yang")
    xy, classes = example.points(3, 500)
    spikes = example.simulate(example.encoded(xy, classes)).events["output_spike"]
    first = spikes.sort_values("time").groupby("trial")["unit"].first().reindex(range(len(xy)))
    assert np.mean(first == classes) > 0.97


def test_delayed_oscillators_take_on_the_correlations(trained):
    example = trained("delayed_oscillators")
    before, after = (example.new_run(example.fit.model, p) for p in (example.fit.model.init(0), example.fit.params))
    misses = [np.sqrt(np.mean((example.correlations(run) - example.TARGET) ** 2)) for run in (before, after)]
    assert misses[1] < 0.15 < 0.5 < misses[0]
