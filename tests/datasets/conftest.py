import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest

from spgd.datasets.entries import dataset_of
from spgd.datasets.sources import Access, fetch

UNKNOWN = (
    b'<oml:error xmlns:oml="http://openml.org/openml"><oml:code>111</oml:code>'
    b"<oml:message>Unknown dataset</oml:message></oml:error>"
)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.path)
        body, faults = server.files[self.path], server.faults.get(self.path, [])
        fault = faults.pop(0) if faults else None
        if fault == "error":
            return self.send_error(500)
        if fault == "unknown":
            self.send_response(412)
            self.end_headers()
            return self.wfile.write(UNKNOWN)
        start = int(self.headers.get("Range", "=0-").partition("=")[2][:-1]) * server.resumes
        server.starts.append(start)
        body = body[start:]
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        half = body[: len(body) // 2]
        self.wfile.write({"truncated": half, "stall": half, "corrupt": body[::-1]}.get(fault, body))
        return server.closing.wait(5) if fault == "stall" else None

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.faults, server.requests = {}, {}, []
        server.resumes, server.starts = False, []
        server.url, server.closing = f"http://127.0.0.1:{server.server_port}", threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, name="my [1] table*.csv", kind="table", **options):
        if callable(content):
            content(name)
        else:
            (tmp_path / name).write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        entry = {"path": name} | ({"target": "sold"} if kind == "table" else {}) | options
        dataset = dataset_of(
            {key: value for key, value in entry.items() if value is not None}, kind
        )
        understood = fetch(dataset, Access(), dataset.path)
        return (pd.read_parquet if kind == "table" else np.load)(dataset.path), understood

    return read
