"""Makes GET requests that follow only https redirects, and whose errors never show a URL's signature."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from urllib.parse import unquote, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, LocationValueError, ProtocolError
from urllib3.util import Url, parse_url

from katafleet.common.errors import InputError, KatafleetError

_TIMEOUT_SECONDS = 30
_MAX_REDIRECTS = 10


@contextmanager
def get(url: str, label: str) -> Iterator[tuple[str | None, urllib3.BaseHTTPResponse]]:
    """Follow redirects, and yield the final path and its unread response. Errors name `label` in place of the URL."""
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            if (address := parse_url(url)).scheme != "https":
                raise KatafleetError(f"cannot fetch {label}: it redirects to an address that is not https")
            if address.auth:
                raise InputError(f"{label} has a user name in it, which is not supported: use a signed URL, or s3://")
            with _pool(address) as pool, closing(_request(pool, url)) as reply:
                if target := reply.get_redirect_location():
                    url = urljoin(url, target)
                    continue
                if reply.status >= 300:
                    kind = InputError if reply.status in (400, 401, 403, 404, 410) else KatafleetError
                    raise kind(f"cannot fetch {label}: the server answers {reply.status} {reply.reason}. Check the URL")
                yield address.path, reply
                return
        raise KatafleetError(f"cannot fetch {label}: it redirects over {_MAX_REDIRECTS} times")
    except LocationValueError:
        raise InputError(f"{label} is not a valid URL") from None
    except ProtocolError:
        raise KatafleetError(f"cannot fetch {label}: the download broke off") from None
    except (HTTPError, OSError, ValueError) as error:
        raise KatafleetError(f"cannot fetch {label}: {error}") from None


def _request(pool: urllib3.PoolManager, url: str) -> urllib3.BaseHTTPResponse:
    """Send one GET request without retries, whose errors and warnings would show the whole URL.

    The next poll retries.
    """
    headers = {"User-Agent": "katafleet"}
    return pool.request(
        "GET", url, headers=headers, timeout=_TIMEOUT_SECONDS, retries=False, redirect=False, preload_content=False
    )


def _pool(address: Url) -> urllib3.PoolManager:
    """Return a connection pool that honours `https_proxy` and `no_proxy`, which urllib3 does not read itself."""
    if not (proxy := getproxies().get("https")) or proxy_bypass(address.netloc or ""):
        return urllib3.PoolManager()
    via = parse_url(proxy if "://" in proxy else f"http://{proxy}")
    login = urllib3.make_headers(proxy_basic_auth=via.auth and unquote(via.auth))
    return urllib3.ProxyManager(via._replace(auth=None).url, proxy_headers=login)
