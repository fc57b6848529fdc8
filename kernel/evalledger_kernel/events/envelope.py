"""Signs, verifies and parses events. Each is one line: a DSSE envelope with one encoding and one signature.

Nothing in a payload is looked at before its signature is checked. `read_admitted` is the one way around
that check, for lines that already passed it on their way into our own log.
"""

import binascii
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pybase64 import b64decode, b64encode
from pydantic import ValidationError

from evalledger_kernel.canonical import canonical_integral, digest, parse_strict, read_document
from evalledger_kernel.events.keys import Signer, is_signed_by
from evalledger_schemas.bodies import BODIES
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import (
    AttemptEnded,
    AttemptStarted,
    Body,
    Header,
    MeasurementsProjected,
    Payload,
    StreamHead,
)

PAYLOAD_TYPE = "application/vnd.evalledger.event.v1+json"
MAX_LINE_BYTES = 65_535

FindKey = Callable[[str], str | None]

_MEASUREMENTS_TYPE = b'"type":"measurements.projected"'
_OPENING = b'{"payload":"'
_AFTER_PAYLOAD = re.compile(
    rb'","payloadType":"([\w./+-]{1,100})",'
    rb'"signatures":\[\{"keyid":"(SHA256:[A-Za-z0-9+/]{43})","sig":"([A-Za-z0-9+/]{86}==)"\}\]\}'
)
_BODY_TYPES = {(body.TYPE, version): body for body in BODIES for version in (body.VERSION, *body.ALSO_READS)}


@dataclass(frozen=True, slots=True)
class Event:
    """A signed event, with its exact `line` and its parsed header and body."""

    line: bytes
    hash: str
    header: Header
    body: Body

    @property
    def head(self) -> StreamHead:
        """The head of its stream once this event is the last."""
        return StreamHead(stream=self.header.stream, seq=self.header.seq, hash=self.hash)


def signed_bytes(payload_type: str, payload: bytes) -> bytes:
    """Returns the bytes that a signature covers, which are DSSE's pre-authentication encoding."""
    kind = payload_type.encode()
    return b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload)


def wrap(signer: Signer, payload: bytes, payload_type: str = PAYLOAD_TYPE) -> bytes:
    """Signs a payload, and returns its envelope as one line."""
    signature = signer.sign(signed_bytes(payload_type, payload))
    return b'{"payload":"%b","payloadType":"%b","signatures":[{"keyid":"%b","sig":"%b"}]}' % (
        b64encode(payload),
        payload_type.encode(),
        signer.key_id.encode(),
        b64encode(signature),
    )


@dataclass(frozen=True)
class EventAuthor:
    """Signs the events of one stream."""

    signer: Signer
    team: str
    stream: str
    run: str | None = None
    workflow: str | None = None

    def sign(self, body: Body, after: StreamHead | None, time: str) -> Event:
        """Returns the signed event that follows the head `after`, or starts the stream if that is None."""
        return self._sign(body, canonical_integral(body.model_dump()), after, time)

    def sign_encoded(self, kind: type[Body], data: bytes, after: StreamHead | None, time: str) -> Event:
        """Validates a body that is already canonical JSON, and signs those bytes as `sign` would have written them."""
        return self._sign(kind.model_validate_json(data, by_name=False), data, after, time)

    def _sign(self, body: Body, data: bytes, after: StreamHead | None, time: str) -> Event:
        header = Header(
            team=self.team,
            stream=self.stream,
            seq=after.seq + 1 if after else 1,
            prev=after.hash if after else None,
            type=body.TYPE,
            version=body.VERSION,
            time=time,
            signer=self.signer.key_id,
            run=self.run,
            workflow=self.workflow,
        )
        # `data` sorts before each of the header's keys.
        payload = b'{"data":%b,%b' % (data, canonical_integral(vars(header))[1:])
        return Event(wrap(self.signer, payload), digest(signed_bytes(PAYLOAD_TYPE, payload)), header, body)


class Envelope(NamedTuple):
    """The parts of a line. None of them can be trusted until `verify_signature` has passed."""

    line: bytes
    payload: bytes
    payload_type: str
    key_id: str
    signature: bytes
    signed: bytes


def _base64(text: bytes) -> bytes:
    try:
        data = b64decode(text, validate=True)
        # Even strict decoding lets the last group have spare bits.
        if b64encode(data) == text:
            return data
    except binascii.Error:
        pass
    raise RefusedError("malformed", "the envelope's base64 is not in its one padded, standard form")


def unwrap(line: bytes) -> Envelope:
    """Splits a line into its parts, without checking its signature."""
    if len(line) > MAX_LINE_BYTES:
        raise RefusedError("too_large", f"an event may have {MAX_LINE_BYTES:,} bytes")
    end = line.find(b'"', len(_OPENING))
    parts = _AFTER_PAYLOAD.fullmatch(line, max(end, 0))
    if not (line.startswith(_OPENING) and parts):
        hint = "; its line ending was changed to CRLF" if line.endswith(b"\r") else ""
        raise RefusedError("malformed", f"not a canonical DSSE envelope with one signature{hint}")
    payload = _base64(line[len(_OPENING) : end])
    kind = parts[1].decode()
    return Envelope(line, payload, kind, parts[2].decode(), _base64(parts[3]), signed_bytes(kind, payload))


class _MeasurementsPayload(Header):
    type: Literal["measurements.projected"]
    data: MeasurementsProjected


def _read_measurements(payload: bytes, is_admitted: bool) -> _MeasurementsPayload | None:
    """Parses a `measurements.projected` event in one step, since most events are of that type.

    It returns None to leave the payload, and any refusal, to the general parser. The model is written back in its
    shortest form with no field added, so a payload of that same length repeats no key.
    """
    if _MEASUREMENTS_TYPE in payload[-200:]:
        try:
            read: _MeasurementsPayload = _MeasurementsPayload.__pydantic_validator__.validate_json(
                payload, by_name=False
            )
        except ValidationError:
            return None
        is_known = (read.type, read.version) in _BODY_TYPES
        if is_known and (is_admitted or len(read.__pydantic_serializer__.to_json(read)) == len(payload)):
            return read
    return None


def _read(envelope: Envelope, is_admitted: bool = False) -> Event:
    if measured := _read_measurements(envelope.payload, is_admitted):
        return Event(envelope.line, digest(envelope.signed), measured, measured.data)
    header = read_document(Payload, parse_strict(envelope.payload))
    if (model := _BODY_TYPES.get((header.type, header.version))) is None:
        raise RefusedError(
            "unsupported_protocol", f"version {header.version} of {header.type} needs a newer evalledger"
        )
    if model is AttemptStarted or model is AttemptEnded:
        model = AttemptStarted if header.data.get("status") == "started" else AttemptEnded
    return Event(envelope.line, digest(envelope.signed), header, read_document(model, header.data))


def verify_signature(envelope: Envelope, find_key: FindKey, good_under: str | None = None) -> Envelope:
    """Checks an envelope's signature against the key that `find_key` gives for its id, and returns the envelope.

    `good_under` is a public key that the signature is already known to match, which saves checking it again.
    """
    if (public_key := find_key(envelope.key_id)) is None:
        raise RefusedError("unknown_key", f"signed by {envelope.key_id}, which is not a trusted key")
    if public_key != good_under and not is_signed_by(public_key, envelope.signed, envelope.signature):
        raise RefusedError("bad_signature", "the signature does not match what was sent")
    return envelope


def authenticate(line: bytes | Envelope, find_key: FindKey, good_under: str | None = None) -> Event:
    """Verifies a line's signature and then parses it, or raises `RefusedError`."""
    envelope = verify_signature(unwrap(line) if isinstance(line, bytes) else line, find_key, good_under)
    if envelope.payload_type != PAYLOAD_TYPE:
        raise RefusedError("unsupported_protocol", f"{envelope.payload_type} needs a newer evalledger")
    event = _read(envelope)
    if event.header.signer != envelope.key_id:
        raise RefusedError("malformed", "the payload's signer is not the key that signed it")
    return event


def read_admitted(line: bytes) -> Event:
    """Parses a line from our own log, whose signature was checked when it was admitted."""
    return _read(unwrap(line), is_admitted=True)
