"""The options that `serve` and `runner serve` share for their listeners, with the defaults."""

from pathlib import Path
from typing import Annotated

from typer import Option

CONNECTIONS = 1024
UPLOADS = 32
TOKENLESS_RATE = 20
HEAD_SECONDS = 10
STALL_SECONDS = 30
IDLE_SECONDS = 5

Port = Annotated[int, Option(metavar="N", min=0, max=65_535, help="The port to listen on; 0 picks a free one.")]
TlsCert = Annotated[Path | None, Option(metavar="PEM", help="Serve HTTPS with this certificate chain.")]
TlsKey = Annotated[Path | None, Option(metavar="PEM", help="The certificate's private key.")]
MaxConnections = Annotated[
    int, Option(metavar="N", min=1, max=1_000_000, help="The most open connections to each listener.")
]
MaxUploads = Annotated[int, Option(metavar="N", min=1, help="The most uploads at once. One team may use half of them.")]
TokenlessRateLimit = Annotated[
    int | None, Option(metavar="N", min=1, help="The most requests a second from an address with no valid credential.")
]
HeadSeconds = Annotated[
    int, Option(metavar="N", min=1, max=3600, help="How long a client may take to send a request's headers.")
]
StallSeconds = Annotated[
    int, Option(metavar="N", min=1, max=3600, help="How long a client may stall while it sends or reads a body.")
]
IdleSeconds = Annotated[
    int, Option(metavar="N", min=1, max=86_400, help="How long a connection may stay idle between requests.")
]
