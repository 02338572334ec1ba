from pathlib import Path

import pytest

from fedvul import InputError


@pytest.mark.parametrize("functions", [b"int f();", [b"int f();"], ["int f();", None], Path("a.c")])
def test_what_is_not_source_text_is_named(detector, functions):
    with pytest.raises(InputError, match=r"source text, not (bytes|NoneType|\w+Path)"):
        detector("ngram").score(functions)


def test_text_read_with_surrogate_escapes_is_scored(detector):
    built = detector("bert")
    assert built.score(b'puts("caf\xe9");'.decode(errors="surrogateescape")) == built.score('puts("caf?");')
