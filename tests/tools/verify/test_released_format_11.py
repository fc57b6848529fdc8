"""Format 11 must open for ever: long texts that a ledger stores once, and a bundle with packed answers and parts.

The database has two runs. The first had a long answer, which was erased. In the second, which is the bundle's, rows 0
and 2 have the same long output, and row 1 has one that its native result spells with escapes.
"""

import json
from pathlib import Path

import pytest

from evalledger_kernel.canonical import digest
from tests.support.paths import FIXTURES
from tests.support.records import answers, files_holding
from tests.tools.verify.test_released_formats import restore

RELEASED = FIXTURES / "format-11"
BUNDLE = RELEASED / "bundle"
TRUST = ("--trust", RELEASED / "trust.json")
LIVE_TEXTS = "SELECT file FROM evalledger.content WHERE starts_with(owner, 'texts/') AND wrapped_key IS NOT NULL"


@pytest.fixture
def restored(cli, sql, home):
    restore(RELEASED, sql, home)
    return cli


def artifacts_of(bundle):
    """Returns the digest of each file under `artifacts/`, by its name."""
    files = (path for path in Path(bundle, "artifacts").rglob("*") if path.is_file())
    return {str(path.relative_to(bundle)): digest(path.read_bytes()) for path in files}


def test_a_released_bundle_with_its_native_result_in_parts_verifies(embedded):
    (parts,) = (BUNDLE / "artifacts/parts").iterdir()
    assert [parts.read_bytes().count(word) for word in (b"copy sha256:", b"escape sha256:")] == [2, 1]
    verified = embedded("verify", BUNDLE, *TRUST).data
    assert (verified["gate"]["verdict"], verified["counts"]["passed"], verified["notChecked"]) == ("fail", 7, [])
    assert "10 rows against the native result, read again" in verified["checked"]


def test_a_released_log_is_audited(embedded):
    audited = embedded("audit", RELEASED / "log", *TRUST).data
    assert (audited["logSize"], audited["runs"]) == (19, 2)


def test_a_released_database_gives_its_long_texts_back(restored):
    assert restored("export", "--out", "exported").exit == 0
    assert (answers("exported"), artifacts_of("exported")) == (answers(BUNDLE), artifacts_of(BUNDLE))
    assert restored("audit", *TRUST).exit == restored("rebuild").exit == restored("audit", *TRUST).exit == 0


def test_a_released_long_text_is_destroyed_with_the_last_answer_that_has_it(restored, sql, home):
    outputs = [json.loads(answer)["output"] for answer in answers(BUNDLE)]
    (shared,) = {output for output in outputs if len(output) > 64 << 10 and outputs.count(output) == 2}
    texts = [home.content / file for (file,) in sql(LIVE_TEXTS)]
    for row, texts_left, is_kept in ((0, 2, True), (2, 1, False), (1, 0, False)):
        assert restored("erase", "latest", "--row", row, "--yes").exit == 0
        assert sql(LIVE_TEXTS).rowcount == sum(text.exists() for text in texts) == texts_left
        bundle = f"without-{row}"
        assert restored("export", "--out", bundle).exit == restored("verify", bundle, *TRUST).exit == 0
        assert bool(files_holding(shared[:40], bundle)) == is_kept
    assert len(answers("without-1")) == 7
    assert restored("audit", *TRUST).exit == 0
