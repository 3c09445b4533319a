"""moto, called in this process from behind the front."""

import contextlib
import os
from email.message import Message
from urllib.parse import quote

from tests.servers.front import Request, Response, Server


@contextlib.contextmanager
def s3_server():
    """Serve one new, empty bucket, and point boto3 at it with made-up keys."""
    server = _S3Server()
    with server._running(
        AWS_ENDPOINT_URL=server.endpoint,
        AWS_ENDPOINT_URL_S3=None,
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_SESSION_TOKEN=None,
        AWS_PROFILE=None,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_EC2_METADATA_DISABLED="true",
    ):
        yield server


class _S3Server(Server):
    def __init__(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends
        from moto.server import create_backend_app

        super().__init__()
        self._app = create_backend_app("s3")
        self._backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
        # moto has one state for the whole process, so only the name keeps servers apart.
        self.bucket = f"bucket-{os.urandom(4).hex()}"
        self.url = f"s3://{self.bucket}"
        self._direct("PUT", "")

    def unfinished_uploads(self):
        """Count the uploads that were begun, and neither completed nor aborted."""
        return self._direct("GET", "?uploads").body.count(b"<UploadId>")

    def _direct(self, method, rest, body=b"", content_encoding=None):
        headers = Message()
        headers["Authorization"] = "AWS4-HMAC-SHA256 Credential=testing/20200101/us-east-1/s3/aws4_request"
        if content_encoding:
            headers["Content-Encoding"] = content_encoding
        response = self._answer(Request(method, f"/{self.bucket}{rest}", headers, body))
        assert response.status == 200, response
        return response

    def _put(self, name, data, content_encoding):
        self._direct("PUT", f"/{quote(name)}", data, content_encoding)

    def _answer(self, request):
        return self._download(request) or self._emulate(request)

    def _download(self, request):
        """Answer a plain, signed GET from moto's state. Its web layer is too slow to measure a client by."""
        name = request.path.removeprefix(f"/{self.bucket}/")
        plain = request.method == "GET" and not request.query and "Authorization" in request.headers
        if not plain or name == request.path or not (key := self._backend.get_object(self.bucket, name)):
            return None
        headers = {"etag": key.etag, "last-modified": key.last_modified_RFC1123}
        if "Range" in request.headers or key.metadata.get("Content-Encoding"):
            return None
        return Response(200, headers, key.value)

    def _emulate(self, request):
        from werkzeug.test import EnvironBuilder, run_wsgi_app

        path, _, query = request.target.partition("?")
        if "list-type" in request.query and "max-keys" not in request.query:
            query += f"&max-keys={self.page_size}"
        environ = EnvironBuilder(
            path, self.endpoint, query, request.method, headers=request.headers.items(), data=request.body
        ).get_environ()
        environ["CONTENT_LENGTH"] = str(len(request.body))
        body, status, headers = run_wsgi_app(self._app, environ, buffered=True)
        return Response(int(status[:3]), {name.lower(): value for name, value in headers}, b"".join(body))

    def _is_upload(self, request):
        return request.method == "PUT" and bool(request.body)

    def _answer_empty(self, request):
        del request.headers["Content-MD5"], request.headers["Content-Length"]
        return self._answer(Request(request.method, request.target, request.headers))
