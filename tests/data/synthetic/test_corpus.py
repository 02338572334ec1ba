import re
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.data.synthetic.corpus import generate
from fedvul.data.synthetic.organisations import ORGANISATIONS

HEADER = """
#include <errno.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>
#define DIGITS "0123456789"
enum { SLOTS = 16, HEADER = 8, LIMIT = 9, FAILED = -1, ERROR = -2 };
typedef int INT, s32;
typedef unsigned UINT, u32;
struct node { struct node *next; int value; };
extern int verbose, closing, paused;
size_t strlcpy(char *, const char *, size_t), strlcat(char *, const char *, size_t);
struct node *list_pop(void *);
"""
FIELDS = """{
    unsigned calls, hits, seq, state, mode, ready, flags, sum;
    int value, fd, table[SLOTS]; long stamp; char *data, *cursor, name[32]; FILE *file;
}"""
WRAPPERS = "void *{}(size_t); void {}(void *), {}(const char *, ...), {}(const char *); int {}(char *); void {}(void);"


@pytest.fixture(scope="module")
def corpus():
    return list(generate(400, seed=0))


def column(corpus, name):
    return np.array([getattr(sample, name) for sample in corpus])


def test_the_seed_decides_the_corpus():
    assert list(generate(20, seed=1)) == list(generate(20, seed=1)) != list(generate(20, seed=2))


def test_every_organisation_is_balanced_within_every_split(corpus):
    counts = Counter((sample.project, sample.split, sample.label) for sample in corpus)
    assert len(counts) == 10 * 3 * 2
    assert {(split, count) for (_, split, _), count in counts.items()} == {("train", 160), ("val", 20), ("test", 20)}


def test_no_function_repeats_even_under_another_name(corpus):
    assert len({" ".join(token_texts(sample.code.partition("(")[2])) for sample in corpus}) == len(corpus)


def test_organisations_meet_different_flaws(corpus):
    assert len({sample.cwes for sample in corpus}) >= 8
    favourites = set()
    for organisation in ORGANISATIONS:
        top = Counter(sample.cwes for sample in corpus if sample.project == organisation.name).most_common(3)
        assert sum(count for _, count in top) > 0.85 * 400
        favourites.add(frozenset(cwes for cwes, _ in top))
    assert len(favourites) == 10


def test_flaw_lines_point_at_the_flaw(corpus):
    assert all(bool(sample.flaw_lines) == bool(sample.label) for sample in corpus)
    sinks = {"CWE-78": "system|popen|execl", "CWE-120": "strcpy|strcat|sprintf|fscanf", "CWE-369": "[/%]"}
    for sample in corpus:
        if sample.label and sample.cwes[0] in sinks:
            lines = sample.code.splitlines()
            assert any(re.search(sinks[sample.cwes[0]], lines[number - 1]) for number in sample.flaw_lines)


def counts(pattern):
    return lambda codes: CountVectorizer(analyzer=re.compile(pattern).findall).fit_transform(codes)


def lengths(codes):
    return np.array([[len(code), len(token_texts(code)), code.count("\n")] for code in codes])


SHORTCUTS = {
    "length": lengths,
    "layout": counts(r"\n[ \t]*[{}]?|\{\n"),
    "comments": counts(r"/\*.*?\*/"),
    "declared names": counts(r"(?i)(?:int|unsigned|char|32|_t|node) \**(\w+)(?=[(,;)\[])"),
}


@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_no_shortcut_predicts_the_label(corpus, shortcut):
    features, labels = SHORTCUTS[shortcut]([sample.code for sample in corpus]), column(corpus, "label")
    half = np.arange(len(corpus)) // 2 % 2 == 0
    forest = ExtraTreesClassifier(20, min_samples_leaf=10, random_state=0).fit(features[half], labels[half])
    assert roc_auc_score(labels[~half], forest.predict_proba(features[~half])[:, 1]) == pytest.approx(0.5, abs=0.05)


def test_pooling_beats_training_alone_and_is_not_perfect(corpus):
    hasher = HashingVectorizer(
        tokenizer=token_texts, token_pattern=None, ngram_range=(1, 3), n_features=2**16, binary=True
    )
    features, labels = hasher.transform(sample.code for sample in corpus), column(corpus, "label")
    train, test = column(corpus, "split") == "train", column(corpus, "split") == "test"

    def score(rows):
        model = LogisticRegression(C=10, solver="liblinear").fit(features[rows], labels[rows])
        return roc_auc_score(labels[test], model.decision_function(features[test]))

    assert 0.9 < score(train) < 0.985
    assert 0.6 < np.mean([score(train & (column(corpus, "project") == each.name)) for each in ORGANISATIONS]) < 0.75


def as_c(corpus):
    """The corpus as one file, with a number after each function's name."""
    parts = [HEADER]
    for organisation in ORGANISATIONS:
        kind = organisation.context_type
        parts.append(f"{kind} {FIELDS};" if kind.startswith("struct") else f"typedef struct {FIELDS} {kind};")
        parts.append(WRAPPERS.format(*organisation.wrappers.split()))
    parts += [sample.code.replace("(", f"_{number}(", 1) for number, sample in enumerate(corpus)]
    return "\n".join(parts)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_functions_are_valid_c(corpus):
    # -Wformat-security would object to exactly the flaws of CWE-134.
    command = ["gcc", "-fsyntax-only", "-std=gnu11", "-pedantic", "-Werror", "-Wno-format-security", "-xc", "-"]
    result = subprocess.run(command, input=as_c(corpus), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:2000]
