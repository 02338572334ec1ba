from random import Random

import pytest

from fedvul.analysis.languages.c.lexer import after_plain_statements, token_spans, token_texts, tokenize


@pytest.mark.parametrize(
    "tokens",
    [
        ["a", "->", "b", "<<=", "c", "++", "+", "d", "...", "x", "::", "y", "->*", "z", "<=>", "##"],
        ["0x1Fu", "1.5e-3f", ".5", "0x1p+4", "1'000'000"],
        ['"a // b"', '"/* c */"', r'"\"\\"', 'L"wide"', 'u8"x"'],
        ["'\"'", r"'\''", r"'\x41'", "L'a'"],
        ['R"(a "b" \\)"', 'R"tag(one\n)" two)tag"'],
        ["größe", "a$b", "_x1"],
    ],
)
def test_tokens_are_kept_whole(tokens):
    assert token_texts(" ".join(tokens)) == tokens


def test_comments_and_layout_give_no_token():
    code = "\ufeffint/* one\n * two */x\t=// three \\\n four\n\\\n1;  \n"
    assert token_texts(code) == ["int", "x", "=", "1", ";"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_each_token_has_its_line(newline):
    code = 'a\n\n/* x\n */ b "c\\\nd" e\n  f'.replace("\n", newline)
    assert tokenize(code) == [("a", 1), ("b", 4), ('"cd"', 4), ("e", 5), ("f", 6)]


def test_an_open_quote_costs_no_more_than_its_line():
    assert token_texts("#error don't\nx = \"open\ny") == ["#", "error", "don", "'", "t", "x", "=", '"open', "y"]


def test_the_three_views_agree_on_any_text():
    random = Random(0)
    for _ in range(2000):
        code = "".join(random.choices([*"/*\"'\\\n R(u8)a1.e+<#\0é", 'R"(', "//"], k=30))
        spans = list(token_spans(code))
        assert all(code.startswith(text, offset) for text, offset in spans)
        expected = [(text.replace("\\\n", ""), code.count("\n", 0, offset) + 1) for text, offset in spans]
        assert tokenize(code) == expected
        assert token_texts(code) == [text for text, _ in expected]


def test_plain_statements_end_at_a_semicolon_or_a_brace_and_hide_no_brace_or_directive():
    assert after_plain_statements("{ a = '}'; /* { */ f(\"#;\"); if (a) { b; }", 1) == 27
    random, passed = Random(0), 0
    for _ in range(5000):
        code = "".join(random.choices([*"/*\"'\\\n R(L)a1.e+;;;{}#", 'R"(', "//", "';'", '"}"'], k=12))
        if end := after_plain_statements(code, 0):
            spans = list(token_spans(code))
            assert (";", end - 1) in spans or ("}", end) in spans
            assert not {"{", "}", "#"} & {text for text, offset in spans if offset < end}
            passed += 1
    assert passed > 1000


@pytest.mark.parametrize("unit", [" ", "/*", "/* ", '"', "'", 'R"(', 'R"', "\\\n", "1'", '"\\'])
def test_unfinished_forms_take_linear_time(unit):
    assert len(token_texts(unit * 100_000)) <= 200_000  # quadratic would take minutes
