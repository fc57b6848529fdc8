"""A long text is stored once for a run, and is destroyed with the last object that has it."""

import io
import itertools
import json
import os
import re
import signal
from contextlib import closing

import psycopg
import pytest

from evalledger_ingestion.content import destruction, shared_texts
from evalledger_ingestion.content.blob_store import BlobStoreError, FolderBlobStore
from evalledger_ingestion.control import sweeper
from evalledger_kernel.canonical import digest
from evalledger_schemas.errors import RefusedError, VerificationError
from tests.support.records import answers
from tests.support.suites import long_answers

SIZE = 100_000
TEXT = "a long, private text " * 5_000
FIRST, SECOND = (json.dumps({name: TEXT, "after": 1}).encode() for name in ("first", "second"))
LIVE = "SELECT owner, digest, file FROM evalledger.content WHERE wrapped_key IS NOT NULL"


@pytest.fixture
def files(home):
    """Gives the blob store's files but for the journal of erasures, by name."""
    return lambda: {str(path.relative_to(home.content)): path for path in home.content.glob("??/*")}


@pytest.fixture
def readable(ledger, sql):
    """Gives every byte that the content key can still decrypt, of the owners whose names end so."""

    def of(ending=""):
        live = [(owner, name) for owner, name, _ in sql(LIVE).fetchall() if owner.endswith(ending)]
        return b"".join(ledger.content.read("default", owner, name) for owner, name in live)

    return of


def outputs_of(ledger, run):
    """Returns each row's output, or None where its answer is erased."""
    rows = sorted(ledger.api.runs.rows(run).items, key=lambda shown: shown.row.index)
    found = ledger.content.find("default", f"run/{run}", [shown.row.answer for shown in rows])
    return [json.loads(b"".join(one.segments))["output"] if one.presence == "present" else None for one in found]


def test_long_answers_are_stored_once_and_erasing_one_leaves_no_byte_of_it(cli, ledger, sql, files, readable):
    native, outputs = long_answers(SIZE)
    run = cli("import", native).data["runId"]
    assert 9 * SIZE < sum(path.stat().st_size for path in files().values()) < 11 * SIZE
    assert ledger.content.read("default", f"run/{run}", digest(native.read_bytes())) == native.read_bytes()
    assert outputs[3][:40].encode() in readable()
    text_digest = digest(json.dumps(outputs[3], ensure_ascii=False)[1:-1].encode())
    assert text_digest in str(sql("TABLE evalledger.content").fetchall())

    assert cli("erase", run, "--row", "3", "--yes").exit == 0
    assert outputs_of(ledger, run) == [*outputs[:3], None, *outputs[4:]]
    assert outputs[3][:40].encode() not in readable()
    assert set(files()) == {file for *_, file in sql(LIVE) if file}
    assert text_digest not in str(sql("TABLE evalledger.content").fetchall())

    ledger.content.put("default", f"run/{run}", [native.read_bytes()])
    assert outputs[3][:40].encode() not in readable()
    assert cli("erase", run, "--yes").exit == 0
    assert (readable(run), files()) == (b"", {})


def _erase_until_killed(cli, run, step):
    """Erases a row in a child process, which is killed before that write or commit. Says whether it finished."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status == 0
    steps = itertools.count()

    def count_calls(owner, name, is_step=lambda *_: True):
        original = getattr(owner, name)

        def counted(self, *arguments, **options):
            if is_step(*arguments) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return original(self, *arguments, **options)

        setattr(owner, name, counted)

    try:
        for name in ("execute", "executemany"):
            count_calls(psycopg.Cursor, name, lambda query, *_: re.search(r"UPDATE evalledger\.content\b", str(query)))
        count_calls(FolderBlobStore, "put")
        count_calls(FolderBlobStore, "remove")
        os._exit(cli("erase", run, "--row", "3", "--yes").exit)
    finally:
        os._exit(70)


@pytest.mark.slow
def test_a_kill_at_any_step_of_erasing_an_answer_loses_no_other(cli, ledger, sql, files, readable):
    native, outputs = long_answers(SIZE)
    erased = [*outputs[:3], None, *outputs[4:]]
    left_by_kills = []
    for step in itertools.count():
        run = cli("import", native, "--name", f"step-{step}").data["runId"]
        if _erase_until_killed(cli, run, step):
            break
        left = outputs_of(ledger, run)
        assert left in (outputs, erased)
        assert (outputs[3][:40].encode() in readable(run)) == (left == outputs)
        left_by_kills.append(left)
        assert cli("erase", run, "--row", "3", "--yes").exit == 0
        assert outputs_of(ledger, run) == erased
        assert set(files()) == {file for *_, file in sql(LIVE) if file}
    assert (left_by_kills[0], left_by_kills[-1]) == (outputs, erased)


def test_a_text_that_two_objects_have_outlives_one_and_is_not_shared_with_another_run(ledger, sql, files, readable):
    ledger.put("run/a", [FIRST, SECOND])
    ledger.put("run/b", [FIRST])
    assert sum(path.stat().st_size > len(TEXT) for path in files().values()) == 2
    assert ledger.api.retention.storage().used_bytes == 2 * len(FIRST) + len(SECOND)
    for gone, left in ((FIRST, SECOND), (SECOND, b"")):
        with ledger.database.transaction() as transaction:
            destruction._destroy_in_run(transaction, "default", "a", [digest(gone)])
        assert readable("run/a") == left
    assert (readable("/a"), readable("run/b")) == (b"", FIRST)


@pytest.mark.slow
def test_erasing_an_answer_in_one_team_leaves_the_same_text_in_another(remote, team, monkeypatch):
    native, outputs = long_answers(SIZE)

    def exported_outputs(bundle):
        assert remote("export", "--out", bundle).exit == remote("verify", bundle).exit == 0
        return {json.loads(answer)["output"] for answer in answers(bundle)}

    with closing(team.server.new_team()) as other:
        for one in (other, team):
            monkeypatch.setenv("EVALLEDGER_TOKEN", one.admin_token)
            one.worker(f"worker-{one.name}", "--imports-only")
            assert remote("import", native).exit == 1
        assert remote("erase", "latest", "--row", "3", "--yes").exit == 0
        assert exported_outputs("erased") == set(outputs) - {outputs[3]}
        monkeypatch.setenv("EVALLEDGER_TOKEN", other.admin_token)
        assert exported_outputs("whole") == set(outputs)


def test_an_upload_with_another_digest_leaves_no_text(ledger, files, readable):
    with pytest.raises(RefusedError, match="do not have the digest"):
        ledger.put_file("run/a", digest(SECOND), io.BytesIO(FIRST))
    assert (readable("/a"), files()) == (b"", {})


def test_an_upload_whose_text_is_destroyed_under_it_is_refused_and_can_be_sent_again(ledger, readable, monkeypatch):
    require_readable = shared_texts.require_readable

    def overtaken(*arguments):
        with ledger.database.transaction() as transaction:
            shared_texts.destroy_unused(transaction, "default", "a")
        require_readable(*arguments)

    with monkeypatch.context() as patched:
        patched.setattr(shared_texts, "require_readable", overtaken)
        with pytest.raises(BlobStoreError, match="send it again"):
            ledger.put("run/a", [FIRST])
    ledger.put("run/a", [FIRST])
    assert readable("run/a") == FIRST


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_sweep_takes_the_texts_of_an_abandoned_upload(ledger, sql, files, readable, was_killed):
    run = "a" * 32
    ledger.put(f"run/{run}", [FIRST])
    if was_killed:
        ((file,),) = sql("DELETE FROM evalledger.content WHERE texts IS NOT NULL RETURNING file")
        files()[file].unlink()
    sql("UPDATE evalledger.unswept SET touched_at = touched_at - interval '25 hours'")
    sweeper.sweep(ledger.writer, 100)
    assert (readable(run), files()) == (b"", {})


def test_a_text_that_was_moved_is_refused_on_reading(ledger, sql):
    ledger.put("run/a", [FIRST])
    sql("UPDATE evalledger.content SET text_offsets = '{1}' WHERE texts IS NOT NULL")
    with pytest.raises(VerificationError):
        ledger.content.read("default", "run/a", digest(FIRST))
