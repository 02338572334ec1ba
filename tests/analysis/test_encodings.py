"""Text comes back as it was written, and a wrong guess at an encoding leaves the code alone."""

import io
import random
import subprocess
import sys

import pytest

from fedvul.analysis.encodings import decode, text_stream
from fedvul.analysis.functions import extract_functions

CODE = "void copy(char *to, char *s)\n{\n    strcpy(to, s);\n}\nint second(void) { return 2; }\n"
COMMENTS = {
    "shift_jis": "バッファの長さを確認してからコピーする機能",
    "euc_jp": "バッファの長さを確認してからコピーする機能",
    "gbk": "在复制之前，我们必须检查这个缓冲区的长度是不是太大",  # noqa: RUF001
    "big5": "在複製之前，我們必須檢查這個緩衝區的長度才能成功",  # noqa: RUF001
    "euc_kr": "복사하기 전에 버퍼의 길이를 확인해야 합니다",
    "cp1251": "Перед копированием нужно проверить длину буфера",
    "cp1252": "«Größe» “déjà” coração, 5 €",
}


def streamed(content):
    return text_stream(io.BytesIO(content), content[:512]).read()


@pytest.mark.parametrize("encoding", COMMENTS)
@pytest.mark.parametrize("before", [0, 4000], ids=["at the start", "after several blocks"])
def test_legacy_encodings_come_back_whole(encoding, before):
    text = f"{CODE * before}// {COMMENTS[encoding]}\n{CODE}"
    assert decode(text.encode(encoding)) == streamed(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("comment", "encoding"),
    [("コピー機能", "shift_jis"), ("表", "shift_jis"), ("ソ", "shift_jis"), ("複製成功", "big5"), ("運行錦", "gbk")],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_second_byte_is_no_backslash(comment, encoding, ending):
    assert comment.encode(encoding).endswith(b"\\")
    functions = extract_functions(f"// {comment}\n{CODE}".replace("\n", ending).encode(encoding))
    assert [(function.name, function.first_line) for function in functions] == [("copy", 2), ("second", 6)]


@pytest.mark.parametrize(("word", "encoding"), [("ソ", "cp932"), ("表", "cp932"), ("功", "big5"), ("錦", "gbk")])
@pytest.mark.parametrize("form", ['puts("#"); gets(b);', 'puts("#"); gets(b); puts("#");', "a = '#'; gets(b)"])
def test_a_second_byte_leaves_no_string_open(word, encoding, form):
    text = decode(form.replace("#", word).encode(encoding))
    assert "\\" not in text and text.count('"') == form.count('"')


@pytest.mark.parametrize(
    ("top", "word", "encoding"),
    [
        ("# coding: shift_jis", "表", "shift_jis"),
        ("#!/usr/bin/python\n# -*- coding: koi8-r -*-", "привет", "koi8-r"),
        ("/* vim: fileencoding=iso-8859-2 */", "Łódź", "iso-8859-2"),
        *((f"# coding: {wrong}", "café", "cp1252") for wrong in ("utf-8", "utf-16-le", "cp037", "hex", "none")),
        ("open(name, encoding='koi8-r')", "café", "cp1252"),
    ],
)
def test_a_coding_that_a_comment_declares_is_used_if_it_fits(top, word, encoding):
    text = f"{top}\na = '{word}'\n"
    assert decode(text.encode(encoding)) == streamed(text.encode(encoding)) == text


@pytest.mark.parametrize("form", ['puts("caf#\\n");', "/* M#ller */", 's = "\\"#\\"";', 'f"{#}"', "// #l#ments"])
def test_a_western_sign_swallows_no_code(form):
    for sign in "éüß©µ°£\u2019\u2013\xa0":
        text = CODE + form.replace("#", sign)
        assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
@pytest.mark.parametrize("text", ["a: 1", CODE, " " * 300 + CODE, "a" * 254 + "🐛🐛", "a" * 255 + "🐛🐛"], ids=len)
def test_unicode_with_and_without_a_mark(encoding, text):
    assert decode(text.encode(encoding)) == streamed(text.encode(encoding)) == text


def test_utf_8_stays_utf_8_beside_other_lines_and_zero_bytes():
    assert decode("// 长度 é\n".encode() + b"// caf\xe9 \x81\n") == "// 长度 é\n// café \x81\n"
    for text in ("f(\0);", CODE + "\0" * 400, "// coding: cp1251 é\n"):
        assert decode(text.encode()) == text


@pytest.mark.parametrize("encoding", ["utf-8", "shift_jis"])
@pytest.mark.parametrize("padding", ["", "x"])
def test_a_long_line_is_not_cut_inside_a_character(encoding, padding):
    text = padding + f"{COMMENTS['shift_jis']}, " * 8000
    assert streamed(text.encode(encoding)) == text


def test_a_stream_is_read_only_as_far_as_is_needed():
    content = io.BytesIO(f"// {COMMENTS['gbk']}\n".encode("gbk") * 100_000)
    assert text_stream(content, content.getvalue()[:512]).readline() == f"// {COMMENTS['gbk']}\n"
    assert content.tell() < 1 << 19


def test_any_bytes_give_text_and_keep_their_lines():
    rng = random.Random(0)
    for _ in range(150):
        junk = bytes(rng.choices(b'\x81\x83\xa4\xe9\xfe\xff09a\\" \n', k=rng.randrange(40)))
        text = decode(b"//" + junk + b"\n" + CODE.encode())
        assert text.endswith(f"\n{CODE}") and text.encode().count(b'"') == junk.count(b'"')
        wide = rng.choice([b"\xff\xfe", b"\0a\0"]) + junk
        assert streamed(wide) == decode(wide)


def test_utf_8_does_not_load_the_library():
    script = "import sys, fedvul.analysis.encodings as e; e.decode('é'.encode()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "fedvul.analysis.encodings" in loaded and "charset_normalizer" not in loaded
