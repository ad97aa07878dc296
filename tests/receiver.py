"""A webhook's receiver on loopback, as a fixture."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

SECRET = "T0KEN-of-the-hook"


@pytest.fixture
def receiver(daily, monkeypatch):
    """It gives its `answers` in turn, and then 200. An answer of None never comes."""
    seen, over = SimpleNamespace(posts=[], answers=[], headers={}, bodies=[], project=daily), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert (self.path, self.headers["Content-Type"]) == (f"/{SECRET}", "application/json")
            seen.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if (answer := seen.answers.pop(0) if seen.answers else 200) is None:
                return over.wait()
            self.send_response(answer)
            for name, value in seen.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(seen.bodies.pop(0) if seen.bodies else b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("ALERT_URL", f"http://127.0.0.1:{server.server_port}/{SECRET}")
        monkeypatch.setattr("shapjobs.output.sinks.webhook.FIRST_DELAY_SECONDS", 0)
        daily.set(monitor={"webhook": "${ALERT_URL}"}).deliver("2024-03-03", daily.rows[400:].assign(income=np.nan))
        yield seen
        over.set()
        server.shutdown()
