"""The settings that decide a training run's result, as plain data that is saved with it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ...dsl import values
from ...dsl.exceptions import DataError, DeclarationError
from ...dsl.measurements.priors import read_by
from ..data.trials import Trials
from ..fitting.problem import require_true_gradient
from ..fitting.squares import NotSumOfSquares, squares
from ..inference.populations import integrated
from ..model import METHODS, Model
from . import optimizers
from .optimizers import LBFGS, OPTIMIZERS, Adam, AnyOptimizer, LevenbergMarquardt, Search

EPOCHS = 1000
FIRST_ORDER = Adam(0.01)  # the default where a search does not serve
_MOST_SEARCHED = 200  # values that all trials share


@dataclass(frozen=True)
class Settings:
    optimizer: AnyOptimizer
    epochs: int
    method: str
    batch: int | None
    window: int | None
    fixed: tuple[str, ...] = ()  # trainable parameters that this run does not train
    shooting: int | None = None

    def __post_init__(self) -> None:
        if type(self.optimizer) not in OPTIMIZERS.values():
            raise DataError(
                f"optimizer is {values.shown(self.optimizer)}. Use dm.Adam(rate), dm.SGD(rate), dm.DeltaBarDelta(), "
                "dm.LBFGS() or dm.LevenbergMarquardt()."
            )
        object.__setattr__(self, "fixed", tuple(self.fixed))
        values.one_of(self.method, METHODS, "method")
        object.__setattr__(self, "epochs", values.whole(self.epochs, "epochs", 0))
        for name in ("batch", "window"):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, values.whole(getattr(self, name), name))
                if self.method == "equilibrium":
                    raise DataError(
                        f"method='equilibrium' needs all the trials, from start to end, for each update. Drop {name}=."
                    )
                self.require_steps(f"{name}=")
        if self.method == "equilibrium":
            self.require_steps("method='equilibrium'")
        if self.shooting is not None:
            object.__setattr__(
                self, "shooting", values.whole(self.shooting, "shooting (the samples in a segment)", 1, 10**9)
            )
            if not isinstance(self.optimizer, Search):
                raise DataError(
                    "shooting= joins its segments in rounds, and needs an optimiser that converges in each. Use "
                    "dm.LevenbergMarquardt() or dm.LBFGS()."
                )

    def require_steps(self, what: str) -> None:
        """Refuse a setting that only the first-order optimisers support."""
        if isinstance(self.optimizer, Search):
            raise DataError(
                f"dm.{type(self.optimizer).__name__} compares its steps on one fixed loss over all the trials, so it "
                f"cannot take {what}. Drop that, or use dm.Adam."
            )

    def record(self) -> dict[str, Any]:
        record = vars(self) | {"optimizer": self.optimizer._record(), "fixed": list(self.fixed)}
        return {name: value for name, value in record.items() if name not in ("fixed", "shooting") or value}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Settings:
        arguments: dict[str, Any] = record | {"optimizer": optimizers.from_record(record["optimizer"])}
        return cls(**arguments)


def default_optimizer(
    model: Model, trials: Any, method: Any, batch: Any, window: Any, fixed: tuple[str, ...], shooting: Any
) -> AnyOptimizer:
    """Choose Levenberg-Marquardt if the loss has residuals or observations, else LBFGS, and Adam if neither serves."""
    network, packing = model._executor.network, model._executor.packing
    if integrated(network, fixed) and isinstance(trials, Trials) and batch is None and window is None:
        return LBFGS()
    if network.error is None or not isinstance(trials, Trials):
        return FIRST_ORDER
    if shooting is None:  # with it only a search will do, and that says what is in its way
        moving = packing.moving(fixed)
        in_parts = batch is not None or window is not None or method == "equilibrium"
        if in_parts or not moving.any() or moving[packing.first_shared :].sum() > _MOST_SEARCHED:
            return FIRST_ORDER
        try:
            require_true_gradient(model)
        except DeclarationError:
            return FIRST_ORDER
    try:
        squares(network)
    except NotSumOfSquares:
        return LBFGS()
    priors = (each.prior for each in network.parameters.values() if each.prior)
    flat = any(prior._limited and read_by(*prior._arguments) for prior in priors)  # its limits have no curvature
    return LBFGS() if trials.end or trials.step_distance or flat else LevenbergMarquardt()
