"""Reads a file over HTTP. obstore cannot, where a server sends it in chunks or compressed."""

import base64
import gzip
import http.client
import string
import time
import urllib.error
import urllib.request
import zlib
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes, urlsplit

_PAUSES = (0.1, 0.2)  # seconds before each retry
_PASSING_FAULTS = (408, 429, 500, 502, 503, 504)


class Site(NamedTuple):
    """A folder on a web server."""

    url: str  # without credentials or a trailing slash
    headers: dict[str, str]

    @classmethod
    def of(cls, url: str) -> "Site":
        parts = urlsplit(url)
        user, has_user, host = parts.netloc.rpartition("@")
        login = base64.b64encode(unquote_to_bytes(user if ":" in user else f"{user}:")).decode()
        path, query = quote(parts.path.rstrip("/"), "/%:@+=,"), quote(parts.query, string.punctuation)
        plain = parts._replace(netloc=host, path=path, query=query, fragment="")
        return cls(plain.geturl(), {"Authorization": f"Basic {login}"} if has_user else {})

    def get(self, path: str, most: int, timeout: float) -> bytes | None:
        """Return at most so many bytes after decompression, or None for an absent file. Raises OSError."""
        base, mark, query = self.url.partition("?")
        request = urllib.request.Request(
            f"{base}/{quote(path)}{mark}{query}",
            headers={"Accept-Encoding": "gzip", "User-Agent": "ort-policy"},
        )
        for name, value in self.headers.items():
            request.add_unredirected_header(name, value)  # a redirect may lead to another host
        pauses = list(_PAUSES)
        while True:
            try:
                return _body(request, most, timeout)
            except urllib.error.HTTPError as error:
                error.close()
                if error.code == 404:
                    return None
                if error.code not in _PASSING_FAULTS or not pauses:
                    raise
            except (OSError, http.client.HTTPException, EOFError, zlib.error) as error:
                if not pauses:
                    raise OSError(str(getattr(error, "reason", error))) from None
            time.sleep(pauses.pop(0))


def _body(request: urllib.request.Request, most: int, timeout: float) -> bytes:
    with urllib.request.urlopen(request, timeout=timeout) as reply:
        encoding = reply.headers.get("Content-Encoding", "identity").strip().lower()
        if encoding not in ("identity", "gzip", "x-gzip"):
            raise ValueError(f"the reply has the encoding {encoding!r}, and only gzip is read")
        data: bytes = (reply if encoding == "identity" else gzip.GzipFile(fileobj=reply)).read(most)
        if len(data) < most and reply.length:
            raise OSError("the reply was cut short")
        return data
