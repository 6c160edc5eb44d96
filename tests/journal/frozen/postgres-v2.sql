-- A journal of format 2, from pg_dump. It must stay readable, so never change this file.
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
CREATE SCHEMA retinue;
CREATE FUNCTION retinue.append(entry jsonb) RETURNS text
    LANGUAGE plpgsql
    AS $$
DECLARE
    r runs;
    id_was_taken boolean := false;
    lease_epoch bigint := entry->'epoch';
    own_ticket bigint := entry->'ticket';
BEGIN
    IF entry ? 'start' THEN
        r := jsonb_populate_record(r, entry->'start');
        IF r.session IS NOT NULL THEN  -- turns must become visible in the order of their numbers
            PERFORM pg_advisory_xact_lock(hashtext('retinue'), hashtext('sessions'));
        END IF;
        INSERT INTO runs (run_id, kind, team, input, started_at, session, caller, "user", labels, owner)
        VALUES (
            r.run_id, r.kind, r.team, r.input, r.started_at, r.session, r.caller, r."user", r.labels, r.owner
        )
        ON CONFLICT DO NOTHING;
        id_was_taken := NOT FOUND;
    END IF;
    SELECT * INTO r FROM runs WHERE run_id = entry->>'run_id' FOR UPDATE;
    PERFORM FROM events
    WHERE run = r.number AND seq = (entry->'events'->0->0)::bigint AND ticket = own_ticket;
    IF FOUND THEN  -- an earlier attempt was committed, though its answer never arrived
        RETURN CASE WHEN r.epoch = lease_epoch OR entry->'changes' ? 'owner' THEN r.signals ELSE 'lost' END;
    ELSIF id_was_taken THEN
        RETURN 'exists';
    ELSIF r.owner IS NULL OR r.epoch <> lease_epoch THEN
        RETURN 'lost';
    END IF;
    INSERT INTO events
    SELECT r.number, (e->0)::bigint, e->>1, e->>2, own_ticket FROM jsonb_array_elements(entry->'events') e;
    IF entry ? 'words' THEN
        INSERT INTO words SELECT r.number, key::bigint, value FROM jsonb_each_text(entry->'words')
        ON CONFLICT (run, part) DO UPDATE SET text = excluded.text;
    END IF;
    IF entry->'changes' <> '{}' THEN
        r := jsonb_populate_record(r, entry->'changes');
        UPDATE runs SET
            status = r.status, stopped_at = r.stopped_at, agent = r.agent, output = r.output, error = r.error,
            input_tokens = r.input_tokens, output_tokens = r.output_tokens, cost = r.cost, steps = r.steps,
            unpriced = r.unpriced, seconds = r.seconds, expires_at = r.expires_at,
            owner = r.owner, due = r.due
        WHERE number = r.number;
    END IF;
    IF entry ? 'activity' THEN  -- it has stopped
        DELETE FROM activity WHERE run = r.number;
        INSERT INTO activity
        SELECT r.number, kind, agent, name, calls, failures, input_tokens, output_tokens, cost, unpriced
        FROM jsonb_populate_recordset(NULL::activity, entry->'activity');
        INSERT INTO session_entries (lane, run, seq)
        SELECT lane_of(r.team, r.session, r.caller, r."user"), r.number, (entry->'events'->-1->0)::bigint
        WHERE r.session IS NOT NULL
          AND (r.status IN ('completed', 'waiting')
               OR EXISTS (SELECT FROM session_entries WHERE run = r.number));
    END IF;
    RETURN r.signals;
END $$;
CREATE FUNCTION retinue.is_held(owner bigint, claimed_at timestamp with time zone) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN owner IS NOT NULL AND (
        pg_postmaster_start_time()
            BETWEEN greatest(claimed_at, now() - interval '5 seconds') AND now()
        OR EXISTS (
            SELECT FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = owner
        )
    );
END $$;
CREATE FUNCTION retinue.is_leased(run bigint, lease_epoch bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM runs WHERE (number, epoch) = (run, lease_epoch) AND is_held(owner, claimed_at)
    );
END $$;
CREATE FUNCTION retinue.lane_of(team text, session text, caller text, end_user text) RETURNS text
    LANGUAGE sql IMMUTABLE
    RETURN md5(((((((quote_literal(team) || ' '::text) || quote_literal(session)) || ' '::text) || quote_nullable(caller)) || ' '::text) || quote_nullable(end_user)));
CREATE TABLE retinue.activity (
    run bigint NOT NULL,
    kind text NOT NULL,
    agent text NOT NULL,
    name text NOT NULL,
    calls bigint NOT NULL,
    failures bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cost double precision,
    unpriced bigint NOT NULL
);
CREATE TABLE retinue.events (
    run bigint NOT NULL,
    seq bigint NOT NULL,
    type text NOT NULL,
    data text NOT NULL,
    ticket bigint
);
CREATE TABLE retinue.format (
    version integer
);
CREATE TABLE retinue.records (
    space text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    value text NOT NULL,
    ticket bigint
);
CREATE TABLE retinue.runs (
    number bigint NOT NULL,
    run_id text NOT NULL,
    kind text NOT NULL,
    team text NOT NULL,
    status text DEFAULT 'running'::text NOT NULL,
    input text NOT NULL,
    started_at double precision NOT NULL,
    session text,
    caller text,
    labels text NOT NULL,
    stopped_at double precision,
    agent text DEFAULT ''::text NOT NULL,
    output text DEFAULT ''::text NOT NULL,
    error text,
    input_tokens bigint DEFAULT 0 NOT NULL,
    output_tokens bigint DEFAULT 0 NOT NULL,
    cost double precision,
    steps bigint DEFAULT 0 NOT NULL,
    seconds double precision DEFAULT 0 NOT NULL,
    epoch bigint DEFAULT 0 NOT NULL,
    owner bigint,
    signals text DEFAULT '[]'::text NOT NULL,
    claimed_at timestamp with time zone DEFAULT now() NOT NULL,
    ticket bigint,
    due boolean DEFAULT false NOT NULL,
    "user" text,
    feedback text,
    feedback_note text DEFAULT ''::text NOT NULL,
    expected text,
    unpriced bigint DEFAULT 0 NOT NULL,
    expires_at double precision,
    lane text GENERATED ALWAYS AS (
CASE
    WHEN due THEN retinue.lane_of(team, session, caller, "user")
    ELSE NULL::text
END) STORED
);
ALTER TABLE retinue.runs ALTER COLUMN number ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME retinue.runs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE retinue.session_entries (
    lane text NOT NULL,
    "position" bigint NOT NULL,
    run bigint NOT NULL,
    seq bigint NOT NULL
);
ALTER TABLE retinue.session_entries ALTER COLUMN "position" ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME retinue.session_entries_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE retinue.session_locks (
    lane text NOT NULL,
    run bigint NOT NULL,
    epoch bigint NOT NULL
);
CREATE TABLE retinue.user_limits (
    who text NOT NULL,
    starts double precision[] DEFAULT '{}'::double precision[] NOT NULL,
    day bigint NOT NULL,
    cost double precision DEFAULT 0 NOT NULL
);
CREATE TABLE retinue.words (
    run bigint NOT NULL,
    part bigint NOT NULL,
    text text NOT NULL
);
INSERT INTO retinue.events VALUES (1, 1, 'run_started', '{"seq":1,"at":1,"turn":"","step":"","run_id":"a","team":"t","input":"nul \u0000","kind":"run","context":{},"history":[],"session":null,"caller":null,"user":null,"labels":{},"definition":null,"refusal":null,"folder":null,"code":null,"has_deps":false,"output_schema":null}', 5893624005010348633);
INSERT INTO retinue.events VALUES (1, 2, 'run_stopped', '{"seq":2,"at":2,"turn":"","step":"","status":"waiting","agent":"","output":null,"error":null,"input_tokens":0,"output_tokens":0,"cost":null,"unpriced":0,"steps":0,"seconds":0,"messages":[],"context":{},"context_edits":null,"summary":null,"activity":[],"expires_at":null}', 5893624005010348633);
INSERT INTO retinue.format VALUES (2);
INSERT INTO retinue.records VALUES ('space', 'key', '{"n":1}', 3036072705376117452);
INSERT INTO retinue.runs VALUES (1, 'a', 'run', 't', 'waiting', 'nul ', 1, NULL, NULL, '{}', 2, '', '', NULL, 0, 0, NULL, 0, 0, 0, NULL, '[["pause", "", 9028955823814605346]]', '2026-12-31 06:50:27.894838+00', NULL, false, NULL, NULL, '', NULL, 0, NULL, DEFAULT);
INSERT INTO retinue.words VALUES (1, 0, 'a nul');
INSERT INTO retinue.words VALUES (1, 1, '');
SELECT pg_catalog.setval('retinue.runs_number_seq', 1, true);
SELECT pg_catalog.setval('retinue.session_entries_position_seq', 1, false);
ALTER TABLE ONLY retinue.activity
    ADD CONSTRAINT activity_pkey PRIMARY KEY (run, kind, agent, name);
ALTER TABLE ONLY retinue.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (run, seq);
ALTER TABLE ONLY retinue.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (space, key);
ALTER TABLE ONLY retinue.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY retinue.runs
    ADD CONSTRAINT runs_run_id_key UNIQUE (run_id);
ALTER TABLE ONLY retinue.session_entries
    ADD CONSTRAINT session_entries_pkey PRIMARY KEY (lane, "position");
ALTER TABLE ONLY retinue.session_entries
    ADD CONSTRAINT session_entries_run_seq_key UNIQUE (run, seq);
ALTER TABLE ONLY retinue.session_locks
    ADD CONSTRAINT session_locks_pkey PRIMARY KEY (lane);
ALTER TABLE ONLY retinue.user_limits
    ADD CONSTRAINT user_limits_pkey PRIMARY KEY (who);
ALTER TABLE ONLY retinue.words
    ADD CONSTRAINT words_pkey PRIMARY KEY (run, part);
CREATE INDEX due_runs ON retinue.runs USING btree (team, number) WHERE due;
CREATE INDEX due_turns ON retinue.runs USING btree (lane, number) WHERE (lane IS NOT NULL);
CREATE INDEX expiring_runs ON retinue.runs USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX runs_by_caller ON retinue.runs USING btree (caller, number) WHERE (caller IS NOT NULL);
CREATE INDEX runs_by_session ON retinue.runs USING hash (session);
CREATE INDEX runs_by_user ON retinue.runs USING btree ("user", number) WHERE ("user" IS NOT NULL);
