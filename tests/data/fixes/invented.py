"""Invented fixes, each of a function that resembles no other."""

import json

from fedvul.data.fixes.pairs import FixPair
from fedvul.data.fixes.signature import signatures_of
from fedvul.data.synthetic.corpus import generate


def flawed(name):
    return f"""int read_{name}(struct {name} *s, const char *text, int size)
{{
    s->{name}_state = {name.upper()}_READING;
    s->{name}_size = size;
    memcpy(s->{name}_buffer, text, size);
    s->{name}_reads++;
    return s->{name}_size;
}}
"""


def fixed(name):
    return flawed(name).replace("    memcpy", f"    if (size > {name.upper()}_MOST)\n        return -1;\n    memcpy")


def pair(name, *ids, **known):
    return FixPair(flawed(name), fixed(name), ids, **{"name": f"read_{name}"} | known)


def signature(name, *ids, **known):
    return signatures_of([pair(name, *ids, **known)])[0]


def fix(name, **columns):
    """The two rows of a table."""
    return [{"code": code(name), "label": label, "pair": name} | columns for label, code in enumerate((fixed, flawed))]


def write_table(path, *fixes, projects=("",)):
    """Each project also gets 20 functions to train on."""
    blank = dict.fromkeys(("pair", "project", "cves", "cwes", "commit", "path", "time", "flags", "split"), "")
    samples, splits = generate(20, 0), any("split" in row for rows in fixes for row in rows)
    plain = [
        {"code": one.code, "label": one.label, "project": project, "split": one.split if splits else ""}
        for project in projects
        for _, one in zip(range(20), samples, strict=False)
    ]
    rows = [*plain, *(row for own in fixes for row in own)]
    path.write_text("".join(json.dumps(blank | row) + "\n" for row in rows))
    return path


def write_tree(folder, **files):
    folder.mkdir()
    for name, text in files.items():
        (folder / f"{name}.c").write_text(text)
    return folder
