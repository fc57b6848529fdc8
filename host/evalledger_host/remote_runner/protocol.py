"""Defines the constants of the HTTP protocol between a host and a remote runner.

The signed messages travel in a header, so that each is checked before any body is read.
"""

PATH = "/runner/v1/attempts"
MESSAGE_HEADER = "Evalledger-Message"
# A runner that hears nothing of an attempt for this long stops it, and a host that hears nothing gives up.
SILENCE_SECONDS = 60
