"""What the internal listener gives to a host that has only opened a run of its own."""

from contextlib import closing
from dataclasses import replace

import pytest

from evalledger_kernel.canonical import digest
from evalledger_kernel.content import run_owner
from evalledger_kernel.events.envelope import EventAuthor
from evalledger_kernel.events.work import pinned_pass
from evalledger_kernel.replay import Replay
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.api import ClaimRequest
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.evaluators import GradingPlan
from evalledger_schemas.evidence import AnswerLink, Span, SpanReference
from evalledger_schemas.passes import PassPlanned
from tests.support.grading_driver import assertion, plan
from tests.support.streams import ALL_PASS, HOST, OTHER_HOST, TIME, Stream, pin
from tests.support.uploads import upload, version

EXPECTED = b"id,expected\nc0,the right answer\n"
READS_BASELINE = {"rules": [{"regressions": {"max": 0}}]}
SPAN = Span(
    salt="salt", row=None, dependencies=[], trace_id="ab" * 16, span_id="cd" * 8, call_id="1", resource="model:m",
    schema_hash=None, started_at=TIME, duration_ms=1, arguments="{}", result="{}", arguments_complete=True,
    result_complete=True, transformed_fields=[], error=None, detail=None,
)  # fmt: skip


def refusal(read):
    with pytest.raises(RefusedError) as raised:
        list(read())
    return raised.value.code


def stream_of(team, workflow):
    stream = Stream(team=team.name)
    stream.workflow, stream.replay = workflow, Replay(workflow)
    stream.author = replace(stream.author, workflow=workflow.digest)
    return stream


@pytest.mark.parametrize("scope", ["developer", "managed"])
def test_opening_a_run_on_an_uploaded_workflow_does_not_give_its_suite(team, scope):
    workflow = upload(team.admin, cases=EXPECTED)
    own = stream_of(team, version(cases=EXPECTED))
    with closing(team.host(HOST, scope)) as host, closing(team.host(OTHER_HOST, "managed")) as worker:
        worker.put(run_owner(own.run), [b"sent by another"])
        host.append(own.add(own.workflow.opening("suite", None, None)).lines)
        assert refusal(lambda: host.suite(own.run)) == "wrong_host"
        assert refusal(lambda: host.content(own.run, digest(b"sent by another"))) == "wrong_host"
        assert b"".join(host.events(own.run)).splitlines() == own.lines

        requested = team.admin.runs.request(workflow, "suite").run_id
        worker.claim(ClaimRequest(lease="0" * 32, can_execute=True))
        assert EXPECTED in b"".join(worker.suite(requested))


def test_another_runs_record_is_given_only_as_the_baseline_of_a_decision_that_is_due(team):
    sealed, unfinished = team.recorded(signer=OTHER_HOST), team.stream(signer=OTHER_HOST)
    team.ingest(unfinished.lines[:2], team.host_token(OTHER_HOST))
    with closing(team.host()) as host:

        def reading(policy, events, other):
            own = Stream(policy, team.name).measured().upload(host)
            host.append(own.lines[:events])
            return lambda: host.grading.stream_events(f"run/{own.run}", other)

        assert refusal(reading(ALL_PASS, None, f"run/{sealed.run}")) == "wrong_run"
        assert refusal(reading(ALL_PASS, None, f"control/labels/{sealed.run}")) == "wrong_run"
        assert refusal(reading(READS_BASELINE, 1, f"run/{sealed.run}")) == "wrong_run"
        assert refusal(reading(READS_BASELINE, None, f"run/{unfinished.run}")) == "wrong_run"
        assert b"".join(reading(READS_BASELINE, None, f"run/{sealed.run}")()).splitlines() == sealed.lines


def test_a_hosts_own_grading_pass_reaches_no_definition_and_nothing_of_other_runs(team):
    team.admin.evaluators.save([assertion("said", "/output")])
    grading = GradingPlan.model_validate(plan("said"))
    suite = pin().version.suite.model_copy(update={"grading": grading})
    workflow = PinnedWorkflow.of(pin().version.model_copy(update={"suite": suite}))
    theirs = team.stream(signer=OTHER_HOST)
    team.ingest(theirs.lines[:2], team.host_token(OTHER_HOST))
    span = SPAN.model_dump_json().encode()
    with closing(team.host()) as host, closing(team.host(OTHER_HOST)) as other:
        assert other.grading.store_spans(f"run/{theirs.run}", [span]) == []
        own = stream_of(team, workflow).measured().upload(host)
        stream = pinned_pass(own.run)
        planned = PassPlanned(stages=host.grading.stages(grading), rows=2, sample=None, carried_from=None)
        host.append(
            [*own.lines, EventAuthor(HOST, team.name, stream, own.run, workflow.digest).sign(planned, None, TIME).line]
        )

        assert host.grading.stream_state(stream).state
        assert refusal(lambda: other.grading.stream_state(stream)) == "wrong_host"
        assert refusal(lambda: host.grading.definition(stream, workflow.digest)) == "wrong_workflow"
        source = SpanReference(trace_id=SPAN.trace_id, span_id=SPAN.span_id, digest=digest(span))
        link = AnswerLink(salt="salt", row=0, dependencies=[source], traces=[SPAN.trace_id]).model_dump_json().encode()
        assert host.grading.store_evidence(stream, [link]) == []
        assert refusal(lambda: host.grading.read_evidence(stream, [digest(link)])) == "wrong_run"
        assert refusal(lambda: host.grading.read_evidence(f"run/{own.run}", [digest(link)])) == "wrong_run"
