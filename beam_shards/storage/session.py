"""Single requests through `requests`, for the HTTP and GCS stores."""

import contextlib
from collections.abc import Iterator, Mapping
from http.cookiejar import DefaultCookiePolicy
from typing import Any

import requests
import urllib3

from beam_shards.storage import faults
from beam_shards.storage.download import Body, range_header
from beam_shards.storage.faults import Fault
from beam_shards.storage.remote import CONNECTIONS


class Session:
    """A pool of connections that threads share. Every failure is a `Fault`."""

    def __init__(self, session: requests.Session, timeout: float) -> None:
        self._session, self._timeout = session, timeout
        self._settings_by_origin: dict[str, dict[str, Any]] = {}
        # Searching the environment for proxies at every request would double its cost.
        session.trust_env = False
        # Threads cannot share a cookie jar that changes. Cookies still pass along one chain of redirects.
        session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        for adapter in session.adapters.values():
            if isinstance(adapter, requests.adapters.HTTPAdapter):
                adapter.init_poolmanager(16, CONNECTIONS)

    def send(self, method: str, url: str, **arguments: Any) -> requests.Response:
        """Return the response, whatever its status."""
        with self._translated():
            settings = self._settings("/".join(url.split("/", 3)[:3]))
            return self._session.request(method, url, timeout=self._timeout, **settings, **arguments)

    def fetch(self, url: str, start: int, stop: int | None, headers: Mapping[str, str]) -> Body | None:
        """Request a range, and hand over the bytes as they are sent."""
        response = self.send("GET", url, headers={**headers, **range_header(start, stop)}, stream=True)
        if response.status_code not in (200, 206):
            response.raw.drain_conn()
            if response.status_code == 416:
                return None
            # Not the body of the response, which can quote the signature of a URL.
            raise Fault(f"{response.status_code} {response.reason}", response.status_code)

        def read(most: int) -> bytes:
            with self._translated():
                return response.raw.read(most, decode_content=False)

        found = response.headers
        version = found.get("x-goog-generation") or found.get("etag") or found.get("last-modified", "")
        return Body.of(read, response.close, version, found)

    def _settings(self, origin: str) -> dict[str, Any]:
        if origin not in self._settings_by_origin:
            with requests.Session() as trusting:
                found = trusting.merge_environment_settings(origin, {}, None, None, None)
            self._settings_by_origin[origin] = {"proxies": found["proxies"], "verify": found["verify"]}
        return self._settings_by_origin[origin]

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (requests.Timeout, urllib3.exceptions.TimeoutError):
            raise faults.stalled(self._timeout) from None
        except (requests.TooManyRedirects, ValueError) as error:
            raise Fault(f"{type(error).__name__}; check the address and the headers") from None
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise faults.broken(error) from None
