"""Tells the grade of one Promptfoo assertion from a fault of its grader.

Promptfoo writes most faults as a failure with a score of 0, which `not-` may turn into a pass with a score of 1.
Such a result counts only when it also has what that type of assertion gives a real grade.
"""

import re
from typing import Any

from evalledger_host.results.common.native import as_dict, field_of, number_text
from evalledger_host.results.promptfoo.models import GradingResult, ProviderResponse

# Promptfoo works these out itself. When it cannot, the row is an error, or the reason is one of `_FAULT`.
COMPUTED = frozenset({
    "bleu", "contains", "contains-all", "contains-any", "contains-html", "contains-json", "contains-sql",
    "contains-xml", "cost", "equals", "finish-reason", "gleu", "guardrails", "icontains", "icontains-all",
    "icontains-any", "is-html", "is-json", "is-refusal", "is-sql", "is-valid-function-call",
    "is-valid-openai-function-call", "is-valid-openai-tools-call", "is-xml", "latency", "levenshtein", "max-score",
    "meteor", "perplexity", "perplexity-score", "regex", "rouge-l", "rouge-n", "rouge-s", "skill-used", "starts-with",
    "tool-call-f1", "trace-error-spans", "trace-span-count", "trace-span-duration", "trajectory:step-count",
    "trajectory:tool-args-match", "trajectory:tool-sequence", "trajectory:tool-used", "word-count",
})  # fmt: skip
# The suite's own code gives the verdict, the score and the reason.
SCRIPTS = frozenset({"javascript", "python", "ruby", "webhook"})
# A model grades these, and Promptfoo words the reason of a real grade.
_REASON_PATTERNS = {
    "answer-relevance": r"Relevance -?\d",
    "classifier": r"Classification .* has score \d|Maximum classification score \d",
    "context-faithfulness": r"Faithfulness \d",
    "context-recall": r"Recall \d",
    "context-relevance": r"(Context r|R)elevance \d",
    "model-graded-closedqa": r"The submission (meets|does not meet) the criterion",
    "moderation": r"No (relevant )?moderation flags detected|Moderation flags detected|No output to moderate",
    "pi": r"Pi Scorer",
    "select-best": r"Output (selected as the best|not selected)",
    "similar": r"(Similarity|Distance) -?\d",
}
# A model grades these, and words the reason itself.
_FREE_TEXT_REASONS = frozenset({
    "agent-rubric", "conversation-relevance", "factuality", "g-eval", "llm-rubric", "model-graded-factuality",
    "promptfoo:redteam", "search-rubric", "trajectory:goal-success",
})  # fmt: skip
JUDGED = frozenset(_REASON_PATTERNS) | _FREE_TEXT_REASONS

_FAULT = re.compile(
    r"Custom function threw error|(Python|Ruby) code execution failed|Error running (Python|Ruby) script"
    r"|(Python 3|Ruby) not found|Webhook error|Invalid regex pattern|METEOR assertion requires"
    r"|Provider does not have functionality for checking|No tools configured in provider|Scoring function error"
)
_JUDGE_FAULT = re.compile(
    r"(Output (requires|does not require) web search verification: )?"
    r"(No output$|API (call |response )?error|Error( parsing output)?:|Could not (extract JSON|perform remote grading)"
    r"|\S+ produced malformed response|Factuality checker output did not match|Invalid category value"
    r"|Search rubric evaluation failed|LLM-proposed evaluation|LLM does not propose|G-Eval (assertion requires|result))"
)
_OUTAGE = re.compile(
    r"(API|HTTP|server|network|connection)( call)? error|error:|timed out|timeout|ECONN|ENOTFOUND|fetch failed"
    r"|rate.?limit|service unavailable|overloaded",
    re.IGNORECASE,
)
_DISAGREEMENT = re.compile(r"Category [A-E]: |\([A-E]\)|There is a disagreement|The submitted answer")
_STOCK_REASON = re.compile(r"Assertion passed$|Expected output ")
_WORD = re.compile(r"\w+")


def base_type(assertion: Any) -> str:
    """Returns the type without `not-`, and without the name of a similarity measure or a red-team plugin."""
    name = str(field_of(assertion, "type") or "").removeprefix("not-")
    if name.startswith("similar:"):
        return "similar"
    return "promptfoo:redteam" if name.startswith("promptfoo:redteam:") else name


def hook_note(grading: GradingResult) -> dict[str, Any]:
    """Returns what `sandbox_scripts/promptfoo_hook.mjs` saw. Only an executed run has it."""
    return as_dict(field_of(grading.metadata, "evalledger"))


def mark_unwatched(grading: GradingResult) -> None:
    """Marks each grade that rests on a reply, in a run whose hook could not see whether the replies had verdicts."""
    kind = base_type(grading.assertion)
    if kind in JUDGED or kind == "webhook":
        grading.metadata = as_dict(grading.metadata) | {"evalledger": hook_note(grading) | {"unwatched": True}}
    for component in grading.components:
        mark_unwatched(component)


def stated_fault(grading: GradingResult) -> str | None:
    """Returns a fault that is marked or worded alike for every type."""
    reason = str(grading.reason or "the grading is incomplete")
    if metadata := as_dict(grading.metadata):
        if fault := field_of(metadata.get("evalledger"), "fault"):
            return str(fault)
        if metadata.get("graderError") or metadata.get("gradingIncomplete"):
            return reason
    return reason if _FAULT.match(reason) else None


def _judge_replied(grading: GradingResult, reason: str) -> bool:
    """Tells a judge's own reason from its provider's error message."""
    if field_of(grading.metadata, "renderedGradingPrompt"):
        return True
    if _JUDGE_FAULT.match(reason):
        return False
    tokens = grading.tokens_used
    if hook_note(grading).get("answered") or (tokens and (tokens.total or tokens.cached)):
        return True
    # A failed call is written with a count of 0 tokens.
    return not _OUTAGE.search(reason) and (tokens is None or bool(_DISAGREEMENT.match(reason)))


def _quotes_the_context(grading: GradingResult) -> bool:
    """Says whether the judge of `context-relevance` replied with a sentence of the context, as it was asked to.

    Promptfoo counts any line of the reply as one, even an error message.
    """
    sentences, context = field_of(grading.metadata, "extractedSentences"), field_of(grading.metadata, "context")
    if not (sentences and context and isinstance(sentences, list)):
        return True
    known = " ".join(map(str, context) if isinstance(context, list) else [str(context)]).casefold()
    for sentence in sentences:
        words = _WORD.findall(str(sentence).casefold())
        if 2 * sum(word in known for word in words) > len(words):
            return True
    return False


def _reports_guardrails(response: ProviderResponse) -> bool:
    """Says whether the provider told if the answer was flagged. Promptfoo takes its silence for "not flagged"."""
    turns = field_of(response.metadata, "redteamHistory")
    of_last_turn = field_of(turns[-1], "guardrails") if isinstance(turns, list) and turns else None
    return field_of(response.guardrails or of_last_turn, "flagged") is not None


def fault_of(grading: GradingResult, response: ProviderResponse) -> str | None:
    """Returns why the grader of one assertion gave no grade, or None if nothing shows that it failed."""
    if fault := stated_fault(grading):
        return fault
    kind, reason = base_type(grading.assertion), str(grading.reason or "")
    if kind == "finish-reason" and not response.finish_reason:
        return "the provider gave no finish reason"
    if kind == "guardrails" and not _reports_guardrails(response):
        return "the provider did not say whether its guardrails flagged the answer"
    recalls_nothing = kind == "context-recall" and field_of(grading.metadata, "totalSentences") == 0
    if recalls_nothing or (kind == "context-relevance" and not _quotes_the_context(grading)):
        return "the grader's reply has no verdict"
    if kind in COMPUTED or kind in SCRIPTS:
        return None
    is_negated = str(grading.setting("type")).startswith("not-")
    if not (grading.score == 0 or (is_negated and grading.score == 1)):
        return None
    if kind in _REASON_PATTERNS:
        # A list of values hides each one's reason.
        is_a_list = kind == "similar" and hook_note(grading).get("answered")
        is_real = bool(is_a_list or re.match(_REASON_PATTERNS[kind], reason, re.DOTALL))
    elif kind in _FREE_TEXT_REASONS:
        is_real = _judge_replied(grading, reason)
    else:
        is_real = not (_JUDGE_FAULT.match(reason) or _OUTAGE.search(reason))
    return None if is_real else reason or "the grader gave no grade"


def is_a_grade(grading: GradingResult) -> bool:
    """Says whether a result with no fault has a verdict and a score, from a type of assertion that we know."""
    is_complete = isinstance(grading.passed, bool) and number_text(grading.score) is not None
    if not is_complete or hook_note(grading).get("unwatched"):
        return False
    kind = base_type(grading.assertion)
    return kind in COMPUTED or kind in SCRIPTS or kind in JUDGED or bool(_STOCK_REASON.match(str(grading.reason)))


def verdict_of(grading: GradingResult) -> bool | None:
    """Returns the assertion's own verdict. Promptfoo writes `pass: true` over it when its weight is 0."""
    note = hook_note(grading)
    if "passed" in note:
        return note["passed"] if isinstance(note["passed"], bool) else None
    if grading.setting("weight") != 0 or not grading.passed:
        return bool(grading.passed)
    reason = str(grading.reason)
    if reason == "Assertion passed":
        return True
    if re.match(r"Expected |(Custom function|Python code|Ruby code|Webhook) returned (true|false)", reason):
        return False
    # A script's score may be a count of mistakes.
    if base_type(grading.assertion) in SCRIPTS or grading.score not in (0, 1):
        return None
    return bool(grading.score)
