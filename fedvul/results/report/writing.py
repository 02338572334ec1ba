"""From a folder to its page."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

import fedvul
from fedvul.core.errors import InputError, first_line
from fedvul.core.progress import log, printable
from fedvul.core.storage import write_bytes
from fedvul.results.report import sections
from fedvul.results.report.blocks import Chart, Notes, Section
from fedvul.results.report.canvas import house_style, inline
from fedvul.results.report.folders import Run, Runs
from fedvul.results.report.study_folder import Study

_MOST_NAMES = 8


def write_page(path: Path) -> None:
    subject = _subject(folder := path.parent)
    with house_style():
        verdict, *rest = _built(sections.of_study(subject) if isinstance(subject, Study) else sections.of_runs(subject))
    if faults := subject.faults():
        rest.insert(0, Section("Files that could not be read", [Notes(faults, warning=True)]))
    for fault in faults:
        log.warning("%s", fault)
    for chart in (block for section in rest for block in section.blocks if isinstance(block, Chart)):
        write_bytes(folder / "figures" / f"{chart.name}.svg", chart.svg.encode())
    page = _environment().get_template("page.html")
    about = {"name": folder.resolve().name, "kind": subject.kind, "version": fedvul.__version__}
    write_bytes(path, page.render(about, verdict=verdict, sections=rest).encode())


def _subject(folder: Path) -> Runs | Study:
    try:
        if not folder.is_dir():
            what = "is a file" if folder.exists() else "does not exist"
            raise InputError(f"{folder} {what}. Name the folder of a run, a demo or a study.")
        if Study.is_in(folder):
            return Study(folder)
        if runs := Runs.found_in(folder):
            return runs
        if (folder / "search.json").is_file():
            raise InputError(f"{folder} is a search, whose results are in trials.csv. Name a folder under trials.")
        inside = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        if others := [path for path in inside if path.is_dir() and (Run.is_in(path) or Study.is_in(path))]:
            raise InputError(f"{folder} is not a run or a study, but holds {len(others)}. Name one, as {others[0]}.")
    except OSError as error:
        raise InputError(f"Cannot read {folder}: {error.strerror}. Check the path and its permissions.") from error
    names = ", ".join(path.name for path in inside[:_MOST_NAMES]) + (", ..." if len(inside) > _MOST_NAMES else "")
    found = f"it has {names}, but no config.yaml or study.json" if inside else "it is empty"
    raise InputError(f"{folder} holds no run or study: {found}. Start one with `fedvul run`.")


def _built(makers: Iterable[partial[Section | None]]) -> Iterator[Section]:
    for make in makers:
        if section := _guarded(make, make.func.__name__.replace("_", " ")):
            yield section


def _guarded(make: Callable[[], Section | None], name: str) -> Section | None:
    """Files may have been edited, or written by a plug-in: one odd entry costs its section, and not the page."""
    try:
        return make()
    except InputError:
        raise
    except Exception as error:
        log.debug("The failure in full:", exc_info=True)
        cause = f"{type(error).__name__}: {first_line(error)}"
        log.warning("The report leaves out its section on %s (%s).", name, cause)
        return Section(name.capitalize(), [Notes([f"Left out: the files are not as expected ({cause})."], True)])


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True,
        lstrip_blocks=True, finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )  # fmt: skip
    environment.filters["inline"] = lambda chart: Markup(inline(chart.svg, chart.name))
    environment.filters["kind"] = lambda block: type(block).__name__
    environment.filters["prose"] = _prose
    return environment


def _prose(text: str) -> Markup:
    """Escaped, with our own commands set as code."""
    return Markup(re.sub(r"`(fedvul [a-z. -]+)`", r"<code>\1</code>", str(escape(printable(text)))))
