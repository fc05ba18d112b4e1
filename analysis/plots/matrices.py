"""Plots of weights, and of the Jacobian's eigenvalues."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl import values
from ...dsl.exceptions import DataError
from ...runtime.model import Model
from ...runtime.training.fit import Fit
from . import palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CELLS = 256  # along a side
_MOST_WRITTEN = 6  # up to this many cells along a side, each shows its value


def model_and_params(source: Fit | Model, params: Mapping[str, Any] | None) -> tuple[Model, Mapping[str, Any]]:
    if isinstance(source, Fit):
        return source.model, source.params if params is None else params
    if not isinstance(source, Model):
        raise DataError(f"The source is {values.shown(source)}. Pass a fit, or a model with params=.")
    if params is None:
        raise DataError("A model has no weights of its own. Pass them by name, as params=, or pass a fit.")
    return source, params


def weights(
    source: Fit | Model,
    ax: Axes | None = None,
    *,
    connection: str | None = None,
    params: Mapping[str, Any] | None = None,
) -> Axes:
    """Draw one connection's weights as a heat map, with a row for each target unit. Masked weights are grey.

    If a side has more than 256 units, each cell shows the weight of greatest magnitude in a block.

    Args:
        source: A `Fit`, or a `Model` if `params` is given.
        ax: The Matplotlib axes to draw on. By default, a new figure is made.
        connection: The name of the connection. The default is the first.
        params: The parameters. The default is those of the fit.

    Returns:
        The axes that were drawn on.

    Raises:
        DataError: If there is no such connection, or the parameters are missing or do not match the model.
    """
    from matplotlib import colormaps

    model, params = model_and_params(source, params)
    connections = model._description.connections
    if not connections:
        raise DataError(f"The network {model.name!r} has no connections, so it has no weights to show.")
    name = next(iter(connections)) if connection is None else connection
    matrix, chosen = model.weights(params, name), connections[name]
    structure = model._description.structures[name]
    rows, columns = shape = structure.shape[0], math.prod(structure.shape[1:])
    if structure.sparse:
        cells = _strongest_entries(matrix.reshape(shape).tocoo())
    else:
        matrix = matrix if structure.mask is None else np.where(structure.mask, matrix, np.nan)
        cells = _strongest(_strongest(matrix.reshape(shape)).T).T
    reach = float(np.abs(cells).max(where=np.isfinite(cells), initial=0)) or 1.0

    ax = palette.axes(ax, (5, 4))
    image = ax.imshow(
        cells,
        colormaps[palette.DIVERGING].with_extremes(bad=palette.FAINT),
        vmin=-reach,
        vmax=reach,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, columns - 0.5, rows - 0.5, -0.5),
    )
    label = name if cells.shape == shape else f"{name}, strongest of each block"
    ax.figure.colorbar(image, ax=ax, label=palette.plain(label)).outline.set_visible(False)  # type: ignore[operator]
    if max(shape) <= _MOST_WRITTEN:
        for (row, column), weight in np.ndenumerate(cells):
            text = "" if np.isnan(weight) else f"{weight:.{3 if columns < 5 else 2}g}".replace("-", "−")
            ink = "white" if abs(weight) > 0.6 * reach else "black"
            ax.text(column, row, text, ha="center", va="center", color=ink, fontsize="small")
    first, *second = chosen.sources
    origin = f"{first.name}[j] × {second[0].name}[k], at {second[0].size} j + k" if second else first.name
    ax.set(xlabel=palette.plain(f"from {origin}"), ylabel=palette.plain(f"to {chosen.target.name}"))
    ax.locator_params(integer=True, min_n_ticks=1)
    return ax


def _strongest(matrix: np.ndarray) -> np.ndarray:
    """Reduce to at most MOST_CELLS rows, keeping the entries of greatest magnitude in each block of rows."""
    if len(matrix) <= MOST_CELLS:
        return matrix
    blocks = np.linspace(0, len(matrix), MOST_CELLS, endpoint=False).astype(int)
    high, low = np.fmax.reduceat(matrix, blocks), np.fmin.reduceat(matrix, blocks)
    return np.where(high >= -low, high, low)


def _strongest_entries(matrix: Any) -> np.ndarray:
    """Reduce both axes of a sparse matrix as `_strongest` does, with NaN where a block has no connection."""
    shape = np.minimum(matrix.shape, MOST_CELLS)
    blocks = tuple(
        units.astype(np.int64) * cells // size
        for units, cells, size in zip(matrix.coords, shape, matrix.shape, strict=True)
    )
    high, low = np.full((2, *shape), np.nan)
    np.fmax.at(high, blocks, matrix.data)
    np.fmin.at(low, blocks, matrix.data)
    return np.where(high >= -low, high, low)


def spectrum(points: Any, ax: Axes | None = None, *, discrete: bool | None = None) -> Axes:
    """Plot eigenvalues in the complex plane, with the unstable region shaded.

    Up to seven fixed points each have their own marker. With more, there is one marker for each kind of point.

    Args:
        points: A fixed point, a list of them such as `dm.analysis.fixed_points` returns, or an array of eigenvalues.
        ax: The Matplotlib axes to draw on. By default, a new figure is made.
        discrete: If True, the border of stability is the unit circle, and otherwise the imaginary axis. By default it
            is taken from the fixed points, and is False for an array.

    Returns:
        The axes that were drawn on.

    Raises:
        DataError: If `points` is none of these, or an eigenvalue is not finite.
    """
    several = isinstance(points, list | tuple) and all(hasattr(point, "eigenvalues") for point in points)
    points = list(points) if several else [points]
    spectra = [_eigenvalues(getattr(point, "eigenvalues", point)) for point in points]
    if discrete is None:
        discrete = any(getattr(point, "discrete", False) for point in points)
    discrete = values.flag(discrete, "discrete")

    ax = palette.axes(ax, (4.6, 4))
    series = _series(points, spectra)
    for index, (label, eigenvalues) in enumerate(series.items()):
        style: dict[str, Any] = {"color": palette.colour(index), "marker": palette.marker(index), "linestyle": "none"}
        # Points often share eigenvalues, so the markers are hollow to keep them all visible.
        style |= {"markersize": 6 if len(eigenvalues) <= 32 else 4, "fillstyle": "none" if label else "full"}
        ax.plot(eigenvalues.real, eigenvalues.imag, label=label, **style)
    every = np.concatenate([*spectra, [-1 - 1j, 1 + 1j] if discrete else [0]])
    margin = 0.15 * (max(np.ptp(every.real), np.ptp(every.imag)) or 1)
    left, right = every.real.min() - margin, every.real.max() + margin
    top = max(np.abs(every.imag).max() + margin, (right - left) / 4)
    border: dict[str, Any] = {"color": palette.BLACK, "linewidth": 1, "linestyle": (0, (4, 2)), "zorder": 1}
    shade: dict[str, Any] = {"color": palette.VERMILION, "alpha": 0.07, "linewidth": 0, "zorder": 0}
    if discrete:
        circle = np.exp(1j * np.linspace(0, 2 * np.pi, 181))
        ring = np.r_[circle, 4 * np.abs(every).max() * circle[::-1]]
        ax.plot(circle.real, circle.imag, label="border of stability", **border)
        ax.fill(ring.real, ring.imag, **shade)
        ax.set_aspect("equal")
    else:
        ax.axvline(0, label="border of stability", **border)
        ax.axvspan(0, right, **shade)
    ax.axhline(0, color=palette.FAINT, linewidth=0.8, zorder=0)
    ax.set(xlim=(left, right), ylim=(-top, top), xlabel="real part of eigenvalue", ylabel="imaginary part")
    palette.legend(ax, clear_of_marks=True)
    return ax


def _series(points: list[Any], spectra: list[np.ndarray]) -> dict[str, np.ndarray]:
    """Group the eigenvalues by point, or by kind of point if there are more points than markers."""
    if len(points) <= len(palette.MARKERS):
        names = [f"{at}: {getattr(point, 'kind', 'point')}" for at, point in enumerate(points, 1)]
        return dict(zip(names if len(points) > 1 else [""], spectra, strict=False))
    labels = np.repeat([f"{getattr(point, 'kind', 'all')} points" for point in points], list(map(len, spectra)))
    return {label: np.concatenate(spectra)[labels == label] for label in dict.fromkeys(labels.tolist())}


def _eigenvalues(given: Any) -> np.ndarray:
    try:
        array = np.asarray(given, complex)
    except (TypeError, ValueError, OverflowError):
        array = None
    if array is None or array.ndim != 1 or not np.isfinite(array).all():
        raise DataError(
            f"The eigenvalues are {values.shown(given)}. Pass what dm.analysis.fixed_points returns, "
            "one of its points, or a row of finite numbers."
        )
    return array
