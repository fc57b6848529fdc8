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
        return error or "an error with no message"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


class Recording:
    """The run that a `with client.record(...)` block makes. It is recorded and decided when the block ends.

    If the block raises, the rows so far are recorded as a run that did not finish, which cannot pass.
    """

    def __init__(self, planned: int | Iterable[str | int], submit: Callable[[Path], RunView]) -> None:
        if isinstance(planned, str | bool | float):
            raise BadInputError("usage", "`planned` is the number of rows, or a list of their ids")
        self._awaited = None if isinstance(planned, int) else Counter(map(str, planned))
        self._planned = planned if isinstance(planned, int) else Counter(self._awaited).total()
        if self._planned < 1:
            raise BadInputError("usage", "`planned` has no rows, so there is nothing to gate")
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
        line = to_jsonable_python(known, inf_nan_mode="null", bytes_mode="base64", fallback=str)
        with self._lock:
            if self._file is None or self._file.closed:
                raise BadInputError("usage", "add rows inside the `with client.record(...)` block")
            self._take_from_plan(row.id)
            self._write(line)

    def _take_from_plan(self, case: str) -> None:
        if self._awaited is None:
            return
        if not self._awaited[case]:
            problem = "was already added" if case in self._awaited else "is not among the planned ids"
            raise BadInputError("usage", f"row {case!r} {problem}")
        self._awaited[case] -= 1

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        assert self._file
        with self._lock:
            ending = {"finished": True} if error is None else {"error": _describe(error)}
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
