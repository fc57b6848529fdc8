"""Models of the parts of an ADK result that evalledger reads. Their keys are in snake case or camel case."""

from enum import IntEnum
from typing import Annotated, Any

from pydantic import ConfigDict, Strict

from evalledger_host.results.common.native import CamelCaseModel


class EvalStatus(IntEnum):
    """ADK's verdict on a case, a metric or a turn. An informational metric only measures."""

    PASSED = 1
    FAILED = 2
    NOT_EVALUATED = 3
    INFORMATIONAL = 4


_Status = Annotated[EvalStatus, Strict(False)]


class _AdkModel(CamelCaseModel):
    model_config = ConfigDict(populate_by_name=True)


class _ToolCall(_AdkModel):
    name: str | None = None
    args: Any = None


class Part(_AdkModel):
    """One piece of a message."""

    text: str | None = None
    thought: bool | None = None
    function_call: _ToolCall | None = None
    inline_data: Any = None
    file_data: Any = None


class Content(_AdkModel):
    """One message."""

    parts: list[Part] | None = None


class Usage(_AdkModel):
    """The tokens of one call to a model. A count of none is left out."""

    prompt_token_count: Any = None
    tool_use_prompt_token_count: Any = None
    candidates_token_count: Any = None
    thoughts_token_count: Any = None


class Event(_AdkModel):
    """One step of a session, such as a model's reply."""

    invocation_id: str | None = None
    author: str | None = None
    content: Content | None = None
    usage_metadata: Usage | None = None
    error_code: str | None = None
    error_message: str | None = None


class _IntermediateData(_AdkModel):
    tool_uses: list[_ToolCall] | None = None
    invocation_events: list[Event] | None = None


class Invocation(_AdkModel):
    """One turn: what the user said, and all that the agent did in reply."""

    invocation_id: str | None = None
    user_content: Content | None = None
    final_response: Content | None = None
    intermediate_data: _IntermediateData | None = None
    duration: Any = None
    rubrics: Any = None

    @property
    def events(self) -> list[Event]:
        return (self.intermediate_data and self.intermediate_data.invocation_events) or []

    def tool_calls(self) -> list[dict[str, Any]]:
        """Returns the name and arguments of each call to a tool, without the call's random id."""
        listed = (self.intermediate_data and self.intermediate_data.tool_uses) or []
        parts = (part for event in self.events if event.content for part in event.content.parts or [])
        return [call.model_dump() for call in (*listed, *(part.function_call for part in parts)) if call]


class _RubricScore(_AdkModel):
    rubric_id: str = ""
    score: float | None = None


class _MetricDetails(_AdkModel):
    rubric_scores: list[_RubricScore] | None = None


class MetricResult(_AdkModel):
    """What one metric gave a whole case, or one of its turns."""

    metric_name: str
    threshold: float | None = None
    criterion: Any = None
    judge_model_options: Any = None
    custom_function_path: str | None = None
    score: float | None = None
    eval_status: _Status
    details: _MetricDetails | None = None

    @property
    def unscored_rubrics(self) -> list[str]:
        rubrics = (self.details and self.details.rubric_scores) or []
        return [rubric.rubric_id for rubric in rubrics if rubric.score is None]


class Turn(_AdkModel):
    """What happened in one turn, what should have, and its grades. A simulated user's turn expects nothing."""

    actual_invocation: Invocation
    expected_invocation: Invocation | None = None
    eval_metric_results: list[MetricResult] | None = None


class _Session(_AdkModel):
    events: list[Event] | None = None


class CaseResult(_AdkModel):
    """One trial of one case."""

    eval_set_id: str = ""
    eval_id: str = ""
    final_eval_status: _Status
    overall_eval_metric_results: list[MetricResult]
    eval_metric_result_per_invocation: list[Turn]
    session_details: _Session | None = None

    @property
    def session_events(self) -> list[Event]:
        return (self.session_details and self.session_details.events) or []
