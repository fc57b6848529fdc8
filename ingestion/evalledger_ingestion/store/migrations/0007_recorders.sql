-- Events are inserted by eventsourcing's aggregate recorder, which takes no table lock. Teams no longer wait for each
-- other, so `notification_id` does not commit in order. Readers follow `positions`, which does within each team.
DROP FUNCTION evalledger.append;

-- Does the part of an append that comes before its events are inserted, and must share their transaction: it locks the
-- team's log, saves the `changed` streams and makes the log longer by `added`. It returns the log's size before that.
-- It returns null, and writes nothing, if a stream is no longer as `seen` has it, or if content that is named by
-- `owners` and `digests` was never uploaded.
-- `seen` and `changed` are JSON lists of rows of `streams`; a stream that was not there has only its name.
-- `owners` and `digests` are each joined by spaces, which none of their values can hold.
CREATE FUNCTION evalledger.reserve_positions(
    of_team text, added bigint, seen json, changed json, owners text, digests text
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

    WITH moved AS (
        INSERT INTO evalledger.streams
        SELECT of_team, * FROM json_to_recordset(changed)
            AS given (stream text, seq bigint, hash text, state text, open_for_host text, requested_at text)
        ON CONFLICT (team, stream) DO UPDATE
        SET seq = excluded.seq, hash = excluded.hash, state = excluded.state,
            open_for_host = excluded.open_for_host, touched_at = now()
    )
    UPDATE evalledger.logs SET size = before + added WHERE team = of_team;
    RETURN before;
END
$$;

-- The projector's cursors get the columns of eventsourcing's tracking recorder. Renaming them saves a rebuild.
ALTER TABLE IF EXISTS evalledger.view_cursors RENAME team TO application_name;
ALTER TABLE IF EXISTS evalledger.view_cursors RENAME position TO notification_id;
