"""Files as people save them, and files that are replaced."""

import json
import os
import stat
import sys

import pytest

import fuseplan as fp
from fuseplan._core import files
from fuseplan._core.json_text import parse_json
from support import fused_schedule, run_python, two_matmuls

READERS = [
    pytest.param(fp.Graph, two_matmuls(), fp.ProblemError, id="problem"),
    pytest.param(fp.Schedule, fused_schedule(), fp.ScheduleError, id="schedule"),
]

SAVED_FORMS = {
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "line comments": lambda text: text.replace("\n", " // it's \"odd, [é\n").encode(),
    "comments and bare returns": lambda text: text.replace("\n", " // note\r").encode(),
    "utf-32": lambda text: text.encode("utf-32"),
    "block comments": lambda text: text.replace("\n", " /* ] \n */\n").encode(),
    "trailing commas": lambda text: text.replace("\n ]", ",\n ]").replace("\n}", ",}").encode(),
    "comma then comment": lambda text: text.replace("\n}", ", // end\n}").encode(),
    "decimal points": lambda text: text.replace("128", "128.0").encode(),
    "exponents": lambda text: text.replace("45000", "4.5e4").replace("32", "32E0").encode(),
    "letter case": lambda text: text.replace("MatMul", "matMUL").encode(),
    "unknown keys": lambda text: text.replace("{", '{"author": {"score": NaN},').encode(),
}

BROKEN_FORMS = {
    "empty": (lambda text: b"", "the file is empty"),
    "only a comment": (lambda text: b" // nothing\n", "the file is empty"),
    "cut": (lambda text: text[: len(text) // 2].encode(), r"line \d+, column \d+: .*cut short"),
    "cut utf-16": (lambda text: text.encode("utf-16")[:41], "cut short"),
    "latin-1": (lambda text: f"\n// é\n{text}".encode("latin-1"), "line 2, column 4: .*UTF-8"),
    "duplicate key": (
        lambda text: text.replace("{", '{"a": 1,\n  "\\u0061": 2,').encode(),
        "line 2, column 3: duplicate key 'a'",
    ),
    "two values": (lambda text: (text + text).encode(), "more follows"),
    "single quotes": (lambda text: text.replace('"', "'").encode(), "line 2, column 2: .*quotes"),
    "a list": (lambda text: b"[1, 2]", "must be a JSON object"),
    "deep": (lambda text: b"[" * 10**6, "nested too deeply"),
    "a fraction": (lambda text: "/* é\n */ [ /* é */ 1/2]".encode(), "line 2, column 16: .*'/2]'"),
    "a duplicate among its like": (
        lambda text: b'[{"a": "a"},\r{"b": {"a": 1}, "a": [{"a": 1}],\r "a": 2}]',
        "line 3, column 2: duplicate key 'a'",
    ),
    "long number": (lambda text: b"[\n" + b"9" * 5000 + b"]", "line 2, column 1: .*digits"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
@pytest.mark.parametrize(("model", "data", "error"), READERS)
def test_a_saved_form_reads_as_the_clean_file(model, data, error, form, tmp_path):
    path = tmp_path / "file.json"
    path.write_bytes(SAVED_FORMS[form](json.dumps(data, indent=1)))
    assert model.from_json_file(path) == model.from_json_file(str(path)) == model.from_json(data)


@pytest.mark.parametrize("form", BROKEN_FORMS)
@pytest.mark.parametrize(("model", "data", "error"), READERS)
def test_a_broken_file_gets_its_cause_and_place(model, data, error, form, tmp_path):
    break_text, message = BROKEN_FORMS[form]
    path = tmp_path / "file.json"
    path.write_bytes(break_text(json.dumps(data, indent=1)))
    with pytest.raises(error, match=message) as caught:
        model.from_json_file(path)
    assert str(path) in str(caught.value)
    assert getattr(caught.value, "code", "malformed") == "malformed"


def test_every_cut_is_called_one():
    text = json.dumps({"a": [1.5e-7, None, True, "x"], "b": -2})
    for end in range(1, len(text)):
        with pytest.raises(fp.FuseplanError, match="cut short"):
            parse_json(text[:end])


def test_strings_are_never_taken_for_syntax():
    names = ["a // b", "/* c */", "d,]", 'e\\"', "[" * 100, "f # g", "\ud800"]
    assert parse_json(json.dumps(names)[:-1] + ",] // end") == names


@pytest.mark.parametrize("text", ["[,1]", "[1,,]", '{,"a": 1}', "[1,,2]"])
def test_a_comma_that_follows_nothing_is_refused(text):
    with pytest.raises(fp.FuseplanError, match="not valid JSON"):
        parse_json(text)


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "out.json"
    path.write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match=r"No space.*out\.json"):
        files.write_atomically(path, "new")
    assert path.read_text() == "old"
    assert os.listdir(tmp_path) == ["out.json"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_kill_while_writing_keeps_the_old_file(tmp_path):
    path = tmp_path / "out.json"
    path.write_text("old")
    script = """
import os, signal, sys
from fuseplan._core.files import write_atomically
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
write_atomically(sys.argv[1], "new")
"""
    assert run_python("-c", script, path).status == -9
    assert path.read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="needs modes, links and pipes")
def test_writing_keeps_modes_links_and_pipes(tmp_path):
    target, link, pipe = tmp_path / "target", tmp_path / "link", tmp_path / "pipe"
    target.write_text("old")
    target.chmod(0o600)
    link.symlink_to(target)
    files.write_json(link, {"a": [1], "é": None})
    assert link.is_symlink()
    assert json.loads(target.read_bytes()) == {"a": [1], "é": None}
    assert stat.S_IMODE(target.stat().st_mode) == 0o600

    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        files.write_atomically(pipe, "through")
        assert reader.read() == "through"
    assert pipe.is_fifo()


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"the folder .*absent does not exist"):
        files.write_atomically(tmp_path / "absent" / "out.json", "text")
    with pytest.raises(IsADirectoryError):
        files.write_atomically(tmp_path, "text")
