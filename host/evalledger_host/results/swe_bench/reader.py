"""The result format of SWE-bench: the report that its harness writes at the end of a run.

`completed` leaves out empty patches and most errors, and `unresolved` includes broken environments, so neither is
trusted: the plan is `total_instances`, and each instance is judged by the lists that name it.
"""

from collections.abc import Iterator

from pydantic import Field, NonNegativeInt

from evalledger_host.files import HashedFile
from evalledger_host.results.common.format import Emit, FileLayout, OtherExport, ResultFormat
from evalledger_host.results.common.json_stream import open_json
from evalledger_host.results.common.native import FrameworkModel, NativeRow, NativeRun, malformed, parse
from evalledger_schemas.rows import Outcome
from evalledger_schemas.workflow import PinnedRunner

_REMEDY = "import the report as the harness wrote it"


class _Report(FrameworkModel):
    total_instances: NonNegativeInt
    resolved_instances: int
    unresolved_instances: int
    error_instances: int
    empty_patch_instances: int = 0
    resolved_ids: list[str]
    unresolved_ids: list[str]
    error_ids: list[str]
    empty_patch_ids: list[str] = Field(default=[])
    # The instances that had no prediction. They get no row, and so are missing.
    incomplete_ids: list[str] = Field(default=[])
    infra_failure_ids: list[str] = Field(default=[])
    failure_reasons: dict[str, str] = Field(default={})


def _checked_instances(report: _Report, where: str) -> frozenset[str]:
    """Returns every instance of the report. Raises if its lists contradict each other or its counts."""
    lists = {
        "resolved": (report.resolved_ids, report.resolved_instances),
        "unresolved": (report.unresolved_ids, report.unresolved_instances),
        "error": (report.error_ids, report.error_instances),
        "empty_patch": (report.empty_patch_ids, report.empty_patch_instances),
        "incomplete": (report.incomplete_ids, len(report.incomplete_ids)),
    }
    instances: set[str] = set()
    for name, (ids, count) in lists.items():
        if len(ids) != count:
            raise malformed(where, f"{name}_instances is {count:,}, but {name}_ids lists {len(ids):,}; {_REMEDY}")
        for instance in ids:
            if instance in instances:
                raise malformed(where, f"{name}_ids lists an instance that already has an outcome; {_REMEDY}")
            instances.add(instance)
    if len(instances) > report.total_instances:
        raise malformed(where, f"it lists more instances than total_instances; {_REMEDY}")
    return frozenset(instances)


def _outcomes(report: _Report) -> Iterator[tuple[str, Outcome, str | None]]:
    """Yields each instance that had a prediction, with its outcome and the reason for it."""

    def with_reason(instance: str, detail: str) -> str:
        reason = report.failure_reasons.get(instance)
        return f"{detail} ({reason})" if reason else detail

    broken = set(report.infra_failure_ids)
    for instance in report.resolved_ids:
        yield instance, "passed", None
    for instance in report.unresolved_ids:
        if instance in broken:
            yield instance, "errored", with_reason(instance, "the tests' environment broke")
        else:
            yield instance, "failed", with_reason(instance, "the patch does not resolve the issue")
    for instance in report.empty_patch_ids:
        yield instance, "failed", "the patch is empty"
    for instance in report.error_ids:
        yield instance, "errored", with_reason(instance, "the harness gave no verdict; see its run_instance.log")


def read(file: HashedFile, settings: PinnedRunner, emit: Emit) -> NativeRun:
    """Reads a run's report. Reports on the same instances are shards of one plan."""
    with open_json(file) as stream:
        fields = {key: stream.value() for key in stream.members() if key in _Report.model_fields}
        stream.end()
    report = parse(_Report, fields, file.name)
    instances = _checked_instances(report, file.name)
    for instance, outcome, detail in _outcomes(report):
        emit(NativeRow(name=instance, input=instance, output=None, outcome=outcome, detail=detail, trial_order=0))
    return NativeRun(planned=report.total_instances, trials=1, variants=1, plan_key=(report.total_instances, instances))


FORMAT = ResultFormat(
    framework="swe-bench",
    title="SWE-bench",
    version=2,
    layouts=[FileLayout(read, keys=["completed_instances", "empty_patch_ids"])],
    other_exports=[
        OtherExport("SWE-bench's report on one instance", (r'\A\{\s*"[^"]+":\s*\{\s*"patch_is_None"',)),
        OtherExport("the summary of a SWE-bench leaderboard entry", (r'\A\{\s*"no_generation":',)),
    ],
    export_advice="import the MODEL.RUN_ID.json that `swebench.harness.run_evaluation` writes when it ends",
)
