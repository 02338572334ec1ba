"""No text crashes the analysis, and its work grows no faster than the text."""

import random
from itertools import product

import pytest

from fedvul.analysis.facts.amounts import Amount, plus, symbol
from fedvul.analysis.facts.bounds import NO_BOUNDS
from fedvul.analysis.facts.run import Run
from fedvul.analysis.language import language_named
from tests.analysis.facts.c_evidence import facts, flaws
from tests.analysis.facts.test_c_checks import CASES, HELPERS

PROGRAMS = [HELPERS + case[0].replace("@", text) for case in CASES.values() for text in case[2:]]
ODD = ["0", "-1", "1e999", "0x" + "f" * 30, '""', "sizeof", "*", "&", "[]", "()", "{}", "goto", "struct", "<<", "NULL"]


def mutated(seed):
    rng = random.Random(seed)
    tokens = language_named("c").tokens(rng.choice(PROGRAMS).removeprefix(HELPERS).replace("#define", "int"))
    others = [*ODD, *language_named("c").tokens(rng.choice(PROGRAMS))]
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(tokens))
        tokens[at : at + rng.randint(0, 2)] = rng.choices(others, k=rng.randint(0, 2))
    return " ".join(tokens)


@pytest.mark.parametrize("seeds", [range(200), pytest.param(range(200, 20_000), marks=pytest.mark.slow)])
def test_broken_code_gives_whole_facts(seeds):
    found = [fact for seed in seeds for fact in facts(mutated(seed), "cpp" if seed % 2 else "c", guess=seed % 3 == 0)]
    assert found
    assert all(fact.variable and fact.reason.endswith(".") and fact.line == 1 for fact in found)


SHAPES = {
    "branches": lambda n: "if (g()) { p = malloc(4); free(p); }" * n,
    "loops": lambda n: "for (i = 0; i < 3; i++) {" * n + "a[i] = 0;" + "}" * n,
    "choices": lambda n: "x = " + "(g() ? (p = malloc(4)) : " * n + "0" + ")" * n + ";",
    "labels": lambda n: "".join(f"l{k}: x++; if (g()) goto l{k // 2};" for k in range(n)),
    "squares": lambda n: "x = x * x + 3;" * n,
    "recursion": lambda n: "f(a); f(a + 1);" * n,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_work_is_bounded_and_what_was_found_is_kept(shape, monkeypatch):
    work, spend = [], Run.spend
    monkeypatch.setattr(Run, "spend", lambda run, amount=1: (work.append(amount), spend(run, amount)))
    code = f"void f(char *s) {{ char a[4], *p; int i, x = 2; gets(a); {SHAPES[shape](60)} }}"
    assert ("copy", "a", 242) in flaws(code)
    assert sum(work) < 1100 + 6 * len(code)


def test_no_limit_is_under_the_largest_value_that_meets_the_bounds():
    rng, symbols = random.Random(0), [symbol(name, -3, 3) for name in "abc"]
    points = list(product(range(-3, 4), repeat=3))

    def drawn():
        factors, amount = [rng.randint(-2, 2) for _ in range(4)], Amount(0)
        for factor, term in zip(factors, [*symbols, Amount(1)], strict=True):
            amount = plus(amount, term, factor)
        return amount, lambda point: sum(a * b for a, b in zip(factors, [*point, 1], strict=True))

    for _ in range(60):
        bounds, met = NO_BOUNDS, points
        for amount, value in (drawn() for _ in range(3)):
            bounds, met = bounds.at_most_zero(amount), [point for point in met if value(point) <= 0]
        amount, value = drawn()
        assert all(bounds.least(amount) <= value(point) <= bounds.most(amount).value for point in met)
        assert bounds.highest(amount) == bounds.most(amount).value
