"""Amazon S3, and the stores that speak its protocol."""

import base64
import contextlib
import functools
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

import urllib3

from beam_shards.errors import import_extra
from beam_shards.storage import faults
from beam_shards.storage.base import Entry
from beam_shards.storage.bucket import WRITER_FIELD, BucketStore, Page, locate, new_writer, split
from beam_shards.storage.download import Body, range_header
from beam_shards.storage.faults import Fault, unless_absent
from beam_shards.storage.options import Options
from beam_shards.storage.remote import CONNECTIONS, concurrently
from beam_shards.storage.upload import Upload, aborting

# One request copies at most 5 GB, and 10,000 parts of this size hold the largest object.
COPY_PART_BYTES = 1 << 30
_KEYS_PER_DELETE = 1000
# These come with a status that otherwise means "do not try again".
_PASSING_CODES = ("BadDigest", "ConditionalRequestConflict", "InternalError", "RequestTimeout", "SlowDown")
_CREDENTIAL_CODES = ("ExpiredToken", "InvalidToken")
_MD5 = re.compile(r"[0-9a-f]{32}")


class _Api:
    """Single, signed requests."""

    def __init__(self, options: Options) -> None:
        boto3, botocore = import_extra("boto3", "s3"), import_extra("botocore", "s3")
        self._errors, self._timeout = botocore.exceptions, options.timeout
        unsigned = options.anonymous and not (options.access_key_id or options.profile)
        config = botocore.config.Config(
            signature_version=botocore.UNSIGNED if unsigned else None,
            connect_timeout=options.timeout,
            read_timeout=options.timeout,
            retries={"total_max_attempts": 1},
            max_pool_connections=CONNECTIONS,
            # Uploads carry Content-MD5, which compatible stores know; many refuse the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._translated():
            session = boto3.Session(
                aws_access_key_id=options.access_key_id,
                aws_secret_access_key=options.secret_access_key,
                aws_session_token=options.session_token,
                region_name=options.region,
                profile_name=options.profile,
            )
            self._sdk = session.client("s3", endpoint_url=options.endpoint_url, config=config)
        self._sdk.meta.events.register("before-parse.s3.GetObject", _keep_few_headers)

    def call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        with self._translated():
            response: dict[str, Any] = getattr(self._sdk, operation)(**arguments)
        return response

    def on(self, path: str, operation: str, **arguments: Any) -> dict[str, Any]:
        """Call an operation on one object."""
        bucket, key = locate(path)
        return self.call(operation, Bucket=bucket, Key=key, **arguments)

    def send(self, path: str, operation: str, data: bytes, **arguments: Any) -> tuple[str, bool]:
        """Send an object or a part. Return its ETag, and whether the store holds `data`."""
        digest = _md5(data)
        checksum = base64.b64encode(digest).decode()
        response = self.on(path, operation, Body=data, ContentMD5=checksum, **arguments)
        return response["ETag"], _matches(response, digest)

    def fetch(self, path: str, start: int, stop: int | None) -> Body | None:
        try:
            response = self.on(path, "get_object", **range_header(start, stop))
        except Fault as fault:
            if fault.status != 416:
                raise
            return None

        def read(most: int) -> bytes:
            with self._translated():
                data: bytes = response["Body"].read(most)
            return data

        headers = response["ResponseMetadata"]["HTTPHeaders"]
        return Body.of(read, response["Body"].close, headers.get("etag", ""), headers)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        errors = self._errors
        try:
            yield
        except errors.ClientError as error:
            status = error.response["ResponseMetadata"].get("HTTPStatusCode")
            raise _refusal(error.response.get("Error", {}), status) from None
        except (errors.ReadTimeoutError, errors.ConnectTimeoutError):
            raise faults.stalled(self._timeout) from None
        except (
            errors.ConnectionError,
            errors.HTTPClientError,
            errors.IncompleteReadError,
            urllib3.exceptions.HTTPError,
        ) as error:
            raise faults.broken(error) from None
        except errors.ParamValidationError as error:
            raise Fault(f"{' '.join(str(error).split())}; check the path") from None
        except errors.BotoCoreError as error:  # What remains is about credentials, profiles and tokens.
            raise Fault(f"no usable AWS credentials ({error})", 401) from None


class S3Store(BucketStore[_Api]):
    scheme = "s3"
    known_options = (
        *("anonymous", "profile", "access_key_id", "secret_access_key", "session_token"),
        *("region", "endpoint_url", "timeout", "retries"),
    )
    client_variables = ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3", "AWS_PROFILE", "AWS_ACCESS_KEY_ID")
    access_advice = (
        "run `aws configure`, or set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, for an "
        "account that may list and use the bucket; for a public bucket set BEAM_SHARDS_STORAGE_ANONYMOUS=1"
    )

    def _connect(self) -> _Api:
        return _Api(self.options)

    def _fetch(self, path: str, start: int, stop: int | None) -> Body | None:
        return self._client.fetch(path, start, stop)

    def stat(self, path: str) -> Entry:
        head = self._persist("read", path, lambda: self._client.on(path, "head_object"))
        return _entry(path, head["ContentLength"], head["ETag"])

    def _page(self, prefix: str, shallow: bool, token: str | None) -> Page:
        bucket, key = split(prefix)
        query = {"Prefix": key, "Delimiter": "/" if shallow else None, "ContinuationToken": token}
        found = self._client.call("list_objects_v2", Bucket=bucket, **{k: v for k, v in query.items() if v})
        return Page(
            [_entry(f"s3://{bucket}/{o['Key']}", o["Size"], o["ETag"]) for o in found.get("Contents", ())],
            [f"s3://{bucket}/{folder['Prefix']}" for folder in found.get("CommonPrefixes", ())],
            found.get("NextContinuationToken"),
        )

    def _upload(self, path: str) -> Upload:
        return _Upload(self, path)

    def _put_new(self, path: str, data: bytes, writer: str) -> bool:
        return self._client.send(path, "put_object", data, IfNoneMatch="*", Metadata={WRITER_FIELD: writer})[1]

    def _holds(self, path: str, data: bytes, writer: str) -> bool | None:
        head = self._client.on(path, "head_object")
        if _writer(head) != writer:
            return None
        return head["ContentLength"] == len(data) and _matches(head, _md5(data))

    def _copy(self, source: Entry, target: str) -> None:
        origin = {
            "CopySource": dict(zip(("Bucket", "Key"), locate(source.path), strict=True)),
            "CopySourceIfMatch": f'"{source.stamp.partition(":")[2]}"',
        }
        if source.size <= COPY_PART_BYTES:
            self._persist("write", target, lambda: self._client.on(target, "copy_object", **origin))
            return
        upload = _Upload(self, target)
        with aborting(upload):
            intact = upload.copy(origin, source.size)
        self._keep_if(intact, target)

    def delete(self, paths: Iterable[str]) -> None:
        keys_by_bucket: dict[str, list[str]] = {}
        for bucket, key in map(split, paths):
            keys_by_bucket.setdefault(bucket, []).append(key)
        batches = [
            (bucket, keys[first : first + _KEYS_PER_DELETE])
            for bucket, keys in keys_by_bucket.items()
            for first in range(0, len(keys), _KEYS_PER_DELETE)
        ]
        concurrently(lambda batch: self._delete_batch(*batch), batches)

    def _delete_batch(self, bucket: str, keys: list[str]) -> None:
        def request() -> None:
            listed = {"Objects": [{"Key": key} for key in keys], "Quiet": True}
            for error in self._client.call("delete_objects", Bucket=bucket, Delete=listed).get("Errors", ()):
                if error["Code"] != "NoSuchKey":
                    raise _refusal(error, 403 if error["Code"] == "AccessDenied" else None)

        others = f" and {len(keys) - 1:,} more" if len(keys) > 1 else ""
        self._persist("delete", f"s3://{bucket}/{keys[0]}{others}", lambda: unless_absent(request))


class _Upload(Upload):
    """A multipart upload, or one request if there is only one part."""

    def __init__(self, store: S3Store, path: str) -> None:
        self._store, self._path = store, path
        self._persist = functools.partial(store._persist, "write", path)
        self._writer = new_writer()
        self._id: str | None = None
        self._etags: list[str] = []
        self._size = 0

    def send(self, part: bytes) -> None:
        place = {"UploadId": self._begin(), "PartNumber": len(self._etags) + 1}

        def attempt() -> str:
            etag, intact = self._store._client.send(self._path, "upload_part", part, **place)
            if not intact:
                raise Fault("the store kept another checksum for a part than was sent", passing=True)
            return etag

        self._etags.append(self._persist(attempt))
        self._size += len(part)

    def finish(self, rest: bytes) -> bool:
        if self._id is None:
            return self._persist(lambda: self._store._client.send(self._path, "put_object", rest))[1]
        self.send(rest)
        return self._persist(self._complete)

    def copy(self, origin: dict[str, Any], size: int) -> bool:
        """Make the object from another one, and say whether it has the same size."""
        request = functools.partial(self._call, "upload_part_copy", UploadId=self._begin(), **origin)

        def copy_part(start: int) -> str:
            span = f"bytes={start}-{min(start + COPY_PART_BYTES, size) - 1}"
            number = 1 + start // COPY_PART_BYTES
            response = self._persist(lambda: request(PartNumber=number, CopySourceRange=span))
            return str(response["CopyPartResult"]["ETag"])

        self._etags, self._size = concurrently(copy_part, range(0, size, COPY_PART_BYTES)), size
        return self._persist(self._complete)

    def abort(self) -> None:
        if self._id is not None:
            self._call("abort_multipart_upload", UploadId=self._id)

    def _call(self, operation: str, **arguments: Any) -> dict[str, Any]:
        return self._store._client.on(self._path, operation, **arguments)

    def _begin(self) -> str:
        if self._id is None:
            metadata = {WRITER_FIELD: self._writer}
            self._id = self._persist(lambda: self._call("create_multipart_upload", Metadata=metadata))["UploadId"]
        return str(self._id)

    def _complete(self) -> bool:
        parts = {"Parts": [{"PartNumber": n, "ETag": etag} for n, etag in enumerate(self._etags, 1)]}
        # The upload is gone if an earlier attempt completed it unheard.
        done = unless_absent(lambda: self._call("complete_multipart_upload", UploadId=self._id, MultipartUpload=parts))
        head = unless_absent(lambda: self._call("head_object"))
        if head is not None and _writer(head) == self._writer:
            return bool(head["ContentLength"] == self._size)
        if done is None:
            raise Fault("the store dropped the upload; run the same build again")
        return True  # Every part was checked, and someone has since replaced or removed the object.


def _keep_few_headers(response_dict: dict[str, Any], **_: Any) -> None:
    """Spare botocore the dates and other fields of a download, a fifth of the cost of a small one."""
    if response_dict["status_code"] < 300:
        headers = response_dict["headers"]
        needed = ("content-encoding", "content-length", "content-range", "etag")
        response_dict["headers"] = {name: headers[name] for name in needed if name in headers}


def _refusal(error: dict[str, str], status: int | None) -> Fault:
    code = error.get("Code", "")
    problem = f"{code} {error.get('Message', '')}".strip().rstrip(".")
    return Fault(problem, 401 if code in _CREDENTIAL_CODES else status, passing=code in _PASSING_CODES)


def _entry(path: str, size: int, etag: str) -> Entry:
    return Entry(path, size, f"{size}:" + etag.strip('"'))


def _writer(head: dict[str, Any]) -> str | None:
    # Proxies and compatible stores change the letter case of metadata names.
    return {name.lower(): value for name, value in head.get("Metadata", {}).items()}.get(WRITER_FIELD)


def _md5(data: bytes) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()


def _matches(response: dict[str, Any], digest: bytes) -> bool:
    """Compare an ETag with the MD5. Under KMS it is none, and the store's check of Content-MD5 stands."""
    etag = response["ETag"].strip('"').lower()
    opaque = "kms" in response.get("ServerSideEncryption", "") or not _MD5.fullmatch(etag)
    return opaque or etag == digest.hex()
