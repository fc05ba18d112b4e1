"""The parts that a report is made of. The template has a macro for each."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...dsl.exceptions import DynamoldError
from ..plots.palette import shortened
from .maths import mathml

if TYPE_CHECKING:
    import numpy as np
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_ROWS = 50
MOST_LATEX = 6000  # characters of one line
_MOST_SVG = 250_000  # a picture with more bytes than this is smaller as a bitmap
# In inches. A figure is shown at about its own size, so its text is legible on a phone too.
NARROW, WIDE = 4.3, 9.2
_STYLE = {
    "svg.fonttype": "none",  # keep text as text, so that the reader's fonts can supply any script
    "svg.hashsalt": "report",
    "font.size": 10.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9CA3AF",
    "xtick.color": "#4B5563",
    "ytick.color": "#4B5563",
}


@dataclass(frozen=True)
class Text:
    text: str


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    """Says why something is missing, or should be read with caution."""

    text: str
    alarming: bool = False


@dataclass(frozen=True)
class Failure:
    """A part that should be there and could not be made."""

    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""


@dataclass(frozen=True)
class Picture:
    """`narrow` is for phones and half the page, and `wide` for the whole page. Both are data URLs."""

    caption: str
    narrow: str
    wide: str | None


@dataclass(frozen=True)
class Equations:
    lines: Sequence[tuple[str, list[str] | None]]  # as text, and as MathML if it can be typeset


@dataclass(frozen=True)
class Code:
    title: str
    lines: Sequence[str]


Block = Text | Heading | Note | Failure | Table | Picture | Equations | Code


def attempt(what: str, blocks: Callable[..., Iterable[Block]], *arguments: Any) -> Iterator[Block]:
    """Yield the blocks. If making them raises an error, end with a `Failure` that says why."""
    try:
        yield from blocks(*arguments)
    except Exception as problem:  # whatever went wrong, the rest of the report is still worth having
        yield failure(what, problem)


def failure(what: str, problem: Exception) -> Failure:
    reason = str(problem) if isinstance(problem, DynamoldError) else f"{type(problem).__name__}: {problem}"
    return Failure(f"{what} failed. {shortened(reason, 800)}")


def rendered(template: str, **content: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(**content)


def number(value: float, digits: int = 4) -> str:
    return f"{value + 0:.{digits}g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e").replace("-", "−")


def numbers(row: Sequence[Any] | np.ndarray, most: int = 4, form: Callable[[Any], str] = lambda x: number(x, 3)) -> str:
    return ", ".join([*map(form, row[:most]), *["…"] * (len(row) > most)])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def table(header: Sequence[str], rows: Sequence[Sequence[str]], caption: str = "") -> Table:
    left_out = f" The first {MOST_ROWS} of {len(rows):,} rows." if len(rows) > MOST_ROWS else ""
    return Table(header, rows[:MOST_ROWS], (caption + left_out).strip())


def picture(caption: str, draw: Callable[[Axes], Any], height: float = 3.3, wide: bool = False) -> Picture | Failure:
    try:
        return Picture(caption, _drawn(draw, NARROW, height), _drawn(draw, WIDE, height) if wide else None)
    except Exception as problem:  # the rest of its section does not depend on it
        return failure(f"The picture “{caption.rstrip('.')}”", problem)


def figure(caption: str, fill: Callable[[Figure, float], Any]) -> Picture:
    """Make a picture that lays itself out, and sets its own height, for the width that it is given."""
    return Picture(
        caption, _data_url(lambda own: fill(own, NARROW), NARROW, 1), _data_url(lambda own: fill(own, WIDE), WIDE, 1)
    )


def panels(caption: str, draw: Callable[[list[Axes]], Any], count: int) -> Picture:
    """Draw several plots on the same scales: two to a row on a phone, and three or four on a wide page."""

    def in_rows(width: float, columns: int, height: float) -> str:
        rows = -(-count // columns)

        def fill(figure: Figure) -> None:
            axes = [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
            draw(axes)
            figure.supxlabel(axes[0].get_xlabel(), fontsize="medium")
            figure.supylabel(axes[0].get_ylabel(), fontsize="medium")
            for at, ax in enumerate(axes):
                ax.set(xlabel="", ylabel="")
                ax.tick_params(labelleft=at % columns == 0, labelbottom=at + columns >= count)
                ax.locator_params(nbins=4)
            _lift_legend(axes[0], width)

        return _data_url(fill, width, 0.5 + rows * height)

    return Picture(caption, in_rows(NARROW, min(count, 2), 1.9), in_rows(WIDE, 4 if count % 4 == 0 else 3, 2.4))


def _drawn(draw: Callable[[Axes], Any], width: float, height: float) -> str:
    def fill(figure: Figure) -> None:
        ax = figure.subplots()
        draw(ax)
        _lift_legend(ax, width)

    return _data_url(fill, width, height)


def _data_url(fill: Callable[[Figure], None], width: float, height: float) -> str:
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():  # type: ignore[list-item]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width, height), layout="constrained")
        fill(figure)
        file, kind = io.BytesIO(), "svg+xml"
        figure.savefig(file, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
        if file.tell() > _MOST_SVG:
            file, kind = io.BytesIO(), "png"
            figure.savefig(file, format="png", dpi=160, metadata={"Software": None})
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _lift_legend(ax: Axes, width: float) -> None:
    """Move the legend above the axes, where it hides nothing, and make room for it."""
    if (legend := ax.get_legend()) is None or not legend.get_texts():
        return
    figure: Any = ax.figure
    labels = [text.get_text() for text in legend.get_texts()]
    most = max(1, int(width / (0.45 + 0.062 * max(map(len, labels)))))
    rows = -(-len(labels) // most)
    legend.remove()
    figure.legend(
        legend.legend_handles,
        labels,
        title=legend.get_title().get_text() or None,
        loc="outside upper center",
        ncols=-(-len(labels) // rows),
        frameon=False,
        fontsize="small",
        handlelength=1.6,
        handletextpad=0.5,
        columnspacing=1.2,
    )
    figure.set_figheight(figure.get_figheight() + 0.18 * max(rows - 2, 0))


def equations(lines: Iterable[Any]) -> Equations:
    """Typeset the lines of a derivation. A line that is too long is shown as plain text."""
    return Equations(
        [
            (shortened(line.text, MOST_LATEX), mathml(line.latex) if len(line.latex) <= MOST_LATEX else None)
            for line in lines
        ]
    )
