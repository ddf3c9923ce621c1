"""The HTTP server. It listens on the loopback address alone."""

import logging
import secrets
from functools import partial
from pathlib import Path

from reid_sparse.errors import InputError
from reid_sparse.extras import require
from reid_sparse.search import Gallery
from reid_sparse.web.photos import MAX_PHOTO_BYTES

_LOOPBACK = "127.0.0.1"
_THREADS = 8
_MAX_BUFFER_BYTES = 1 << 30  # waitress would put more of a request or a response into a temporary file


class ReviewServer:
    """Serves a gallery at `url`, and exports into new folders under `exports`. Port 0 is any that is free."""

    def __init__(self, gallery: Gallery, exports: Path, port: int = 0) -> None:
        waitress = require("waitress", extra="serve")
        require("flask", extra="serve")
        from reid_sparse.web.guard import guarded
        from reid_sparse.web.routes import make_app

        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request has to wait
        token = secrets.token_urlsafe(24)
        self._sockets: dict = {}
        try:
            self._server = waitress.create_server(
                guarded(make_app(gallery, exports.absolute()), token),
                host=_LOOPBACK,
                port=port,
                map=self._sockets,
                threads=_THREADS,
                max_request_body_size=MAX_PHOTO_BYTES + 1,
                inbuf_overflow=_MAX_BUFFER_BYTES,
                outbuf_overflow=_MAX_BUFFER_BYTES,
            )
        except OSError as error:
            raise InputError(
                f"cannot listen on port {port} ({error.strerror}); give another --port, or none"
            ) from error
        self.url = f"http://{_LOOPBACK}:{self._server.effective_port}/{token}/"

    def run(self) -> None:
        """Answers requests until Ctrl-C or `stop`."""
        self._server.run()

    def stop(self) -> None:
        """Ends `run`, from another thread."""
        if self._sockets:
            self._server.task_dispatcher.shutdown()
            self._server.trigger.pull_trigger(partial(require("waitress.wasyncore").close_all, self._sockets))
