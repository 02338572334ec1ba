"""No text crashes or hangs a language that is read through a grammar."""

import random
import re

import pytest

from fedvul.analysis.code import Code
from fedvul.analysis.flow import Flow, file_flows
from fedvul.analysis.form import MAX_TOKENS
from fedvul.analysis.grammar import parsing
from fedvul.analysis.language import language_named
from fedvul.analysis.neutral import neutral_tokens
from fedvul.data.representations import Renamed
from tests.analysis.language_samples import SAMPLES
from tests.analysis.test_bad_input import check

NOISE = [
    "\n",
    "\n  ",
    "'",
    '"',
    "`",
    '"""',
    "\\",
    "\\\n",
    "/*",
    "//",
    "#",
    "\0",
    "é",
    "\ud800",
    "\u2028",
    "\f",
    "${",
    "<",
]


def check_text(language, text):
    reader = language_named(language)
    reader.reason_to_skip("file", text)
    flows = [Flow(text, language=language), *file_flows(text, language)]
    check(text, flows)
    assert all(neutral_tokens(flow)[0] == "function" for flow in flows)
    Renamed().render(Code(text, language))
    assert all(text.startswith(token, offset) for token, offset in reader.token_spans(text))


def check_mutants(language, source, seeds):
    original = re.findall(r"\w+|\s+|.", source)
    for seed in seeds:
        rng = random.Random(seed)
        pieces = original.copy() if rng.random() < 0.8 else []
        for _ in range(rng.randint(1, 12)):
            at = rng.randint(0, len(pieces))
            new = rng.choices(rng.choice([original, original, NOISE]), k=rng.choice([0, 1, 1, 4]))
            pieces[at : at + rng.choice([0, 0, 1, 5])] = new
        check_text(language, "".join(pieces))


@pytest.mark.parametrize("language", SAMPLES)
@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 2000), marks=pytest.mark.slow)], ids=["few", "many"])
def test_broken_code_is_read(language, seeds):
    check_mutants(language, SAMPLES[language], seeds)


@pytest.mark.parametrize(
    ("language", "before", "middle", "after"),
    [
        ("python", "a + ", "a", ""),
        ("python", "lambda: ", "a", ""),
        ("python", "f(", "a", ")"),
        ("javascript", "", "a", ".b()"),
        ("javascript", "`${", "a", "}`"),
        ("javascript", "<a>", "b", "</a>"),
        ("javascript", "if (a) ", "b", ""),
        ("java", "a -> ", "a", ""),
    ],
)
def test_deep_nesting_is_cut(language, before, middle, after):
    text = before * 400 + middle + after * 400
    assert Flow(text, language=language).outline.cut
    check_text(language, text)


def test_nested_comparisons_do_not_double_at_each_level():
    (term,) = Flow("a < (" * 50 + "a" + ") < b" * 50, language="python").terms[1]
    assert len(list(term.walk())) < 500


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("x = " + "(\n" * 501, "nested over 500 deep"),
        ("x = '" + "a " * 50_001 + "'", "with a line of over 100,000 characters"),
        ("".join(" " * depth + "if a:\n" for depth in range(600)) + " " * 600 + "f'{a}'", "indented in over 200 ways"),
    ],
    ids=["brackets", "line", "indents"],
)
def test_a_file_past_a_limit_is_refused_and_its_rest_is_uncovered(text, reason):
    python, text = language_named("python"), f"def f(): pass\n{text}\nlast()"
    assert python.reason_to_skip("a.py", text) == reason
    assert python.uncovered(text)[0][-1] == text.count("\n") + 1
    assert "f" in [item.name for item in python.functions(text)]


def test_a_long_chain_of_operators_is_refused():
    reason = language_named("java").reason_to_skip
    assert reason("A.java", "a =>\n" * 1001) == "with a chain of over 1,000 operators"
    assert not reason("A.java", "a = 1;\n" * 1001)
    reason = language_named("python").reason_to_skip
    assert reason("a.py", "/ not\n\n" * 1001) == "with a chain of over 1,000 operators"
    assert not reason("a.py", "if a:\n    b = 1\n" * 1001)


@pytest.mark.parametrize(
    ("language", "before", "line", "after"),
    [
        ("javascript", "", "// call it (if it's set) :( [\n", ""),
        ("javascript", "/*\n", "=== <a>x</a> (\n", "*/"),
        ("javascript", "a = `", "<a href=b>(\n", "`"),
        ("javascript", "", "x = y\n", ""),
        ("javascript", "", "x = f(a => 'b')\n", ""),
        ("javascript", "a = <div>", "<p>(if it's set)</p>\n", "</div>"),
        ("javascript", "//# sourceMappingURL=", "QUJD" * 25, ""),
        ("python", "", "# ( ----\n", ""),
        ("python", 'a = """', "( note:\n", '"""'),
    ],
    ids=lambda value: value[:20],
)
def test_comments_strings_and_flat_code_pass_no_limit(language, before, line, after):
    reader, text = language_named(language), f"{before}{line * 1100}{after}\n"
    assert reader.reason_to_skip("a", text) == ""
    assert reader.reason_to_skip("a", text + "x = " + "(" * 501) == "nested over 500 deep"


def test_a_parse_ends_when_its_time_is_up(monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr(parsing.time, "thread_time", lambda: next(clock) / 4)
    tree = parsing.parse(language_named("python"), "call()\n" * 2000)
    assert tree.cut and 0 < len(tree.text) < 5000


@pytest.mark.integration
def test_tokens_past_the_limit_are_cut():
    outline = Flow("f(" + "a,\n" * MAX_TOKENS + ")", language="python").outline
    assert outline.cut and len(outline.tokens) == MAX_TOKENS
