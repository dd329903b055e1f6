"""Type=aws-sts against MinIO, with botocore as the agent's SDK."""

import json
import shutil
import time

import pytest

from support.machine import wait_until
from support.server import Response
from support.tokens import big_daemon

pytest_plugins = ["support.tokens"]
pytestmark = pytest.mark.clients

ADDRESS, USER, PASSWORD = "127.4.0.4", "minting-user", "minting-secret/0123+456789"
POLICY = {"Version": "2012-10-17", "Statement": [
    {"Effect": "Allow", "Action": ["s3:*"], "Resource": ["arn:aws:s3:::records/${TENANT}/*"]},
    {"Effect": "Allow", "Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::records"]}]}
STS = f"""
    Type=aws-sts
    URL=https://{ADDRESS}:9000
    Region=eu-west-1
    RoleARN=arn:aws:iam::123456789012:role/agent
    AccessKeyID={USER}
    Secret=aws
    SessionPolicy={json.dumps(POLICY)}
    Allow=https://s3.test:9000/records
    Allow=https://s3.test:9000/records/
    Allow=POST queue.test
"""

AGENT = r'''
import gzip, json, os, urllib.error, urllib.request
import botocore.config, botocore.exceptions, botocore.session

def client(service, url):
    config = botocore.config.Config(signature_version="s3v4" if service == "s3" else "v4")
    return botocore.session.get_session().create_client(service, endpoint_url=url, config=config)

s3, seen = client("s3", "https://s3.test:9000"), {"keys": [os.environ["AWS_SECRET_ACCESS_KEY"]]}
key, data = "acme/a b+c/ü=%20&.bin", os.urandom(6 << 20)

s3.put_object(Bucket="records", Key=key, Body=data, Metadata={"note": "two  spaces"})
assert s3.get_object(Bucket="records", Key=key)["Body"].read() == data
parts = {"Bucket": "records", "Key": "acme/parts"}
parts["UploadId"] = s3.create_multipart_upload(**parts)["UploadId"]
tags = [{"PartNumber": n, "ETag": s3.upload_part(**parts, PartNumber=n, Body=data)["ETag"]} for n in (1, 2)]
s3.complete_multipart_upload(**parts, MultipartUpload={"Parts": tags})
s3.put_object(Bucket="records", Key="acme/trailer", Body=b"checked", ChecksumAlgorithm="CRC32")
packed = gzip.compress(b"as stored")
s3.put_object(Bucket="records", Key="acme/z", Body=packed, ContentEncoding="gzip")
assert s3.get_object(Bucket="records", Key="acme/z")["Body"].read() == packed
listing = s3.list_objects_v2(Bucket="records", Prefix="acme/")
seen["sizes"] = [item["Size"] for item in listing["Contents"]][:3]

try:
    s3.put_object(Bucket="records", Key="other/file", Body=b"")
except botocore.exceptions.ClientError as error:
    seen["other"] = error.response["Error"]["Code"]
try:
    urllib.request.urlopen(s3.generate_presigned_url("get_object", {"Bucket": "records", "Key": key}))
except urllib.error.HTTPError as error:
    seen["presigned"] = error.read().decode()
client("dynamodb", "https://queue.test").list_tables(Limit=1)
print(json.dumps(seen))
'''


@pytest.fixture(scope="module")
def minio(conda, ca, tmp_path_factory):
    import botocore.session

    home, identity = tmp_path_factory.mktemp("minio"), ca.issue(ADDRESS, "s3.test")
    shutil.copy(identity.certificate, home / "public.crt")
    shutil.copy(identity.key, home / "private.key")
    environment = {"HOME": home, "MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD,
                   "MINIO_UPDATE": "off",
                   "MINIO_BROWSER": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_SITE_REGION": "eu-west-1"}
    with big_daemon([conda / "minio", "server", "--quiet", "--certs-dir", home, "--address",
                     f"{ADDRESS}:9000",
                     home / "data"], ADDRESS, 9000, env=environment):
        s3 = botocore.session.get_session().create_client(
            "s3", "eu-west-1", endpoint_url=f"https://{ADDRESS}:9000", verify=str(ca.path),
            aws_access_key_id=USER,
            aws_secret_access_key=PASSWORD)
        wait_until(lambda: s3.create_bucket(Bucket="records"))
        yield s3


def test_sdk_works_with_placeholder_keys(unitbox, credential, secret, host, serve, minio, journal, run_name):
    host("s3.test", ADDRESS)
    secret("aws", PASSWORD)
    queue = serve("queue.test", lambda request: Response(200, {"TableNames": []}))
    result = unitbox("run", "-u", run_name, "--tenant", "acme", "--policy", credential(STS), "python3", "-c",
                     AGENT)

    assert result.status == 0, result.stderr
    seen = json.loads(result.stdout)
    assert seen["sizes"] == [6 << 20, 12 << 20, 7] and seen["other"] == "AccessDenied"
    assert "a presigned URL cannot be signed again" in seen["presigned"]
    [request] = queue.requests
    assert json.loads(request.body) == {"Limit": 1} and request.headers["X-Amz-Security-Token"]
    assert seen["keys"][0].startswith("unitbox-") and seen["keys"][0] not in str(request.headers)

    [end] = journal(run_name, "token-revoke")
    earliest, latest = (time.strftime("%FT%TZ", time.gmtime(time.time() + seconds)) for seconds in (800, 902))
    assert end["UNITBOX_RESULT"] == "irrevocable" and earliest < end["UNITBOX_EXPIRES"] < latest


def test_refusal_has_the_issuers_reason(shell, credential, secret, minio):
    secret("aws")
    result = shell(credential(STS), "true", "--tenant", "acme")
    assert result.status == 125 and "does not match the signature" in result.stderr, result
