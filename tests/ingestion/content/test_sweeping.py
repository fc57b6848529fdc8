"""Content that no event names is deleted after a day, and nothing else is."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest

from evalledger_ingestion.content.blob_store import BlobStoreError
from evalledger_ingestion.control import references, sweeper
from evalledger_kernel.canonical import digest
from evalledger_kernel.content import definition_owner, run_owner
from evalledger_kernel.workflow import PinnedWorkflow
from evalledger_schemas.errors import BadInputError, RefusedError
from evalledger_schemas.releases import ProposalRequest
from tests.support.grading_driver import judge, plan
from tests.support.paths import MIXED, write
from tests.support.streams import ALL_PASS, ANSWER, NATIVE, Stream
from tests.support.uploads import archive, closed_run, upload

LARGE = b"large" * 20_000
EVERYTHING = "SELECT owner, digest FROM evalledger.content ORDER BY 1, 2"


@pytest.fixture
def a_day_passes(sql):
    def age():
        sql("UPDATE evalledger.unswept SET touched_at = touched_at - interval '25 hours'")
        sql("UPDATE evalledger.loose_files SET started_at = started_at - interval '25 hours'")

    return age


def test_an_abandoned_upload_goes_after_a_day_and_can_be_sent_again(cli, ledger, sql, blobs, a_day_passes):
    stream = Stream().sealed().upload(ledger)
    ledger.put(run_owner(stream.run), [LARGE])
    assert (cli("runs").exit, len(sql(EVERYTHING).fetchall()), len(blobs())) == (0, 4, 1)
    a_day_passes()
    assert (cli("runs").exit, sql(EVERYTHING).fetchall(), blobs()) == (0, [], [])
    assert ledger.api.retention.storage().used_bytes == 0
    with pytest.raises(RefusedError, match="not been uploaded"):
        ledger.append(stream.lines)
    ledger.append(stream.upload(ledger).lines)


def test_an_open_run_keeps_everything_and_a_closed_one_what_it_names(cli, ledger, stored, a_day_passes):
    stream = Stream().sealed().upload(ledger)
    owner = run_owner(stream.run)
    ledger.put(owner, [LARGE])
    ledger.append(stream.lines[:2])
    a_day_passes()
    sweeper.sweep(ledger.writer, 100)
    assert stored(ANSWER, NATIVE, LARGE, owner=owner) == {ANSWER, NATIVE, LARGE}
    ledger.append(stream.lines[2:])
    a_day_passes()
    assert (cli("audit").exit, cli("runs").exit, stored(ANSWER, NATIVE, LARGE, owner=owner)) == (0, 0, {ANSWER, NATIVE})


def test_only_the_files_of_versions_never_run_or_proposed_go(cli, ledger, stored, a_day_passes):
    contents = ran, proposed, edited, idle, fresh = b"ran", b"proposed", b"edited", LARGE, b"fresh"
    closed_run(ledger.api, upload(ledger.api, file=ran))
    asked = ProposalRequest(gate="default", workflow=upload(ledger.api, file=edited))
    proposal = ledger.api.proposals.propose(asked).id
    ledger.api.proposals.edit(proposal, asked.model_copy(update={"workflow": upload(ledger.api, file=proposed)}))
    unused = upload(ledger.api, idle=idle, ran=ran, fresh=fresh)
    a_day_passes()
    upload(ledger.api, fresh=fresh)
    with ThreadPoolExecutor(3) as servers:
        list(servers.map(lambda _: sweeper.sweep(ledger.writer, 100), range(3)))
    assert stored(*contents) == {ran, proposed, edited, fresh}
    assert ledger.content.sizes("default", definition_owner(unused), [unused]) == {}
    assert cli("export", "--log", "--out", "log").exit == cli("audit").exit == 0


def test_a_proposals_reasons_stay_but_not_that_of_a_refused_edit(ledger, sql, a_day_passes):
    proposals, asked = ledger.api.proposals, {"policy": ALL_PASS}
    made = proposals.propose(asked | {"reason": "first"})
    edited = proposals.edit(made.id, asked | {"reason": "second"})
    proposals.revoke(made.id, {"digest": edited.digest})
    with pytest.raises(BadInputError, match="revoked"):
        proposals.edit(made.id, asked | {"reason": "too late"})
    count = "SELECT count(*) FROM evalledger.content WHERE starts_with(owner, 'proposal/')"
    assert sql(count).fetchone() == (3,)
    a_day_passes()
    sweeper.sweep(ledger.writer, 100)
    assert (sql(count).fetchone(), proposals.changes(made.id).reason) == ((2,), "second")


@pytest.mark.slow
def test_graded_runs_labels_and_imports_that_no_worker_read_lose_nothing(
    grading_driver, cli, ledger, sql, a_day_passes
):
    grading_driver.save(judge())
    run = cli("import", MIXED, "--plan", grading_driver.file(plan("judge"))).data["runId"]
    assert cli("label", "add", run, "pass", "--row", 0, "--comment", "agreed").exit == 0
    imported = PinnedWorkflow.of(ledger.api.runs.workflow(cli("import", MIXED).data["workflow"]))
    waiting = ledger.api.transfers.request_import(archive(imported, b"never read", folder="results")).run_id
    ledger.api.runs.cancel(waiting)
    before = sql(EVERYTHING).fetchall()
    a_day_passes()
    sweeper.sweep(ledger.writer, 100)
    assert (sql(EVERYTHING).fetchall(), sql("TABLE evalledger.unswept").fetchall()) == (before, [])


def test_events_that_arrive_during_a_sweep_keep_their_content(ledger, stored, a_day_passes, monkeypatch):
    stream = Stream().sealed().upload(ledger)
    a_day_passes()

    def appending_after_the_look(look):
        def stale(*arguments):
            found = look(*arguments)
            ledger.append(stream.lines)
            return found

        return stale

    monkeypatch.setattr(sweeper.runs, "state_of", appending_after_the_look(sweeper.runs.state_of))
    monkeypatch.setattr(references, "is_in_a_stream", appending_after_the_look(references.is_in_a_stream))
    sweeper.sweep(ledger.writer, 100)
    assert stored(ANSWER, NATIVE, owner=run_owner(stream.run)) == {ANSWER, NATIVE}
    assert stored(stream.workflow.data, owner=definition_owner(stream.workflow.digest)) == {stream.workflow.data}


def test_a_killed_writers_file_goes_and_another_ledgers_stays(cli, ledger, home, sql, blobs, a_day_passes):
    foreign = write(home.content / "aa" / ("a" * 32), "another database names this")
    write(home.content / "bb" / ("b" * 32), "written, and never inserted")
    write(home.content / "cc" / f".draft-{'c' * 32}-0123", "half written")
    for name in ("bb/" + "b" * 32, "cc/" + "c" * 32):
        sql("INSERT INTO evalledger.loose_files VALUES ('default', %s, 9, false)", [name])
    assert (cli("runs").exit, len(blobs())) == (0, 3)
    a_day_passes()
    assert (cli("runs").exit, blobs(), ledger.api.retention.storage().used_bytes) == (0, [foreign], 0)


def test_an_upload_that_outlasts_its_grace_is_refused_and_leaves_nothing(ledger, sql, blobs, a_day_passes):
    class Stalled(io.BytesIO):
        def read(self, size):
            a_day_passes()
            sql("UPDATE evalledger.loose_files SET discarded = true")
            return super().read(size)

    with pytest.raises(BlobStoreError, match="send it again"):
        ledger.put_file("run/a", digest(LARGE), Stalled(LARGE))
    sweeper.sweep(ledger.writer, 100)
    assert (sql(EVERYTHING).fetchall(), blobs()) == ([], [])
