"""Observations: data that are drawn from a distribution whose arguments the network computes."""

from __future__ import annotations

import sympy as sp

from ..groups import Group, Owner
from ..symbols import DataSymbol
from .density import Distribution


class Observation(Group):
    """The data of one `net.observe`. It is a group only so that those data have units to range over."""

    def __init__(self, network: Owner, name: str, size: int, distribution: Distribution, std: str | None) -> None:
        super().__init__(network, name, size)
        self._distribution = distribution
        self._std = std  # the parameter for the noise, if the user gave no distribution

    @property
    def a(self) -> sp.Expr:
        return DataSymbol(self.name)
