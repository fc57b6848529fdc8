"""Splits a reader's row into the `Row` that is signed and the saved answer, which is stored apart and can be erased."""

import json
import re
from fractions import Fraction
from typing import Any
from unicodedata import normalize

from evalledger_host.results.common.native import NativeRow
from evalledger_host.results.common.tags import RowTags, add_variant_names
from evalledger_kernel.canonical import decimal_text, digest
from evalledger_kernel.rows import key_of_name
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import MAX_SCORES, Row, Score, VariantParts

MAX_ROW_BYTES = 32_000

_NOT_ALLOWED_IN_EVENTS = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_PLACEHOLDER_DIGEST = digest(b"")
_KEY_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"))
_ANSWER_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def json_digest(value: Any) -> str:
    """Returns the digest of any JSON value.

    It does not use RFC 8785, which has no form for the huge integers and lone surrogates that a case may hold.
    """
    return digest(_KEY_ENCODER.encode(value).encode())


def key_of_input(case_input: Any) -> str:
    """Returns the key of a case that has no name."""
    return json_digest({"input": case_input})


def _fingerprint(value: Any) -> str:
    return json_digest(value).removeprefix("sha256:")[:16]


def _variant_parts(native: NativeRow) -> VariantParts | None:
    if native.variant_parts is None:
        return None
    model, prompt, position = native.variant_parts
    return VariantParts(model=_fingerprint(model), prompt=_fingerprint(prompt), position=position)


def _fits_an_event(name: str) -> bool:
    return 0 < len(name) <= 128 and not _NOT_ALLOWED_IN_EVENTS.search(name)


def _key_of_name(name: str) -> str:
    return key_of_name(name.encode(errors="replace").decode())


def _score_key(native: NativeRow, name: str) -> str:
    """Returns the key under which a score is signed: its name if the suite configured it, or else a digest."""
    composed = normalize("NFC", name)
    return composed if name in native.configured_scores and _fits_an_event(composed) else _key_of_name(name)


def draft_row(native: NativeRow, index: int, tags: RowTags) -> Row:
    """Returns the row to sign, except for its twin, trial and answer, which are filled in once the rows are sorted."""
    if len(native.scores) > MAX_SCORES:
        raise BadInputError("too_large", f"row {index + 1:,} has more than {MAX_SCORES} named scores")
    scores = {}
    for name, score in native.scores.items():
        grader = _fingerprint(native.score_graders.get(name))
        scores[_score_key(native, name)] = Score(value=score.value, passed=score.passed, grader=grader)
    known = [amount for amount in native.prices if amount is not None]
    return Row(
        case=key_of_input(native.input) if native.name is None else _key_of_name(native.name),
        variant=json_digest(native.variant),
        definition=json_digest({"input": native.input, "expected": native.expected, "setting": native.case_settings}),
        twin=1,
        trial=1,
        index=index,
        outcome=native.outcome,
        scores=scores,
        input_tokens=native.input_tokens,
        output_tokens=native.output_tokens,
        # Neither a replay nor a crash shows how fast the subject answers.
        latency_ms=None if native.cached or (native.outcome == "errored" and not native.output) else native.latency_ms,
        cost_usd=decimal_text(sum(known, Fraction())) if known else None,
        cost_complete=bool(known) and len(known) == len(native.prices) and not native.cached,
        cached=native.cached,
        answer=_PLACEHOLDER_DIGEST,
        grader=_fingerprint(native.grader),
        variant_parts=_variant_parts(native),
        tags=tags.signed,
    )


def unsalted_answer(native: NativeRow, tags: RowTags) -> bytes:
    """Returns the JSON of a row's saved answer, without the salt that `salted_answer` adds."""
    label = native.input if native.name is None else native.name
    answer = {
        "label": (label if isinstance(label, str) else _ANSWER_ENCODER.encode(label))[:200],
        "variant": native.variant_label,
        "input": native.input,
        "output": native.output,
        "expected_output": native.expected,
        "metadata": native.metadata,
        "scoreNames": {key: name for name in native.scores if (key := _score_key(native, name)) != name},
        "detail": native.detail,
    }
    if tags.names:
        answer["tags"] = tags.names
    return _ANSWER_ENCODER.encode(answer).encode(errors="replace")


def as_unscored_replay(row: Row, answer: bytes) -> tuple[Row, bytes]:
    """Removes the grades of a trial that only repeats another from a cache, and says why in its unsalted answer."""
    saved = json.loads(answer) | {"scoreNames": {}}
    if row.outcome != "errored":
        saved["detail"] = "the framework replayed this trial from its cache, so it is not a further trial"
        row = row.model_copy(update={"outcome": "unscored"})
    return row.model_copy(update={"scores": {}}), _ANSWER_ENCODER.encode(saved).encode(errors="replace")


def in_subvariant(row: Row, answer: bytes, name: str) -> tuple[Row, bytes]:
    """Moves a row and its unsalted answer into the subvariant with this name."""
    saved = json.loads(answer)
    saved["variant"] = f"{name}, {saved['variant']}" if saved["variant"] else name
    tags = RowTags(dict(row.tags or {}), saved.setdefault("tags", {}))
    add_variant_names(tags, [saved["variant"]])
    parts = row.variant_parts
    if parts:
        parts = parts.model_copy(update={"model": _fingerprint([parts.model, name])})
    moved = row.model_copy(
        update={"variant": json_digest([row.variant, name]), "variant_parts": parts, "tags": tags.signed}
    )
    return moved, _ANSWER_ENCODER.encode(saved).encode(errors="replace")


def salted_answer(answer: bytes, salt: str) -> bytes:
    """Adds a salt to an unsalted answer, and returns the JSON of a whole `SavedAnswer`."""
    return b'{"format":1,"salt":"%b",%b' % (salt.encode(), answer[1:])
