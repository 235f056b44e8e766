"""Timeouts for downloads by tensorflow-datasets and Keras, which would otherwise wait indefinitely."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partialmethod

import requests

CONNECT_TIMEOUT_SECONDS = 10.0
READ_TIMEOUT_SECONDS = 60.0
_PROBE_ATTEMPTS = 3


class DownloadError(Exception):
    """One source could not supply a data set. Another may be tried."""


def check_reachable(url: str) -> None:
    """Raise `DownloadError` unless the server responds with any status. tensorflow-datasets retries for minutes."""
    failures: list[object] = [f"no response in {CONNECT_TIMEOUT_SECONDS:g} s"]

    def probe_url() -> None:
        for _ in range(_PROBE_ATTEMPTS):
            try:
                # tensorflow-datasets also uses requests, so the certificates and proxies are the same.
                requests.get(url, stream=True, timeout=CONNECT_TIMEOUT_SECONDS).close()
            except requests.RequestException as error:
                failures.append(getattr(error.args[0], "reason", error) if error.args else error)
            else:
                failures.clear()
                return

    thread = threading.Thread(target=probe_url, daemon=True)  # a socket timeout does not cover the DNS lookup
    thread.start()
    thread.join(CONNECT_TIMEOUT_SECONDS)
    if failures:
        raise DownloadError(f"the network did not reach {url} ({failures[-1]})")


@contextmanager
def set_default_timeouts() -> Iterator[None]:
    """Apply default timeouts to `requests` and `urllib`. Neither tensorflow-datasets nor Keras has such a setting."""
    original_request, original_timeout = requests.Session.request, socket.getdefaulttimeout()
    timeouts = (CONNECT_TIMEOUT_SECONDS, READ_TIMEOUT_SECONDS)
    requests.Session.request = partialmethod(original_request, timeout=timeouts)  # type: ignore[method-assign, assignment]
    socket.setdefaulttimeout(READ_TIMEOUT_SECONDS)
    try:
        yield
    finally:
        requests.Session.request = original_request  # type: ignore[method-assign]
        socket.setdefaulttimeout(original_timeout)
