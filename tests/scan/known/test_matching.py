import random
import re

import pytest

from benchmarks.edits import edited
from tests.scan.known.fixes import CHECK, COPY, CVE, FIXED, FLAWED, LATER_CVE, OTHER, OTHER_FIXED, edit, fix

FOUND = {"read_record": [CVE]}
DRIFT = (
    *("    out->kind = header[0];\n", "    out->kind = header[0] & KIND_MASK;\n    out->flags = header[1];\n"),
    *('    log_debug("read a record of %zu bytes", length);\n', "    s->records++;\n    trace_record(s, out);\n"),
)


def renamed(code):
    return re.sub(r"\b(length|header|out|s)\b", r"my_\1", code)


@pytest.mark.parametrize(
    "change",
    [
        lambda code: code,
        lambda code: " ".join(code.split()),
        lambda code: code.replace("\n", " /* if (length > RECORD_MAX) */\r\n"),
        lambda code: re.sub(r"\)\n(.*;)\n", r") {\n\1\n}\n", code),
        renamed,
        lambda code: edit(code, *DRIFT),
        lambda code: renamed(code).replace("read_record", "vendor_read"),
        lambda code: re.sub(r"\b(read_record|stream_\w+|crc_update|log_debug)\(", r"vendor_\1(", code),
    ],
)
def test_a_changed_copy_is_found_until_it_is_fixed(scan, change):
    report = scan({"old/moved.cpp": change(FLAWED), "new/moved.cpp": change(FIXED), "other.c": OTHER})
    assert [(finding.file, finding.evidence[0].cves) for finding in report.findings] == [("old/moved.cpp", [CVE])]
    assert "memcpy" in report.findings[0].evidence[0].lines[0].text or report.findings[0].end_line == 1


def test_seeded_edits_never_hide_the_flaw_or_the_fix(scan):
    files = {
        f"{side}/{seed}/record.c": edited(code, random.Random(seed), seed % 2, seed % 4 == 3)
        for side, code in (("flawed", FLAWED), ("fixed", FIXED))
        for seed in range(40)
    }
    flagged = [finding.file.partition("/")[0] for finding in scan(files).findings]
    assert set(flagged) == {"flawed"} and len(flagged) >= 38


@pytest.mark.parametrize(
    "backport",
    [
        (COPY, "    if (RECORD_MAX < length) {\n        errno = E2BIG;\n        goto fail;\n    }\n" + COPY),
        (COPY, "    if (!fits(out, length))\n        return -1;\n" + COPY),
        ("    if (out->kind ==", "    if (length >= RECORD_MAX + 1)\n        return -1;\n    if (out->kind =="),
        ("== KIND_PADDING", "== KIND_PADDING || length > RECORD_MAX"),
        (COPY, "    length = MIN(length, sizeof out->body);\n" + COPY),
        (COPY, "    CHECK_OR_RETURN(length <= RECORD_MAX);\n" + COPY),
        ("s->cursor, length)", "s->cursor, min(length, 512))"),
    ],
)
def test_a_backport_in_other_words_is_quiet(named, backport):
    assert named(edit(FLAWED, *backport)) == {}


@pytest.mark.parametrize(
    "change",
    [
        (COPY, "    if (s->verbose)\n        dump(s);\n" + COPY),
        ("    out->checksum", "    if (length == 0)\n        return 0;\n    out->checksum"),
        (COPY, f"#if 0\n{CHECK}#endif\n{COPY}"),
    ],
)
def test_a_check_that_does_other_work_is_not_the_fix(named, change):
    assert named(edit(FLAWED, *change)) == FOUND


def test_a_flawed_statement_counts_beside_one_that_looks_like_its_fix(named):
    known = fix(fixed=edit(FLAWED, "== KIND_PADDING", ">= KIND_PADDING"))
    assert named(edit(FLAWED, COPY, "    if (out->kind >= KIND_PADDING)\n        s->odd++;\n" + COPY), known) == FOUND
    assert named(edit(FLAWED, "== KIND_PADDING", "== KIND_PADDING + 0 * length"), known) == {}


def test_a_dropped_delete_is_no_tidying(named):
    twice = edit(OTHER, "    free(", "    delete session->group;\n    free(")
    assert "close_session" in named(FLAWED + twice, fix(), fix(twice, OTHER))


def test_a_rewrite_is_quiet(named):
    rewrite = edit(
        FLAWED, *DRIFT, COPY, "    out->body = buffer_take(s->pool, s->cursor, length);\n    out->owned = 1;\n"
    )
    assert named(rewrite) == {}


@pytest.mark.parametrize(
    "change",
    [
        ("size_t length", "unsigned short length"),
        ("== KIND_PADDING", ">= KIND_PADDING"),
        ("stream_skip(s, length)", "stream_skip(s, header)"),
        ("    s->remaining -= length;\n", ""),
        ("crc_update", "crc_update_safely"),
        ("%zu bytes", "%.9zu bytes"),
    ],
)
def test_the_smallest_fixes(scan, change):
    fixed = edit(FLAWED, *change)
    files = {"a/r.c": FLAWED, "b/r.c": renamed(FLAWED), "c/r.c": fixed, "d/r.c": renamed(edit(fixed, *DRIFT[:2]))}
    assert [finding.file for finding in scan(files, fix(fixed=fixed)).findings] == ["a/r.c", "b/r.c"]


def test_a_tiny_function_needs_its_name(named):
    flawed = "void *pool_get(int n)\n{\n    return malloc(n);\n}\n"
    known = fix(flawed, edit(flawed, "    return", "    if (n <= 0) return NULL;\n    return"))
    assert named(flawed + flawed.replace("pool_get", "xmalloc"), known) == {"pool_get": [CVE]}
    copies = {"record.c": ""} | {f"{number}.c": flawed for number in range(6)}
    assert named(copies, known) == {"pool_get": [CVE]}
    assert named({name: flawed.replace("{", f'{{ puts("{name}");') for name in copies}, known) == {}


def test_a_function_fixed_twice_lacks_only_the_later_fix(named):
    twice = edit(FIXED, "    s->cursor +=", "    out->body[length] = 0;\n    s->cursor +=")
    both = fix(time="2099-01-01"), fix(FIXED, twice, LATER_CVE, commit="b" * 40, time="2099-02-01")
    versions = [named(code, *both).get("read_record", []) for code in (FLAWED, FIXED, twice)]
    assert versions == [[CVE, LATER_CVE], [LATER_CVE], []]


@pytest.mark.parametrize(
    "tidying",
    [
        ("reason", "why"),
        ("closed session", "ended session"),
        (" != NULL", ""),
        ("int reason", "const int reason"),
        ("        timer_cancel(session->timer);", "    { timer_cancel(session->timer); }"),
    ],
)
def test_what_a_commit_only_tidies_is_no_flaw(named, tidying):
    assert named(FLAWED + OTHER, fix(), fix(OTHER, edit(OTHER, *tidying))) == FOUND


def test_a_test_that_a_commit_adapts_is_no_flaw(named):
    assert named(FLAWED + OTHER, fix(), fix(OTHER, OTHER_FIXED, path="tests/session.c")) == FOUND


def test_a_lesser_change_counts_only_while_the_main_one_is_missing(named):
    both = fix(), fix(OTHER, OTHER_FIXED)
    assert named(FLAWED + OTHER, *both) == FOUND | {"close_session": [CVE]}
    assert named(FIXED + OTHER, *both) == {}


def test_a_macro_that_defines_functions_is_no_name(scan):
    head = FLAWED.partition("\n")[0]
    flawed, fixed = (code.replace(head, "SYSCALL_DEFINE1(record, int, fd)") for code in (FLAWED, FIXED))
    other = "SYSCALL_DEFINE1(peek, int, fd)\n{\n" + "".join(FLAWED.splitlines(keepends=True)[11:])
    assert [one.file for one in scan({"a.c": flawed, "b.c": other}, fix(flawed, fixed)).findings] == ["a.c"]
    assert [one.file for one in scan({"a.c": "", "b.c": other.replace("peek", "record")}, fix(flawed, fixed)).findings]


def test_a_loose_namesake_counts_only_without_the_original(named):
    namesake = "int read_record(int fd)\n{\n" + "".join(FLAWED.splitlines(keepends=True)[11:])
    assert named({"index.c": namesake}) == FOUND
    assert named({"record.c": FIXED}) == {}


def test_drifted_code_in_a_tree_that_has_later_fixes_is_taken_for_a_rewrite(named):
    later = [
        fix(
            *(code.replace("session", f"link{n}") for code in (OTHER, OTHER_FIXED)),
            f"CVE-2099-100{n}",
            time="2099-06-01",
        )
        for n in range(3)
    ]
    known, newer = (fix(time="2099-01-01"), *later), "".join(one["fixed"] for one in later)
    assert named(edit(FLAWED, *DRIFT), *known) == named(FLAWED + newer, *known) == FOUND
    assert named(edit(FLAWED, *DRIFT) + newer, *known) == {}
    assert named({"current/record.c": FIXED}, *known) == FOUND


def test_a_pair_of_whole_files_is_split_into_functions(named):
    assert named(OTHER + FLAWED, fix(FLAWED + OTHER, FIXED + OTHER)) == FOUND


def test_a_check_is_missed_wherever_the_fix_puts_it(scan):
    lines = FLAWED.splitlines(keepends=True)
    for at in (7, 8, 9, 11, 12, 13, 14, 15, 16):
        fixed = "".join([*lines[:at], CHECK, *lines[at:]])
        (finding,) = scan({"a.c": FLAWED, "b.c": fixed}, fix(fixed=fixed)).findings
        assert (finding.file, [line.line for line in finding.evidence[0].lines]) == ("a.c", [at + 1])
