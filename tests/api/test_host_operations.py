"""The host's operations are implemented as they are declared."""

import inspect

import pytest

from evalledger_api.operations.grading_session import GradingSession
from evalledger_api.operations.host_session import HostSession
from evalledger_kernel import archive
from evalledger_schemas.operations import host
from evalledger_schemas.operations.declaration import operation_of


@pytest.mark.parametrize(("group", "session"), [(host.HostApi, HostSession), (host.HostGradingApi, GradingSession)])
def test_a_session_implements_each_operation_with_its_declared_arguments(group, session):
    assert group.operations
    for operation in group.operations:
        method = vars(session)[operation.function.__name__]
        assert list(inspect.signature(method).parameters) == list(operation.signature.parameters)


def test_a_suite_is_sent_as_the_kernels_archive():
    assert operation_of(host.HostApi.suite).media_type == archive.MEDIA_TYPE
