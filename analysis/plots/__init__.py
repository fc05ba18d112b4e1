"""Plots of fits, runs and analyses.

Each function draws on the Matplotlib `ax` that it is given, or on a new figure, and returns the axes. None changes
Matplotlib's global style. docs/guides/plots.md shows them.
"""

from .curves import activations, loss
from .diagram import wiring
from .fitted import measurements
from .fitting import profile, starts
from .matrices import spectrum, weights
from .portraits import phase_portrait

__all__ = [
    "activations",
    "loss",
    "measurements",
    "phase_portrait",
    "profile",
    "spectrum",
    "starts",
    "weights",
    "wiring",
]
