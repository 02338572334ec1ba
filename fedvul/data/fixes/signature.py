"""A signature describes a flawed function and its fix by hashes, and holds none of their text."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from fedvul.analysis.language import language_named
from fedvul.analysis.languages.c.vocabulary import is_macro, is_name
from fedvul.analysis.names import is_word
from fedvul.analysis.sources import is_test
from fedvul.core.pool import parallel_map
from fedvul.core.progress import track
from fedvul.data.fixes import short_commit
from fedvul.data.fixes.anchors import anchor_of
from fedvul.data.fixes.conditions import conditions_of, is_branch, subjects_of
from fedvul.data.fixes.fix_pair import FixPair, function_of
from fedvul.data.fixes.outlines import Outline, key_of, outline_of
from fedvul.data.fixes.tidying import only_renames, only_tidies

#: A change is described in one of an outline's forms. That is `wordings`, unless only `texts` shows it.
Form = Literal["wordings", "texts", "shapes", "roles"]
#: It is described again without names, for a copy that has renamed what it calls, or its variables.
NAMELESS: dict[str, Form] = {"wordings": "shapes", "texts": "roles"}

#: A longer function gets no signature, since aligning it would take too long.
MOST_STATEMENTS = 5000


class Change(NamedTuple):
    """A fix replaces the flawed statements from `start` to `end`, or inserts before `start` if the two are equal."""

    form: str
    start: int
    end: int
    removed: list[int]  # the hashed runs of tokens that only the flawed statements have
    added: list[int]  # those that only their replacement has
    adds_branch: bool
    subjects: list[int]  # the hashed names that a new condition tests, by which a reworded one is known


class Signature(NamedTuple):
    name: int  # the hash of the function's name, or of the anchor of a top level
    is_region: bool  # whether it is of a macro, a type or a table, and not of a function
    shapes: list[int]  # the hash of each flawed statement, without the names of variables and called functions
    wordings: list[int]  # the same with the names of called functions, or as written if the changes need that
    weights: list[int]  # how much each statement says about which function this is; negative for a branch
    changes: list[Change]
    fixed: list[int]  # the hashes of whole versions that are known to have the fix
    is_minor: bool = False  # whether the same fix changes a condition in other functions, and none in this one
    ids: tuple[str, ...] = ()
    cwes: tuple[str, ...] = ()
    project: str = ""
    commit: str = ""
    path: str = ""
    time: float | None = None
    family: str = "c"  # of its language

    @property
    def problem(self) -> str:
        """Names what was fixed: by its first advisory, or else by its commit."""
        return self.ids[0] if self.ids else short_commit(self.commit) or f"fix-{whole_key(self.wordings):08x}"

    @property
    def form(self) -> str:
        return self.changes[0].form


def name_key(name: str, outline: Outline | None = None) -> int:
    """A macro such as `SYSCALL_DEFINE2(kill, ...)` defines many functions, and its arguments say which this is."""
    if outline and outline.salt:
        return key_of([bare], outline.salt) if (bare := _own_name(name)) else 0
    head = outline.texts[0] if outline and not outline.is_region and is_macro(name) else []
    arguments = head[head.index(name) + 2 :] if name in head else []
    own = arguments[:3] if arguments[3:4] == [")"] else arguments[:1]
    return key_of([name.rpartition("::")[2], *(own if arguments[1:2] in ([","], [")"]) else ())])


def _own_name(name: str) -> str:
    """Gives `get` for `Store.get`, and `/users` for `<app.get '/users'>`. Any other callback has no name to go by."""
    if name.endswith(">"):
        return "".join(re.findall(r"""['"`](.*?)['"`]?>$""", name))
    own = name.rpartition(".")[2].strip("'\"")
    return own if is_word(own.removeprefix("#")) else ""


def whole_key(keys: Iterable[int]) -> int:
    return key_of(list(map(str, keys)))


def weight_of(shape: list[str]) -> int:
    """Fields, macros, library names and strings tell one function from another better than punctuation does."""
    telling = (word[-1] == '"' or (len(word) > 1 and is_name(word)) or is_pattern(word) for word in shape)
    return 1 + min(len(shape), 20) + 4 * min(5, sum(telling))


def is_pattern(word: str) -> bool:
    """Recognises a regular expression between slashes."""
    return word[0] == "/" and "/" in word[2:]


def runs_of(statements: Iterable[list[str]]) -> set[int]:
    """Hashes each statement, its runs of three tokens and its single tokens. A repeat gets a hash of its own."""
    runs: Counter[int] = Counter()
    for words in statements:
        padded = ["^", *words, "^"]
        runs.update(key_of(padded[at : at + 3]) for at in range(len(words)))
        runs.update(key_of([word]) for word in words if word not in "$@(),")
        runs[key_of(padded)] += 1
    return {(key + repeat) & 0xFFFFFFFF for key, count in runs.items() for repeat in range(count)}


def signatures_of(pairs: Sequence[FixPair]) -> list[Signature | None]:
    """Returns each pair's signature, or None if the pair is too long, or is a test or tidying beside the real fix."""
    drafts = list(track(parallel_map(_alone, pairs), "Making signatures", len(pairs)))
    repaired = {(one.project, one.problem) for one, repairs in drafts if one and repairs}
    made = [one if repairs or (one and (one.project, one.problem) not in repaired) else None for one, repairs in drafts]
    versions: dict[tuple[str, int], list[tuple[FixPair, Signature]]] = defaultdict(list)
    for pair, signature in zip(pairs, made, strict=True):
        if signature:
            versions[pair.project, signature.name].append((pair, signature))
    # A fix that changes a condition in one function has often only adapted or tidied the others.
    essential = {(one.project, one.problem) for one in made if one and not one.is_minor}
    return [
        one and one._replace(
            is_minor=one.is_minor and (one.project, one.problem) in essential,
            fixed=sorted({*one.fixed, *_later_versions(pair, one, versions[pair.project, one.name])}),
        )
        for pair, one in zip(pairs, made, strict=True)
    ]  # fmt: skip


def _later_versions(pair: FixPair, own: Signature, others: list[tuple[FixPair, Signature]]) -> Iterator[int]:
    """A function that was fixed again still has this fix, however the later one reworded it."""
    for other, signature in others if own.name and len(others) < 100 else ():
        if (
            other.path == pair.path
            and pair.time
            and other.time
            and other.time > pair.time
            and signature.form == own.form
        ):
            yield from signature.fixed


def outlines_of(pair: FixPair) -> tuple[Outline, Outline]:
    """Leaves out decorators and modifiers, which a table may lack, unless the fix changes a decorator or only these."""
    flawed, fixed = (outline_of(code, pair.is_region) for code in pair.sides)
    old, new = ([text for text in side.decorated.texts[: -len(side)] if text[0] == "@"] for side in (flawed, fixed))
    return (flawed.decorated, fixed.decorated) if old != new or flawed.texts == fixed.texts else (flawed, fixed)


def _alone(pair: FixPair) -> tuple[Signature | None, bool]:
    """Also says whether the pair repairs the product's code, and does not only tidy it or adapt a test."""
    flawed, fixed = outlines_of(pair)
    is_too_long = max(len(flawed), len(fixed)) > MOST_STATEMENTS
    if not flawed or is_too_long or (not pair.is_region and only_renames(flawed, fixed)):
        return None, False
    bare = ([tuple(word for word in text if word not in "{};") for text in side.texts] for side in (flawed, fixed))
    edits = _edits(*bare)
    # Outside C, the words of a string are often the fix itself, as in a query, a pattern or markup.
    may_tidy = not (pair.is_region or pair.language)
    repairs = [(old, new) for old, new in edits if not (may_tidy and only_tidies(flawed.texts[old], fixed.texts[new]))]
    edits = repairs or edits
    form: Form = "wordings"
    changes = _changes(flawed, fixed, form, edits)
    if not changes:  # The fix changes only which variable is used, a qualifier, or the braces.
        form = "texts"
        edits = edits or _edits(*(list(map(tuple, side.texts)) for side in (flawed, fixed)))
        changes = _changes(flawed, fixed, form, edits)
    if not changes:
        return None, False
    changes += _changes(flawed, fixed, NAMELESS[form], edits)
    name = name_key(function_of(pair), flawed) or anchor_of(flawed, fixed)
    weights = [weight_of(shape) * (-1 if is_branch(shape) else 1) for shape in flawed.shapes]
    conditions = any(one.adds_branch or min(weights[one.start : one.end], default=0) < 0 for one in changes)
    return Signature(
        name, pair.is_region, flawed.keys, flawed.keys_of(form), weights, changes,
        [whole_key(fixed.keys_of(form))], not (conditions or pair.is_region),
        pair.ids, pair.cwes, pair.project, pair.commit, pair.path, pair.time, language_named(pair.language).family,
    ), bool(repairs or pair.language) and not is_test(pair.path)  # fmt: skip


def _edits(before: list[tuple[str, ...]], after: list[tuple[str, ...]]) -> list[tuple[slice, slice]]:
    steps = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
    return [(slice(*span[:2]), slice(*span[2:])) for operation, *span in steps if operation != "equal"]


def _changes(flawed: Outline, fixed: Outline, form: Form, edits: list[tuple[slice, slice]]) -> list[Change]:
    changes = []
    for old, new in edits:
        before, after = getattr(flawed, form)[old], getattr(fixed, form)[new]
        if before != after:
            removed, added = runs_of(before), runs_of(after)
            branches = sum(map(is_branch, after)) > sum(map(is_branch, before))
            old_tests, new_tests = conditions_of(flawed.texts[old]), conditions_of(fixed.texts[new])
            subjects = subjects_of(new_tests - old_tests if len(new_tests) > len(old_tests) else ())
            parts = sorted(removed - added), sorted(added - removed), branches, sorted(subjects)
            changes.append(Change(form, old.start, old.stop, *parts))
    return changes
