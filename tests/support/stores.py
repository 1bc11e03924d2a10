"""Web servers on loopback that stand in for a fleet's store."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from policy_engine.fleet import web
from policy_engine.fleet.storage import Conflict


def web_servers(monkeypatch):
    """Yields a function that starts a server. `answer(request)` gives the status, headers and body."""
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


def assert_one_writer_wins(storage):
    storage.replace("manifest.json", b"1", None)
    first = storage.read("manifest.json", 9)
    storage.replace("manifest.json", b"2", first)
    for outdated in (None, first):
        with pytest.raises(Conflict):
            storage.replace("manifest.json", b"3", outdated)
    assert storage.read("manifest.json", 9).data == b"2"
