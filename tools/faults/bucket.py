"""A real S3 server, SeaweedFS, with one bucket."""

import json
import secrets
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from faults.processes import Process
from faults.relay import Relay, stored_an_object

_NAME, _REGION = "ledger", "us-east-1"
_PORT = 8333
_OPTIONS = {
    "ip": "127.0.0.1",
    "ip.bind": "127.0.0.1",
    "master.telemetry": "false",
    "master.peers": "none",
    "master.volumeSizeLimitMB": 256,
    "volume.max": 64,
    "volume.minFreeSpace": "100MiB",
    "s3": "true",
    "s3.port": _PORT,
    "s3.port.iceberg": 0,
    "s3.config": "/tmp/s3.json",
    "dir": "/tmp",
}
# SeaweedFS's parts find each other by sockets with fixed names in /tmp, so two servers on one machine would mix their
# data. This one is given its own folder as /tmp. The program is mounted there first, since it may be under /tmp itself.
_WITH_ITS_OWN_TMP = """
touch weed && mount --bind "$(command -v weed)" weed && mount --rbind . /tmp && exec /tmp/weed "$@"
"""


class Bucket(Process):
    """The S3 server. The ledger reaches it through `link`, given the environment `variables`."""

    def __init__(self, log: Path, folder: Path) -> None:
        access_key, secret_key = secrets.token_hex(8), secrets.token_hex(16)
        credentials = [{"accessKey": access_key, "secretKey": secret_key}]
        folder.mkdir()
        (folder / "s3.json").write_text(
            json.dumps({"identities": [{"name": "faults", "credentials": credentials, "actions": ["Admin"]}]})
        )
        options = [f"-{name}={value}" for name, value in _OPTIONS.items()]
        command = ["unshare", "--mount", "sh", "-c", _WITH_ITS_OWN_TMP, "sh", "server", *options]
        super().__init__(log, command, {"HOME": "/tmp", "TMPDIR": "/tmp"}, folder)
        self.link = Relay([_PORT], stored_an_object)
        self.variables = {
            "EVALLEDGER_CONTENT_URL": f"s3://{_NAME}/content",
            "AWS_ENDPOINT_URL": self.link.url,
            "AWS_ACCESS_KEY_ID": access_key,
            "AWS_SECRET_ACCESS_KEY": secret_key,
            "AWS_DEFAULT_REGION": _REGION,
        }
        config = Config(retries={"total_max_attempts": 1}, read_timeout=10)
        session = boto3.Session(access_key, secret_key, region_name=_REGION)
        self._client = session.client("s3", endpoint_url=f"http://127.0.0.1:{_PORT}", config=config)

    def is_ready(self) -> bool:
        """Returns whether it can store an object. It makes the bucket if there is none yet."""
        try:
            if not self._client.list_buckets().get("Buckets"):
                self._client.create_bucket(Bucket=_NAME)
            self._client.put_object(Bucket=_NAME, Key="ready", Body=bytes(4096))
        except (BotoCoreError, ClientError):
            return False
        return True

    def had_cause_to_exit(self) -> bool:
        return False
