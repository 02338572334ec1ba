import json
import shutil
import zipfile

import pytest

from fedvul.core.errors import InputError
from tests.cli.test_mine import BUGGY, FIXED, OTHER, Scratch


@pytest.fixture
def repo(tmp_path):
    scratch = Scratch(tmp_path / "widget")
    scratch.commit("Start", {"a.c": f"{OTHER}\n{BUGGY}"})
    return scratch


def advisory(name, *, fixed=None, link=None, repository="https://example.org/owner/widget", **fields):
    ranges = [{"type": "GIT", "repo": repository, "events": [{"introduced": "0"}, {"fixed": fixed}]}] if fixed else []
    references = [{"type": "FIX", "url": f"{repository}/commit/{link}"}] if link else None
    return {"id": name, "affected": [{"ranges": ranges}], "references": references, **fields}


def zipped(path, advisories):
    with zipfile.ZipFile(path, "w") as archive:
        for number, content in enumerate(advisories):
            archive.writestr(f"{number}.json", json.dumps(content))
    return "--osv", path


def ids_by_commit(rows):
    return {row["commit"]: row["cves"] for row in rows if row["label"]}


def test_advisories_give_the_commits_and_their_ids(repo, tmp_path, caplog):
    first = repo.commit("Be more careful", {"a.c": f"{OTHER}\n{FIXED}"})
    second = repo.commit("Count on", {"a.c": f"{OTHER.replace('1', '2')}\n{FIXED}"})
    release = repo.commit("Tidy up", {"a.c": f"{OTHER.replace('1', '3')}\n{FIXED}"})
    repo.git("tag", "--annotate", "v2", "--message", "Release")
    elsewhere = "https://example.org/owner/other"
    advisories = [
        advisory("GHSA-2222-3333-4444", link=second[:8], fixed=release, database_specific={"cwe_ids": ["CWE-20"]}),
        advisory("OSV-2024-1", fixed=first, repository=elsewhere, aliases=["CVE-2024-1111"], related=["CVE-2024-9999"]),
        advisory("CURL-CVE-2024-2222", link=first, database_specific={"CWE": {"id": "CWE-120", "desc": "Overflow"}}),
        advisory("CVE-2024-3333", fixed=release, withdrawn="2024-05-01T00:00:00Z"),
        advisory("CVE-2024-4444", fixed="a" * 40),
        advisory("CVE-2024-5555", fixed="b" * 40, link=release[:7], repository=elsewhere),
        advisory("CVE-2024-6666"),
        {"id": "CVE-2024-7777", "affected": "everything"},
    ]
    rows = [row for row in repo.mine(*zipped(tmp_path / "all.zip", advisories)) if row["label"]]
    assert [(row["commit"], row["cves"], row["cwes"]) for row in rows] == [
        (first, ["CVE-2024-1111", "CVE-2024-2222", "OSV-2024-1"], ["CWE-120"]),
        (second, ["GHSA-2222-3333-4444"], ["CWE-20"]),
    ]
    for fate in (
        "this repository: 3",
        "withdrawn: 1",
        "this clone: 1",
        "repositories: 1",
        "commit: 1",
        "unreadable: 1",
    ):
        assert fate in repo.said
    assert "7.json is no OSV advisory: `affected`" in caplog.text
    with pytest.raises(InputError, match=r"No advisory .* \(1 withdrawn; 1 with fix commits that are not in"):
        repo.mine(*zipped(tmp_path / "none.zip", advisories[3:5]))


def test_advisories_may_be_yaml(repo, tmp_path):
    commit = repo.commit("Be more careful", {"a.c": FIXED})
    (folder := tmp_path / "osv" / "widget").mkdir(parents=True)
    (folder / "README.md").write_text("# Advisories")
    with pytest.raises(InputError, match="OSV advisories"):
        repo.mine("--osv", folder.parent)
    events = f"    events:\n    - introduced: 0\n    - fixed: {commit}\n    - fixed: 1234567e89\n"
    head = "id: OSV-2024-1\nmodified: 2024-05-01T00:00:00Z\nwithdrawn: null\naliases:\n"
    (folder / "a.yaml").write_text(f"{head}affected:\n- ranges:\n  - type: GIT\n{events}")
    assert repo.mine("--osv", folder.parent)[0]["cves"] == ["OSV-2024-1"]


@pytest.mark.parametrize("form", ["folder", "zip", "gztar", "query"])
def test_a_folder_an_archive_and_a_query_give_the_same_rows(repo, tmp_path, form):
    first = repo.commit("Be more careful", {"a.c": f"{OTHER}\n{FIXED}"})
    second = repo.commit("Count on", {"a.c": f"{OTHER.replace('1', '2')}\n{FIXED}"})
    advisories = [advisory("CVE-2024-1111", fixed=first), advisory("CVE-2024-2222", link=second)]
    (path := tmp_path / "osv" / "2024").mkdir(parents=True)
    for content in advisories:
        (path / f"{content['id']}.json").write_text(json.dumps(content))
    if form == "query":
        (path := tmp_path / "answer.json").write_text(json.dumps({"vulns": advisories}))
    elif form != "folder":
        path = shutil.make_archive(str(tmp_path / "all"), form, path.parent)
    assert repo.mine("--osv", path) == repo.mine(*repo.listing(f"{first} CVE-2024-1111\n{second} CVE-2024-2222"))


@pytest.mark.parametrize(
    "url",
    [
        "https://github.com/owner/widget/commit/{short}.patch",
        "https://github.com/owner/widget/pull/7/commits/{commit}",
        "https://gitlab.example.org/owner/Widget/-/commit/{short}?view=parallel",
        "https://git.example.org/cgit/widget.git/commit/?h=stable&id={short}",
        "https://git.example.org/?p=widget.git;a=commitdiff;h={short}",
        "https://example.googlesource.com/mirror/+/{commit}%5E%21/",
        "https://git.kernel.org/stable/c/{commit}",
    ],
)
def test_a_fix_reference_may_link_to_any_forge(repo, tmp_path, url):
    commit = repo.commit("Be more careful", {"a.c": FIXED})
    references = [{"type": "FIX", "url": url.format(commit=commit, short=commit[:7])}]
    rows = repo.mine(*zipped(tmp_path / "all.zip", [{"id": "CVE-2024-1111", "references": references}]))
    assert ids_by_commit(rows) == {commit: ["CVE-2024-1111"]}


def test_only_fixed_events_and_fix_references_name_fixes(repo, tmp_path):
    commit = repo.commit("Be more careful", {"a.c": FIXED})
    ranges = [
        {"type": "GIT", "events": [{"introduced": commit}, {"last_affected": commit}, {"limit": commit}]},
        {"type": "ECOSYSTEM", "events": [{"fixed": commit}]},
    ]
    references = [{"type": kind, "url": f"https://example.org/commit/{commit}"} for kind in ("INTRODUCED", "WEB")]
    content = {"id": "CVE-2024-1111", "affected": [{"ranges": ranges}], "references": references}
    with pytest.raises(InputError, match="1 naming no fix commit"):
        repo.mine(*zipped(tmp_path / "all.zip", [content]))
    references[1]["type"] = "Fix "
    assert ids_by_commit(repo.mine(*zipped(tmp_path / "all.zip", [content]))) == {commit: ["CVE-2024-1111"]}


def test_an_alias_holds_both_ways_unless_it_is_in_a_bundle_or_withdrawn(repo, tmp_path):
    commit = repo.commit("Be more careful", {"a.c": FIXED})
    advisories = [
        advisory("OSV-2024-1", fixed=commit),
        advisory("GHSA-2222-3333-4444", aliases=["OSV-2024-1", "CVE-2024-1111"]),
        advisory("DSA-5555-1", aliases=["OSV-2024-1", "CVE-2024-1111", "CVE-2024-2222"]),
        advisory("CVE-2024-3333", aliases=["OSV-2024-1"], withdrawn="2024-05-01T00:00:00Z"),
    ]
    rows = repo.mine(*zipped(tmp_path / "all.zip", advisories))
    assert ids_by_commit(rows) == {commit: ["CVE-2024-1111", "OSV-2024-1", "GHSA-2222-3333-4444"]}


@pytest.mark.parametrize("order", [1, -1])
def test_the_copy_that_was_modified_last_decides(repo, tmp_path, order):
    commit = repo.commit("Be more careful", {"a.c": FIXED})
    old = advisory("CVE-2024-1111", fixed=commit, modified="2024-05-01T00:00:00Z")
    new = old | {"modified": "2024-05-01T00:00:00.5Z", "withdrawn": "2024-05-01T00:00:00Z"}
    with pytest.raises(InputError, match=r"\(1 withdrawn\)"):
        repo.mine(*zipped(tmp_path / "all.zip", [old, new][::order]))


def test_a_tagged_commit_is_doubted_unless_a_reference_calls_it_the_fix(repo, tmp_path):
    first = repo.commit("Be more careful", {"a.c": f"{OTHER}\n{FIXED}"})
    tagged = repo.commit("Count on", {"a.c": f"{OTHER.replace('1', '2')}\n{FIXED}"})
    repo.git("tag", "v2")
    advisories = [advisory("CVE-2024-1111", fixed=first, link=tagged), advisory("CVE-2024-2222", fixed=tagged)]
    rows = repo.mine(*zipped(tmp_path / "all.zip", advisories))
    assert ids_by_commit(rows) == {first: ["CVE-2024-1111"], tagged: ["CVE-2024-1111", "CVE-2024-2222"]}
    assert "may be the release and not the fix: 1" in repo.said
