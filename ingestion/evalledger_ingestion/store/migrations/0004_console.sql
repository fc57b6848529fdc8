-- Sign-in links and signed-in browsers, by the digest of their secret. Losing this table only signs everyone out.
CREATE TABLE evalledger.sign_ins (
    digest text PRIMARY KEY,
    kind text NOT NULL,
    team text NOT NULL,
    token text NOT NULL,
    expires_at text COLLATE "C" NOT NULL
);
CREATE INDEX sign_ins_by_age ON evalledger.sign_ins (expires_at);
