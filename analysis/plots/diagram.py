"""A diagram of a network's groups and the connections between them."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from ...dsl import values
from ...dsl.declaration import Declaration
from ...dsl.description import Description
from ...dsl.events import Event
from ...dsl.exceptions import DataError
from ...dsl.expressions import nodes
from ...dsl.groups import Group, Inputs, Layer, Units, Variable
from ...dsl.symbols import DataSymbol, Quantity
from ...runtime.model import Model
from ...runtime.training.fit import Fit
from . import palette

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_GROUPS = 40
# A box's size, and the distances between the centres of boxes. At full size, one unit is 0.6 inches.
_WIDTH, _HEIGHT, _ACROSS, _UP, _INCHES = 2.4, 1.0, 4.2, 2.0, 0.6
_DOTS = 8

# Maps (source, target) to the connections' labels; empty if only the equations link them.
Edges = dict[tuple[str, str], list[str]]


def wiring(source: Declaration | Model | Fit, ax: Axes | None = None) -> Axes:
    """Draw a network's groups, with the inputs at the bottom, and the connections between them.

    A dashed arrow means that one group's equations read another directly. "Σπ" marks a sigma-pi connection.

    Args:
        source: A `Network`, a `Model` or a `Fit`.
        ax: The Matplotlib axes to draw on. By default, a new figure is made.

    Returns:
        The axes that were drawn on.

    Raises:
        DataError: If `source` is none of these, or the network has no groups or more than 40.
    """
    from matplotlib.patches import FancyArrowPatch
    from matplotlib.path import Path

    declared = source.model if isinstance(source, Fit) else source
    if not isinstance(declared, Model | Declaration):
        raise DataError(f"The source is {values.shown(source)}. Pass a network, a model or a fit.")
    network = declared._description if isinstance(declared, Model) else Description(declared)
    if not 0 < len(network.groups) <= MOST_GROUPS:
        raise DataError(f"The network has {len(network.groups)} groups. A diagram can show from 1 to {MOST_GROUPS}.")
    edges, places, bends, low, high = _layout(network)
    ax = palette.axes(ax, size(network))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()
    # With no ticks or labels around them, the axes fill their cell of the figure, which sets the size of the text.
    cell = ax.get_subplotspec()
    share = np.array(ax.get_position(original=True).size)
    if cell and ax.get_figure().get_layout_engine():  # type: ignore[union-attr]
        share = np.divide((len(cell.colspan), len(cell.rowspan)), cell.get_geometry()[1::-1])
    room = 0.95 * share * ax.figure.bbox.size / ax.figure.dpi
    font = 12 * min(1.2, *(room / (high - low) / _INCHES))
    boxes = {name: _box(ax, group, places[name], font) for name, group in _boxed(network).items()}
    for (start, end), labels in edges.items():
        style: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 1.2 * font, "color": palette.GREY}
        style |= {"linewidth": 1.3, "linestyle": "-" if labels else (0, (3, 2))}
        if start == end:
            loop = places[start] + [_WIDTH / 2, 0] + np.array([[0.03, -0.25], [1, -0.7], [1, 0.7], [0.03, 0.25]])
            ax.add_patch(FancyArrowPatch(path=Path(loop, [Path.MOVETO] + [Path.CURVE4] * 3), **style))
            middle = places[start] + [_WIDTH / 2 + 0.75, 0]
        else:
            style |= {"patchA": boxes[start], "patchB": boxes[end], "connectionstyle": f"arc3,rad={bends[start, end]}"}
            ax.add_patch(FancyArrowPatch(tuple(places[start]), tuple(places[end]), **style))
            middle = _middle(places[start], places[end], bends[start, end])
        if labels:
            backing = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none"}
            text = palette.plain("\n".join(labels))
            x, y = middle
            ax.text(x, y, text, ha="center", va="center", fontsize=0.9 * font, style="italic", bbox=backing)
    return ax


def size(network: Description) -> tuple[float, float]:
    """Return the width and height that the diagram needs, in inches."""
    *_, low, high = _layout(network)
    width, height = np.clip((high - low) * _INCHES + 0.2, 1, 14).tolist()
    return width, height


def has_direct_links(network: Description) -> bool:
    return not all(_edges(network).values())


def kind(group: Group) -> str:
    """Describe the kind of a group in a word or two."""
    if isinstance(group, Variable):
        return f"state of {group._host}" if group._host else "units" if isinstance(group, Units) else "state"
    if isinstance(group, Event):
        return "events"
    return "inputs" if isinstance(group, Inputs) else "layer"


def _boxed(network: Description) -> dict[str, Group]:
    return {**network.groups, **network.events}


def _layout(network: Description) -> tuple[Edges, dict[str, np.ndarray], dict[Any, float], np.ndarray, np.ndarray]:
    """Return the arrows, the boxes' centres, the arrows' bends, and the two corners of the bounding box."""
    edges = _edges(network)
    places = _places(network, edges)
    bends = {edge: _bend(edge, edges, places) for edge in edges if edge[0] != edge[1]}
    middles = {(a, b): _middle(places[a], places[b], bend) for (a, b), bend in bends.items()}
    corners = [place + side * np.array([_WIDTH, _HEIGHT]) / 2 for place in places.values() for side in (-1, 1)]
    corners += [places[a] + [_WIDTH / 2 + 1.1, 0] for a, b in edges if a == b]
    corners += [middle + side * np.array([0.5, 0]) for middle in middles.values() for side in (-1, 1)]
    low, high = np.min(corners, axis=0) - 0.2, np.max(corners, axis=0) + 0.2
    return edges, places, bends, low, high


def _edges(network: Description) -> Edges:
    edges: Edges = defaultdict(list)
    for name, connection in network.connections.items():
        for source in dict.fromkeys(connection.sources):
            edges[source.name, connection.target.name].append(name + " (Σπ)" * (len(connection.sources) > 1))
    equations = [(variable.name, variable._dynamics) for variable in network.variables]
    equations += [(connection.target.name, connection.term) for connection in network.connections.values()]
    equations += [(variable.name, variable.impulse) for variable in network.variables]
    for name, event in network.events.items():
        equations += [(name, event.when), *event.reset.items()]
        for variable in event.reset:
            edges.setdefault((name, variable), [])
    for reader, expr in equations:
        for node in nodes(expr) if expr is not None else ():
            if isinstance(node, Quantity) and node.owner != reader:
                edges.setdefault((node.owner, reader), [])
            elif isinstance(node, DataSymbol) and isinstance(network.groups.get(node.name), Inputs):
                edges.setdefault((node.name, reader), [])
    return dict(edges)


def _places(network: Description, edges: Edges) -> dict[str, np.ndarray]:
    """Place each group one row above the highest group that drives it, ignoring feedback."""
    order: list[str] = []
    met: set[str] = set()
    groups = _boxed(network)

    def visit(name: str) -> None:
        """Sort topologically by depth-first search, so that only the arrows that close a loop point backward."""
        if name not in met:
            met.add(name)
            for later in groups:
                if (name, later) in edges:
                    visit(later)
            order.insert(0, name)

    for name in sorted(groups, key=lambda name: not isinstance(groups[name], Inputs)):
        visit(name)
    heights: dict[str, int] = {}
    for name in order:
        heights[name] = max((height + 1 for below, height in heights.items() if (below, name) in edges), default=0)
    places: dict[str, np.ndarray] = {}
    for height in set(heights.values()):
        row = [name for name in groups if heights[name] == height]
        places |= {name: np.array([(n - (len(row) - 1) / 2) * _ACROSS, height * _UP]) for n, name in enumerate(row)}
    return places


def _middle(start: np.ndarray, end: np.ndarray, bend: float, along: Any = 0.5) -> np.ndarray:
    """Return the point at the fraction `along` of Matplotlib's arc3 curve."""
    step = end - start
    return start + along * step + 2 * along * (1 - along) * bend * np.array([step[1], -step[0]])


def _bend(edge: tuple[str, str], edges: Edges, places: dict[str, np.ndarray]) -> float:
    """Find the smallest bend with which an arrow avoids other boxes, and any arrow in the opposite direction."""
    others = np.array([place for name, place in places.items() if name not in edge]).reshape(-1, 1, 2)
    mutual, (start, end) = edge[::-1] in edges, (places[name] for name in edge)
    # Bends to the left come first, since loops are drawn on the right.
    left = 1 if mutual or start[1] > end[1] else -1
    bends = [side * tenths / 10 for tenths in range(3 * mutual, 14) for side in ((1,) if mutual else (left, -left))]

    def crossings(bend: float) -> int:
        curve = _middle(start, end, bend, np.linspace(0, 1, 40)[:, None])
        return int((np.abs(curve - others) < [_WIDTH / 2 + 0.3, _HEIGHT / 2 + 0.2]).all(axis=2).any(axis=1).sum())

    return min(bends, key=crossings)


def _box(ax: Axes, group: Group, place: np.ndarray, font: float) -> Any:
    from matplotlib.patches import Circle, FancyBboxPatch

    colour = palette.GREY if isinstance(group, Inputs) else palette.GREEN if isinstance(group, Layer) else palette.BLUE
    corner = place - [_WIDTH / 2, _HEIGHT / 2]
    box = FancyBboxPatch(corner, _WIDTH, _HEIGHT, "round,pad=0,rounding_size=0.15", fc=(colour, 0.08), ec=colour)
    ax.add_patch(box)
    what = kind(group) if not isinstance(group, Variable) or group._host is None else "states"
    name = palette.shortened(group.name, 24)
    fitting = font * min(1, 12 / len(name))
    ax.text(place[0], place[1] + 0.28, palette.plain(name), ha="center", va="center", fontsize=fitting, weight="bold")
    count = (
        f"layer of {group.size:,}" if what == "layer" else f"{group.size:,} {what[: -1 if group.size == 1 else None]}"
    )
    ax.text(place[0], place[1] - 0.31, count, ha="center", va="center", fontsize=0.8 * font, color="#374151")
    dots = min(group.size, _DOTS)
    for index in range(dots):
        centre = place + np.array([(index - (dots - 1) / 2) * 0.24, -0.04])
        if group.size > _DOTS and index == dots - 2:
            ax.text(centre[0], centre[1] - 0.03, "…", ha="center", va="baseline", fontsize=0.75 * font, color=colour)
        else:
            ax.add_patch(Circle(centre, 0.075, color=colour, linewidth=0))
    return box
