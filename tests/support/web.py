"""A web server on loopback for media URLs."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site:
    """A page is bytes, a URL to redirect to, or a function that writes the reply."""

    def __init__(self, pages, host="127.0.0.1"):
        self.visits = visits = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                visits.append((self.path, self.headers["Host"]))
                page = pages.get(self.path.partition("?")[0])
                self.send_response(404 if page is None else 302 if isinstance(page, str) else 200)
                if isinstance(page, str):
                    self.send_header("Location", page)
                self.end_headers()
                with contextlib.suppress(ConnectionError):
                    page(self.wfile) if callable(page) else self.wfile.write(
                        page if isinstance(page, bytes) else b""
                    )

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((host, 0), Handler)
        self.port = self._server.server_address[1]
        self.url = f"http://{host}:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
