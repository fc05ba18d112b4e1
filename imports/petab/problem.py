"""What `dm.read_petab` returns."""

from __future__ import annotations

import numpy as np

from ...runtime.data.trials import Trials
from ...runtime.model import Network
from .tables import Row


class PetabProblem:
    """A PEtab problem, from `dm.read_petab`.

    Attributes:
        network: The model with its observations. Its loss is the negative log-likelihood.
        trials: One trial for each experiment, or for each pair of conditions in version 1, with the measurements.
        params: The nominal value of each parameter, in linear units, and the model's other constants.
    """

    def __init__(
        self,
        network: Network,
        trials: Trials,
        params: dict[str, np.ndarray],
        parameters: list[Row],
        measurements: list[Row],
        places: list[tuple[str, int, int]],
    ) -> None:
        self.network, self.trials, self.params = network, trials, params
        self._parameters, self._measurements, self._places = parameters, measurements, places
