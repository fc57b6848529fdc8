"""One event is one line: a DSSE envelope with one encoding and one signature.

Nothing in a payload is looked at before its signature is checked. `read_admitted` is the one way around
that check, for lines that already passed it on their way into our own log.
"""

import binascii
import re
from base64 import b64encode
from collections.abc import Callable
from dataclasses import dataclass

from evalledger_kernel.canonical import canonical_integral, digest, parse_compact, read_document
from evalledger_kernel.errors import RefusedError
from evalledger_kernel.events.keys import Signer, is_signed_by
from evalledger_schemas.control import CONTROL_BODIES
from evalledger_schemas.events import (
    HOST_BODIES,
    AttemptEnded,
    AttemptStarted,
    Body,
    Payload,
    StreamHead,
)
from evalledger_schemas.governance import GOVERNANCE_BODIES
from evalledger_schemas.passes import GRADING_BODIES
from evalledger_schemas.retention import RETENTION_BODIES

PAYLOAD_TYPE = "application/vnd.evalledger.event.v1+json"
MAX_LINE_BYTES = 65_535
MAX_BATCH_EVENTS = 1_000
MAX_BATCH_BYTES = 8 << 20

_OPENING = b'{"payload":"'
_AFTER_PAYLOAD = re.compile(
    rb'","payloadType":"([\w./+-]{1,100})",'
    rb'"signatures":\[\{"keyid":"(SHA256:[A-Za-z0-9+/]{43})","sig":"([A-Za-z0-9+/]{86}==)"\}\]\}'
)
_BODY_TYPES = {
    (body.TYPE, body.VERSION): body
    for body in (*HOST_BODIES, *CONTROL_BODIES, *GRADING_BODIES, *RETENTION_BODIES, *GOVERNANCE_BODIES)
}


@dataclass(frozen=True, slots=True)
class Event:
    line: bytes
    hash: str
    header: Payload
    body: Body

    @property
    def head(self) -> StreamHead:
        """The head of its stream once this event is the last."""
        return StreamHead(stream=self.header.stream, seq=self.header.seq, hash=self.hash)


def signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def wrap(signer: Signer, payload: bytes, payload_type: str = PAYLOAD_TYPE) -> bytes:
    signature = signer.sign(signed_bytes(payload_type, payload))
    return b'{"payload":"%b","payloadType":"%b","signatures":[{"keyid":"%b","sig":"%b"}]}' % (
        b64encode(payload),
        payload_type.encode(),
        signer.key_id.encode(),
        b64encode(signature),
    )


@dataclass(frozen=True)
class Author:
    """Signs the events of one stream."""

    signer: Signer
    team: str
    stream: str
    run: str | None = None
    workflow: str | None = None

    def sign(self, body: Body, after: StreamHead | None, time: str) -> Event:
        header = Payload(
            team=self.team,
            stream=self.stream,
            seq=after.seq + 1 if after else 1,
            prev=after.hash if after else None,
            type=body.TYPE,
            version=body.VERSION,
            data=body.model_dump(),
            time=time,
            signer=self.signer.key_id,
            run=self.run,
            workflow=self.workflow,
        )
        payload = canonical_integral(vars(header))
        return Event(wrap(self.signer, payload), digest(signed_bytes(PAYLOAD_TYPE, payload)), header, body)


def _base64(text: bytes) -> bytes:
    try:
        data = binascii.a2b_base64(text, strict_mode=True)
        # Strict as it is, it lets the last group have spare bits, and padding that is not needed.
        if len(text) == (len(data) + 2) // 3 * 4 and text.endswith(b64encode(data[len(data) // 3 * 3 :])):
            return data
    except binascii.Error:
        pass
    raise RefusedError("malformed", "the envelope's base64 is not in its one padded, standard form")


def _unwrap(line: bytes) -> tuple[bytes, str, str, bytes]:
    if len(line) > MAX_LINE_BYTES:
        raise RefusedError("too_large", f"an event may have {MAX_LINE_BYTES:,} bytes")
    end = line.find(b'"', len(_OPENING))
    if not (line.startswith(_OPENING) and (parts := _AFTER_PAYLOAD.fullmatch(line, max(end, 0)))):
        hint = "; its line ending was changed to CRLF" if line.endswith(b"\r") else ""
        raise RefusedError("malformed", f"not a canonical DSSE envelope with one signature{hint}")
    return _base64(line[len(_OPENING) : end]), parts[1].decode(), parts[2].decode(), _base64(parts[3])


def _read(line: bytes, payload: bytes, signed: bytes) -> Event:
    header = read_document(Payload, parse_compact(payload))
    if (model := _BODY_TYPES.get((header.type, header.version))) is None:
        raise RefusedError(
            "unsupported_protocol", f"version {header.version} of {header.type} needs a newer evalledger"
        )
    if model in (AttemptStarted, AttemptEnded):
        model = AttemptStarted if header.data.get("status") == "started" else AttemptEnded
    return Event(line, digest(signed), header, read_document(model, header.data))


def verified_payload(line: bytes, find_key: Callable[[str], str | None]) -> tuple[bytes, str, str, bytes]:
    """Against the public key that `find_key` gives for its id. With its type, that id, and the signed bytes."""
    payload, payload_type, key_id, signature = _unwrap(line)
    if (public_key := find_key(key_id)) is None:
        raise RefusedError("unknown_key", f"signed by {key_id}, which is not a trusted key")
    signed = signed_bytes(payload_type, payload)
    if not is_signed_by(public_key, signed, signature):
        raise RefusedError("bad_signature", "the signature does not match what was sent")
    return payload, payload_type, key_id, signed


def check_signature(line: bytes, find_key: Callable[[str], str | None]) -> Callable[[], Event]:
    """Gives the one way to read the event."""
    payload, payload_type, key_id, signed = verified_payload(line, find_key)

    def read() -> Event:
        if payload_type != PAYLOAD_TYPE:
            raise RefusedError("unsupported_protocol", f"{payload_type} needs a newer evalledger")
        if (event := _read(line, payload, signed)).header.signer != key_id:
            raise RefusedError("malformed", "the payload's signer is not the key that signed it")
        return event

    return read


def authenticate(line: bytes, find_key: Callable[[str], str | None]) -> Event:
    return check_signature(line, find_key)()


def read_admitted(line: bytes) -> Event:
    payload, payload_type, _, _ = _unwrap(line)
    return _read(line, payload, signed_bytes(payload_type, payload))
