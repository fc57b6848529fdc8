-- The table and type of eventsourcing 9.5's application recorder. `state` is the envelope line, unchanged.
CREATE TYPE evalledger.stored_event_text AS (
    originator_id text, originator_version bigint, topic text, state bytea
);
CREATE TABLE evalledger.events (
    originator_id text NOT NULL,
    originator_version bigint NOT NULL,
    topic text,
    state bytea,
    notification_id bigserial,
    PRIMARY KEY (originator_id, originator_version)
);
CREATE UNIQUE INDEX events_notification_id_idx ON evalledger.events (notification_id);

-- An append locks its team's row, which is what keeps positions gapless.
CREATE TABLE evalledger.logs (
    team text PRIMARY KEY,
    size bigint NOT NULL
);

-- The recorder's ids have gaps and span teams. A position, less one, is the event's Merkle leaf index.
CREATE TABLE evalledger.positions (
    team text NOT NULL,
    position bigint NOT NULL,
    notification_id bigint NOT NULL UNIQUE,
    PRIMARY KEY (team, position)
);

-- Derived from the log: each stream's head and the kernel's state after it.
CREATE TABLE evalledger.streams (
    team text NOT NULL,
    stream text NOT NULL,
    seq bigint NOT NULL,
    hash text NOT NULL,
    state text,
    open_for_host text,
    PRIMARY KEY (team, stream)
);
CREATE INDEX streams_open ON evalledger.streams (team, open_for_host) WHERE open_for_host IS NOT NULL;

-- A small object is in `ciphertext`, a large one in `file`. A row without its key is an erased object,
-- and keeps the same bytes from being stored again.
CREATE TABLE evalledger.content (
    team text NOT NULL,
    owner text NOT NULL,
    digest text NOT NULL,
    size bigint NOT NULL,
    wrapped_key bytea,
    ciphertext bytea,
    file text,
    PRIMARY KEY (team, owner, digest)
);
