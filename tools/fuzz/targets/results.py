"""Fuzzes the result readers. A file must be refused as bad input, or give rows that can be signed and read back."""

import io
import json
import zipfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from random import Random

from evalledger_host.files import HashedFile, hash_file
from evalledger_host.results.common.rows import salted_answer
from evalledger_host.results.common.zip_archive import open_archive
from evalledger_host.results.run_results import MAX_FILE_BYTES, framework_of, read_results
from evalledger_kernel.canonical import parse_finite
from evalledger_kernel.events.envelope import EventAuthor, read_admitted
from evalledger_kernel.events.keys import Signer
from evalledger_kernel.events.lifecycle import case_digests
from evalledger_schemas.errors import BadInputError
from evalledger_schemas.events import Body, MeasurementsProjected
from evalledger_schemas.rows import SavedAnswer
from evalledger_schemas.workflow import PinnedRunner, PinnedSuite
from fuzz.mutation import mutate_bytes, mutate_documents, mutate_text, one_of
from fuzz.target import FIXTURES, REPOSITORY, SHARED_RESULTS, Target, contents

_AUTHOR = EventAuthor(Signer(b"f" * 32), "default", f"run/{'0' * 32}", "0" * 32, f"sha256:{'0' * 64}")
_TABLES = (
    b'id,input,output,expected,metadata,latency_ms,error\n1,"a, b",x,x,"{""k"": 1.5}",12,\n2,"c\n""d""",,y,,,boom\n',
    "Answers of May\r\n\r\nQuestion; Answer; Target; Team\r\nh\xe9; x; x; a\r\n;;;\r\nb; y; z; c\r\n".encode("utf-16"),
    b"\xef\xbb\xbfprompt\tresponse\treference\na\tb\tb\n",
    b'[{"id": 1, "input": {"a": [1]}, "output": 2.5, "expected": "2.5", "metadata": "{\\"k\\": 1}", "trace": null}]',
    b'{"input": "a", "output": "b", "expected": "b", "latency_ms": "7"}\n{"input": "c", "error": {"code": 1}}\n',
)


def _check_signable(body: Body) -> None:
    assert read_admitted(_AUTHOR.sign(body, None, "2026-01-02T03:04:05Z").line).body == body


def check_result(data: bytes, folder: Path) -> bool:
    path = folder / "result"
    path.write_bytes(data)
    files = [hash_file(path, path.name, MAX_FILE_BYTES)]
    try:
        framework = framework_of(files)
        runner = PinnedRunner(framework=framework, scorer="equals" if framework == "dataset" else None)
        with read_results(files, PinnedSuite(origin="imported", runner=runner)) as results:
            accepted, rows = results.acceptance_event(1), list(results.rows)
    except BadInputError:
        return False
    _check_signable(accepted)
    assert sorted(row.index for row, _ in rows) == list(range(accepted.rows)), "a row is lost or doubled"
    keys = [(case_digests(row), row.twin, row.trial) for row, _ in rows]
    assert keys == sorted(set(keys)), "the rows do not ascend"
    for row, answer in rows:
        _check_signable(MeasurementsProjected(rows=[row]))
        SavedAnswer.model_validate(parse_finite(salted_answer(answer, "0" * 32)))
    return True


def _shortened(document: bytes) -> bytes:
    """Cuts each list in a JSON document to two items, so that more inputs are tried in the time."""

    def shortened(members: dict[str, object]) -> dict[str, object]:
        return {name: value[:2] if isinstance(value, list) else value for name, value in members.items()}

    return json.dumps(json.loads(document, object_hook=shortened)).encode()


def _documents(fixture: str, *shared: str) -> Callable[[], list[bytes]]:
    return lambda: list(map(_shortened, contents(FIXTURES, fixture) + contents(SHARED_RESULTS, *shared)))


def _promptfoo_lines() -> list[bytes]:
    files = contents(FIXTURES, "promptfoo*.jsonl") + contents(SHARED_RESULTS, "promptfoo/*.jsonl")
    return [b"\n".join(file.splitlines()[-2:]) for file in files]


@cache
def _logs() -> list[dict[str, object]]:
    """Returns the header and two samples of each Inspect archive, by member name."""
    logs = []
    for path in [*sorted(FIXTURES.glob("*.eval")), *sorted(SHARED_RESULTS.glob("*/*.eval"))]:
        with open_archive(HashedFile(path, path.name, "", 0)) as archive:
            names = ["header.json" if "header.json" in archive.members else "_journal/start.json"]
            names += [name for name in archive.members if name.startswith("samples/")][-2:]
            logs.append({name: archive.read(name) for name in names})
    return logs


def _inspect_documents() -> list[bytes]:
    made = [header | {"samples": samples} for header, *samples in map(dict.values, _logs()) if isinstance(header, dict)]
    return [
        _shortened(log) for log in (*(json.dumps(one).encode() for one in made), *contents(SHARED_RESULTS, "i*/*.json"))
    ]


def _zipped(members: dict[str, bytes], method: int) -> bytes:
    made = io.BytesIO()
    with zipfile.ZipFile(made, "w") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return made.getvalue()


def _inspect_archives() -> list[bytes]:
    """Returns seed archives: Inspect's own, which use Zstandard, and stored and deflated ones."""
    logs = [{name: _shortened(json.dumps(value).encode()) for name, value in log.items()} for log in _logs()]
    own = contents(FIXTURES, "*cancelled.eval") + contents(SHARED_RESULTS, "inspect/terminated.eval")
    return [*own, _zipped(logs[0], zipfile.ZIP_STORED), *(_zipped(log, zipfile.ZIP_DEFLATED) for log in logs[:6])]


def _mutate_member(data: bytes, random: Random) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = random.choice(list(members))
        return _zipped(members | {name: mutate_documents(members[name], random)}, zipfile.ZIP_DEFLATED)
    except Exception:  # An archive that is already spoilt fails in more ways than `zipfile` states.
        return mutate_bytes(data, random)


def _mutate_zip_header(data: bytes, random: Random) -> bytes:
    starts = [at for at in range(len(data)) if data.startswith(b"PK", at)]
    if not starts:
        return mutate_bytes(data, random)
    at = random.choice(starts) + random.randrange(2, 48)
    field = random.choice((b"\0", b"\1", b"\x08", b"\x5d", b"\xff", b"\xff" * 4, bytes(4), random.randbytes(1)))
    return data[:at] + field + data[at + len(field) :]


PROMPTFOO = Target(_documents("promptfoo*.json", "promptfoo/*.json"), mutate_documents, check_result)
PROMPTFOO_LINES = Target(_promptfoo_lines, mutate_documents, check_result)
DEEPEVAL = Target(_documents("deepeval*.json", "deepeval/*.json"), mutate_documents, check_result)
INSPECT = Target(_inspect_documents, mutate_documents, check_result)
INSPECT_ARCHIVES = Target(_inspect_archives, one_of(_mutate_member, _mutate_zip_header, mutate_bytes), check_result)
TABLES = Target(
    lambda: [*_TABLES, *contents(REPOSITORY, "examples/*/answers.jsonl")],
    one_of(mutate_text, mutate_documents),
    check_result,
)
