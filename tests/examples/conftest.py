import collections
import http.server
import socket
import sys
import threading
from pathlib import Path

import pytest

# The scripts import their neighbours by name, as they can when run by path.
sys.path.insert(0, str(Path(__file__).parents[2] / "examples" / "sentiment"))


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """A folder and a download cache for each test, and none of the user's settings."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIGHTKERN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in ("DEVICE", "EPOCHS", "DATA"):
        monkeypatch.delenv(f"LIGHTKERN_{name}", raising=False)


@pytest.fixture
def closed_url():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{holder.getsockname()[1]}/data.zip"


@pytest.fixture
def serve():
    """`serve(body)` gives a loopback URL that answers with `body`. `serve.requests` counts the requests."""
    answer = {}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            start.requests[self.path] += 1
            self.send_response(answer["status"])
            self.send_header("Content-Length", str(answer["length"]))
            self.end_headers()
            self.wfile.write(answer["body"])

        def log_message(self, *_):
            pass

    def start(body, status=200, length=None):
        answer.update(body=body, status=status, length=length or len(body))
        return f"http://127.0.0.1:{server.server_port}/data.zip"

    start.requests = collections.Counter()
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield start
        server.shutdown()
