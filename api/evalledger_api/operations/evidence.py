"""Shows what an execution concluded, and from what. Nothing is given until every source has been checked."""

from evalledger_api.operations.ledger import Caller
from evalledger_api.operations.passes import Passes
from evalledger_api.operations.runs import Runs
from evalledger_ingestion.control import erasure
from evalledger_kernel.errors import BadInputError, LedgerError
from evalledger_kernel.permissions import SEE_EVIDENCE, require
from evalledger_schemas.evidence import FrozenEvidence, Judgment, Span
from evalledger_schemas.grading import Inspection
from evalledger_schemas.retention import EvidenceRead


class Evidence:
    def __init__(self, caller: Caller, runs: Runs, passes: Passes) -> None:
        self._caller, self._runs, self._passes = caller, runs, passes

    def of_execution(self, pass_id: str, row: int, evaluator: str) -> Inspection:
        view, stage, facts, execution = self._passes.located(pass_id, row, evaluator)
        self._caller.require_for([view.stages[stage]])
        names = [facts.ended.result, *filter(None, [facts.ended.evidence])] if facts.ended else []
        measurement = message = evidence = None
        spans: dict[bytes, Span] = {}
        for opened in self._caller.ledger.vault(self._caller.team).open(view.run_id, names):
            if isinstance(opened, LedgerError):
                raise opened
            spans |= {source.text: Span.model_validate_json(source.text) for source in opened.sources}
            if isinstance(opened.document, Judgment):
                measurement, message = opened.document.measurement, opened.document.message
            elif isinstance(opened.document, FrozenEvidence):
                evidence = opened.document.evidence
        if spans or evidence:
            require(self._caller.permissions, SEE_EVIDENCE)
            read = EvidenceRead(pass_id=view.pass_id, row=row, stage=stage, by=self._caller.plane.by)
            erasure.record_read(self._caller.plane, read)
        return Inspection(
            execution=execution, measurement=measurement, message=message, evidence=evidence, spans=list(spans.values())
        )

    def of_measurement(self, run: str, row: int, score: str) -> Inspection:
        """In the run's selected pass."""
        selected = self._runs.get(run).selected_pass
        for stage in self._passes.get(selected).stages if selected else []:
            if selected and stage.evaluator.score.name == score:
                return self.of_execution(selected, row, stage.evaluator.evaluator_id)
        raise BadInputError("score_not_found", "the run has no selected pass that gives this score")
