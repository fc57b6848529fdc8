"""A command line with nothing but a public key, as on a machine that is only handed a bundle."""

from pathlib import Path

import pytest


@pytest.fixture
def elsewhere(embedded, monkeypatch, tmp_path):
    """Runs a command with no ledger and a home that cannot be made, trusting the test's own host key."""
    key = embedded("host", "key").data["file"]
    Path("not a folder").touch()

    def text(*arguments):
        with monkeypatch.context() as patch:
            patch.delenv("EVALLEDGER_DATABASE_URL", raising=False)
            patch.setenv("EVALLEDGER_HOME", str(tmp_path / "not a folder" / "home"))
            is_trusting = "--key" in arguments or "--trust" in arguments
            return embedded.text(*arguments, *(() if is_trusting else ("--key", key)))

    def command(*arguments):
        return text(*arguments, "--json")

    command.text = text
    return command
