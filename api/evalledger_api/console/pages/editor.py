"""The pages of the evaluator editor. The whole draft travels in the form, and each request fetches the tools afresh."""

import re
from typing import NamedTuple, get_args

from fastapi import Response

from evalledger_api.console.draft import LABELS, Change, EvaluatorDraft, OperandField, choice_of
from evalledger_api.console.draft_errors import DraftResult, check_draft, step_of
from evalledger_api.console.guard import CurrentViewer, console_router
from evalledger_api.console.pages.evaluators import versions_by_id
from evalledger_api.console.tool_picker import ToolPicker
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.canonical import digest
from evalledger_kernel.grading.evaluator_checks import evaluator_bytes
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.evaluators import EvaluatorId, Operator, ScoreDefinition
from evalledger_schemas.operations.grading import VersionNumber
from evalledger_schemas.passes import EvaluatorVersion

router = console_router()

_LAST_STEP = 3
_ID_TAKEN = "the team has an evaluator with this id; choose another, or edit that one"
_NOT_LATEST = "nothing was saved, since that would undo a newer version; your draft is below"


class _NewerVersion(NamedTuple):
    """An evaluator's latest version, where the draft started from another. `changes` are those made since."""

    evaluator_id: str
    version: int
    changes: list[Change]

    @property
    def reference(self) -> str:
        return f"{self.evaluator_id}@{self.version}"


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

    @property
    def _latest(self) -> EvaluatorVersion | None:
        return next(iter(self._known.get(self._draft.id.strip(), [])), None)

    @property
    def _expected_version(self) -> int:
        """The version that a save may replace: the one that was edited, or a later one that was agreed to."""
        draft = self._draft
        name, _, agreed = draft.replaces.partition("@")
        number = agreed if agreed and name == draft.id.strip() else draft.editing
        return int(number) if re.fullmatch("[0-9]{1,6}", number) else 0

    def _is_saved(self, result: DraftResult) -> bool:
        """Says whether the draft is the latest version already, as it is after the first click of a double click."""
        latest = self._latest
        return bool(latest and result.evaluator and digest(evaluator_bytes(result.evaluator)) == latest.digest)

    def _validate(self) -> DraftResult:
        """Checks the draft, and that a new evaluator does not take the id of another."""
        result = check_draft(self._draft, self._picker)
        is_taken = not self._draft.editing and self._latest and self._latest.version != self._expected_version
        if is_taken and not self._is_saved(result):
            return DraftResult(result.document, {"id": _ID_TAKEN} | result.errors, None)
        return result

    def _draft_of(self, saved: EvaluatorVersion) -> EvaluatorDraft:
        found = self._viewer.api.evaluators.get(saved.evaluator_id, version=saved.version)
        return EvaluatorDraft.of(found.evaluator, saved.version)

    def _newer_version(self, result: DraftResult) -> _NewerVersion | None:
        draft, latest = self._draft, self._latest
        if latest is None or str(latest.version) == draft.editing or self._is_saved(result):
            return None
        name = latest.evaluator_id
        edited = next((one for one in self._known[name] if str(one.version) == draft.editing), None)
        changes = self._draft_of(edited).changes_to(self._draft_of(latest)) if edited else []
        return _NewerVersion(name, latest.version, changes)

    def _stop_at_error(self, step: int) -> bool:
        """Goes to `step`, or to an earlier step that has an error. Returns whether it stopped early."""
        first = min(map(step_of, self._validate().errors), default=step)
        self._step = min(first, step)
        self._shows_errors = first < step
        if self._shows_errors:
            self._viewer.problem = BadInputError("invalid_evaluator", "nothing was saved; fix the marked fields")
        return self._shows_errors

    def _scores(self) -> dict[str, ScoreDefinition]:
        """Returns the score definitions that the team already uses, by their value in the menu."""
        viewer = self._viewer
        used = (viewer.maybe(viewer.api.evaluators.get, name) for name in self._known)
        scores = [*viewer.all_items(viewer.api.labels.definitions), *(saved.evaluator.score for saved in used if saved)]
        return {choice_of(score): score for score in scores}

    def page(self, is_preview: bool = False) -> Response:
        """Renders the editor. Of a preview, which follows typing, the browser takes only the live regions."""
        draft = self._draft
        result = self._validate()
        response = self._viewer.render(
            "editor",
            draft=draft,
            labels=LABELS,
            step=self._step,
            result=result,
            errors=result.errors if self._shows_errors else {},
            scores=self._scores() if self._step == 1 and not is_preview else {},
            picker=self._picker,
            choice=self._picker.choice(draft),
            search=self._viewer.form["search"],
            latest=self._latest,
            is_saved=self._is_saved(result),
            newer=None if is_preview else self._newer_version(result),
            operators=get_args(Operator),
        )
        if self._viewer.form["no_script"]:  # Back can then return to the answer to a form only if the browser kept it.
            response.headers["Cache-Control"] = "private, max-age=0"
        return response

    def _save(self) -> str:
        evaluator = self._validate().evaluator
        assert evaluator  # No step has an error.
        expected = self._expected_version
        (version,) = self._viewer.api.evaluators.save_one(evaluator, expected_version=expected).saved
        done = "unchanged" if version.version == expected else "saved"
        return f"/evaluators/{version.evaluator_id}?version={version.version}&done={done}"

    def _refused_page(self) -> Response:
        """Shows the draft after the ledger refused it, beside whatever was saved meanwhile."""
        viewer = self._viewer
        self._known = versions_by_id(viewer)
        if viewer.problem and viewer.problem.code == "conflict":
            viewer.problem = BadInputError("conflict", _NOT_LATEST)
        return self.page()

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
        """Does what the pressed button asks. Pressing Enter sends `refresh`, and typing sends no action."""
        draft = self._draft
        if action == "save" and not self._stop_at_error(_LAST_STEP):
            return self._viewer.submit(self._save, self._refused_page)
        if action == "step" and argument in ("1", "2", "3"):
            self._stop_at_error(int(argument))
        elif action == "pick":
            self._pick_tool(argument)
        elif action == "remove":
            numbered = enumerate(draft.arguments.items())
            draft.arguments = {name: operand for index, (name, operand) in numbered if str(index) != argument}
        elif action in ("add", "refresh"):
            name = self._viewer.form.pop("new_argument", "").strip()
            if name:
                draft.arguments.setdefault(name, OperandField())
        return self.page(is_preview=not action)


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
