-- The queue is the open runs that have a `requested_at`.
ALTER TABLE evalledger.streams ADD requested_at text, ADD touched_at timestamptz NOT NULL DEFAULT now();
CREATE INDEX streams_queue ON evalledger.streams (team, requested_at)
    WHERE open_for_host IS NOT NULL AND requested_at IS NOT NULL;
CREATE INDEX streams_control ON evalledger.streams (team, stream COLLATE "C") WHERE stream LIKE 'control/%';

-- The state of `control/keys` now has the log and recovery keys, which its first event names.
UPDATE evalledger.streams AS keys
SET state = (
    SELECT keys.state::jsonb || jsonb_build_object('logKey', data -> 'logKey', 'recoveryKey', data -> 'recoveryKey')
    FROM evalledger.events AS event, LATERAL (
        SELECT convert_from(decode(convert_from(event.state, 'UTF8')::jsonb ->> 'payload', 'base64'), 'UTF8')::jsonb
            -> 'data' AS data
    ) AS opening
    WHERE event.originator_id = keys.team || '/control/keys' AND event.originator_version = 1
)::text
WHERE keys.stream = 'control/keys';

-- Which process attends an open run. Losing this table loses nothing: the runs are taken over.
CREATE TABLE evalledger.leases (
    team text NOT NULL,
    run text NOT NULL,
    host text NOT NULL,
    lease text NOT NULL,
    until timestamptz NOT NULL,
    PRIMARY KEY (team, run)
);

-- `hashes` joins those of the subtrees of 1, 2, 4... leaves that end with the event at `position`.
CREATE TABLE evalledger.tree (
    team text NOT NULL,
    position bigint NOT NULL,
    hashes bytea NOT NULL,
    PRIMARY KEY (team, position)
);
CREATE TABLE evalledger.checkpoints (
    team text PRIMARY KEY,
    size bigint NOT NULL,
    note text NOT NULL
);

-- Outside the log, so that a name goes when its principal is removed.
CREATE TABLE evalledger.principal_names (
    team text NOT NULL,
    name text NOT NULL,
    principal text NOT NULL,
    PRIMARY KEY (team, name),
    UNIQUE (team, principal)
);

CREATE INDEX content_to_unlink ON evalledger.content (team) WHERE wrapped_key IS NULL AND file IS NOT NULL;
