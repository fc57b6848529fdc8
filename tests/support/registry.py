"""A Python package index and an npm registry on loopback, which serve packages that a test makes."""

import base64
import hashlib
import io
import json
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from zipfile import ZipFile

from tests.support.paths import write

# A build backend that hands over the wheel which its source holds, after running the test's own lines.
_BACKEND = """
import glob, os, shutil
{on_import}
def get_requires_for_build_wheel(config_settings=None):
    return {asks}
def build_wheel(out, config_settings=None, metadata_directory=None):
    {on_build}
    (wheel,) = glob.glob("*.whl")
    shutil.copy(wheel, out)
    return wheel
"""


def _metadata(name, version, requires):
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {text}" for text in requires)]
    return "\n".join(lines) + "\n"


def _wheel(name, version, requires, on_start=""):
    about = f"{name}-{version}.dist-info"
    data = io.BytesIO()
    with ZipFile(data, "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}\n")
        wheel.writestr(f"{name}.pth", on_start)
        wheel.writestr(f"{about}/METADATA", "Metadata-Version: 2.1\n" + _metadata(name, version, requires))
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{about}/RECORD", "")
    return data.getvalue()


def _tarball(top, files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:gz") as archive:
        for name, content in files.items():
            body = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(f"{top}/{name}")
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    return data.getvalue()


class Registry:
    """Serves `folder`. `requests` has each path that was asked for, and no answer goes out until `is_open` is set."""

    def __init__(self, folder):
        self.folder = folder
        self.requests = []
        self.is_open = threading.Event()
        self.is_open.set()
        registry = self

        class Handler(SimpleHTTPRequestHandler):
            def send_head(self):
                registry.requests.append(self.path)
                registry.is_open.wait()
                return super().send_head()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self._server.handle_error = lambda *arguments: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.is_open.set()
        self._server.shutdown()
        self._server.server_close()

    @property
    def variables(self):
        """The settings that send uv and npm here, with caches of their own."""
        return {
            "UV_DEFAULT_INDEX": f"{self.url}/simple",
            "UV_CACHE_DIR": str(self.folder.with_name("uv-cache")),
            "UV_PYTHON_DOWNLOADS": "never",
            "npm_config_registry": f"{self.url}/npm",
            "npm_config_cache": str(self.folder.with_name("npm-cache")),
            "npm_config_update_notifier": "false",
        }

    def _publish(self, name, file, data):
        write(self.folder / "simple" / name / file, data)
        return f"sha256:{hashlib.sha256(data).hexdigest()}"

    def wheel(self, name, version, requires=(), on_start=""):
        """Publishes a wheel whose module has its `VERSION`, and returns its hash. `on_start` is its `.pth` file."""
        return self._publish(name, f"{name}-{version}-py3-none-any.whl", _wheel(name, version, requires, on_start))

    def source(self, name, version, requires=(), tools=(), asks=(), on_import="", on_build="", is_static=False):
        """Publishes the same as a source package. One that `is_static` says what it requires without being built."""
        system = f'requires = {list(tools)}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        files = {
            "PKG-INFO": f"Metadata-Version: {'2.2' if is_static else '1.1'}\n" + _metadata(name, version, requires),
            "pyproject.toml": f"[build-system]\n{system}",
            "backend.py": _BACKEND.format(on_import=on_import, asks=list(asks), on_build=on_build),
            f"{name}-{version}-py3-none-any.whl": _wheel(name, version, requires),
        }
        return self._publish(name, f"{name}-{version}.tar.gz", _tarball(f"{name}-{version}", files))

    def node_package(self, name, version, files=None, **manifest):
        """Publishes an npm package that exports its version, and returns its entry for a lock file."""
        manifest |= {"name": name, "version": version}
        content = {"package.json": json.dumps(manifest), "index.js": f"module.exports = '{version}'", **(files or {})}
        data = _tarball("package", content)
        write(self.folder / f"{name}-{version}.tgz", data)
        integrity = f"sha512-{base64.b64encode(hashlib.sha512(data).digest()).decode()}"
        listing = self.folder / "npm" / name
        versions = json.loads(listing.read_bytes())["versions"] if listing.exists() else {}
        dist = {"tarball": f"{self.url}/{name}-{version}.tgz", "integrity": integrity}
        versions[version] = manifest | {"dist": dist, "hasInstallScript": "scripts" in manifest}
        write(listing, json.dumps({"name": name, "dist-tags": {"latest": version}, "versions": versions}))
        return {"version": version, "integrity": integrity}
