"""Records the rows of a loop that the user wrote, against a plan that was stated before it began."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from threading import Lock
from types import TracebackType
from typing import IO, Annotated, Any, Self
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_jsonable_python

from evalledger_host.results.saved_answers.error_columns import error_in
from evalledger_schemas.base import Verdict
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.rows import MAX_SCORES
from evalledger_schemas.views import RunView

_INCONCLUSIVE_EXIT = 3

_Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Tokens = Annotated[int, Field(ge=0)]


class _RecordedRow(BaseModel):
    """One line of saved answers. It is checked as it is added, so that a mistake shows before the loop is paid for."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Annotated[str, Field(min_length=1)]
    input: Any
    output: Any
    expected_output: Any
    passed: bool | None
    scores: Annotated[dict[str, float | None], Field(max_length=MAX_SCORES)] | None
    error: str | None
    metadata: dict[str, Any] | None
    variant: str | None
    latency_ms: _Amount | None
    cost_usd: _Amount | None
    input_tokens: _Tokens | None
    output_tokens: _Tokens | None


def _describe(error: BaseException | str) -> str:
    if isinstance(error, str):
        # Saved answers take a cell such as `0` or `None` for no error, and that is the text of some exceptions.
        return error if error_in({"error": error}, lambda _: False) else f"an error with the message {error!r}"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Recording:
    """The run that a `with client.record(...)` block makes. It is recorded and decided when the block ends.

    If the block raises, the rows so far are recorded as a run that did not finish, which cannot pass.
    """

    def __init__(self, planned: int | Iterable[str | int], submit: Callable[[Path], RunView]) -> None:
        if isinstance(planned, str | bool) or not isinstance(planned, int | Iterable):
            raise BadInputError("usage", "`planned` is the number of rows, or a list of their ids")
        self._awaited = None if isinstance(planned, int) else Counter(map(str, planned))
        self._planned = planned if isinstance(planned, int) else Counter(self._awaited).total()
        if self._planned < 1:
            raise BadInputError("usage", "`planned` has no rows, so there is nothing to gate")
        self._added: set[tuple[str, str | None]] = set()
        # Why a row was refused as not planned. A thread pool may swallow that error, and the row may have failed.
        self._refusal: BadInputError | None = None
        self._submit = submit
        self._lock = Lock()
        self._file: IO[str] | None = None
        self._run: RunView | None = None

    def __enter__(self) -> Self:
        if self._file is not None:
            raise BadInputError("usage", "this recording has been used; call `record` again for another run")
        self._file = tempfile.NamedTemporaryFile("w", prefix="evalledger-rows-", suffix=".jsonl", delete=False)
        # The same bytes are imported only once, and two loops with the same answers are two runs.
        self._write({"evalledger": {"planned": self._planned, "run": uuid4().hex}})
        return self

    def _write(self, line: Any) -> None:
        assert self._file
        self._file.write(json.dumps(line) + "\n")
        self._file.flush()

    def add(
        self,
        id: str | int,
        *,
        input: Any = None,
        output: Any = None,
        expected_output: Any = None,
        passed: bool | None = None,
        scores: Mapping[str, float | None] | None = None,
        error: BaseException | str | None = None,
        metadata: Mapping[str, Any] | None = None,
        variant: str | None = None,
        latency_ms: float | None = None,
        cost_usd: float | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
    ) -> None:
        """Adds one row. What is left out is unknown, and a row with an `error` is errored. Threads may call it."""
        fields = {
            "id": id,
            "input": input,
            "output": output,
            "expected_output": expected_output,
            "passed": passed,
            "scores": scores,
            "error": None if error is None else _describe(error),
            "metadata": metadata,
            "variant": variant,
            "latency_ms": latency_ms,
            "cost_usd": cost_usd,
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
        }
        try:
            row = _RecordedRow.model_validate(fields)
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            place = ".".join(map(str, problem["loc"]))
            raise BadInputError("usage", f"row {id!r} has a wrong `{place}`: {problem['msg'].lower()}") from None
        known = {name: value for name, value in row if value is not None}
        try:
            line = to_jsonable_python(known, inf_nan_mode="null", bytes_mode="base64", fallback=str)
        except ValueError as unwritable:
            raise BadInputError("usage", f"row {id!r} cannot be written as JSON: {unwritable}") from None
        with self._lock:
            if self._file is None or self._file.closed:
                raise BadInputError("usage", "add rows inside the `with client.record(...)` block")
            if why := self._why_not_planned(row):
                self._refusal = BadInputError("usage", f"row {row.id!r} {why}")
                raise self._refusal
            self._added.add((row.id, row.variant))
            if self._awaited is not None:
                self._awaited[row.id] -= 1
            self._write(line)

    def _why_not_planned(self, row: _RecordedRow) -> str | None:
        """Returns why the plan has no place for a row. A repeat would stand in for a case that never ran."""
        repeated = "was already added; for several trials, give `planned` a list that has its id once for each"
        if self._awaited is None:
            return repeated if (row.id, row.variant) in self._added else None
        if row.id not in self._awaited:
            return "is not among the planned ids"
        return None if self._awaited[row.id] else repeated

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        assert self._file
        with self._lock:
            fault = self._refusal if error is None else error
            ending = {"finished": True} if fault is None else {"error": _describe(fault)}
            self._write({"evalledger": ending})
            self._file.close()
        rows = Path(self._file.name)
        try:
            self._run = self._submit(rows)
        except BaseException as failure:
            failure.add_note(f"The rows are kept in {rows}, which `evalledger import` reads.")
            raise
        rows.unlink()
        if isinstance(error, SystemExit) and not error.code:
            # The code that reads the verdict will never run, and CI would take this exit for a pass.
            raise SystemExit(_INCONCLUSIVE_EXIT) from error

    @property
    def run(self) -> RunView:
        """The recorded run, with its counts and the reasons for its verdict."""
        if self._run is None:
            raise BadInputError("usage", "there is no run until the `with client.record(...)` block has ended")
        return self._run

    @property
    def verdict(self) -> Verdict:
        """The gate's verdict: `pass`, `fail` or `inconclusive`."""
        return self.run.gate.verdict

    @property
    def passed(self) -> bool:
        """Whether the verdict is `pass`."""
        return self.verdict == "pass"
