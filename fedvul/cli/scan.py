"""`fedvul scan` finds missing fixes, unchecked values and suspicious functions in a source tree."""

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fedvul.cli.arguments import Plugins, Precision, writable
from fedvul.core.errors import InputError, suggest

if TYPE_CHECKING:
    from fedvul.scan.report import Report

_FORMATS = ("text", "json", "sarif", "html")
_TOP_ON_A_SCREEN = 20

Patterns = list[str] | None


def scan(
    paths: Annotated[list[str], typer.Argument(metavar="PATH...", help="Source files, or folders of them.")],
    model: Annotated[Path | None, typer.Option(help="An exported model, or its run folder.")] = None,
    fixes: Annotated[list[Path] | None, typer.Option(help="A table of fix pairs, or signatures. Repeatable.")] = None,
    evidence: Annotated[
        str | None,
        typer.Option(metavar="KINDS", help="known-fix, flow, model or all. By default, flow only without a model."),
    ] = None,
    wrappers: Annotated[
        list[Path] | None, typer.Option(help="A YAML file that says what your own functions do. Repeatable.")
    ] = None,
    form: Annotated[
        str | None,
        typer.Option("--format", help="text, json, sarif or html. By default --output's extension, or text."),
    ] = None,
    output: Annotated[Path | None, typer.Option(help="Write to this file, not to standard output.")] = None,
    include: Annotated[Patterns, typer.Option(help="Scan only what matches; as in .gitignore. Repeatable.")] = None,
    exclude: Annotated[Patterns, typer.Option(help="Leave out what matches. Repeatable.")] = None,
    gitignore: Annotated[bool, typer.Option(help="Leave out what .gitignore files name.")] = True,
    max_size: Annotated[float, typer.Option(help="Leave out files of more megabytes.")] = 10.0,
    diff: Annotated[str | None, typer.Option(metavar="REF", help="Only what is new since one revision.")] = None,
    baseline: Annotated[Path | None, typer.Option(help="Hold back the findings in this JSON or SARIF.")] = None,
    verdicts: Annotated[
        list[Path] | None, typer.Option(help="Hold back what these rows of `fedvul data triage` dismiss. Repeatable.")
    ] = None,
    max_fpr: Annotated[float | None, typer.Option(help="Use the threshold for this false-positive rate.")] = None,
    threshold: Annotated[float | None, typer.Option(help="Report from this score; 0 reports all.")] = None,
    fail_on: Annotated[
        str, typer.Option(help="Exit with 1 on `any` finding, a `flaw` (known-fix or flow), a probability, or `never`.")
    ] = "never",
    top: Annotated[
        int | None, typer.Option(help="List so many findings; 0 is all. Text lists 20, or the budget.")
    ] = None,
    order: Annotated[
        str | None, typer.Option(help="`score`, or `review`: by probability per line and git history, tests last.")
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="LINES", help="List the best 5000 lines, or 20%. Implies --order review.")
    ] = None,
    history: Annotated[
        int | None, typer.Option(metavar="COMMITS", help="Commits that --order review reads; 10000 by default, or 0.")
    ] = None,
    lines: Annotated[int, typer.Option(help="Suspicious lines for each finding; 0 is faster.")] = 3,
    windows: Annotated[bool, typer.Option(help="Read the rest of a long function in windows.")] = True,
    cache: Annotated[bool, typer.Option(help="Reuse the results for unchanged code.")] = True,
    any_language: Annotated[
        bool, typer.Option("--any-language", help="Score languages that the model never saw.")
    ] = False,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or a GPU's number.")] = "auto",
    pretrained: Annotated[str | None, typer.Option(help="Where the model's backbone is, if it has moved.")] = None,
    plugins: Plugins = None,
    precision: Precision = "float32",
) -> None:
    """Find missing fixes, unchecked values and suspicious functions in a source tree."""
    from fedvul.core.plugins import import_plugins
    from fedvul.core.progress import log, printable
    from fedvul.core.storage import user_path, write_bytes
    from fedvul.scan import scanner
    from fedvul.scan.formats.sarif import MOST_RESULTS
    from fedvul.scan.formats.sentences import unread_changes
    from fedvul.scan.gate import Gate
    from fedvul.scan.model import GivenModel, exported
    from fedvul.scan.options import ScanOptions

    if form is None:
        form = output.suffix[1:] if output and output.suffix[1:].lower() in _FORMATS else "text"
    if (form := form.lower()) not in _FORMATS:
        raise InputError(f"--format cannot be {form!r}. {suggest(form, _FORMATS)}")
    gate = Gate(fail_on)
    output = output and writable("--output", output)
    if output:
        _refuse_to_overwrite(output, [*(fixes or ()), *(wrappers or ()), *(verdicts or ()), *filter(None, [model])])
    if top is None:
        top = {"text": _TOP_ON_A_SCREEN if budget is None else 0, "sarif": MOST_RESULTS}.get(form, 0)
    options = ScanOptions(
        include=include or (),
        exclude=exclude or (),
        gitignore=gitignore,
        max_size=max_size,
        diff=diff,
        baseline=baseline,
        max_fpr=max_fpr,
        threshold=threshold,
        windows=windows,
        top=top,
        lines=lines,
        cache=cache,
        fixes=fixes or (),
        evidence=evidence,
        order=order,
        budget=budget,
        history=history,
        any_language=any_language,
        wrappers=wrappers or (),
        fail_on=fail_on,
        verdicts=verdicts or (),
    )
    import_plugins(plugins or ())  # They may add a language.
    given = exported(user_path(model), options, pretrained, device, plugins or (), precision) if model else GivenModel()
    report = scanner.scan(paths, options, given)
    color = not output and _wants_color()
    content = report.text(color) if form == "text" else getattr(report, form)()
    if output:
        write_bytes(output, f"{content}\n".encode())
        log.info("Findings: %s, written to %s", f"{report.summary.findings:,}", output)
        for sentence in unread_changes(report):
            log.warning("%s", printable(sentence))
    else:
        print(content)
    if gate.fails(report):
        raise typer.Exit(1)


def _refuse_to_overwrite(output: Path, sources: list[Path]) -> None:
    """Takes the paths of fixes, wrappers and verdicts: files, and folders that hold a signature file."""
    from fedvul.core.storage import user_path
    from fedvul.data.fixes import signature_files_at

    for source in map(user_path, sources):
        for file in signature_files_at(source):
            with suppress(OSError):  # Either may not exist.
                if output.samefile(file):
                    raise InputError(f"--output would overwrite {file}, which this scan reads. Choose another name.")


def print_demo_scan(examples: Path, model: Path, report: "Report") -> None:
    from fedvul.core.progress import printable

    command = shlex.join(["fedvul", "scan", str(examples), "--model", str(model), "--evidence", "all", "--lines", "1"])
    print(f"\nThe federated model scans examples, whose comments mark the flawed functions:\n$ {printable(command)}\n")
    print(report.text(_wants_color()))
    if {finding.file for finding in report.findings if finding.evidence[0].fix} == {"tlv_unpatched.c"}:
        print(
            "\nOne organisation fixed its copy of a synthetic parser, and shared only hashes of the fix. They find the"
            "\nrenamed copy in another's tlv_unpatched.c, and do not match tlv_patched.c, which has the fix."
        )


def _wants_color() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR")
