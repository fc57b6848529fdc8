"""Other producers' spans, from the stock exporter and by hand."""

import gzip
import json
from contextlib import nullcontext

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from evalledger._cli.commands import retention
from evalledger_kernel.permissions import require
from evalledger_schemas.permissions import ADMINISTER
from tests.support.grading_driver import plan, validator
from tests.support.server import problem

JSON, PROTOBUF = {"Content-Type": "application/json"}, {"Content-Type": "application/x-protobuf"}
TRACE = "ab" * 16


def export(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}).encode()


def span(number, **attributes):
    listed = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    return {
        "traceId": TRACE.upper(),
        "spanId": f"{number:016x}",
        "name": "step",
        "startTimeUnixNano": "1",
        "attributes": listed,
    }


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_the_stock_exporters_spans_are_kept_and_read_under_their_own_permissions(team, compression):
    headers = {"Authorization": f"Bearer {team.token(permissions=['observability.write'])}"}
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(
        SimpleSpanProcessor(OTLPSpanExporter(f"{team.server.url}/v1/traces", headers=headers, compression=compression))
    )
    tracer = provider.get_tracer("tests")
    with tracer.start_as_current_span("outer") as outer, tracer.start_as_current_span("inner\0") as inner:
        inner.set_attributes({"whole": "w" * 16_384, "tool.arguments": "c" * 16_385, "numbers": [1.5, float("inf")]})
        inner.add_event("note", {"text": "marked-body"})
    provider.shutdown()
    trace, parent, own = f"{outer.context.trace_id:032x}", *(f"{one.context.span_id:016x}" for one in (outer, inner))
    listed = team.http("GET", f"/api/v1/traces/{trace}", viewer := team.token("viewer"))
    items = listed.json()["items"]
    assert {(one["name"], one["parentSpanId"], one["origin"], one["resultComplete"]) for one in items} == {
        ("outer", None, "otlp", False), ("inner\0", parent, "otlp", False),
    }  # fmt: skip
    assert (
        "marked-body" in listed.text,
        problem(team.http("GET", f"/api/v1/traces/{trace}/spans/{own}", viewer))[0],
    ) == (False, 403)
    kept = team.admin.traces.span(trace, own).reported
    assert kept.attributes == {"whole": "w" * 16_384, "tool.arguments": "c" * 16_384, "numbers": [1.5, "inf"]}
    assert (kept.cut, kept.events[0]["attributes"]) == (["tool.arguments"], {"text": "marked-body"})
    assert team.admin.retention.reads().items[0].read.by == team.admin.team.me().principal.id
    first = team.admin.traces.newest(limit=1)
    assert [page.items[0].span_id for page in (first, team.admin.traces.newest(cursor=first.next))] == [parent, own]


def test_a_bad_span_is_counted_in_a_partial_success_and_loses_no_other(team):
    huge = span(5, **{f"a{number}": "x" * 16_384 for number in range(64)})
    bad = [
        span(2) | {"traceId": "0" * 32},
        span(3) | {"spanId": "abc"},
        span(4) | {"attributes": 7},
        "a span",
        huge,
        span(6, text="\ud800"),
    ]
    for _ in range(2):
        answer = team.http("POST", "/v1/traces", headers=JSON, content=export(span(1), *bad, span(7) | {"later": 1}))
        assert (answer.status_code, answer.json()["partialSuccess"]["rejectedSpans"]) == (200, "6")
    request = ExportTraceServiceRequest()
    for own in (b"\0\0\0\0\0\0\0\x08", b"short"):
        request.resource_spans.add().scope_spans.add().spans.add(trace_id=bytes.fromhex(TRACE), span_id=own)
    answer = team.http("POST", "/v1/traces", headers=PROTOBUF, content=request.SerializeToString())
    assert ExportTraceServiceResponse.FromString(answer.content).partial_success.rejected_spans == 1
    assert [int(one.span_id, 16) for one in team.admin.traces.page(TRACE).items] == [1, 7, 8]


def test_a_number_or_a_name_that_protobuf_cannot_hold_loses_only_its_span(team):
    double = '"attributes": [{"key": "a", "value": {"doubleValue": %s}}]'
    for bad in (double % ("9" * 401), double % ("9" * 5_000), '"kind": Infinity', r'"\ud83d": 1'):
        body = export(span(1), span(2) | {"bad": 0}).replace(b'"bad": 0', bad.encode())
        answer = team.http("POST", "/v1/traces", headers=JSON, content=body)
        assert (answer.status_code, answer.json()["partialSuccess"]["rejectedSpans"]) == (200, "1"), bad
    assert [int(one.span_id, 16) for one in team.admin.traces.page(TRACE).items] == [1]


def test_reads_name_the_reader_to_those_who_may_list_principals(team, monkeypatch):
    team.http("POST", "/v1/traces", headers=JSON, content=export(span(1)))
    team.admin.traces.span(TRACE, f"{1:016x}")
    reader = team.admin.team.me().principal
    monkeypatch.setattr(retention, "open_api", lambda: nullcontext(team.admin))
    assert reader.name == retention.list_reads(1).lines[-1][1][0].strip()
    monkeypatch.setattr(team.admin.team, "principals", lambda **_: require([], ADMINISTER))
    assert reader.id == retention.list_reads(1).lines[-1][1][0].strip()


def test_a_request_that_cannot_be_read_gets_the_protocols_own_status(team):
    good, zipped = export(span(1)), {"Content-Encoding": "gzip"}
    for headers, body, due in [
        (JSON, b"{", 400),
        (JSON, b'{"resourceSpans": [7]}', 400),
        (JSON, good.replace(b"resourceSpans", b"resource_spans"), 400),
        (JSON, good.replace(b"scopeSpans", b"scope_spans"), 400),
        (JSON, b"[" * 100_000, 400),
        (PROTOBUF, b"\xff\xff", 400),
        (PROTOBUF | zipped, b"not gzip", 400),
        (JSON | zipped, gzip.compress(good)[:-4], 400),
        (JSON | zipped, gzip.compress(good.ljust((8 << 20) + 1)), 413),
        (JSON, good.ljust((8 << 20) + 1), 413),
        (JSON | {"Content-Encoding": "br"}, good, 415),
        ({"Content-Type": "text/plain"}, good, 415),
        (PROTOBUF | {"Authorization": "Bearer nobody"}, b"", 401),
    ]:
        answer = team.http("POST", "/v1/traces", headers=headers, content=body)
        is_json = headers["Content-Type"] == JSON["Content-Type"]
        message = answer.json()["message"] if is_json else Status.FromString(answer.content).message
        assert (answer.status_code, bool(message)) == (due, True), headers
    assert team.admin.traces.newest().items == []
    assert (
        team.http("POST", "/v1/traces", headers=JSON | zipped, content=gzip.compress(good.ljust(8 << 20))).json() == {}
    )


@pytest.mark.slow
def test_another_producer_can_neither_replace_a_gateway_span_nor_stand_in_for_one(grading_driver, ledger, sql):
    grading_driver.save(validator())
    grading_driver.answers("yes")
    grading_driver.grade(plan("sources"))
    before = grading_driver.evidence(0, "sources")
    trace, own = before["spans"][0]["traceId"], before["spans"][0]["spanId"]
    ledger.store_spans(export(span(1) | {"traceId": trace, "spanId": own}), True)
    assert (grading_driver.evidence(0, "sources"), ledger.api.traces.span(trace, own).summary.origin) == (
        before,
        "gateway",
    )
    sql("DELETE FROM evalledger.spans WHERE origin = 'gateway'; UPDATE evalledger.spans SET origin = 'gateway'")
    assert (
        grading_driver.evidence(0, "sources")["unavailable"]["code"]
        == ledger.api.traces.page(trace).items[0].unavailable
        == "evidence_altered"
    )
