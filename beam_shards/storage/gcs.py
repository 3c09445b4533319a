"""Google Cloud Storage.

The SDK finds the credentials and the endpoint, and signs; the requests are those of the JSON API. The
SDK's own transfers keep their own retries, expand gzip behind the size they report, and publish an
upload that is dropped.
"""

import base64
import contextlib
import functools
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import google_crc32c
import requests

from beam_shards.errors import UsageError, import_extra
from beam_shards.storage import faults
from beam_shards.storage.base import Entry
from beam_shards.storage.bucket import WRITER_FIELD, BucketStore, Page, locate, split
from beam_shards.storage.download import Body
from beam_shards.storage.faults import Fault, unless_absent
from beam_shards.storage.options import Options
from beam_shards.storage.remote import concurrently
from beam_shards.storage.session import Session
from beam_shards.storage.upload import Upload

_BINARY = "application/octet-stream"
_UNFINISHED = 308


class _Api:
    """Single, authorized requests."""

    def __init__(self, options: Options) -> None:
        sdk = import_extra("google.cloud.storage", "gcp")
        self._errors = import_extra("google.auth.exceptions", "gcp")
        with self._authorized():
            endpoint = {"api_endpoint": options.endpoint_url}
            client = sdk.Client(project=None, credentials=_credentials(options), client_options=endpoint)
            self._session = Session(client._http, options.timeout)
        self._endpoint = client.api_endpoint.rstrip("/")

    def objects(self, bucket: str, service: str = "") -> str:
        return f"{self._endpoint}{service}/storage/v1/b/{quote(bucket, safe='')}/o"

    def object(self, bucket: str, key: str, service: str = "") -> str:
        return f"{self.objects(bucket, service)}/{quote(key, safe='')}"

    def call(self, method: str, url: str, **arguments: Any) -> requests.Response:
        with self._authorized():
            response = self._session.send(method, url, allow_redirects=False, **arguments)
        if response.status_code >= 300 and response.status_code != _UNFINISHED:
            try:
                reason = response.json()["error"]["message"]
            except (ValueError, LookupError, TypeError):
                reason = response.reason
            raise Fault(f"{response.status_code} {reason}", response.status_code)
        return response

    def fetch(self, path: str, start: int, stop: int | None) -> Body | None:
        url = self.object(*locate(path), "/download") + "?alt=media"
        with self._authorized():
            # Without this header GCS expands a gzip object, and ignores the range.
            return self._session.fetch(url, start, stop, {"Accept-Encoding": "gzip"})

    def describe(self, path: str) -> dict[str, Any]:
        return _json(self.call("GET", self.object(*locate(path))))

    def insert(self, path: str, data: bytes, metadata: dict[str, str], **conditions: int) -> bool:
        """Write an object in one request, and say whether the store holds `data`."""
        bucket, key = locate(path)
        checksum = google_crc32c.value(data)
        resource = {"name": key, "crc32c": _base64(checksum), "metadata": metadata}
        boundary = os.urandom(16).hex()
        head = (
            f"--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{json.dumps(resource)}\r\n"
            f"--{boundary}\r\nContent-Type: {_BINARY}\r\n\r\n"
        )
        response = self.call(
            "POST",
            self.objects(bucket, "/upload"),
            params={"uploadType": "multipart", **conditions},
            headers={"Content-Type": f"multipart/related; boundary={boundary}"},
            data=b"".join([head.encode(), data, f"\r\n--{boundary}--".encode()]),
        )
        return _matches(_json(response), len(data), checksum)

    @contextlib.contextmanager
    def _authorized(self) -> Iterator[None]:
        try:
            yield
        except self._errors.TransportError as error:
            raise faults.broken(error) from None
        except self._errors.DefaultCredentialsError as error:
            raise Fault(f"no usable Google credentials ({error})", 401) from None
        except self._errors.GoogleAuthError as error:
            raise Fault(f"the Google credentials failed ({error})", 401, passing=error.retryable) from None


class GcsStore(BucketStore[_Api]):
    scheme = "gs"
    known_options = ("anonymous", "credentials", "endpoint_url", "timeout", "retries")
    client_variables = ("STORAGE_EMULATOR_HOST", "GOOGLE_APPLICATION_CREDENTIALS")
    access_advice = (
        "run `gcloud auth application-default login` or set GOOGLE_APPLICATION_CREDENTIALS, for an account "
        "with access to the bucket; for a public bucket set BEAM_SHARDS_STORAGE_ANONYMOUS=1"
    )

    def _connect(self) -> _Api:
        return _Api(self.options)

    def _fetch(self, path: str, start: int, stop: int | None) -> Body | None:
        return self._client.fetch(path, start, stop)

    def stat(self, path: str) -> Entry:
        return _entry(path, self._persist("read", path, lambda: self._client.describe(path)))

    def _page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        bucket, key = split(prefix)
        query = {
            "prefix": key,
            "delimiter": "/" if shallow else None,
            "pageToken": token,
            "fields": "items(name,size,generation),prefixes,nextPageToken",
        }
        found = _json(self._client.call("GET", self._client.objects(bucket), params=query))
        return Page(
            [_entry(f"gs://{bucket}/{item['name']}", item) for item in found.get("items", ())],
            [f"gs://{bucket}/{folder}" for folder in found.get("prefixes", ())],
            found.get("nextPageToken"),
        )

    def _upload(self, path: str) -> Upload:
        return _Upload(self, path)

    def _put_new(self, path: str, data: bytes, writer: str) -> bool:
        return self._client.insert(path, data, {WRITER_FIELD: writer}, ifGenerationMatch=0)

    def _holds(self, path: str, data: bytes, writer: str) -> bool | None:
        resource = self._client.describe(path)
        ours = resource.get("metadata", {}).get(WRITER_FIELD) == writer
        return _matches(resource, len(data), google_crc32c.value(data)) if ours else None

    def _copy(self, source: Entry, target: str) -> None:
        bucket, key = locate(target)
        progress: dict[str, Any] = {}

        def rewrite() -> dict[str, Any]:
            url = f"{self._client.object(*locate(source.path))}/rewriteTo/b/{bucket}/o/{quote(key, safe='')}"
            return _json(self._client.call("POST", url, params={"rewriteToken": progress.get("rewriteToken")}))

        while not progress.get("done"):  # A large object takes several calls.
            progress = self._persist("write", target, rewrite)

    def delete(self, paths: Iterable[str]) -> None:
        def request(path: str) -> None:
            unless_absent(lambda: self._client.call("DELETE", self._client.object(*split(path))))

        concurrently(lambda path: self._persist("delete", path, lambda: request(path)), list(paths))


class _Upload(Upload):
    """A resumable upload, or one request if there is only one part."""

    def __init__(self, store: GcsStore, path: str) -> None:
        self._store, self._path = store, path
        self._persist = functools.partial(store._persist, "write", path)
        self._url: str | None = None
        self._size = self._checksum = 0

    def send(self, part: bytes) -> None:
        self._url = self._url or self._persist(self._begin)
        self._put(self._url, part, last=False)

    def finish(self, rest: bytes) -> bool:
        if self._url is None:
            return self._persist(lambda: self._store._client.insert(self._path, rest, {}))
        return _matches(self._put(self._url, rest, last=True), self._size, self._checksum)

    def abort(self) -> None:
        if self._url is not None:
            self._store._client.call("DELETE", self._url)

    def _begin(self) -> str:
        api, (bucket, key) = self._store._client, locate(self._path)
        url, resource = api.objects(bucket, "/upload"), {"name": key, "contentType": _BINARY}
        return api.call("POST", url, params={"uploadType": "resumable"}, json=resource).headers["Location"]

    def _put(self, url: str, part: bytes, last: bool) -> dict[str, Any]:
        """Send a part until the store has all of it. Return the object, if this completes it."""
        first = self._size
        self._size += len(part)
        self._checksum = google_crc32c.extend(self._checksum, part)
        total = self._size if last else "*"
        # With the checksum, the store refuses a damaged object instead of showing it.
        headers = {"X-Goog-Hash": f"crc32c={_base64(self._checksum)}"} if last else {}
        kept: int | None = first

        def attempt() -> dict[str, Any]:
            nonlocal kept
            while True:
                # After a failure only the store knows how much it has, and a request with no bytes asks.
                start, kept = kept, None
                data = b"" if start is None else part[start - first :]
                span = f"{start}-{self._size - 1}" if data else "*"
                sent = {**headers, "Content-Range": f"bytes {span}/{total}"}
                response = self._store._client.call("PUT", url, data=data, headers=sent)
                if response.status_code != _UNFINISHED:
                    return _json(response)
                kept = int(response.headers.get("Range", "bytes=0--1").partition("-")[2]) + 1
                if kept == self._size and not last:
                    return {}
                if not first <= kept <= self._size:
                    raise Fault("the store lost a part of the upload; run the same build again")
                if start is not None and kept <= start:
                    raise Fault("the store kept none of a part", passing=True)

        return self._persist(attempt)


def _credentials(options: Options) -> Any:
    """Return None for the SDK's own search."""
    if isinstance(options.credentials, str | os.PathLike):
        account = import_extra("google.oauth2.service_account", "gcp")
        try:
            return account.Credentials.from_service_account_file(os.fspath(options.credentials))
        except (OSError, ValueError) as error:
            raise UsageError(
                f"the storage option 'credentials' cannot be used ({type(error).__name__}); "
                "pass the path of a service account's JSON key file"
            ) from None
    if options.anonymous and options.credentials is None:
        return import_extra("google.auth.credentials", "gcp").AnonymousCredentials()
    return options.credentials


def _json(response: requests.Response) -> dict[str, Any]:
    try:
        return dict(response.json())
    except ValueError:
        raise Fault("the answer is not that of a GCS server", passing=True) from None


def _entry(path: str, resource: dict[str, Any]) -> Entry:
    return Entry(path, int(resource["size"]), f"{resource['size']}:{resource['generation']}")


def _base64(checksum: int) -> str:
    return base64.b64encode(checksum.to_bytes(4, "big")).decode()


def _matches(resource: dict[str, Any], size: int, checksum: int) -> bool:
    return int(resource["size"]) == size and resource.get("crc32c") == _base64(checksum)
