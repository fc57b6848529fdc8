-- The idempotency keys that labels were sent with, each by a keyed digest, with the size that the log had at the time.
CREATE TABLE evalledger.label_requests (
    team text NOT NULL,
    id text NOT NULL,
    fingerprint text NOT NULL,
    log_size bigint NOT NULL,
    PRIMARY KEY (team, id)
);
