"""Each case in `injections/` is a program in several versions, written by hand.

A case begins with `== KIND VARIABLE: title`. A line that begins with tags and `|` is only in the versions that they
name. A version whose tag is a letter has the flaw, and one whose tag is a digit has none.
"""

import re
from pathlib import Path

import pytest

from fedvul.analysis.facts.file import File, file_facts
from fedvul.analysis.facts.library import built_in_library, load_library
from fedvul.analysis.facts.weights import built_in_weights
from fedvul.analysis.form import MAX_STATEMENTS
from fedvul.analysis.functions import extract_functions

CWES = {"command": 78, "query": 89, "path": 22, "page": 79, "deserialiser": 502, "code": 94, "redirect": 601}
CWES |= {"request": 918, "division": 369, "entities": 611}


def evidence(code, language, library=None):
    facts = file_facts(code, language, extract_functions(code, language), library)
    return [fact for own in facts for fact in own if built_in_weights().is_evidence(fact)]


def cases():
    for file in sorted(Path(__file__).with_name("injections").glob("*.txt")):
        for case in file.read_text().split("\n== ")[1:]:
            head, *lines = case.split("\n")
            flaw, _, title = head.partition(": ")
            tagged = [re.fullmatch(r"(?:(\w+)\|)?(.*)", line).groups() for line in lines]
            versions = {
                tag: "\n".join(code for tags, code in tagged if not tags or tag in tags)
                for tag in sorted({tag for tags, _ in tagged for tag in tags or ""})
            }
            yield pytest.param(file.stem, *flaw.split(" ", 1), versions, id=f"{file.stem}: {title}")


@pytest.mark.parametrize(("language", "kind", "variable", "versions"), list(cases()))
def test_a_flaw_is_found_until_it_is_fixed(language, kind, variable, versions):
    found = {
        tag: [(fact.kind, fact.cwe, fact.variable) for fact in evidence(code, language)]
        for tag, code in versions.items()
    }
    assert found == {tag: [] if tag.isdigit() else [(kind, CWES[kind], variable)] for tag in versions}


def test_evidence_gives_a_reason_and_the_lines_of_its_path():
    code = """import os
def ping(target):
    os.system(target)

def view(request):
    host = request.GET["host"]
    line = f"ping {host}"
    ping(line)
"""
    (fact,) = evidence(code, "python")
    assert fact.reason == "`host` comes from input and reaches the command of `os.system` unchecked."
    assert (fact.line, sorted({step.line for step in fact.steps})) == (8, [2, 3, 6, 7])


def test_a_team_describes_its_own_sources_operations_and_sanitisers(tmp_path):
    (file := tmp_path / "wrappers.yaml").write_text(
        "python: {inbox.take: {input: result}, box.launch: {like: os.system}, tidy: {passes: 0, sanitises: page}}"
    )
    code = "def work():\n    job = inbox.take()\n    box.launch(tidy(job))\n"
    assert not evidence(code, "python")
    assert [(fact.kind, fact.variable) for fact in evidence(code, "python", load_library([file]))] == [
        ("command", "job")
    ]


@pytest.mark.parametrize(
    "body",
    [
        "let a = x;" + "a = [a, a];" * 300,
        "let a = x + 'b';" + "a = a + a;" * 300,
        "x.forEach(x => {" * 30 + "x;" + "});" * 30,
        "(" * 40 + "x.a" + " += 1).a" * 40 + ";",
        "x. = 1; `${`.format(x);",
        "const same = this[x.length] == 1;",
        "const g = y => g(y) + g(y); g(x);",
        "const [{a = [b]}, ...c] = {x, ...x, [x]: `${x}${''}`}; ({} = x); x ||= [];",
    ],
)
def test_a_flaw_is_found_before_code_that_grows_without_bound(body):
    code = f"function f(req) {{ const x = req.query.x; eval(x); {body} }}"
    assert [fact.variable for fact in evidence(code, "javascript")] == ["x"]


def analysed(body):
    """Returns the variables at fault in a server that is one function, and whether a limit cut it."""
    handler = "app.get('/late', (req, res) => { const late = req.query.x; eval(late); });"
    code = f"function serve(app) {{\n{body}\n{handler}}}"
    file = File(code, "javascript", extract_functions(code, "javascript"), built_in_library(), guess=False)
    found = [fact.variable for own in file.facts() for fact in own if built_in_weights().is_evidence(fact)]
    return found, bool(file.partly_analysed)


def test_a_handler_is_found_past_the_usual_limit_of_statements():
    assert analysed("a;\n" * MAX_STATEMENTS) == (["late"], False)


def test_inner_functions_that_call_one_another_many_times_leave_work_for_a_late_handler():
    steps = "\n".join(f"function step{n}(x) {{ {f'step{n + 1}(x); ' * 8} }}" for n in range(8))
    assert analysed(f"{steps}\napp.get('/early', (req, res) => step0(req.query.x));") == (["late"], True)


def test_code_that_is_nested_too_deep_counts_as_partly_analysed():
    assert analysed("if (a) {" * 50 + "b();" + "}" * 50) == (["late"], True)
