"""Analyses of what a trained network does, and how.

- Dynamics: `fixed_points`, `slow_points`, `limit_cycle`, `basins`, `bifurcation` and `lyapunov`.
- Representations: `principal_components`, `discriminants`, `clusters` and `dendrogram`.
- Networks that read symbols: `alphabet`, `state_machine` and `operators`.
- Fits to measurements: `uncertainty`.
- Pictures: the functions of `plots`, and `report`, which writes one HTML page about a fit.
"""

from . import plots
from .automata.alphabets import Alphabet, alphabet
from .automata.machines import StateMachine, state_machine
from .automata.operators import CurriedFunction, Operators, operators
from .dynamics.basins import Basins, basins
from .dynamics.bifurcations import Bifurcation, BifurcationDiagram, Branch, bifurcation
from .dynamics.cycles import LimitCycle, limit_cycle
from .dynamics.equilibria import FixedPoint, FixedPoints, fixed_points
from .dynamics.lyapunov import Lyapunov, lyapunov
from .dynamics.slow_points import SlowPoint, SlowPoints, slow_points
from .plots.states import dendrogram
from .reporting.page import report
from .representations.geometry import Clusters, Projection, clusters, discriminants, principal_components
from .uncertainty.bands import Band
from .uncertainty.estimates import Uncertainty, uncertainty
from .uncertainty.profiles import Profile

__all__ = [
    "Alphabet",
    "Band",
    "Basins",
    "Bifurcation",
    "BifurcationDiagram",
    "Branch",
    "Clusters",
    "CurriedFunction",
    "FixedPoint",
    "FixedPoints",
    "LimitCycle",
    "Lyapunov",
    "Operators",
    "Profile",
    "Projection",
    "SlowPoint",
    "SlowPoints",
    "StateMachine",
    "Uncertainty",
    "alphabet",
    "basins",
    "bifurcation",
    "clusters",
    "dendrogram",
    "discriminants",
    "fixed_points",
    "limit_cycle",
    "lyapunov",
    "operators",
    "plots",
    "principal_components",
    "report",
    "slow_points",
    "state_machine",
    "uncertainty",
]
