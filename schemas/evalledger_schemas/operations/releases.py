"""Declares the operations on comparisons, reports, gates and attestations."""

from typing import Annotated

from pydantic import Field

from evalledger_schemas.api import Page
from evalledger_schemas.base import Digest, Name, RunId
from evalledger_schemas.operations.declaration import ApiGroup, Arguments, Json, operation
from evalledger_schemas.operations.parameters import MAX_POLICY_BYTES, Limit, NameCursor, RunReference
from evalledger_schemas.permissions import PROMOTE, SEE_RUNS
from evalledger_schemas.releases import (
    Attestation,
    Comparison,
    ComparisonRequest,
    DecisionAuthority,
    GateStatus,
    Promotion,
    Release,
    ReportFormat,
)
from evalledger_schemas.source import GitCommit

DecisionChoice = Annotated[
    str | None,
    Field(max_length=32, description="A later decision's id, or the run's id for its own. By default, the latest."),
]
FormatChoice = Annotated[ReportFormat, Field(alias="format")]

_REPORT_MEDIA_TYPES = {"junit": "application/xml", "markdown": "text/markdown", "html": "text/html", "csv": "text/csv"}


def _report_media_type(arguments: Arguments) -> str:
    return _REPORT_MEDIA_TYPES[arguments["kind"]]


class ComparisonsApi(ApiGroup):
    """Compares runs."""

    @operation(
        "compare_runs", "POST", "/api/v1/comparisons", needs=SEE_RUNS, any_json=True, max_body_bytes=MAX_POLICY_BYTES
    )
    def compare(self, asked: ComparisonRequest | Json) -> Comparison:
        """Compares a candidate run with a baseline, or two variants of one run, case by case. It records nothing."""


class ReportsApi(ApiGroup):
    """Writes runs and comparisons as JUnit XML, Markdown, HTML or CSV."""

    @operation(
        "report_comparison",
        "POST",
        "/api/v1/comparisons/report",
        needs=SEE_RUNS,
        any_json=True,
        max_body_bytes=MAX_POLICY_BYTES,
        media_type=_report_media_type,
    )
    def of_comparison(self, asked: ComparisonRequest | Json, kind: FormatChoice) -> bytes:
        """Returns a report of a comparison. Only a caller with content permission sees cases' names, not their keys."""

    @operation("report_run", "GET", "/api/v1/runs/{run}/report", needs=SEE_RUNS, media_type=_report_media_type)
    def of_run(self, run: RunReference, kind: FormatChoice, *, decision: DecisionChoice = None) -> bytes:
        """Returns a report of a run under one decision. Only a caller with content permission sees cases' names."""


class GatesApi(ApiGroup):
    """Asks whether a subject may ship, and promotes baselines. A refusal is no error: read `allowed`."""

    @operation("list_gates", "GET", "/api/v1/gates", needs=SEE_RUNS)
    def page(self, *, limit: Limit = 100, cursor: NameCursor = None) -> Page[GateStatus]:
        """Lists the gates that have a baseline, or have had a proposal activated."""

    @operation("get_standing", "GET", "/api/v1/runs/{run}/standing", needs=SEE_RUNS)
    def standing(self, run: RunReference, *, decision: DecisionChoice = None) -> DecisionAuthority:
        """Says whether a decision is authoritative, or why it is only advisory."""

    @operation("check_release", "GET", "/api/v1/gates/check", needs=SEE_RUNS)
    def check(
        self,
        gate: Name,
        *,
        subject: Digest | None = None,
        run: RunId | None = None,
        suite: Annotated[Digest | None, Field(description="The suite that the subject must have passed.")] = None,
        policy: Annotated[Digest | None, Field(description="The policy that it must have passed under.")] = None,
        rollback: Annotated[bool, Field(description="Accept only what was once promoted, and is not revoked.")] = False,
        commit: Annotated[GitCommit | None, Field(description="The id of the commit whose files were tested.")] = None,
    ) -> Release:
        """Says whether a subject, a run's subject with that run's suite, or a commit may ship.

        A refusal has the status 200 too. Only `allowed` says that it may ship.
        """

    @operation("promote_run", "POST", "/api/v1/runs/{run}/promote", needs=PROMOTE)
    def promote(self, run: RunId, asked: Promotion | Json) -> Release:
        """Makes a run its gate's baseline. Nothing changes unless the answer is `allowed`."""


class AttestationsApi(ApiGroup):
    """Gives decisions as signed in-toto statements."""

    @operation("get_attestation", "GET", "/api/v1/runs/{run}/attestation", needs=SEE_RUNS)
    def of_run(self, run: RunReference, *, decision: DecisionChoice = None) -> Attestation:
        """Returns a signed statement of a decision, whatever its verdict. Read `mayShip` in its predicate."""
