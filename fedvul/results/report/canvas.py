"""The look that all figures share. Each is narrow enough to read on a phone, and keeps its text as text."""

import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedvul.core.progress import printable

INK, PAPER = "#1f2937", "#ffffff"
BLUE, ORANGE, GREEN = "#2f74d0", "#e07b1a", "#14967a"
GREY = "#7d8796"
PALETTE = (BLUE, "#d1508f", "#c2a014", "#2ab5cb", "#8b5fd6", GREY, "#6da832", ORANGE, GREEN, "#d6483f")
_ARM_COLOURS = {"alone": ORANGE, "local": ORANGE, "pooled": GREEN, "global": GREEN}

# In inches. Margins are worked out from the text, since matplotlib's own layout would draw everything twice.
WIDTH, CHARACTER, LINE = 4.4, 0.074, 0.2
_LONGEST_LABEL = 28

_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "axes.spines.left", "legend.frameon"), False),
    **dict.fromkeys(("font.size", "legend.fontsize"), 9.5),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 0),
    **dict.fromkeys(("xtick.major.pad", "ytick.major.pad"), 5.5),
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.parse_math": False,  # a name with dollar signs is no formula
    "svg.fonttype": "none",
    "svg.hashsalt": "fedvul",  # the same folder gives the same bytes
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.facecolor": "none",
    "axes.formatter.useoffset": False,
    "grid.color": INK,
    "grid.alpha": 0.13,
    "grid.linewidth": 0.7,
    "lines.linewidth": 1.8,
    "lines.markeredgewidth": 0,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Neither reads nor changes the calling program's own settings for matplotlib."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's browser draws them, in its own fonts
        yield


def colours(names: Sequence[str]) -> list[str]:
    """The two baselines have the same colours everywhere."""
    others = [name for name in names if name not in _ARM_COLOURS]
    return [_ARM_COLOURS.get(name) or PALETTE[others.index(name) % len(PALETTE)] for name in names]


def label(text: str, longest: int = _LONGEST_LABEL) -> str:
    """Long names lose their middle, since they tend to differ at the ends."""
    text = printable(text).replace("\n", " ")
    return text if len(text) <= longest else f"{text[: longest // 2 - 1]}…{text[-(longest // 2) :]}"


class Canvas:
    def __init__(self, height: float, left: float = 0.78, bottom: float = 0.5, legend: Sequence[str] = ()) -> None:
        """`height` is that of the plot, and `legend` the names that will be explained above it."""
        self._names = [label(name, 44) for name in legend]
        widest = max(map(len, self._names), default=0) * CHARACTER + 0.42
        in_one_line = sum(len(name) * CHARACTER + 0.42 for name in self._names) < WIDTH
        self._columns = max(1, len(legend) if in_one_line else int(WIDTH / widest))
        total = bottom + height + 0.12 + LINE * -(-len(legend) // self._columns)
        self._figure = Figure((WIDTH, total), facecolor=PAPER)
        self.axes: Axes = self._figure.add_axes(
            (left / WIDTH, bottom / total, 1 - (left + 0.2) / WIDTH, height / total)
        )
        for axis in (self.axes.xaxis, self.axes.yaxis):
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))

    @classmethod
    def with_rows(cls, rows: Sequence[str], pitch: float, bottom: float = 0.5, legend: Sequence[str] = ()) -> "Canvas":
        """Row i is at y = i, and the first is at the top."""
        names = list(map(label, rows))
        canvas = cls(pitch * len(rows), CHARACTER * max(map(len, names)) + 0.16, bottom, legend)
        canvas.axes.set_yticks(range(len(rows)), names)
        canvas.axes.set_ylim(len(rows) - 0.5, -0.5)
        return canvas

    def svg(self, handles: Sequence[object] = ()) -> str:
        if self._names:
            spacing = {"handlelength": 1.3, "handletextpad": 0.5, "columnspacing": 1.1, "labelspacing": 0.35}
            place = {"loc": "upper left", "borderaxespad": 0, "borderpad": 0.2, "ncols": self._columns}
            legend = self._figure.legend(handles, ["-"] * len(self._names), **place, **spacing)  # type: ignore
            for text, name in zip(legend.get_texts(), self._names, strict=True):
                text.set_text(name)  # afterwards, since matplotlib hides a name that starts with an underscore
        file = io.StringIO()
        FigureCanvasSVG(self._figure).print_svg(file, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return file.getvalue()


def inline(svg: str, name: str) -> str:
    """For a page: in its light or dark colours, and with ids that no other figure has."""

    def restyle(tag: re.Match[str]) -> str:
        own_ids = re.sub(r'( id="|href="#|url\(#)', rf"\1{name}-", tag[0])
        return own_ids.replace(INK, "currentColor").replace(PAPER, "var(--card)")

    return re.sub(r"<[^>]+>", restyle, svg[svg.index("<svg") :])
