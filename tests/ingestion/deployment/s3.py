"""A real S3 server on loopback, and a relay before it that a test can cut."""

import json
import secrets
import select
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.cli import eventually
from tests.support.paths import program, write

LOOPBACK = "127.0.0.1"
BUCKET = "ledgers"


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


class S3:
    def __init__(self, port, access_key, secret_key):
        self.port = port
        self.variables = {
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{port}",
            "AWS_ACCESS_KEY_ID": access_key,
            "AWS_SECRET_ACCESS_KEY": secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
        }
        self.client = boto3.Session(access_key, secret_key, region_name="us-east-1").client(
            "s3", endpoint_url=self.variables["AWS_ENDPOINT_URL"], config=Config(retries={"total_max_attempts": 1})
        )

    def objects(self, url):
        """By name, with their bytes."""
        bucket, _, prefix = f"{url}/".removeprefix("s3://").partition("/")
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {
            one["Key"].removeprefix(prefix): self.client.get_object(Bucket=bucket, Key=one["Key"])["Body"].read()
            for page in pages
            for one in page.get("Contents", ())
        }


@contextmanager
def seaweedfs(folder):
    keys = secrets.token_hex(8), secrets.token_hex(16)
    identity = {"name": "test", "credentials": [{"accessKey": keys[0], "secretKey": keys[1]}], "actions": ["Admin"]}
    listeners = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    options = dict(zip(listeners, free_ports(len(listeners)), strict=True)) | {
        "dir": folder,
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 256,
        "volume.max": 64,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": write(folder / "s3.json", json.dumps({"identities": [identity]})),
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = [program("weed"), "server", *(f"-{name}={value}" for name, value in options.items())]
    with (folder / "weed.log").open("wb") as log:
        process = subprocess.Popen(command, cwd=folder, env={"HOME": str(folder)}, stdout=log, stderr=log)
    try:
        server = S3(options["s3.port"], *keys)

        def stores():
            assert process.poll() is None, (folder / "weed.log").read_text()
            with suppress(BotoCoreError, ClientError):
                if not server.client.list_buckets().get("Buckets"):
                    server.client.create_bucket(Bucket=BUCKET)
                return server.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(4096))

        eventually(stores)
        yield server
    finally:
        process.kill()
        process.wait()


class Relay:
    """Passes on `allowance` more bytes, and from then on closes each connection."""

    def __init__(self, port):
        self._port, self._listener, self.allowance = port, socket.create_server((LOOPBACK, 0)), float("inf")
        self.url = f"http://{LOOPBACK}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, after=0):
        self.allowance = after

    def mend(self):
        self.allowance = float("inf")

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._pass, args=[self._listener.accept()[0]], daemon=True).start()

    def _pass(self, near):
        with suppress(OSError), near, socket.create_connection((LOOPBACK, self._port)) as far:
            while (data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16)) and self.allowance > 0:
                self.allowance -= len(data)
                (far if source is near else near).sendall(data)
