"""The benchmarks take too long for CI, but one of them borrows an example's network."""

import runpy

from project import ROOT


def test_the_timed_equations_have_the_parameters_of_their_networks():
    for equation in runpy.run_path(str(ROOT / "benchmarks" / "equations.py"))["table"]():
        assert equation.params.keys() == equation.net.compile(equation.solver).init(0).keys()
