import json
import os
import sys
from pathlib import Path

import pytest

from policy_engine.live import session_list
from policy_engine.live.session_list import RUNS, SECONDS, Entry, other_sessions, read_sessions
from tests.support.commands import run_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")


@pytest.fixture
def folder(monkeypatch):
    monkeypatch.setattr(session_list, "_file", None)
    return Path(os.environ[session_list.FOLDER])


def listed(model="m", **changes):
    entry = Entry(model, f"/{model}.onnx")
    entry.show(**changes)
    return entry


def test_counters_show_without_a_write_and_changes_after_one(folder):
    entry = listed(reason="a long reason, which the next line is shorter than")
    entry.counters[RUNS] += 3
    entry.counters[SECONDS] += 0.5
    entry.show(state="stable", reason=None)
    [found] = read_sessions()
    assert found[:3] == (os.getpid(), "m", "/m.onnx")
    assert (found.state, found.reason, found.runs, found.seconds) == ("stable", None, 3, 0.5)
    assert other_sessions() == []


def test_the_file_goes_with_the_last_session(folder):
    first, second = listed("first"), listed("second")
    first.leave()
    assert [each.model for each in read_sessions()] == ["second"]
    second.leave()
    assert list(folder.iterdir()) == []


def test_a_slot_that_is_used_again_counts_from_nothing(folder):
    first, _ = listed("first"), listed("second")
    first.counters[RUNS] = 9
    first.leave()
    listed("third")
    first.counters[RUNS] += 1
    assert {each.model: each.runs for each in read_sessions()} == {"second": 0, "third": 0}


def test_the_257th_session_counts_unlisted_until_a_slot_is_free(folder):
    first, *_, last = [listed(str(count)) for count in range(257)]
    last.counters[RUNS] += 1
    assert (len(read_sessions()), last.listed.runs) == (256, 1)
    first.leave()
    last.show()
    assert {each.model: each.runs for each in read_sessions()}["256"] == 1


def test_the_file_of_a_dead_process_is_removed_even_if_its_id_is_in_use(folder):
    listed()
    [own] = folder.iterdir()
    (folder / f"{os.getpid()}-{'0' * 12}.sessions").write_bytes(own.read_bytes())
    assert (len(read_sessions()), list(folder.iterdir())) == (1, [own])


def test_foreign_files_are_kept(folder):
    names = {"notes.txt", "1-abc.sessions", f"1-{'0' * 12}.sessions.bak"}
    for name in names:
        (folder / name).write_bytes(bytes(9000))
    (folder / (inner := f"2-{'0' * 12}.sessions")).mkdir()
    assert (read_sessions(), set(os.listdir(folder))) == ([], {*names, inner})


@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_a_folder_that_others_can_write_to_is_neither_read_nor_written(folder, mode, monkeypatch):
    _held = listed()
    folder.chmod(mode)
    monkeypatch.setattr(session_list, "_file", None)
    entry = listed("second")
    entry.counters[RUNS] += 1
    assert (read_sessions(), len(os.listdir(folder)), entry.listed.runs) == ([], 1, 1)


def test_a_link_in_place_of_the_folder_is_refused(folder, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(folder)
    monkeypatch.setenv(session_list.FOLDER, str(tmp_path / "link"))
    listed()
    assert os.listdir(folder) == []


def test_reading_makes_no_folder_and_listing_makes_a_private_one(folder, monkeypatch):
    monkeypatch.setenv(session_list.FOLDER, str(new := folder / "new"))
    assert (read_sessions(), new.exists()) == ([], False)
    listed()
    assert new.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    "line",
    [
        b"",
        b'{"version": 1, "sessions": {"0": [1, "m',
        b'{"version": 1, "sessions": {"0": [1]}}\n',
        b"\xff\xfe\n",
        json.dumps({"version": 2, "sessions": {"0": [1, "m", None]}}).encode(),
        json.dumps({"version": 2, "sessions": [{"pid": 1}]}).encode(),
    ],
    ids=["empty", "torn", "short", "binary", "next-version", "next-layout"],
)
def test_a_living_file_that_cannot_be_read_is_passed_over_and_kept(folder, line):
    _held, other = listed(), session_list._File(str(folder))
    with open(other.path, "ab") as file:
        file.write(line)
    assert ([each.model for each in read_sessions()], os.path.exists(other.path)) == (["m"], True)


def test_a_forked_child_leaves_its_parents_entry_alone(folder):
    code = """
        import os
        from policy_engine.live.session_list import RUNS, Entry, read_sessions
        (entry := Entry("m", None)).show()
        if not os.fork():
            entry.leave()
            entry.counters[RUNS] += 5
            entry.show(state="stable")
            os._exit(0)
        os.wait()
        print([[int(each.pid == os.getpid()), each.runs] for each in read_sessions()])
    """
    assert run_python(code) == [[1, 0]]


def test_leaving_closes_no_file_of_a_daemon_that_closed_all_descriptors(folder):
    code = """
        import os
        from policy_engine.live.session_list import Entry
        (entry := Entry("m", None)).show()
        os.closerange(3, 64)
        own = [os.open(os.devnull, os.O_RDONLY) for _ in range(8)]
        entry.leave()
        print([number for number in own if not os.path.exists(f"/dev/fd/{number}")])
    """
    assert run_python(code) == []
