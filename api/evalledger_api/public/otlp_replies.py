"""Writes OTLP's replies, as protobuf or its JSON form. It is loaded when the first span arrives."""

from collections import Counter

from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc import code_pb2
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from evalledger_schemas.api import Problem

_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    429: code_pb2.RESOURCE_EXHAUSTED,
    503: code_pb2.UNAVAILABLE,
}


def _encoded(message: Message, is_json: bool) -> bytes:
    return json_format.MessageToJson(message, indent=None).encode() if is_json else message.SerializeToString()


def refusal(problem: Problem, is_json: bool) -> bytes:
    code = _CODES.get(problem.status, code_pb2.INVALID_ARGUMENT)
    return _encoded(Status(code=code, message=f"{problem.code}: {problem.detail}"), is_json)


def receipt(rejected: Counter[str], is_json: bool) -> bytes:
    reply = ExportTraceServiceResponse()
    if rejected:
        reply.partial_success.rejected_spans = rejected.total()
        reply.partial_success.error_message = "; ".join(f"{count:,} {why}" for why, count in rejected.items())
    return _encoded(reply, is_json)
