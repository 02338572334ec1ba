import io
import re
import tarfile
from collections import Counter
from itertools import product

import pytest

from fedvul.analysis.languages.c.lexer import token_texts
from fedvul.core.errors import InputError
from fedvul.data.loading import load_samples, read_samples
from fedvul.data.readers.juliet import Juliet
from fedvul.data.settings import DataSettings

SINGLE = """\
#include "std_testcase.h"
static int shared() { return 1; }

#ifndef OMITBAD
#ifdef _WIN32
#define WIDE
#endif
void CWE369_Divide_by_Zero__toy_01_bad()
{
    int/**/badParts = 0;
    /* POTENTIAL FLAW: it may
     * be zero */
    share(8 / badParts); // FLAW above
}
#endif /* OMITBAD */

#ifndef OMITGOOD
static void goodG2B()
{
    /* FIX: not zero */
    int goodParts = 2;
    /* POTENTIAL FLAW: it may be zero */
    share(8 / goodParts);
}

void CWE369_Divide_by_Zero__toy_01_good()
{
    goodG2B();
}
#endif /* OMITGOOD */

#ifdef INCLUDEMAIN
int main()
{
#ifndef OMITBAD
    CWE369_Divide_by_Zero__toy_01_bad();
#endif
}
#endif
"""
FILES = {
    "CWE369_Divide_by_Zero__toy_01.c": SINGLE,
    "CWE78_OS_Command__toy_81a.cpp": "namespace toy {\n#ifndef OMITBAD\nvoid bad() { go(1); }\n#endif\n}",
    "CWE78_OS_Command__toy_81_goodG2B.cpp": "#ifndef OMITGOOD\nvoid Toy_goodG2B::go() const { run(); }\n#endif",
    "io.c": "void printLine() {}",
}


@pytest.fixture
def suite(tmp_path):
    path = tmp_path / "suite.tar.xz"
    with tarfile.open(path, "w:xz") as tar:
        for name, text in FILES.items():
            content = text.replace("\n", "\r\n").encode()
            member = tarfile.TarInfo(f"testcases/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return DataSettings(root=str(path))


def test_labels_come_from_the_omit_blocks(suite):
    samples = read_samples(suite)
    rows = [(row["label"], row["cwes"], row["language"], row["program"]) for row in samples.table.to_pylist()]
    assert rows == [
        (1, ["CWE-369"], "c", "CWE369_Divide_by_Zero__toy"),
        (0, ["CWE-369"], "c", "CWE369_Divide_by_Zero__toy"),
        (0, ["CWE-78"], "cpp", "CWE78_OS_Command__toy"),
        (1, ["CWE-78"], "cpp", "CWE78_OS_Command__toy"),
    ]
    assert samples.synthetic
    assert sum(samples.rejected.values()) == 1


def test_names_and_comments_no_longer_state_the_label(suite):
    bad, good, *_ = rows = read_samples(suite).table.to_pylist()
    assert not any(re.search("(?i)bad|good|flaw|fix|cwe|static|\r", row["code"]) for row in rows)
    assert token_texts(bad["code"].replace("= 0", "= 2")) == token_texts(good["code"])
    assert [bad["code"].split("\n")[line - 1].strip() for line in bad["flaw_lines"]] == ["share(8 / name1);"]
    assert good["flaw_lines"] == []


def test_masking_can_be_turned_off(suite):
    assert all(code in "".join(FILES.values()) for code in read_samples(suite, reader=Juliet(mask=False)).codes())


def test_flow_variants_stay_on_one_side(tmp_path):
    for case, flow in product(range(10), ("01", "02", "51a")):
        text = SINGLE.replace("8 /", f"{case}{flow[:2]} /")
        (tmp_path / f"CWE369_Divide_by_Zero__toy_{case:02}_{flow}.c").write_text(text)
    rows = load_samples(DataSettings(root=str(tmp_path)), 0).table.to_pylist()
    assert len({(row["file"].rpartition("_")[0], row["split"]) for row in rows}) == 10


def test_other_files_are_refused(tmp_path):
    (tmp_path / "a.c").write_text(SINGLE)
    with pytest.raises(InputError, match="no Juliet test case"):
        read_samples(DataSettings(type="juliet", root=str(tmp_path)))


@pytest.mark.slow
def test_the_real_suite_agrees_with_a_count_by_layout(real_data):
    """Juliet is generated, so every definition is an unindented head with a lone brace on the next line."""
    expected = Counter()
    with tarfile.open(next((real_data / "juliet").glob("*.tar.xz"))) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            text = tar.extractfile(member).read().decode("latin-1").replace("\r", "").partition("INCLUDEMAIN")[0]
            for side, block in re.findall(r"#ifndef OMIT(BAD|GOOD)(.*?)#endif /\* OMIT\1", text, re.DOTALL):
                expected[side] += len(re.findall(r"^\w.*\).*\n\{", block, re.MULTILINE))
    samples = read_samples(DataSettings(root=str(real_data / "juliet")))
    labels = samples.column("label")
    assert expected == {"BAD": labels.sum(), "GOOD": (labels == 0).sum() + sum(samples.rejected.values())}
    assert len(set(samples.column("file"))) == 8078
