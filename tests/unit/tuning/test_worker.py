"""How a trial process ends, and what is kept of its words."""

import time

import pytest

from policy_engine.tuning import worker_calls
from policy_engine.tuning.worker import _WHAT_IS_MISSING, Deadline, Worker, _brief, last_words


class Session:
    """Like Core ML's, it deletes its file only when it is closed."""

    def __init__(self, file):
        self.file = file
        file.touch()

    def __del__(self):
        self.file.unlink()


def open_session(file):
    worker_calls._state.session = Session(file)


def test_a_stopped_worker_closes_its_session_before_it_is_killed(tmp_path, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    file = tmp_path / "compiled"
    with Worker() as worker:
        worker.send(open_session, file)
        worker.receive(Deadline(time.monotonic() + 60, "a minute"))
        worker.silence()
        assert file.exists()
    assert not file.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_the_missing_library_is_read_from_orts_log(encoding):
    line = '2026-01-01 10:00:00.1 [E:onnxruntime:Default] Error loading "C:\\Users\\me\\cuda.dll"\r\n'
    output = [b"a warning\n", line.encode(encoding), b"Falling back\n"]
    assert _brief(last_words(output, _WHAT_IS_MISSING)) == 'Error loading "cuda.dll"'
    assert last_words(output) == "Falling back"
