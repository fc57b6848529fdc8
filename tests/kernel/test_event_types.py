"""The table of event types is complete, and admits each type only in its own stream and from its own signer."""

import pytest

from evalledger_kernel.events.envelope import _BODY_TYPES, Event
from evalledger_kernel.history.event_types import EVENT_TYPES
from evalledger_schemas.control import ControlBody, KeyRotated
from evalledger_schemas.events import Body, Header, WorkflowCompleted
from evalledger_schemas.passes import FundsSet
from evalledger_schemas.retention import EvidenceExpired
from tests.kernel.governing import (
    CONTROL,
    new_history,
    refused_with,
)
from tests.support.streams import HOST, OTHER_DIGEST, TIME


def subclasses(model):
    return {found for one in model.__subclasses__() for found in (one, *subclasses(one))}


def test_every_event_type_in_the_schemas_is_in_the_table():
    ours = {one for one in subclasses(Body) if one.__module__.startswith("evalledger_schemas.")}
    assert set(EVENT_TYPES) == {one for one in ours if hasattr(one, "TYPE")}


def test_every_event_type_in_the_table_can_be_parsed():
    assert {(one.TYPE, one.VERSION) for one in EVENT_TYPES} <= _BODY_TYPES.keys()


def event_of(model, stream, signer):
    """Returns an event with no data, for the checks that come before its data is read."""
    place = {"team": "default", "stream": stream, "seq": 1, "prev": None, "run": None, "workflow": None}
    header = Header(type=model.TYPE, version=model.VERSION, time=TIME, signer=signer.key_id, **place)
    return Event(b"", OTHER_DIGEST, header, model.model_construct(role="log"))


@pytest.mark.parametrize("model", EVENT_TYPES)
def test_a_host_signs_no_control_event_and_the_control_key_no_hosts(model):
    signer = HOST if issubclass(model, ControlBody) else CONTROL
    with refused_with("wrong_host", "wrong kind of key"):
        new_history().apply(event_of(model, "control/other", signer))


def test_the_control_key_cannot_rotate_the_log_key():
    with refused_with("wrong_host", "wrong kind of key"):
        new_history().apply(event_of(KeyRotated, "control/keys", CONTROL))


@pytest.mark.parametrize(
    ("model", "stream", "signer", "code"),
    [
        (FundsSet, "control/grading", CONTROL, "illegal_transition"),
        (FundsSet, "control/keys", CONTROL, "illegal_transition"),
        (EvidenceExpired, "control/expiry/more", CONTROL, "illegal_transition"),
        (FundsSet, "control/pass/1", CONTROL, "wrong_run"),
        (WorkflowCompleted, "control/keys", HOST, "wrong_run"),
    ],
)
def test_an_event_in_another_kind_of_stream_is_refused(model, stream, signer, code):
    with refused_with(code):
        new_history().apply(event_of(model, stream, signer))
