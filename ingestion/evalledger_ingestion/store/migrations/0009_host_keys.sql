-- What is known of a host's key apart from the log. Losing this table loses only labels and times.
CREATE TABLE evalledger.host_keys (
    team text NOT NULL,
    host text NOT NULL,
    name text,
    seen_at text COLLATE "C",
    PRIMARY KEY (team, host)
);
