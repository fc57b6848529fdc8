-- An append in one round trip. It gives the log's size before it. It gives null, and writes nothing, if a stream is no
-- longer as `seen` has it, or if content that is named by `owners` and `digests` was never uploaded.
-- `seen` and `changed` are JSON lists of rows of `streams`; a stream that was not there has only its name.
-- The rest are columns, each joined by spaces, which none of their values can hold.
CREATE FUNCTION evalledger.append(
    of_team text, seen json, changed json, owners text, digests text,
    originators text, versions text, topics text, lines text
) RETURNS bigint LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    before bigint;
BEGIN
    IF EXISTS (
        SELECT FROM unnest(string_to_array(owners, ' '), string_to_array(digests, ' ')) AS named (owner, digest)
        WHERE (
            SELECT true FROM evalledger.content WHERE team = of_team AND owner = named.owner AND digest = named.digest
        ) IS NULL
    ) THEN
        RETURN NULL;
    END IF;

    SELECT size INTO before FROM evalledger.logs WHERE team = of_team FOR UPDATE;
    IF NOT FOUND THEN
        INSERT INTO evalledger.logs AS log VALUES (of_team, 0)
        ON CONFLICT (team) DO UPDATE SET size = log.size RETURNING size INTO before;
    END IF;

    IF EXISTS (
        SELECT FROM json_to_recordset(seen) AS was (stream text, seq bigint, hash text, state text) LEFT JOIN LATERAL (
            SELECT * FROM evalledger.streams WHERE team = of_team AND stream = was.stream LIMIT 1
        ) AS present ON true
        WHERE (was.seq, was.hash, was.state) IS DISTINCT FROM (present.seq, present.hash, present.state)
    ) THEN
        RETURN NULL;
    END IF;

    -- The recorder's own lock. Ids then commit in their order, so a reader that tails the table loses none.
    LOCK TABLE evalledger.events IN EXCLUSIVE MODE;
    WITH moved AS (
        INSERT INTO evalledger.streams
        SELECT of_team, * FROM json_to_recordset(changed)
            AS given (stream text, seq bigint, hash text, state text, open_for_host text, requested_at text)
        ON CONFLICT (team, stream) DO UPDATE
        SET seq = excluded.seq, hash = excluded.hash, state = excluded.state,
            open_for_host = excluded.open_for_host, touched_at = now()
    ), stored AS (
        INSERT INTO evalledger.events (originator_id, originator_version, topic, state)
        SELECT originator, version::bigint, topic, convert_to(line, 'UTF8') FROM unnest(
            string_to_array(originators, ' '), string_to_array(versions, ' '), string_to_array(topics, ' '),
            string_to_array(lines, ' ')
        ) AS given (originator, version, topic, line)
        RETURNING notification_id
    ), placed AS (
        INSERT INTO evalledger.positions
        SELECT of_team, before + row_number() OVER (ORDER BY notification_id), notification_id FROM stored
    )
    UPDATE evalledger.logs SET size = before + (SELECT count(*) FROM stored) WHERE team = of_team;
    RETURN before;
END
$$;
