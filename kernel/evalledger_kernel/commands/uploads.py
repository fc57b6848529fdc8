"""Checks that the content and the evidence that an event names were uploaded before it."""

from collections.abc import Container, Mapping

from evalledger_kernel.content import named_content, named_evidence
from evalledger_schemas.errors import RefusedError
from evalledger_schemas.events import ArtifactCommitted, Body


def check_content(body: Body, sizes: Mapping[str, int]) -> None:
    """Checks an event against the sizes, by digest, of the content that its run has."""
    if absent := [digest for digest in named_content(body) if digest not in sizes]:
        raise RefusedError("artifact_missing", f"{absent[0]} has not been uploaded for this run")
    if isinstance(body, ArtifactCommitted) and sizes[body.digest] != body.size:
        raise RefusedError("artifact_missing", f"{body.digest} was uploaded with another size")


def check_evidence(body: Body, uploaded: Container[str]) -> None:
    """Checks an event against the digests of the evidence that its run has."""
    if absent := [digest for digest in named_evidence(body) if digest not in uploaded]:
        raise RefusedError("artifact_missing", f"{absent[0]} has not been uploaded as this run's evidence")
