"""Servers that last as long as a block, and their answers."""

import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager


@contextmanager
def running(command, log, **options):
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def answer(url):
    """None if there is none, or it is an error."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
            return response.read() or True
    except (urllib.error.URLError, ConnectionError):
        return None
