"""A row that names no language may still show it by the ending of its path."""

import pyarrow as pa

from fedvul.analysis.language import language_named, language_of
from fedvul.data.samples import Samples


def with_path_languages(samples: Samples) -> Samples:
    """Names the language of such rows, unless it is C or C++, which a row without a language is read as anyway.

    Call it after `data.languages` has chosen the rows, since that key keeps every row whose table names no language.
    """
    paths, places = samples.categories("path")
    found = [name if language_named(name).family != "c" else "" for name in map(language_of, paths)]
    if not any(found):
        return samples
    languages = [stated or found[place] for stated, place in zip(samples.column("language"), places, strict=True)]
    return samples.with_column("language", pa.array(languages, pa.string()))
