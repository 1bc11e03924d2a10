"""Stores on a web server and on MinIO."""

import base64
import gzip

import pytest

from policy_engine.fleet.storage import Storage
from tests.support.stores import assert_one_writer_wins, web_servers

LOGIN = "Basic " + base64.b64encode(b"me:se/cret").decode()


@pytest.fixture
def serve(monkeypatch):
    yield from web_servers(monkeypatch)


def test_a_pull_with_a_password_a_trailing_slash_chunks_and_gzip(fleet, serve):
    written = []

    def answer(request):
        if request.headers["Authorization"] != LOGIN or "//" in request.path:
            return 401, {}, b""
        if request.command == "PUT":
            written.append(request.path)
            return 201, {"ETag": '"1"'}, b""
        data = gzip.compress((fleet.folder / request.path[1:]).read_bytes())
        return 200, {"Transfer-Encoding": "chunked", "Content-Encoding": "gzip"}, data

    fleet.publish("a")
    address = serve(answer)
    fleet.store = f"http://me:se%2Fcret@{address}/store/"
    assert fleet.pulled("--report-to", f"http://me:se%2Fcret@{address}/reports/") == "a"
    assert written[0].startswith("/reports/")
    for password, cause in (("wrong-cret", "401"), ("se/cret", "percent-encode")):
        fleet.store = f"http://me:{password}@{address}/store/"
        message = fleet.pull().stderr
        assert (cause in message, "cret" in message) == (True, False)


@pytest.mark.external
@pytest.mark.filterwarnings("error::policy_engine.PolicyEngineWarning")
def test_minio_obeys_conditions_and_every_page_is_listed(s3):
    storage = Storage(f"{s3}/store/", 120)
    assert_one_writer_wins(storage)
    for number in range(1010):  # a page has 1,000
        storage.write(f"many/{number}.txt", b"x")
    assert len(storage.names("many")) == len(dict(storage.read_all(".txt", 9))) == 1010
