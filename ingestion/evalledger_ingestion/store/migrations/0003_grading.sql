-- Of protected content: the traces, spans and answers that it goes with, and when its oldest span arrived.
ALTER TABLE evalledger.content ADD lineage text[], ADD sourced_at text COLLATE "C", ADD expired boolean;
CREATE INDEX content_lineage ON evalledger.content USING gin (lineage) WITH (fastupdate = off)
    WHERE lineage IS NOT NULL AND wrapped_key IS NOT NULL;
CREATE INDEX content_age ON evalledger.content (team, sourced_at)
    WHERE sourced_at IS NOT NULL AND wrapped_key IS NOT NULL;

-- The observation store. A span is the content `digest` of `owner`.
CREATE TABLE evalledger.spans (
    team text NOT NULL,
    trace text COLLATE "C" NOT NULL,
    span text COLLATE "C" NOT NULL,
    origin text NOT NULL,
    owner text NOT NULL,
    digest text NOT NULL,
    received_at text COLLATE "C" NOT NULL,
    PRIMARY KEY (team, trace, span, origin)
);
CREATE INDEX spans_by_age ON evalledger.spans (team, received_at, trace, span, origin);

-- The traces of erased runs. What other producers report under them is destroyed as it arrives.
CREATE TABLE evalledger.erased_traces (
    team text NOT NULL,
    trace text COLLATE "C" NOT NULL,
    PRIMARY KEY (team, trace)
);

-- What hosts last found at each connector. Losing this table loses nothing: they report again.
CREATE TABLE evalledger.reports (
    team text NOT NULL,
    name text NOT NULL,
    report text NOT NULL,
    PRIMARY KEY (team, name)
);

-- Telemetry scores, by the trace or the conversation that they are of. Each is the content `digest`.
CREATE TABLE evalledger.scores (
    team text NOT NULL,
    target text NOT NULL,
    id text COLLATE "C" NOT NULL,
    digest text NOT NULL,
    PRIMARY KEY (team, target, id)
);
