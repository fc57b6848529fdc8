import os
import secrets
from contextlib import closing
from pathlib import Path

import pytest

from evalledger_ingestion.embedded.server import embedded_postgres
from tests.ingestion.deployment.s3 import BUCKET, LOOPBACK, Relay, seaweedfs

POSTGRES_15 = Path("/usr/lib/postgresql/15/bin")


def shut_out_aws(monkeypatch):
    """No test sees the user's AWS settings or a proxy, or asks a cloud's metadata service for credentials."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", LOOPBACK)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        shut_out_aws(monkeypatch)
        with seaweedfs(tmp_path_factory.mktemp("weed")) as server:
            monkeypatch.undo()
            yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The S3 server, with the AWS variables set for it. Its `url` is a prefix that only this test uses."""
    shut_out_aws(monkeypatch)
    for name, value in s3_server.variables.items():
        monkeypatch.setenv(name, value)
    s3_server.url = f"s3://{BUCKET}/{secrets.token_hex(4)}/content"
    return s3_server


@pytest.fixture
def in_bucket(s3, monkeypatch):
    """Makes the ledger use the bucket. Name it before `home`, `ledger` or `grading_driver`."""
    monkeypatch.setenv("EVALLEDGER_CONTENT_URL", s3.url)
    return s3


@pytest.fixture
def relay(s3, monkeypatch):
    with closing(Relay(s3.port)) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", running.url)
        yield running


@pytest.fixture(scope="session")
def postgres_15(tmp_path_factory):
    if not POSTGRES_15.exists():
        pytest.skip("needs Debian's postgresql-15")
    with embedded_postgres(tmp_path_factory.mktemp("postgres-15"), POSTGRES_15) as url:
        yield url
