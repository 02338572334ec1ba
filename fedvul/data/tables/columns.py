"""A column's name gives its role, and a file's name may give its split."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

from fedvul.core.errors import InputError, suggest
from fedvul.data.tables.cells import SPLIT_WORDS

#: Each role has its usual names. Only the code and its fixed text are ever a model's input.
USUAL_NAMES = {
    "code": "code func function source_code func_before processed_func function_code function_source func_code snippet",
    "label": "label target vul vulnerable is_vulnerable is_vul vuln is_vuln",
    "cwes": "cwes cwe cwe_id cwe_ids cwe_list vul_type",
    "project": "project project_name repo repository repo_name",
    "commit": "commit commit_id commit_hash commit_sha",
    "pair": "pair pair_id",
    "flaw_lines": "flaw_lines vulnerable_lines",
    "language": "language lang programming_language",
    "split": "split partition",
    "id": "id idx sample_id index",
    "program": "program test_case",
    "time": "time commit_date commit_time date timestamp publish_date",
    "client": "client",
    "cves": "cves cve cve_id cve_ids cve_list advisory advisories advisory_id ghsa ghsa_id osv_id",
    "name": "func_name function_name name",
    "path": "path file_path file_name",
    "fixed": "func_after code_after function_after source_after after_code fixed_code fixed_func patched_code",
    "flags": "flags",
}
#: These roles only describe a fix, so a table is never refused because of them.
FIX_ROLES = ("cves", "name", "path", "fixed", "flags")
#: These can mean other things too, so they count only where the table has none of the usual ones.
LOOSE_NAMES = {"code": "source src body text content", "label": "class y buggy is_buggy defective"}

_BEFORE = (
    "func_before code_before function_before source_before before_code vulnerable_code vuln_code vul_code "
    "vulnerable_func vul_func buggy_code flawed_code old_code before_func before_function method_before "
    "vulnerable_function before_fix before flawed vulnerable buggy"
)
#: These hold the fixed text only beside a column of the flawed text. MegaVul's is `func`.
_LOOSE_AFTER = (
    "after fixed patched new_code fix func after_func after_function method_after fixed_function patched_func "
    "patched_function after_fix"
)

_SPLIT_WORD = re.compile(rf"(?<![a-z])({'|'.join(SPLIT_WORDS)})(?:[_ -]?(?:data)?set|data)?(?![a-z])", re.IGNORECASE)
_SHARD = re.compile(r"-\d+-of-\d+(-[0-9a-f]+)?$")


@lru_cache(4096)
def column_key(name: object) -> str:
    """Gives one key for `CWE ID`, `cwe_id` and `cweId`."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def checked_columns(columns: Mapping[str, Any]) -> dict[str, str]:
    checked = {}
    for given, name in columns.items():
        role = {"cwe": "cwes", "cve": "cves"}.get(str(given).lower(), str(given).lower())
        if role not in USUAL_NAMES:
            raise InputError(
                f"data.columns: {given!r} is not something a column can hold. {suggest(role, USUAL_NAMES)}"
            )
        checked[role] = "" if name in (None, "null") else str(name)  # an override leaves `null` as text
    return checked


def candidates(role: str, names: Collection[str], chosen: Mapping[str, str]) -> list[str]:
    """Returns the `names` that could play a role, best first. `chosen` overrides the usual names."""
    if role in chosen:
        exact = [name for name in names if name and name == chosen[role]]
        return exact or [name for name in names if chosen[role] and column_key(name) == column_key(chosen[role])]
    taken = {column_key(chosen[other]) for other in ("code", "label") if other in chosen and role in LOOSE_NAMES}
    for known in (USUAL_NAMES[role], LOOSE_NAMES.get(role, "")):
        keys = [key for key in map(column_key, known.split()) if key not in taken]
        if found := [name for key in keys for name in names if column_key(name) == key]:
            return found
    return []


def side_roles(names: Collection[str], chosen: Mapping[str, str]) -> dict[str, str]:
    """If there are columns of the flawed and the fixed text, this returns them as `code` and `fixed`, with `label`."""
    before = candidates("code", names, chosen) if "code" in chosen else _named(names, _BEFORE)
    after = candidates("fixed", names, chosen)
    if after:
        before = before or candidates("code", names, chosen)
    elif before and "fixed" not in chosen and not candidates("pair", names, chosen):
        # Beside a column of code, `vulnerable` and `fixed` say yes or no.
        others = [name for name in candidates("code", names, {}) if name not in before]
        after = _named(names, _LOOSE_AFTER) if not others or column_key(before[0]) == "funcbefore" else []
    if not before or not after or before[0] == after[0]:
        return {}
    labels = candidates("label", [name for name in names if name not in (before[0], after[0])], chosen)
    return {"code": before[0], "fixed": after[0], "label": labels[0] if labels else ""}


def twin_columns(names: Collection[str], chosen: Mapping[str, str]) -> tuple[str, str] | None:
    """Finds `func_before` beside `func`, or the like, with no column for the text after. `func` is then that text."""
    if "fixed" in chosen or candidates("fixed", names, chosen):
        return None
    code = candidates("code", names, chosen)
    twins = [(before, name) for name in code for before in _named(names, f"{column_key(name)}_before")]
    return twins[0] if twins and set(code) <= set(twins[0]) else None


def _named(names: Collection[str], known: str) -> list[str]:
    return [name for key in map(column_key, known.split()) for name in names if column_key(name) == key]


def split_in_name(name: str) -> str:
    """Returns the split that a path names, as in `valid.jsonl` or `train/part-1.csv`. The last word counts."""
    words = _SPLIT_WORD.findall(name)
    return SPLIT_WORDS[words[-1].lower()] if words else ""


def are_split_by_name(names: Iterable[str]) -> bool:
    """Among several files, a name such as `dev-team.csv` means a split only if another one says `train`."""
    return any(split_in_name(name) == "train" for name in names)


def without_split_words(name: str) -> str:
    path = PurePosixPath(name)
    stem = _SHARD.sub("", str(path.parent / path.stem))
    parts = (_SPLIT_WORD.sub("", part).strip("_-. ") for part in stem.split("/"))
    return "/".join(filter(None, parts)) or "data"
