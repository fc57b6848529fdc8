"""The pages of the evaluator editor. The whole draft travels in the form, and each request fetches the tools afresh."""

from typing import get_args

from fastapi import Response

from evalledger_api.console.draft import DraftResult, EvaluatorDraft, OperandField, choice_of, step_of
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.pages.evaluators import versions_by_id
from evalledger_api.console.tool_picker import ToolPicker
from evalledger_api.console.viewer import Viewer
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import EvaluatorId, Operator, ScoreDefinition
from evalledger_schemas.operations.grading import VersionNumber

router = console_router()

_LAST_STEP = 3
_SCORES_OFFERED = 50


class _Editor:
    """The editor during one request: a draft, and which of the three steps is open."""

    def __init__(self, viewer: Viewer, draft: EvaluatorDraft, step: int) -> None:
        viewer.require(viewer.api.evaluators.save_one)
        self._viewer = viewer
        self._draft = draft
        self._step = step
        self._picker = ToolPicker(viewer.api.grading)
        self._known = versions_by_id(viewer)
        self._shows_errors = False

    def _validate(self) -> DraftResult:
        """Validates the draft, and also checks it against the team's evaluators and its tool's schema."""
        draft = self._draft
        result = draft.validate()
        if not draft.editing and draft.id.strip() in self._known:
            result.errors["id"] = "the team has an evaluator with this id; choose another, or edit that one"
        if draft.kind == "toolValidator":
            choice = self._picker.choice(draft)
            if choice.rejection:
                result.errors["tool"] = "this tool can no longer be used; pick another"
            unmapped = (line.name for line in choice.lines if line.mandatory and not line.mapped.is_set)
            result.errors |= {f"argument:{name}": "the tool requires this argument" for name in unmapped}
        return result

    def _stop_at_error(self, step: int) -> bool:
        """Goes to `step`, or to an earlier step that has an error. Returns whether it stopped early."""
        first = min(map(step_of, self._validate().errors), default=step)
        self._step = min(first, step)
        self._shows_errors = first < step
        if self._shows_errors:
            self._viewer.problem = BadInputError("invalid_evaluator", "nothing was saved; fix the marked fields")
        return self._shows_errors

    def _go_to(self, step: int) -> None:
        if step > self._step:
            self._stop_at_error(step)
        else:
            self._step = step

    def _scores(self) -> dict[str, ScoreDefinition]:
        """Returns the score definitions that the team already uses, by their value in the menu."""
        viewer = self._viewer
        used = (viewer.maybe(viewer.api.evaluators.get, name) for name in list(self._known)[:_SCORES_OFFERED])
        scores = [*viewer.all_items(viewer.api.labels.definitions), *(saved.evaluator.score for saved in used if saved)]
        return {choice_of(score): score for score in scores}

    def page(self) -> Response:
        draft = self._draft
        result = self._validate()
        return self._viewer.render(
            "editor",
            draft=draft,
            step=self._step,
            result=result,
            errors=result.errors if self._shows_errors else {},
            scores=self._scores() if self._step == 1 else {},
            picker=self._picker,
            choice=self._picker.choice(draft),
            search=self._viewer.form["search"],
            latest=self._known[draft.id][0].version if draft.editing and draft.id in self._known else None,
            operators=get_args(Operator),
        )

    def _save(self) -> str:
        evaluator = self._validate().evaluator
        assert evaluator  # No step has an error.
        self._step = 2  # Where to show the error, if the ledger refuses the evaluator.
        result = self._viewer.api.evaluators.save_one(evaluator)
        version = result.saved[0]
        done = "saved" if result.new else "unchanged"
        return f"/evaluators/{version.evaluator_id}?version={version.version}&done={done}"

    def _pick_tool(self, tool_id: str) -> None:
        tool = next((tool for tool in self._picker.usable() if tool.id == tool_id), None)
        if tool is None:
            self._viewer.problem = BadInputError("tool_not_allowed", "that tool can no longer be picked")
            return
        self._draft.tool = tool.id
        self._draft.schema_hash = tool.registered.schema_hash
        self._viewer.form["search"] = ""
        self._step = 2

    def perform(self, action: str, argument: str) -> Response:
        """Does what the pressed button asks. Pressing Enter sends `refresh`."""
        draft = self._draft
        if action == "save" and not self._stop_at_error(_LAST_STEP):
            return self._viewer.submit(self._save, self.page)
        if action == "step" and argument in ("1", "2", "3"):
            self._go_to(int(argument))
        elif action == "pick":
            self._pick_tool(argument)
        elif action == "remove":
            numbered = enumerate(draft.arguments.items())
            draft.arguments = {name: operand for index, (name, operand) in numbered if str(index) != argument}
        elif action in ("add", "refresh"):
            name = self._viewer.form.pop("new_argument", "").strip()
            if name:
                draft.arguments.setdefault(name, OperandField())
        return self.page()


@router.get("/editor")
def editor_page(viewer: CurrentViewer, evaluator: EvaluatorId | None = None, version: VersionNumber = None) -> Response:
    if evaluator is None:
        return _Editor(viewer, EvaluatorDraft(), 1).page()
    saved = viewer.api.evaluators.get(evaluator, version=version)
    draft = EvaluatorDraft.of(saved.evaluator, saved.saved.version)
    one_line_fields = [draft.pointer, draft.expected, *(operand.text for operand in draft.arguments.values())]
    if any("\r" in text or "\n" in text for text in one_line_fields):
        raise BadInputError("invalid_request", "a pointer has a line break, which a form would drop; edit it as a file")
    return _Editor(viewer, draft, 2).page()


@router.post("/editor")
def edit(viewer: CurrentViewer) -> Response:
    action, _, argument = viewer.form["do"].partition(":")
    step = {"2": 2, "3": 3}.get(viewer.form["step"], 1)
    return _Editor(viewer, EvaluatorDraft.from_form(viewer.form), step).perform(action, argument)
