"""Shows what an execution concluded, and from what. It gives nothing until every source has been checked."""

from evalledger_api.operations.handler import Handler
from evalledger_api.operations.passes import PassesHandler
from evalledger_ingestion.control import erasure
from evalledger_kernel.permissions import require
from evalledger_schemas.errors import BadInputError, LedgerError
from evalledger_schemas.evidence import ExecutionResult, FrozenEvidence, Span
from evalledger_schemas.grading import Inspection
from evalledger_schemas.operations.passes import EvidenceApi
from evalledger_schemas.permissions import SEE_EVIDENCE
from evalledger_schemas.retention import EvidenceRead


class EvidenceHandler(Handler):
    group = EvidenceApi

    def of_execution(self, pass_id: str, row: int, evaluator: str) -> Inspection:
        view, stage, facts, execution = PassesHandler(self._caller).find_execution(pass_id, row, evaluator)
        self._caller.require_evidence_access([view.stages[stage]])
        names = [name for name in (facts.ended.result, facts.ended.evidence) if name] if facts.ended else []
        measurement = message = evidence = None
        spans: dict[bytes, Span] = {}
        for opened in self._ledger.evidence_store(self._team).open(view.run_id, names):
            if isinstance(opened, LedgerError):
                raise opened
            spans |= {source.text: Span.model_validate_json(source.text) for source in opened.sources}
            if isinstance(opened.document, ExecutionResult):
                measurement, message = opened.document.measurement, opened.document.message
            elif isinstance(opened.document, FrozenEvidence):
                evidence = opened.document.evidence
        if spans or evidence:
            require(self._caller.permissions, SEE_EVIDENCE)
            read = EvidenceRead(pass_id=view.pass_id, row=row, stage=stage, by=self._writer.by)
            erasure.record_read(self._writer, read)
        return Inspection(
            execution=execution, measurement=measurement, message=message, evidence=evidence, spans=list(spans.values())
        )

    def of_measurement(self, run: str, row: int, score: str) -> Inspection:
        selected = self._run(run).selected_pass
        evaluator = PassesHandler(self._caller).evaluator_of_score(selected, score)
        if not (selected and evaluator):
            raise BadInputError("score_not_found", "the run has no selected grading pass that gives this score")
        return self.of_execution(selected, row, evaluator.evaluator_id)
