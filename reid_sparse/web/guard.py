"""What every request must pass, and the headers of every response."""

import re
import secrets
from collections.abc import Callable, Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment
from wsgiref.util import shift_path_info

from werkzeug import Request, Response

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # on any port, since a tunnel may change it
_CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data: blob:; "
    "media-src blob:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("Content-Security-Policy", _CONTENT_POLICY),
    ("Cross-Origin-Opener-Policy", "same-origin"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "same-origin"),
    ("X-Content-Type-Options", "nosniff"),
]


def _objection(request: Request, token: str) -> str | None:
    """Returns why a request is refused, if it is."""
    host = request.headers.get("Host", "")
    if not _LOOPBACK_HOST.fullmatch(host):  # another site's name may have been made to point here
        return "This page answers only at 127.0.0.1 or localhost."
    origin = request.headers.get("Origin")
    needs_origin = origin is not None or request.method not in ("GET", "HEAD")
    if needs_origin and origin != f"http://{host}":
        return "This request did not come from the page itself."
    given_token = request.path.split("/")[1]
    if not secrets.compare_digest(given_token.encode(), token.encode()):
        return "Open the whole address that `reid-sparse serve` has printed. It is new at each start."
    return None


def guarded(app: WSGIApplication, token: str) -> WSGIApplication:
    """Returns the application under the path /TOKEN/. The token is in no cookie, as other ports would get that too."""

    def respond(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start_with_headers(status: str, headers: list[tuple[str, str]], *error: Any) -> Callable[[bytes], object]:
            kept = [(name, value) for name, value in headers if name != "Cache-Control"]
            return start_response(status, kept + _HEADERS, *error)

        if objection := _objection(Request(environ, populate_request=False), token):
            return Response(objection, status=403, mimetype="text/plain")(environ, start_with_headers)
        shift_path_info(environ)
        return app(environ, start_with_headers)

    return respond
