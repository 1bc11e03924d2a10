"""Stores as servers really answer. The servers here stand in for faults."""

import gzip
import socket
import threading

import pytest

from policy_engine import PolicyEngineError, PolicyEngineWarning
from policy_engine.errors import FleetError
from policy_engine.fleet.storage import Oversized, Storage
from tests.support.stores import assert_one_writer_wins, web_servers


@pytest.fixture
def serve(monkeypatch):
    yield from web_servers(monkeypatch)


@pytest.mark.parametrize(
    ("headers", "body", "error", "message"),
    [
        ({"Content-Encoding": "gzip"}, gzip.compress(bytes(10**5)), Oversized, "limit is 1000"),
        ({"Transfer-Encoding": "chunked"}, bytes(1001), Oversized, "limit is 1000"),
        ({"Content-Encoding": "gzip"}, gzip.compress(b"data")[:-9], FleetError, "cannot read"),
        ({"Content-Encoding": "br"}, b"data", FleetError, "only gzip"),
        ({"Content-Length": 9}, b"data", FleetError, "cut short"),
    ],
    ids=["vast gzip", "vast chunks", "torn gzip", "brotli", "torn"],
)
def test_a_bad_reply_is_named(serve, headers, body, error, message):
    with pytest.raises(PolicyEngineError, match=message) as caught:
        Storage(f"http://{serve(lambda _: (200, headers, body))}", 20).read("file", 1000)
    assert caught.type is error


def test_a_passing_fault_is_retried(serve):
    replies = [(503, {}, b""), (200, {}, b"data")]
    assert Storage(f"http://{serve(lambda _: replies.pop(0))}", 20).read("file", 9).data == b"data"


def test_an_absent_file_is_no_error(serve):
    assert Storage(f"http://{serve(lambda _: (404, {}, b''))}", 20).read("file", 9) is None


def test_a_password_follows_no_redirect(serve):
    elsewhere = serve(lambda request: (200, {}, str(request.headers["Authorization"]).encode()))
    address = serve(lambda _: (302, {"Location": f"http://{elsewhere}/"}, b""))
    assert Storage(f"http://me:secret@{address}", 20).read("file", 9).data == b"None"


@pytest.fixture
def bucket(serve, monkeypatch):
    """Opens a stand-in for S3. Each fault applies to one write of the manifest."""

    def open_bucket(*faults, obeys=True, answer=None, timeout=20):
        objects, pending = {}, list(faults)

        def like_s3(request):
            held = objects.get(request.path)
            headers = {"ETag": f'"{hash(held)}"', "Last-Modified": "Thu, 01 Jan 2026 00:00:00 GMT"}
            if request.command == "GET":
                return (404, {}, b"") if held is None else (200, headers, held)
            fault = pending.pop(0) if pending and "manifest" in request.path else None
            is_unmet = request.headers["If-Match"] not in (None, headers["ETag"])
            if obeys and (is_unmet or (request.headers["If-None-Match"] and held is not None)):
                return 412, {}, b""
            if fault == "busy":
                return 409, {}, b"<Error><Code>ConditionalRequestConflict</Code></Error>"
            objects[request.path] = request.body
            return 500 if fault == "lost reply" else 200, headers, b""

        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{serve(answer or like_s3)}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "tests")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-secret")
        return Storage("s3://bucket/", timeout)

    return open_bucket


@pytest.mark.parametrize("faults", [("busy", None, "busy"), ("lost reply", None, "lost reply")])
def test_a_write_that_lost_to_nobody_outlasts_a_fault(bucket, faults):
    assert_one_writer_wins(bucket(*faults))


def test_a_server_that_ignores_conditions_is_found_out(bucket):
    with pytest.warns(PolicyEngineWarning, match="ignores conditional writes"):
        assert_one_writer_wins(bucket(obeys=False))


def test_one_writer_wins_in_a_folder(tmp_path):
    assert_one_writer_wins(Storage(str(tmp_path), 20))


def test_a_listing_that_hangs_is_given_up(bucket):
    done = threading.Event()
    storage = bucket(answer=lambda _: (done.wait(20), (404, {}, b""))[1], timeout=0.1)
    for listing in (lambda: list(storage.read_all(".json", 9)), lambda: storage.names("history")):
        with pytest.raises(FleetError, match=r"cannot list .* timed out"):
            listing()
    done.set()


@pytest.mark.parametrize(("profile", "cause"), [("ops", "AWS_PROFILE is set"), ("", "no AWS credentials")])
def test_credentials_that_are_not_read_are_named_before_any_request(serve, monkeypatch, profile, cause):
    requests = []
    address = serve(lambda request: (requests.append(request), (404, {}, b""))[1])
    for name in ("AWS_ENDPOINT_URL", "AWS_METADATA_ENDPOINT"):
        monkeypatch.setenv(name, f"http://{address}")
    monkeypatch.setenv("AWS_PROFILE", profile)
    with pytest.raises(FleetError, match=cause):
        Storage("s3://bucket/", 5).read("manifest.json", 9)
    assert requests == []


@pytest.mark.parametrize("url", ["u:SECRET@host/x", "{site}/x#SECRET", "{site}/x?token=a SECRET"])
def test_a_mistyped_urls_secret_is_in_no_message(url):
    with socket.socket() as closed, pytest.raises(PolicyEngineError) as raised:
        closed.bind(("127.0.0.1", 0))
        Storage(url.format(site=f"http://127.0.0.1:{closed.getsockname()[1]}"), 5).read("manifest.json", 9)
    assert "SECRET" not in raised.value.message
