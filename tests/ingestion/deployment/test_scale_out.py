"""Two servers whose homes share only their keys, two workers, one external PostgreSQL and one bucket."""

import json
import shutil
import signal
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event

import pytest

from evalledger import LedgerError
from tests.conftest import new_database
from tests.support.cli import eventually, finish, start
from tests.support.grading_driver import plan, settings, validator
from tests.support.paths import write
from tests.support.server import Server, Team, problem

pytestmark = pytest.mark.slow

LONG = "an answer that is too long for the database " * 1_600


def answers(name):
    rows = ({"id": f"c{n}", "input": "q", "output": f"{name}-{n}", "metadata": {"notes": LONG}} for n in range(3))
    return write(f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def test_work_that_goes_in_through_one_server_is_read_graded_exported_and_erased_through_the_other(
    postgres_15, s3, relay, tool, embedded, monkeypatch
):
    config = write("config.yaml", json.dumps(settings(tool, concurrency=1))).resolve()
    with ExitStack() as held:
        url = held.enter_context(new_database(postgres_15))

        def serving(name):
            options = ["--config", config, "--lease-seconds", 3]
            server = Server(Path(name).resolve(), url, *options, EVALLEDGER_CONTENT_URL=s3.url)
            held.callback(lambda: server.process.poll() is None and server.stop())
            return server

        first = held.enter_context(closing(serving("first").first_team()))
        shutil.copytree("first/keys", "second/keys")
        second = held.enter_context(closing(Team(serving("second"), "default", first.admin_token)))
        near_first = first.worker("worker-1", "--imports-only", "--config", config)

        # A third process that is set up otherwise does not start.
        shutil.copytree("first/keys", "third/keys")
        third = start("serve", "--port", 0, "--internal-port", 0, EVALLEDGER_HOME="third", EVALLEDGER_DATABASE_URL=url)
        held.callback(third.kill)

        # The only worker is at the first server, so it reads there what was uploaded to the second.
        early = second.admin.submit_results([answers("early")], expect_cases=3).run_id
        assert first.admin.wait(early).sealed
        assert second.admin.runs.answer(early, 2).answer.output == "early-2"
        assert finish(third).error["code"] == "content_store_mismatch"

        # The first server dies while its worker is in the middle of a pass, which the other's worker then finishes.
        is_called, may_answer = Event(), Event()
        held.callback(may_answer.set)
        tool.on_call = lambda _: is_called.set() or may_answer.wait(240)
        first.admin.evaluators.save([validator()])
        graded = second.admin.passes.request(early, {"plan": plan("sources")}).pass_id
        assert is_called.wait(240)
        near_second = second.worker("worker-2", "--imports-only", "--config", config)
        late = first.admin.submit_results([answers("late")], expect_cases=3).run_id
        first.server.stop(signal.SIGKILL)
        may_answer.set()
        assert second.admin.wait(late).sealed
        eventually(lambda: second.admin.passes.get(graded).status == "completed")
        assert [graded[:12] in worker.log for worker in (near_first, near_second)] == [True, True]
        sent = [call["answer"] for call in tool.calls]
        assert sorted(sent) == ["early-0", "early-1", "early-2"]
        assert second.admin.evidence.of_execution(graded, int(sent[-1][-1]), "sources").measurement.value == 1

        # An outage of the bucket is a 503 that says to try again.
        (native,) = (one.digest for one in second.admin.runs.artifacts(late).items if one.kind == "result")
        relay.cut()
        refused = second.http("GET", f"/api/v1/runs/{late}/artifacts/{native}")
        assert (problem(refused), refused.headers["Retry-After"]) == ((503, "bucket_unavailable"), "1")
        relay.mend()

        monkeypatch.setenv("EVALLEDGER_SERVER", second.server.url)
        monkeypatch.setenv("EVALLEDGER_TOKEN", second.admin_token)
        assert embedded("export", late, "--out", "bundle").exit == 0
        assert embedded("verify", "bundle").data["notChecked"] == []
        named = "SELECT file FROM evalledger.content WHERE owner IN (%s, %s) AND file IS NOT NULL"
        files = {file for (file,) in second.server.sql(named, [f"run/{late}", f"texts/{late}"])}
        before = set(s3.objects(s3.url))
        assert embedded("erase", late, "--yes").exit == 0
        assert (len(files) > 0, before - set(s3.objects(s3.url))) == (True, files)

        first.server.start_again()
        with pytest.raises(LedgerError, match="erased"):
            list(first.admin.runs.artifact(late, native))
        assert first.admin.runs.answer(early, 0).answer.output == "early-0"
        assert embedded("trust", "export", "--out", "trust.json").exit == 0
        for server in (first.server, second.server):
            monkeypatch.setenv("EVALLEDGER_SERVER", server.url)
            audited = embedded("audit", "--trust", "trust.json")
            assert (audited.exit, audited.data["runs"], audited.data["notChecked"]) == (0, 2, [])
            assert ((server.home / "content").exists(), '"event": "fault"' in server.log) == (False, False)
