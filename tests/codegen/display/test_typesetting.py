"""The derivatives as a paper's author gets them."""

import re
import shutil
import subprocess

import pytest
import sympy as sp
from mixture import mixed_network
from networks import xor_network

import dynamold as dm


def influenza():
    net = dm.Network("influenza")
    S, I = net.state("S", 762), net.state("I", net.parameter("I0", 1.0))  # noqa: E741
    beta, gamma = net.parameter("beta", 1.0), net.parameter("gamma", 0.5)
    S.dynamics, I.dynamics = -beta * S * I / 763, beta * S * I / 763 - gamma * I
    net.observe("cases", I / (1 + S))
    return net


def sprawling():
    net = dm.Network("sprawling")
    x = net.state("x", 1)
    long = sum(net.parameter(f"rate_{name}", 1.0) * x ** (n + 1) for n, name in enumerate("abcdefghijkl"))
    x.dynamics = long / (1 + long**2) + sp.sqrt(2 + long) + sp.Piecewise((sp.sin(long), x > 1), (0, True))
    return net


def test_a_state_goes_by_its_name():
    d = influenza().derivatives()
    for line in ("dS/dt = −β·S·I/763", "∂(dI/dt)/∂I = β·S/763 − γ", "I(0) = I0", "∂E/∂std_cases = (1 − score_cases²)/"):
        assert line in str(d)
    assert d.latex(sections="Dynamics").splitlines() == [
        r"\begin{align*}",
        r"\dot{S} &= -\frac{\beta \, S \, I}{763} \\",
        r"\dot{I} &= \frac{\beta \, S \, I}{763} - \gamma \, I",
        r"\end{align*}",
    ]
    assert d.symbols["S"] == d.symbols["S.a"] == sp.Symbol("S", real=True)


def test_a_state_keeps_its_name_against_the_notation():
    net = dm.Network("clash")
    E, t = net.state("E", 1), net.state("t", 1)
    E.dynamics, t.dynamics, net.error = -E * dm.t, E, E**2
    text = str(net.derivatives())
    for line in ("dE/dt = −t·E", "dt_state/dt = E", "∂error/∂E = 2·E", "t_state is the state that was declared as t."):
        assert line in text


def test_the_users_symbols_take_dots_indices_and_powers():
    typeset = influenza().derivatives().latex({"S": "x_1", "I": "x^*", "cases": "y", "cases.std": r"\sigma"})
    for part in (r"\dot{x}_{1} &=", r"\dot{{x^*}} &=", r"{x^*}(0) &= I_{0}", r"\frac{\hat{y} - y}{\sigma}"):
        assert part in typeset
    typeset = xor_network().derivatives().latex({"h": r"u_{\mathrm{hid}}", "w": "W", "h.out": "r"})
    for part in (r"\dot{u}_{\mathrm{hid},i}", "W_{ij}", r"r_{i} &=", r"\mathrm{bias}_{u_{\mathrm{hid}},i}"):
        assert part in typeset


def test_chosen_sections_come_in_order_with_the_partials_that_they_need():
    d = xor_network().derivatives(adjoint=True)
    text = d.text(sections=["adjoint", "dD/dA"])
    assert re.findall(r"^\S.*", text, re.M) == ["Adjoint", "∂D/∂A"]
    assert text.index("∂E/∂toward = ") < text.index("∂E/∂(dy/dt) = ") < text.index("μ_y = ")
    assert str(d).count("∂E/∂toward = ") == 1
    assert influenza().derivatives().latex(sections="∂E/∂D").splitlines()[1] == r"\partial E / \partial D &= 0"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"symbols": {"R": "r"}}, "unknown name 'R'"),
        ({"symbols": ["S"]}, "Give a dict"),
        *(({"symbols": {"S": bad}}, "balanced braces") for bad in ("", "}{", "$x$", "a\\\\b", "\tau", "x\\", 3)),
        ({"sections": ["Adjoint"]}, "adjoint=True"),
        ({"sections": []}, "Dynamics, Start"),
        ({"sections": 3}, "Dynamics, Start"),
        ({"width": 5}, "width"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(dm.DataError, match=message):
        influenza().derivatives().latex(**options)


def test_breaking_a_formula_loses_nothing():
    def bare(latex):
        return re.sub(r"\\(left|right|bigg?[lr]|quad|times|cdot|[,!\\])|\{\}|[&\s]", "", latex)

    net = dm.Network("long")
    x = net.state("x")
    x.dynamics = sp.exp(x * sum(net.parameter(f"k{n}", 1.0) * sp.sin(n * x + 1) for n in range(1, 9))) - x
    narrow, wide = (net.derivatives().latex(sections="Dynamics", width=width) for width in (40, 10_000))
    assert len(narrow.splitlines()) > 5 and len(wide.splitlines()) == 3
    assert bare(narrow) == bare(wide)
    assert all(row.count(r"\left") == row.count(r"\right") for row in narrow.splitlines())


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_sets_it_within_the_margins(tmp_path):
    derived = [net.derivatives(adjoint=True) for net in (influenza(), xor_network())]
    derived += [net.derivatives() for net in (sprawling(), mixed_network())]
    body = "\n".join(d.latex() for d in derived)
    source = rf"\documentclass{{article}}\usepackage{{amsmath}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert re.findall(r"Overfull .*", done.stdout) == []
