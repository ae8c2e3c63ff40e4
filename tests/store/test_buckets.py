"""S3 servers that differ from AWS, or that fail: MinIO behind a proxy that misbehaves."""

import http.client
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import boto3
import pytest

import featurestore as fs
from fakes import picture
from featurestore.errors import FeaturestoreError
from featurestore.plumbing import bucket as buckets
from stores import import_rows


@pytest.fixture
def proxy(minio, monkeypatch):
    """`refuse` gives a request's status and error code, or None. The first `breaks` shard bodies end early."""

    class Forward(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refusal := server.refuse(self):
                status, data = refusal[0], f"<Error><Code>{refusal[1]}</Code></Error>".encode()
                headers = [("Content-Length", str(len(data)))]
            else:
                connection = http.client.HTTPConnection("127.0.0.1", minio.port)
                connection.request(self.command, self.path, body, dict(self.headers))
                response = connection.getresponse()
                status, headers, data = response.status, response.getheaders(), response.read()
                connection.close()
            if self.command == "GET" and self.path.endswith(".tar") and server.breaks:
                server.breaks, data = server.breaks - 1, data[: len(data) // 3]
            self.send_response_only(status)
            for header in [*headers, ("Connection", "close")]:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_PUT = do_DELETE = do_HEAD = forward

    with ThreadingHTTPServer(("127.0.0.1", 0), Forward) as server:
        server.refuse, server.breaks = lambda request: None, 0
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        buckets.locate.cache_clear()
        yield server
        buckets.locate.cache_clear()
        server.shutdown()


def put(address, data):
    boto3.client("s3").put_object(Bucket="tests", Key=address.removeprefix("s3://tests/"), Body=data)


def shard(seeds):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for seed in seeds:
            member = tarfile.TarInfo(f"{seed}.png")
            member.size = len(picture("red", seed))
            archive.addfile(member, io.BytesIO(picture("red", seed)))
    return data.getvalue()


def test_a_connection_that_breaks_within_a_shard_is_taken_up_again(bucket, proxy, empty):
    put(f"{bucket}/0.tar", shard(range(60)))
    proxy.breaks = 2
    assert (fs.embed(empty, bucket, name="set").rows, proxy.breaks) == (60, 0)


@pytest.mark.parametrize("suffix", [".png", ".tar"])
def test_an_archived_object_is_listed_as_failed(bucket, proxy, empty, suffix):
    for seed in range(3):
        put(f"{bucket}/{seed}{suffix}", shard([seed]) if suffix == ".tar" else picture("red", seed))
    proxy.refuse = lambda request: request.path.endswith(f"/1{suffix}") and (403, "InvalidObjectState")
    result = fs.embed(empty, bucket, name="set")
    assert (result.rows, [(one.id, "archived" in one.reason) for one in result.failed]) == (2, [(f"1{suffix}", True)])


def test_a_server_that_knows_no_checksum_headers(bucket, proxy):
    proxy.refuse = lambda request: "checksum" in str(request.headers).lower() and (400, "InvalidArgument")
    assert import_rows(bucket, range(3)).rows == 3


def test_a_server_without_conditional_writes_is_named(bucket, proxy):
    proxy.refuse = lambda request: "If-None-Match" in request.headers and (501, "NotImplemented")
    with pytest.raises(FeaturestoreError, match="conditional writes") as error:
        import_rows(bucket, range(3))
    assert "credentials" not in str(error.value)


def test_a_public_bucket_needs_no_credentials(minio, monkeypatch):
    client = boto3.client("s3")
    client.create_bucket(Bucket="public")
    rule = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]}
    rule["Resource"] = ["arn:aws:s3:::public", "arn:aws:s3:::public/*"]
    client.put_bucket_policy(Bucket="public", Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}))
    import_rows("s3://public/store", range(3))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert len(fs.search("s3://public/store", "set", id="0").hits) == 3
    with pytest.raises(FeaturestoreError, match="No AWS credentials"):
        fs.info("s3://tests/private")
