"""The projector applies each event exactly once, and a rebuild gives the same projections."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from evalledger_ingestion.admission.streams import rebuild as rebuild_streams
from evalledger_projections import projector, rows
from evalledger_projections.projector import Projector
from evalledger_schemas.errors import BadInputError
from tests.support import streams
from tests.support.paths import DEEPEVAL, INSPECT, MIXED
from tests.support.streams import HOST, Stream, row


@pytest.fixture
def tables(sql):
    names = ("runs", "rows", "costs", "cursors")
    return lambda: {name: sorted(sql(f"TABLE evalledger.view_{name}")) for name in names}


@pytest.fixture
def long_stream(ledger, monkeypatch):
    monkeypatch.setattr(projector, "_BATCH_EVENTS", 100)
    stream = Stream().sealed([row(case, "PF"[case % 2], cost="0.01") for case in range(250)], chunk=1)
    ledger.append(stream.upload(ledger).lines)
    return stream


def test_a_rebuild_gives_identical_rows(cli, tables, sql):
    for file in (MIXED, DEEPEVAL, INSPECT):
        cli("import", file)
    before = tables()
    assert [len(before[name]) for name in ("runs", "rows", "costs")] == [3, 30, 3]
    sql("DELETE FROM evalledger.view_rows WHERE standing = 0; UPDATE evalledger.view_costs SET known_usd = 5")
    assert cli("rebuild").data == {"position": before["cursors"][0][1]}
    assert tables() == before


def test_a_rebuild_adopts_no_row_that_it_finds_under_its_drafts_name(ledger, tables, sql):
    ledger.append(Stream().sealed().upload(ledger).lines)
    ledger.projector.catch_up("default")
    before = tables(), sorted(sql("SELECT team, stream, state FROM evalledger.streams"))
    sql("UPDATE evalledger.view_rows SET team = 'default/draft', run = 'planted'")
    sql("INSERT INTO evalledger.streams VALUES ('default/draft', 'control/role/planted', 1, '', '{}')")
    rebuild_streams(ledger.database, "default")
    ledger.projector.rebuild("default")
    assert (tables(), sorted(sql("SELECT team, stream, state FROM evalledger.streams"))) == before


def test_event_by_event_gives_the_same_rows_as_all_at_once(ledger, tables):
    whole, cut = Stream().sealed(streams.rows(*"PFEUP")), Stream().measured()
    for line in (*whole.upload(ledger).lines, *cut.upload(ledger).lines):
        (receipt,) = ledger.admission.append("default", [line])
        ledger.projector.catch_up("default", receipt.position)
        assert tables()["cursors"] == [("default", receipt.position)]
    ledger.abandon_unattended(HOST.key_id)
    ledger.projector.catch_up("default")
    before = tables()
    ledger.projector.rebuild("default")
    assert tables() == before


def test_a_read_cannot_be_told_that_a_position_past_the_log_was_reached(ledger):
    with pytest.raises(BadInputError, match="not yet 99"):
        ledger.projector.catch_up("default", 99)


def test_concurrent_projectors_apply_each_event_once(ledger, long_stream, tables):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: Projector(ledger.database).catch_up("default"), range(4)))
    view = ledger.find(long_stream.run)
    assert (view.counts.passed, view.counts.failed, len(tables()["rows"])) == (125, 125, 250)
    assert (view.cost.known_usd, view.cost.coverage) == ("2.5", "complete")


def test_a_projector_resumes_after_dying_in_a_batch(ledger, long_stream, tables, monkeypatch):
    apply, lives = rows.apply, iter([1, 0])
    with monkeypatch.context() as patched:
        patched.setattr(rows, "apply", lambda *arguments: (apply(*arguments), 1 / next(lives)))
        with pytest.raises(ZeroDivisionError):
            ledger.projector.catch_up("default")
    assert tables()["cursors"] == [("default", 100)]
    assert (ledger.find(long_stream.run).counts.passed, len(tables()["rows"])) == (125, 250)


def test_readers_see_whole_rows_throughout_a_rebuild(ledger, long_stream, monkeypatch):
    before, apply, seen = ledger.find(long_stream.run), rows.apply, []
    monkeypatch.setattr(rows, "apply", lambda *arguments: (apply(*arguments), seen.append(ledger.find("latest"))))
    ledger.projector.rebuild("default")
    assert seen == [before] * 3


def test_what_is_appended_during_a_rebuild_is_shown_at_once_and_afterwards(ledger, long_stream, monkeypatch):
    apply, later = rows.apply, Stream().sealed().upload(ledger)

    def meanwhile(*arguments):
        monkeypatch.setattr(rows, "apply", apply)
        ledger.append(later.lines)
        assert ledger.find(later.run).sealed
        apply(*arguments)

    monkeypatch.setattr(rows, "apply", meanwhile)
    assert ledger.projector.rebuild("default") == ledger.writer.size()
    assert [len(ledger.api.runs.rows(run, limit=999).items) for run in (long_stream.run, later.run)] == [250, 2]


def test_a_new_version_of_the_read_models_remakes_them(ledger, long_stream, tables, sql, monkeypatch):
    ledger.projector.catch_up("default")
    before = tables()
    sql("TRUNCATE evalledger.view_rows")
    monkeypatch.setattr(projector, "VERSION", projector.VERSION + 1)
    Projector(ledger.database).catch_up("default")
    assert tables() == before


def test_no_admitted_value_stalls_a_projection(ledger):
    odd = {"\\u0000 \\N \u2028 '; --": ("-" + "9" * 399, None)}
    extreme = {"scores": odd, "cost": "9" * 12 + "." + "9" * 24, "latency": 2**53 - 1, "index": 2**53 - 1}
    stream = Stream().sealed([row(case, "F", **extreme) for case in range(4)])
    ledger.append(stream.upload(ledger).lines)
    assert ledger.find(stream.run).cost.known_usd == "3999999999999.999999999999999999999996"
    assert [list(found.row.scores) for found in ledger.api.runs.rows(stream.run).items] == [list(odd)] * 4


@pytest.fixture
def made(ledger):
    """Enough runs that two of their ids start with the same digit."""
    made = [Stream().sealed() for _ in range(17)]
    for stream in made:
        ledger.append(stream.upload(ledger).lines)
    return made


def test_a_run_is_found_as_the_latest_or_by_a_prefix_in_any_case(ledger, made):
    assert ledger.find("latest").run_id == made[-1].run
    assert ledger.find(made[0].run[:12].upper()).run_id == made[0].run


def test_a_prefix_must_be_unique(ledger, made):
    initials = [stream.run[0] for stream in made]
    with pytest.raises(BadInputError, match="several runs"):
        ledger.find(max(initials, key=initials.count))


def test_a_rebuild_mends_a_cursor_that_is_past_the_end_of_the_log(ledger, tables, sql):
    ledger.projector.catch_up("default")
    sql("UPDATE evalledger.view_cursors SET notification_id = 99")
    ledger.projector.rebuild("default")
    assert tables()["cursors"] == [("default", ledger.writer.size())]
