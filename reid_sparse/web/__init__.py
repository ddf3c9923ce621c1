"""`reid-sparse serve`: a page for reviewing an index in a browser. It needs the extra `serve`."""

from reid_sparse.web.server import ReviewServer
