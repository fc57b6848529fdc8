"""Works out, from a replay of the log, the rows that each of the ledger's tables should have, and sums them.

A row's values are in the order of `checksums.SUMMED_COLUMNS`. Rows that never change are added as their events go by.
The others are added when the replay reaches the position that their table claims to have reached.
"""

import json
import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import groupby

from psycopg.types.json import Jsonb

from evalledger._audit.replay_store import ReplayStore
from evalledger_ingestion.admission import streams
from evalledger_ingestion.store.log import originator
from evalledger_kernel.events.access import PrincipalState
from evalledger_kernel.events.envelope import Event, read_admitted
from evalledger_kernel.events.mentions import actor_of, mentions_of
from evalledger_kernel.events.work import PASSES, PassState, id_of, work_stream
from evalledger_kernel.facts import RunFacts, row_rank
from evalledger_kernel.grading.views import ExecutionFacts, spend_by_kind
from evalledger_kernel.rows import counted_as
from evalledger_kernel.tags import categories_of
from evalledger_projections import event_index, labels, rows, runs, workflows
from evalledger_projections.checksums import RANK_SCALE, SUMMED_COLUMNS, Checksums
from evalledger_schemas.checksums import StoredTables
from evalledger_schemas.events import ArtifactCommitted, AttemptStarted, GateDecided, MeasurementsProjected
from evalledger_schemas.governance import LabelRecorded
from evalledger_schemas.operations.breakdowns import OutcomeCounts
from evalledger_schemas.passes import CostAdjusted, ExecutionBody
from evalledger_schemas.retention import EvidenceLinked, EvidenceRead, LoggedRead
from evalledger_schemas.rows import Row

_WORKING_TABLES = """
    CREATE TABLE measured (run TEXT, row INTEGER, outcome TEXT, rank INTEGER, variant TEXT, categories TEXT);
    CREATE INDEX measured_by_run ON measured (run);
    CREATE TABLE steps (
        work TEXT, row INTEGER, stage INTEGER, position INTEGER, line BLOB, PRIMARY KEY (work, row, stage, position)
    );
    CREATE TABLE scores (pass TEXT, row INTEGER, stage INTEGER, passed INTEGER, PRIMARY KEY (pass, row, stage));
    CREATE TABLE links (run TEXT, row INTEGER, traces TEXT, link TEXT, PRIMARY KEY (run, row));
    CREATE TABLE executed (workflow TEXT, started_at TEXT, run TEXT, name TEXT, requested INTEGER, succeeded TEXT);
"""
_RUN_COLUMNS = SUMMED_COLUMNS["view_runs"].split()


class DerivedRows:
    """Follows a replay, and sums the rows that `stored` should have been taken from.

    `has_every_name` says whether the log has a digest of each present member's name.
    """

    def __init__(self, team: str, database: sqlite3.Connection, store: ReplayStore, stored: StoredTables, salt: str):
        self.checksums = Checksums(salt)
        self.has_every_name = True
        self._add = self.checksums.add
        self._team = team
        self._database = database
        self._store = store
        self._stored = stored
        database.executescript(_WORKING_TABLES)

    @property
    def stops(self) -> list[tuple[int, Callable[[], None]]]:
        """The positions at which the replay must pause, each with what to call there."""
        return [(self._stored.projected, self._add_projected_states), (self._stored.log_size, self._add_streams)]

    def follow(self, position: int, event: Event, subtree_hashes: Sequence[bytes]) -> None:
        """Adds the rows that an event gives to each table that has got as far as its position."""
        header = event.header
        if position <= self._stored.log_size:
            self._add("events", (self._team, position, originator(self._team, header.stream), header.seq, header.type))
        if position <= self._stored.tree_size:
            self._add("tree", (position, b"".join(subtree_hashes).hex()))
        if position <= self._stored.projected:
            self._index(position, event)
            self._project(position, event)

    def _index(self, position: int, event: Event) -> None:
        header, body = event.header, event.body
        self._add("view_events", (position, header.type, event_index.sortable_time(header.time), actor_of(event)))
        objects = {name for _, name in mentions_of(event)}
        if type(body) is EvidenceRead and body.pass_id and (run := self._store.run_of_work(PASSES + body.pass_id)):
            objects.add(run)
        for name in objects:
            self._add("view_mentions", (name, position))

    def _project(self, position: int, event: Event) -> None:
        header, body = event.header, event.body
        run = header.run
        match body:
            case MeasurementsProjected():
                for place, row in enumerate(body.rows):
                    self._add_result_row(position, event, place, row)
            case ArtifactCommitted():
                self._add("view_artifacts", (run, header.seq, body.model_dump_json()))
            case GateDecided():
                self._add("view_decisions", (run, position, header.stream, body.model_dump_json()))
            case LabelRecorded():
                label = labels.view_of(body, header.time, position).model_dump_json()
                self._add("view_labels", (id_of(header.stream), position, body.score.name, body.row, body.by, label))
            case EvidenceRead():
                read = LoggedRead(position=position, time=header.time, read=body)
                self._add("view_reads", (position, read.model_dump_json()))
            case AttemptStarted() if body.attempt > 1:
                self._database.execute("DELETE FROM links WHERE run = ?", [run])
            case EvidenceLinked():
                links = [(run, one.row, json.dumps(one.traces), one.link) for one in body.links]
                self._database.executemany("INSERT OR IGNORE INTO links VALUES (?, ?, ?, ?)", links)
            case ExecutionBody() | CostAdjusted():
                step = (work_stream(header.stream), body.row, body.stage, position, event.line)
                self._database.execute("INSERT INTO steps VALUES (?, ?, ?, ?, ?)", step)

    def _add_result_row(self, position: int, event: Event, place: int, row: Row) -> None:
        run = event.header.run
        rank = row_rank(row)
        categories = categories_of(row.tags)
        result = (rank, row.index, row.outcome, row.cached, row.trial > 1)
        found_by = (position, *rows.case_columns(row))
        self._add("view_rows", (run, event.header.seq, place, *result, *found_by, row.model_dump_json(), categories))
        self._database.execute(
            "INSERT INTO measured VALUES (?, ?, ?, ?, ?, ?)",
            (run, row.index, row.outcome, rank, row.variant, ",".join(categories)),
        )

    def _add_streams(self) -> None:
        for stream, history in self._store.streams():
            self.checksums.add_stream(stream, streams.row_of(history, stream))
            state = history.states.get(stream)
            if isinstance(state, PrincipalState) and not state.removed:
                if state.name_digest:
                    self._add("principal_names", (stream, state.name_digest))
                else:
                    self.has_every_name = False

    def _add_projected_states(self) -> None:
        for opened_at, facts in self._store.runs():
            self._add_run(opened_at, facts)
        for stream, opened_at, state in self._store.work():
            self._add("view_work", (stream, state.run, opened_at, state.model_dump_json()))
            if isinstance(state, PassState):
                self._add_grading_pass(id_of(stream), state)
        for run, row, traces, link in self._database.execute("SELECT * FROM links"):
            self._add("view_links", (run, row, json.loads(traces), link))
        self._add_workflows()

    def _add_run(self, opened_at: int, facts: RunFacts) -> None:
        columns = runs.opening_columns(self._team, facts, opened_at) | runs.changing_columns(facts)
        columns["started_at"] = f"AD {event_index.sortable_time(facts.started_at)}"
        values = (columns[name] for name in _RUN_COLUMNS)
        # PostgreSQL writes the keys of a jsonb by length and then by name, and all key ids have one length.
        self._add(
            "view_runs", [json.dumps(one.obj, sort_keys=True) if isinstance(one, Jsonb) else one for one in values]
        )
        cost = facts.cost
        self._add("view_costs", (facts.run, "", "generation", facts.started_at[:10], cost.known_usd, cost.coverage))
        self._add_totals(facts.run, "", stages=0)
        if facts.opened.origin == "executed":
            name = facts.opened.name.casefold()
            succeeded = facts.run if workflows.shows_scores(facts) else None
            self._database.execute(
                "INSERT INTO executed VALUES (?, ?, ?, ?, ?, ?)",
                (facts.workflow, facts.started_at, facts.run, name, bool(facts.request), succeeded),
            )

    def _add_workflows(self) -> None:
        query = """
            SELECT DISTINCT workflow, first_value(run) OVER version, first_value(started_at) OVER version,
                first_value(name) OVER version, max(requested) OVER version, max(succeeded) OVER version
            FROM executed WINDOW version AS (
                PARTITION BY workflow ORDER BY started_at DESC, run DESC
                ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
            )
        """
        for *latest, was_requested, succeeded_run in self._database.execute(query):
            self._add("view_workflows", (*latest, bool(was_requested), succeeded_run))

    def _add_grading_pass(self, pass_id: str, state: PassState) -> None:
        for kind, spent in spend_by_kind(state).items():
            cost = spent.cost
            self._add("view_costs", (state.run, pass_id, kind, state.started_at[:10], cost.known_usd, cost.coverage))
        query = "SELECT row, stage, line FROM steps WHERE work = ? ORDER BY row, stage, position"
        for (row, stage), steps in groupby(self._database.execute(query, [PASSES + pass_id]), lambda step: step[:2]):
            facts = reduce(ExecutionFacts.after, (read_admitted(step[2]) for step in steps), ExecutionFacts())
            passed = facts.has_passing_score(state.plan.stages[stage])
            failed = facts.ended is not None and facts.ended.value is not None and not passed
            self._add("view_executions", (pass_id, row, stage, passed, failed, facts.model_dump_json()))
            if passed or failed:
                self._database.execute("INSERT INTO scores VALUES (?, ?, ?, ?)", (pass_id, row, stage, passed))
        if state.plan.sample is None:
            self._add_totals(state.run, pass_id, len(state.plan.stages))

    def _graded_results(self, pass_id: str, row: int, stages: int) -> list[bool | None]:
        """Returns whether each stage of a grading pass passed a row, or None where it gave no score."""
        query = "SELECT stage, passed FROM scores WHERE pass = ? AND row = ?"
        scored = {stage: bool(passed) for stage, passed in self._database.execute(query, [pass_id, row])}
        return [scored.get(stage) for stage in range(stages)]

    def _add_totals(self, run: str, pass_id: str, stages: int) -> None:
        """Counts a run's rows afresh, by variant and category. The projection only ever adjusts its counts."""
        counts = defaultdict[tuple[str, str], Counter[str]](Counter)
        first_rows: dict[tuple[str, str], int] = {}
        query = "SELECT row, outcome, rank, variant, categories FROM measured WHERE run = ?"
        for row, outcome, rank, variant, categories in self._database.execute(query, [run]):
            counted = counted_as(outcome, rank, self._graded_results(pass_id, row, stages) if stages else ())
            for group in [("variant", variant), *(("category", key) for key in categories.split(","))]:
                first_rows[group] = min(row, first_rows.get(group, row))
                for name in counted:
                    counts[group][name] += 1
        for (kind, key), first_row in first_rows.items():
            total = counts[kind, key]
            size = total.total() - total["with_failed_score"]
            rank = 0 if kind == "variant" else math.floor(total["passed"] / size * RANK_SCALE)
            values = (total[name] for name in OutcomeCounts.model_fields)
            self._add("view_totals", (run, pass_id, kind, key, first_row, *values, rank))
