"""Forwards ports from a sandbox to the gateway."""

from evalledger_host.sandbox.process import Address as Address  # MOVED
from evalledger_host.sandbox.process import ForwardedPorts as ForwardedPorts  # MOVED
