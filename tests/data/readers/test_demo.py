from collections import Counter

from fedvul.data.loading import load_samples
from fedvul.data.readers.demo import Demo
from fedvul.data.settings import DataSettings


def test_the_smallest_corpus_needs_no_files_and_fills_every_split():
    first, second = (load_samples(DataSettings(type="demo"), seed, Demo(functions=20)) for seed in (0, 1))
    assert first.synthetic
    assert set(Counter(first.column("project")).values()) == {20}
    assert len(set(zip(first.column("project"), first.column("split"), first.column("label"), strict=True))) == 60
    assert first.code_sha256 != second.code_sha256
