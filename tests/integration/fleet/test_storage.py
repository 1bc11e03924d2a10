"""Stores as servers really answer. The servers here stand in for faults; MinIO is the real one."""

import base64
import contextlib
import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from policy_engine import PolicyEngineError, PolicyEngineWarning
from policy_engine.errors import FleetError
from policy_engine.fleet import web
from policy_engine.fleet.storage import Conflict, Oversized, Storage

LOGIN = "Basic " + base64.b64encode(b"me:se/cret").decode()


@pytest.fixture
def serve(monkeypatch):
    """Starts a server. `answer(request)` gives the status, the headers and the body."""
    monkeypatch.setattr(web, "_PAUSES", (0, 0))

    def start(answer):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, headers, body = answer(self)
                if "Transfer-Encoding" in headers:
                    body = b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in (body[:1], body[1:], b""))
                else:
                    headers = {"Content-Length": len(body), **headers}
                with contextlib.suppress(OSError):
                    self.send_response(status)
                    for header in headers.items():
                        self.send_header(*header)
                    self.end_headers()
                    self.wfile.write(body)

            do_PUT = do_GET

            def log_message(self, *_):
                pass

        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(server.shutdown)
        return f"127.0.0.1:{server.server_port}"

    with contextlib.ExitStack() as stack:
        yield start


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


def test_a_passing_fault_is_retried_and_a_password_follows_no_redirect(serve):
    elsewhere = serve(lambda request: (200, {}, str(request.headers["Authorization"]).encode()))
    replies = [(503, {}, b""), (302, {"Location": f"http://{elsewhere}/"}, b""), (404, {}, b"")]
    storage = Storage(f"http://me:secret@{serve(lambda _: replies.pop(0))}", 20)
    assert (storage.read("file", 9).data, storage.read("file", 9)) == (b"None", None)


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


def assert_one_writer_wins(storage):
    storage.replace("manifest.json", b"1", None)
    first = storage.read("manifest.json", 9)
    storage.replace("manifest.json", b"2", first)
    for outdated in (None, first):
        with pytest.raises(Conflict):
            storage.replace("manifest.json", b"3", outdated)
    assert storage.read("manifest.json", 9).data == b"2"


@pytest.mark.parametrize("faults", [("busy", None, "busy"), ("lost reply", None, "lost reply")])
def test_a_write_that_met_a_fault_and_lost_to_nobody_succeeds(bucket, faults):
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


@pytest.mark.external
@pytest.mark.filterwarnings("error::policy_engine.PolicyEngineWarning")
def test_minio_obeys_conditions_and_every_page_is_listed(s3):
    storage = Storage(f"{s3}/store/", 120)
    assert_one_writer_wins(storage)
    for number in range(1010):  # a page has 1,000
        storage.write(f"many/{number}.txt", b"x")
    assert len(storage.names("many")) == len(dict(storage.read_all(".txt", 9))) == 1010
