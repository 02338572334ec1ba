import pytest

from fedvul import InputError, RunError
from fedvul.core.progress import printable
from fedvul.core.storage import append_json_line, replacing, write_json
from fedvul.core.validation import Stored


def test_a_failed_write_leaves_the_old_content_and_no_litter(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(RunError, match=r"Cannot write .*file: No space left"), replacing(path) as side:
        side.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file", "old")]


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with replacing(tmp_path / "folder") as side:
            side.mkdir()
            (side / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["folder", "second"]


def test_a_line_that_was_cut_anywhere_spoils_no_other(tmp_path):
    path, whole = tmp_path / "log", b'{"n": 1}\n{"n": 2}\n'
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        append_json_line(path, {"n": 3})
        assert path.read_bytes().splitlines() == [*whole[:size].splitlines(), b'{"n": 3}']


def test_a_newer_format_is_refused(tmp_path):
    write_json(tmp_path / "a.json", {"format_version": 2})
    with pytest.raises(InputError, match=r"format version 2.*Upgrade"):
        Stored.read(tmp_path / "a.json")


def test_control_characters_cannot_reach_a_terminal():
    assert printable("na\u00efve\x1b[2J\u202e") == "na\u00efve\\x1b[2J\\u202e"
