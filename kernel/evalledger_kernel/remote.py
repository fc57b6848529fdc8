"""Signs and verifies the messages between a host and a remote runner.

Nothing in a message is read before its signature is checked. Each direction has its own payload type, so that neither
can be taken for the other, or for an event.
"""

from collections.abc import Callable, Collection, Mapping

from evalledger_kernel.canonical import canonical, digest, parse_strict, read_document
from evalledger_kernel.events.envelope import unwrap, verify_signature, wrap
from evalledger_kernel.events.keys import Signer, key_id
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.remote import AttemptRequest, AttemptResponse

REQUEST_TYPE = "application/vnd.evalledger.attempt-request.v1+json"
RESPONSE_TYPE = "application/vnd.evalledger.attempt-response.v1+json"
# A nonce is remembered until its request expires, so a request may not be good for longer than this.
MAX_LIFETIME_SECONDS = 300


def sign_message(signer: Signer, message: AttemptRequest | AttemptResponse) -> bytes:
    kind = REQUEST_TYPE if isinstance(message, AttemptRequest) else RESPONSE_TYPE
    return wrap(signer, canonical(message.model_dump()), kind)


def _payload(line: bytes, kind: str, find_key: Callable[[str], str | None]) -> tuple[object, str]:
    envelope = verify_signature(unwrap(line), find_key)
    if envelope.payload_type != kind:
        raise RefusedError("unsupported_protocol", f"the message is {envelope.payload_type}, not {kind}")
    return parse_strict(envelope.payload), envelope.key_id


def read_request(line: bytes, hosts: Mapping[str, Collection[str]], runner: str, now: int) -> AttemptRequest:
    """Verifies and parses a host's request. `hosts` has each team's public keys.

    The caller still has to refuse a nonce that it has seen.
    """
    keys = {key_id(key): key for team in hosts.values() for key in team}
    payload, signer = _payload(line, REQUEST_TYPE, keys.get)
    request = read_document(AttemptRequest, payload)
    if keys[signer] not in hosts.get(request.team, ()):
        raise RefusedError("wrong_team", f"this runner does not serve {signer} for team {request.team}")
    if request.runner != runner:
        raise RefusedError("wrong_runner", f"the request is for {request.runner}, and this runner is {runner}")
    if not now < request.expires <= now + MAX_LIFETIME_SECONDS:
        raise RefusedError("expired", "the request has expired, or the two machines' clocks disagree")
    return request


def read_response(line: bytes, runner_key: str, request: bytes) -> AttemptResponse:
    """Verifies and parses a runner's response to `request`. The caller still has to check the result's digest."""
    payload, _ = _payload(line, RESPONSE_TYPE, {key_id(runner_key): runner_key}.get)
    response = read_document(AttemptResponse, payload)
    if response.request != digest(request):
        raise RefusedError("replayed", "the response is to another request")
    return response
