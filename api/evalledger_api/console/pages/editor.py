"""The evaluator editor. The whole draft travels in its form, and each request fetches the tools afresh."""

from typing import get_args

from fastapi import Response

from evalledger_api.console.draft import Draft, Mapped, Outcome, choice_of, step_of
from evalledger_api.console.guard import Visit, console_router
from evalledger_api.console.pages.evaluators import Version
from evalledger_api.console.picker import Picker
from evalledger_api.console.planner import versions_by_id
from evalledger_api.console.viewer import Viewer
from evalledger_kernel.errors import BadInputError
from evalledger_schemas.evaluators import EvaluatorId, Operator, ScoreDefinition

router = console_router()

_LAST_STEP = 3
_SCORES_OFFERED = 50


class _Editor:
    def __init__(self, viewer: Viewer, draft: Draft, step: int) -> None:
        viewer.require(viewer.api.evaluators.save_one)
        self._viewer, self._draft, self._step = viewer, draft, step
        self._picker = Picker(viewer.api.grading.settings(), viewer.api.grading.reports())
        self._known = versions_by_id(viewer)
        self._shows_faults = False

    def _outcome(self) -> Outcome:
        draft, outcome = self._draft, self._draft.outcome()
        if not draft.editing and draft.id.strip() in self._known:
            outcome.faults["id"] = "the team has an evaluator with this id; choose another, or edit that one"
        if draft.kind == "toolValidator":
            if (choice := self._picker.choice(draft)).rejection:
                outcome.faults["tool"] = "this tool can no longer be used; pick another"
            unmapped = (line.name for line in choice.lines if line.mandatory and not line.mapped.is_set)
            outcome.faults |= {f"argument:{name}": "the tool requires this argument" for name in unmapped}
        return outcome

    def _stops_before(self, step: int) -> bool:
        """Goes to the first step that has a fault, if that comes earlier."""
        first = min(map(step_of, self._outcome().faults), default=step)
        self._step, self._shows_faults = min(first, step), first < step
        if self._shows_faults:
            self._viewer.problem = BadInputError("invalid_evaluator", "nothing was saved; mend the marked fields")
        return self._shows_faults

    def _go_to(self, step: int) -> None:
        if step > self._step:
            self._stops_before(step)
        else:
            self._step = step

    def _scores(self) -> dict[str, ScoreDefinition]:
        viewer = self._viewer
        used = (viewer.maybe(viewer.api.evaluators.get, name) for name in list(self._known)[:_SCORES_OFFERED])
        scores = [*viewer.all_items(viewer.api.labels.definitions), *(one.evaluator.score for one in used if one)]
        return {choice_of(score): score for score in scores}

    def page(self) -> Response:
        draft, outcome, search = self._draft, self._outcome(), self._viewer.form["search"]
        return self._viewer.render(
            "editor",
            draft=draft,
            step=self._step,
            outcome=outcome,
            faults=outcome.faults if self._shows_faults else {},
            scores=self._scores() if self._step == 1 else {},
            picker=self._picker,
            choice=self._picker.choice(draft),
            search=search,
            latest=self._known[draft.id][0].version if draft.editing and draft.id in self._known else None,
            operators=get_args(Operator),
        )

    def _save(self) -> str:
        evaluator = self._outcome().evaluator
        assert evaluator  # No step has a fault.
        self._step = 2
        saved = self._viewer.api.evaluators.save_one(evaluator)
        one = saved.saved[0]
        return f"/evaluators/{one.evaluator_id}?version={one.version}&done={'saved' if saved.new else 'unchanged'}"

    def take(self, action: str, argument: str) -> Response:
        draft, form = self._draft, self._viewer.form
        if action == "save" and not self._stops_before(_LAST_STEP):
            return self._viewer.submit(self._save, self.page)
        if action == "step" and argument in ("1", "2", "3"):
            self._go_to(int(argument))
        elif action == "pick":
            if tool := next((one for one in self._picker.usable() if one.id == argument), None):
                draft.tool, draft.schema_hash, form["search"], self._step = tool.id, tool.registered.schema_hash, "", 2
            else:
                self._viewer.problem = BadInputError("tool_not_allowed", "that tool can no longer be picked")
        elif action == "remove":
            draft.arguments = {
                name: one for place, (name, one) in enumerate(draft.arguments.items()) if str(place) != argument
            }
        elif action in ("add", "refresh") and (name := form.pop("new_argument", "").strip()):  # Enter is `refresh`.
            draft.arguments.setdefault(name, Mapped())
        return self.page()


@router.get("/editor")
def editor_page(viewer: Visit, evaluator: EvaluatorId | None = None, version: Version = None) -> Response:
    if evaluator is None:
        return _Editor(viewer, Draft(), 1).page()
    found = viewer.api.evaluators.get(evaluator, version=version)
    draft = Draft.of(found.evaluator, found.saved.version)
    if {"\r", "\n"} & set("".join([draft.pointer, draft.expected, *(one.text for one in draft.arguments.values())])):
        raise BadInputError("invalid_request", "a pointer has a line break, which a form would drop; edit it as a file")
    return _Editor(viewer, draft, 2).page()


@router.post("/editor")
def edit(viewer: Visit) -> Response:
    action, _, argument = viewer.form["do"].partition(":")
    step = {"2": 2, "3": 3}.get(viewer.form["step"], 1)
    return _Editor(viewer, Draft.typed(viewer.form), step).take(action, argument)
