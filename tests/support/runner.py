"""A real `evalledger runner serve`, registered with a host's home as `far`."""

from pathlib import Path

from evalledger._home import Home
from tests.support.server import Daemon
from tests.support.suites import configure


class RemoteRunner(Daemon):
    def __init__(self, host_home, grants=None, *options, teams=None, **variables):
        host_home.host_signer()
        own = Home(home=Path("far").resolve())
        configure(own, teams, hosts=[str(host_home.public_host_key)], **grants or {})
        super().__init__(["runner", "serve", "--port", 0, *options], own.home, **variables)
        self.url = self.data["url"]
        self.register(host_home, self.url)

    def register(self, host_home, url):
        configure(host_home, runners={"far": {"url": url, "key": self.data["file"]}})
