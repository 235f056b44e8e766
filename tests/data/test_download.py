"""Downloads from a local server that is busy, silent or stalled."""

import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests

from scnn.data import download


@pytest.fixture
def server_url(monkeypatch):
    test_finished = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path != "/silent":
                self.send_response(503 if self.path == "/busy" else 200)
                self.send_header("Content-Length", "99")
                self.end_headers()
                self.wfile.write(b"a start")
            test_finished.wait(30)

    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(download, "READ_TIMEOUT_SECONDS", 1.5)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        threading.Thread(target=http_server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{http_server.server_port}"
        test_finished.set()
        http_server.shutdown()


def test_error_status_counts_as_reachable_and_silence_does_not(server_url, monkeypatch):
    download.check_reachable(f"{server_url}/busy")
    monkeypatch.setattr(download, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with pytest.raises(download.DownloadError, match="did not reach"):
        download.check_reachable(f"{server_url}/silent")


def test_stalled_download_times_out_in_requests_and_urllib(server_url):
    original_request = requests.Session.request
    with download.set_default_timeouts():
        with pytest.raises(requests.ConnectionError, match="timed out"), requests.Session() as session:
            list(session.get(server_url, stream=True).iter_content(999))
        with pytest.raises(TimeoutError), urllib.request.urlopen(server_url) as response:
            response.read()
    assert requests.Session.request is original_request
