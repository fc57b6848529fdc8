"""Commands that follow cases across runs: `history` and `flaky`."""

from evalledger._cli.command_set import CommandSet

app = CommandSet()
