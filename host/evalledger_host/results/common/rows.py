"""Splits a reader's row into the `Row` that is signed and the saved answer, which is stored apart and can be erased."""

import json
import re
from fractions import Fraction
from typing import Any, NamedTuple
from unicodedata import normalize

from pydantic_core import to_json

from evalledger_host.results.common.native import NativeRow, NativeVariantParts
from evalledger_host.results.common.tags import RowTags, add_variant_names
from evalledger_kernel.canonical import canonical_integral, decimal_text, digest, in_canonical_order
from evalledger_kernel.rows import key_of_name
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import MAX_SCORES, Row

MAX_ROW_BYTES = 32_000

# The least amount that a row's `costUsd` cannot hold.
_TOO_MANY_USD = 10**12
_MAX_SETTINGS_REMEMBERED = 4_096
_MAX_REMEMBERED_CHARS = 2_000
_NOT_ALLOWED_IN_EVENTS = re.compile("[\x00-\x1f\x7f\ud800-\udfff]")
_PLACEHOLDER_DIGEST = digest(b"")
_KEY_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False)
_ANSWER_ENCODER = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False, ensure_ascii=False)


class SortedRow(NamedTuple):
    """A row's draft, with the numbers that sorting gave it, and its saved answer without a salt.

    A draft is the canonical JSON of a `Row` that lacks `answer`, `trial` and `twin`. Its bytes are the ones that are
    signed, so a row is encoded only once, and validated only by whoever signs or uses it.
    """

    draft: bytes
    twin: int
    trial: int
    unsalted_answer: bytes

    def json(self, answer_digest: str = _PLACEHOLDER_DIGEST) -> bytes:
        """Returns the canonical JSON of the whole `Row`, in which `answer` is first and `variant` follows `twin`."""
        before, variant, after = self.draft.rpartition(b',"variant":"')
        parts = (answer_digest.encode(), before[1:], self.trial, self.twin, variant, after)
        return b'{"answer":"%b",%b,"trial":%d,"twin":%d%b%b' % parts

    def row(self, answer_digest: str = _PLACEHOLDER_DIGEST) -> Row:
        return Row.model_validate_json(self.json(answer_digest))


_MAX_DRAFT_BYTES = MAX_ROW_BYTES - len(f'"answer":"{_PLACEHOLDER_DIGEST}","trial":1,"twin":1,')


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


class _Settings(NamedTuple):
    """The digests of a row's variant and graders, as they are signed."""

    variant: str
    variant_parts: dict[str, Any] | None
    grader: str
    score_graders: list[str]

    @classmethod
    def of(cls, variant: Any, parts: NativeVariantParts | None, grader: Any, score_graders: list[Any]) -> "_Settings":
        digested_parts = None
        if parts:
            model, prompt, position = parts
            digested_parts = {"model": _fingerprint(model), "position": position, "prompt": _fingerprint(prompt)}
        return cls(json_digest(variant), digested_parts, _fingerprint(grader), list(map(_fingerprint, score_graders)))


def _fits_an_event(name: str) -> bool:
    return 0 < len(name) <= 128 and not _NOT_ALLOWED_IN_EVENTS.search(name)


def _key_of_name(name: str) -> str:
    return key_of_name(name.encode(errors="replace").decode())


def _score_key(native: NativeRow, name: str) -> str:
    """Returns the key under which a score is signed: its name if the suite configured it, or else a digest."""
    composed = normalize("NFC", name)
    return composed if name in native.configured_scores and _fits_an_event(composed) else _key_of_name(name)


def _cost(native: NativeRow) -> tuple[str | None, bool]:
    """Returns the sum of the prices that are known, and whether that is all that the row cost."""
    known = [amount for amount in native.prices if amount is not None]
    if not known or (total := sum(known, Fraction())) >= _TOO_MANY_USD:
        return None, False
    return decimal_text(total), len(known) == len(native.prices) and not native.cached


def _unsalted_answer(native: NativeRow, score_keys: list[str], tags: RowTags) -> bytes:
    """Returns the JSON of a row's saved answer, without the salt that `salted_answer` adds."""
    label = native.input if native.name is None else native.name
    answer = {
        "label": (label if isinstance(label, str) else _ANSWER_ENCODER.encode(label))[:200],
        "variant": native.variant_label,
        "input": native.input,
        "output": native.output,
        "expected_output": native.expected,
        "metadata": native.metadata,
        "scoreNames": {key: name for key, name in zip(score_keys, native.scores, strict=True) if key != name},
        "detail": native.detail,
    }
    if tags.names:
        answer["tags"] = tags.names
    return _ANSWER_ENCODER.encode(answer).encode(errors="replace")


class RowDrafter:
    """Drafts the rows of one run. Most of them share their variant and graders, which it digests only once."""

    def __init__(self) -> None:
        self._settings_by_repr: dict[str, _Settings] = {}

    def _settings(self, native: NativeRow) -> _Settings:
        score_graders = list(map(native.score_graders.get, native.scores))
        given = (native.variant, native.variant_parts, native.grader, score_graders)
        key = repr(given)  # Unlike equality, this tells `1` from `1.0` and `true`, as a digest does.
        if (settings := self._settings_by_repr.get(key)) is None:
            settings = _Settings.of(*given)
            if len(key) <= _MAX_REMEMBERED_CHARS and len(self._settings_by_repr) < _MAX_SETTINGS_REMEMBERED:
                self._settings_by_repr[key] = settings
        return settings

    def draft(self, native: NativeRow, index: int, tags: RowTags) -> tuple[dict[str, Any], bytes]:
        """Returns the fields of a row's draft, with every key in canonical order, and its unsalted answer."""
        if len(native.scores) > MAX_SCORES:
            raise BadInputError("too_large", f"row {index + 1:,} has more than {MAX_SCORES} named scores")
        settings = self._settings(native)
        score_keys = [_score_key(native, name) for name in native.scores]
        cost, is_cost_complete = _cost(native)
        # Neither a replay nor a crash shows how fast the subject answers.
        hides_latency = native.cached or (native.outcome == "errored" and not native.output)
        definition = {"input": native.input, "expected": native.expected, "setting": native.case_settings}
        scores = {
            key: {"grader": grader, "passed": score.passed, "value": score.value}
            for key, score, grader in zip(score_keys, native.scores.values(), settings.score_graders, strict=True)
        }
        fields = {
            "cached": native.cached,
            "case": key_of_input(native.input) if native.name is None else _key_of_name(native.name),
            "costComplete": is_cost_complete,
            "costUsd": cost,
            "definition": json_digest(definition),
            "grader": settings.grader,
            "index": index,
            "inputTokens": native.input_tokens,
            "latencyMs": None if hides_latency else native.latency_ms,
            "outcome": native.outcome,
            "outputTokens": native.output_tokens,
            "scores": in_canonical_order(scores),
            "tags": in_canonical_order(tags.signed),
            "variant": settings.variant,
        }
        if settings.variant_parts:
            fields["variantParts"] = settings.variant_parts
        return fields, _unsalted_answer(native, score_keys, tags)


def encode_draft(fields: dict[str, Any]) -> bytes:
    """Returns a draft's JSON. Raises if the row is too large even without its tags, which have limits of their own."""
    draft = to_json(fields)
    if len(draft) > _MAX_DRAFT_BYTES and len(to_json(fields, exclude={"tags"})) > _MAX_DRAFT_BYTES:
        raise BadInputError("too_large", f"the scores of row {fields['index'] + 1:,} exceed {MAX_ROW_BYTES:,} bytes")
    return draft


def draft_of(row: Row) -> bytes:
    return canonical_integral(row.model_dump(exclude={"answer", "trial", "twin"}))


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
    add_variant_names(tags, (saved["variant"],))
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
