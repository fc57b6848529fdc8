"""Keeps the host's private key out of the environment of every program that evalledger starts."""

import os

HOST_KEY_VARIABLE = "EVALLEDGER_HOST_KEY"


def inheritable_variables() -> dict[str, str]:
    """Returns this process's environment variables, without the host key. Its setting is read in any letter case."""
    return {name: value for name, value in os.environ.items() if name.upper() != HOST_KEY_VARIABLE}
