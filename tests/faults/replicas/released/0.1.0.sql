-- pg_dump of a store that turnkeep 0.1.0 (4fd3797) wrote, taken after its server was killed in the
-- middle of a reply. events.jsonl holds what that server's ListEvents gave. Never edit either.

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA turnkeep;

CREATE PROCEDURE turnkeep.add_drafts(IN lease bigint, IN replica text, IN pieces jsonb)
    LANGUAGE plpgsql
    AS $$
DECLARE
  p jsonb;
BEGIN
  PERFORM "turnkeep".begin_write(lease), set_config('synchronous_commit', 'off', true);
  FOR p IN SELECT jsonb_array_elements(pieces) LOOP
    INSERT INTO "turnkeep".drafts AS stored
    SELECT p->1->>'message_id', (p->1->'channel')::integer, (p->1->'offset')::bigint, root_id,
      decode(p->1->>'data', 'base64')
    FROM "turnkeep".trees WHERE root_id = p->>0 AND holder = replica FOR KEY SHARE
    ON CONFLICT (message_id, channel, start) DO UPDATE SET data = excluded.data
    WHERE length(excluded.data) > length(stored.data);
  END LOOP;
  COMMIT;
END $$;

CREATE PROCEDURE turnkeep.beat(IN lease bigint, IN id text)
    LANGUAGE plpgsql
    AS $$
BEGIN
  PERFORM "turnkeep".begin_write(lease), set_config('synchronous_commit', 'off', true);
  UPDATE "turnkeep".calls SET beat_time = "turnkeep".clock() WHERE call_id = id AND taken;
  COMMIT;
END $$;

CREATE FUNCTION turnkeep.begin_write(lease bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  PERFORM set_config('lock_timeout', (least(lease / 4, 2000000) / 1000)::text, true),
    set_config('enable_seqscan', 'off', true),
    set_config('enable_bitmapscan', 'off', true),
    set_config('plan_cache_mode', 'force_generic_plan', true),
    set_config('jit', 'off', true);
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
END $$;

CREATE PROCEDURE turnkeep.claim(IN lease bigint, IN replica text, IN wanted integer, IN suspects boolean, IN suspect_crashes integer, IN known_format integer, IN last_owner text, IN rules jsonb, INOUT heads jsonb)
    LANGUAGE plpgsql
    AS $$
DECLARE
  moment bigint := "turnkeep".clock();
  own_home text := rules->>'home';
  overdue bigint := moment - (rules->'patience')::bigint;
  passed text[] := '{}';  -- Owners that have no room, or nothing that this replica may take.
  most bigint;
  chosen text;
  head jsonb;
  claimed jsonb[] := '{}';
BEGIN
  PERFORM "turnkeep".begin_write(lease), set_config('synchronous_commit', 'off', true);
  UPDATE "turnkeep".trees SET due_time = wake_time WHERE root_id = ANY (ARRAY(
    SELECT root_id FROM "turnkeep".trees WHERE holder = '' AND due_time IS NULL AND wake_time <= moment
    ORDER BY wake_time LIMIT 5000 FOR NO KEY UPDATE SKIP LOCKED));
  UPDATE "turnkeep".trees SET due_time = lease_end WHERE root_id = ANY (ARRAY(
    SELECT root_id FROM "turnkeep".trees WHERE holder <> '' AND due_time IS NULL AND lease_end <= moment
    FOR NO KEY UPDATE SKIP LOCKED));
  COMMIT;

  PERFORM "turnkeep".begin_write(lease);
  WHILE cardinality(claimed) < wanted LOOP
    IF suspects THEN
      SELECT root_id INTO chosen FROM "turnkeep".trees
      WHERE due_time IS NOT NULL AND crashes > 0 AND format <= known_format
        AND crashes + (holder <> '')::integer >= suspect_crashes
        AND (home IN ('', own_home) OR due_time <= overdue)
      ORDER BY crashes + (holder <> '')::integer, due_time LIMIT 1 FOR UPDATE SKIP LOCKED;
      EXIT WHEN chosen IS NULL;
    ELSE
      last_owner := "turnkeep".next_due_owner(last_owner);
      EXIT WHEN last_owner IS NULL OR last_owner = ANY (passed);
      most := coalesce(rules->'max_running_by_owner'->>last_owner, rules->>'max_running')::bigint;
      -- Only one replica at a time fills an owner's room, since it cannot see another's claims.
      IF most IS NOT NULL THEN
        IF NOT pg_try_advisory_xact_lock(hashtextextended(last_owner, 0)) THEN
          most := 0;
        END IF;
      END IF;
      IF most IS NOT NULL AND most <= (
        SELECT count(*) FROM "turnkeep".trees WHERE holder <> '' AND owner = last_owner
      ) THEN
        SELECT root_id INTO chosen FROM "turnkeep".trees WHERE root_id = ANY (ARRAY(
            SELECT root_id FROM "turnkeep".trees WHERE holder <> '' AND owner = last_owner))
          AND holder <> '' AND due_time + 0 IS NOT NULL AND format <= known_format
          AND crashes + 1 < suspect_crashes AND (home IN ('', own_home) OR due_time <= overdue)
        LIMIT 1 FOR UPDATE SKIP LOCKED;
      ELSE
        SELECT root_id INTO chosen FROM "turnkeep".trees
        WHERE due_time IS NOT NULL AND owner = last_owner AND format <= known_format
          AND crashes + (holder <> '')::integer < suspect_crashes
          AND (home IN ('', own_home) OR due_time <= overdue)
        ORDER BY owner, due_time LIMIT 1 FOR UPDATE SKIP LOCKED;
      END IF;
      passed := CASE WHEN chosen IS NULL THEN array_append(passed, last_owner) ELSE '{}' END;
      CONTINUE WHEN chosen IS NULL;
    END IF;
    UPDATE "turnkeep".trees SET holder = replica, lease_end = "turnkeep".clock() + lease, due_time = NULL,
      version = version + 1, generation = generation + 1, crashes = crashes + (holder <> '')::integer
    WHERE root_id = chosen
    RETURNING jsonb_build_array(root_id, owner, version, generation, holder, crashes, format, home)
    INTO head;
    DELETE FROM "turnkeep".drafts WHERE root_id = chosen;
    claimed := array_append(claimed, head);
  END LOOP;
  heads := to_jsonb(claimed);
  COMMIT;
END $$;

CREATE FUNCTION turnkeep.clock() RETURNS bigint
    LANGUAGE sql
    AS $$
  SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
$$;

CREATE PROCEDURE turnkeep.drop_drafts(IN lease bigint, IN message_ids text[])
    LANGUAGE plpgsql
    AS $$
BEGIN
  PERFORM "turnkeep".begin_write(lease), set_config('synchronous_commit', 'off', true);
  DELETE FROM "turnkeep".drafts WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM "turnkeep".drafts WHERE message_id = ANY (message_ids) FOR UPDATE SKIP LOCKED));
  COMMIT;
END $$;

CREATE PROCEDURE turnkeep.forget_receipts(IN lease bigint, IN before bigint, INOUT more boolean)
    LANGUAGE plpgsql
    AS $$
BEGIN
  PERFORM "turnkeep".begin_write(lease);
  DELETE FROM "turnkeep".receipts WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM "turnkeep".receipts WHERE root = 0 AND release_time < before
    LIMIT 5000 FOR UPDATE SKIP LOCKED));
  more := FOUND;
  COMMIT;
END $$;

CREATE PROCEDURE turnkeep.hand_back(IN lease bigint, IN replica text, IN root_ids text[])
    LANGUAGE plpgsql
    AS $$
BEGIN
  PERFORM "turnkeep".begin_write(lease);
  UPDATE "turnkeep".trees
  SET holder = '', version = version + 1, wake_time = "turnkeep".clock(), due_time = NULL
  WHERE root_id = ANY (ARRAY(
    SELECT root_id FROM "turnkeep".trees WHERE root_id = ANY (root_ids) AND holder = replica
    ORDER BY root_id FOR NO KEY UPDATE));
  COMMIT;
END $$;

CREATE FUNCTION turnkeep.next_due_owner(after text) RETURNS text
    LANGUAGE plpgsql
    AS $$
BEGIN
  RETURN coalesce(
    (SELECT owner FROM "turnkeep".trees WHERE due_time IS NOT NULL AND owner > after
      ORDER BY owner LIMIT 1),
    (SELECT owner FROM "turnkeep".trees WHERE due_time IS NOT NULL ORDER BY owner LIMIT 1));
END $$;

CREATE FUNCTION turnkeep.next_wake_time(suspect_crashes integer, known_format integer) RETURNS bigint
    LANGUAGE plpgsql STABLE
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
BEGIN
  RETURN least(
    (SELECT due_time FROM "turnkeep".trees WHERE due_time IS NOT NULL AND format <= known_format
      AND crashes + (holder <> '')::integer < suspect_crashes ORDER BY owner, due_time LIMIT 1),
    (SELECT wake_time FROM "turnkeep".trees
      WHERE holder = '' AND wake_time IS NOT NULL AND due_time IS NULL
        AND format <= known_format AND crashes < suspect_crashes ORDER BY wake_time LIMIT 1),
    (SELECT min(lease_end) FROM "turnkeep".trees
      WHERE holder <> '' AND format <= known_format AND crashes + 1 < suspect_crashes));
END $$;

CREATE PROCEDURE turnkeep.release(IN lease bigint, IN tree text, IN expected bigint, IN tallies jsonb, INOUT released boolean)
    LANGUAGE plpgsql
    AS $$
DECLARE
  place bigint;
  whose text;
BEGIN
  PERFORM "turnkeep".begin_write(lease);
  DELETE FROM "turnkeep".trees WHERE root_id = tree AND version = expected RETURNING owner INTO whose;
  released := FOUND;
  IF released THEN
    FOR place IN
      SELECT position FROM "turnkeep".sessions WHERE id = tree
      UNION ALL SELECT position FROM "turnkeep".sessions WHERE root_id = tree AND parent_id <> ''
    LOOP
      UPDATE "turnkeep".receipts
      SET digest = '', session_id = '', turn_id = '', root = 0, release_time = "turnkeep".clock()
      WHERE root = place;
      DELETE FROM "turnkeep".records WHERE session = place;
      DELETE FROM "turnkeep".blobs WHERE session = place;
      DELETE FROM "turnkeep".labels WHERE session = place;
      DELETE FROM "turnkeep".sessions WHERE position = place;
    END LOOP;
    DELETE FROM "turnkeep".calls WHERE root_id = tree;
    DELETE FROM "turnkeep".drafts WHERE root_id = tree;
    INSERT INTO "turnkeep".tallies AS stored
    SELECT key, whose, pg_backend_pid() % 16, value::bigint FROM jsonb_each(tallies) ORDER BY 1
    ON CONFLICT (name, owner, shard) DO UPDATE SET total = stored.total + excluded.total;
  END IF;
  COMMIT;
END $$;

CREATE PROCEDURE turnkeep.renew(IN lease bigint, IN replica text, IN root_ids text[], INOUT generations jsonb, INOUT moment bigint)
    LANGUAGE plpgsql
    AS $$
DECLARE
  started bigint := "turnkeep".clock();
  skipped text;
BEGIN
  PERFORM "turnkeep".begin_write(lease);
  UPDATE "turnkeep".trees SET lease_end = started + lease, due_time = NULL WHERE root_id = ANY (ARRAY(
    SELECT root_id FROM "turnkeep".trees WHERE root_id = ANY (root_ids) AND holder = replica
    FOR NO KEY UPDATE SKIP LOCKED));
  FOREACH skipped IN ARRAY ARRAY(
    SELECT root_id FROM "turnkeep".trees
    WHERE root_id = ANY (root_ids) AND holder = replica AND lease_end < started + lease)
  LOOP
    COMMIT;
    PERFORM "turnkeep".begin_write(lease), set_config('lock_timeout', '50', true);
    EXIT WHEN "turnkeep".clock() > started + least(lease / 10, 500000);
    BEGIN
      UPDATE "turnkeep".trees SET lease_end = started + lease, due_time = NULL
      WHERE root_id = skipped AND holder = replica AND lease_end < started + lease;
    EXCEPTION WHEN lock_not_available THEN
      NULL;
    END;
  END LOOP;
  SELECT coalesce(jsonb_object_agg(root_id, generation), '{}') INTO generations
  FROM "turnkeep".trees WHERE root_id = ANY (root_ids) AND holder = replica AND lease_end > started;
  COMMIT;
  moment := "turnkeep".clock();
END $$;

CREATE FUNCTION turnkeep.replace_calls(root text, tree_owner text, open_calls jsonb) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
  DELETE FROM "turnkeep".calls WHERE root_id = root
    AND call_id NOT IN (SELECT c->>'call_id' FROM jsonb_array_elements(open_calls) AS c);
  INSERT INTO "turnkeep".calls AS stored
    (call_id, root_id, session_id, owner, queue, worker_id, taken, beat_time)
  SELECT c->>'call_id', root, c->>'session_id', tree_owner, c->>'queue', c->>'worker_id',
    (c->'taken')::boolean, "turnkeep".clock()
  FROM jsonb_array_elements(open_calls) AS c
  ON CONFLICT (call_id, root_id) DO UPDATE
  SET worker_id = excluded.worker_id, taken = excluded.taken, beat_time = excluded.beat_time
  WHERE (stored.worker_id, stored.taken) <> (excluded.worker_id, excluded.taken);
END $$;

CREATE FUNCTION turnkeep.write_append(root text, tree_owner text, a jsonb, bytes bytea, base integer) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
  before bigint := (a->'first_sequence')::bigint - 1;
  last bigint := before + jsonb_array_length(a->'records');
  place bigint;
BEGIN
  IF a ? 'parent_id' THEN
    INSERT INTO "turnkeep".sessions (id, root_id, parent_id, owner, session_key, last_sequence, state,
      state_time, has_pending_approvals, config_sequence, summary)
    VALUES (a->>'session_id', root, a->>'parent_id', tree_owner, nullif(a->>'session_key', ''),
      last, (a->'state')::integer, (a->'state_time')::bigint, (a->'approvals')::boolean,
      (a->'config_sequence')::bigint, decode(a->>'summary', 'base64'))
    RETURNING position INTO place;
    IF a->'labels' <> '{}' THEN
      INSERT INTO "turnkeep".labels
      SELECT place, key, decode(value, 'base64'), tree_owner FROM jsonb_each_text(a->'labels');
    END IF;
  ELSE
    UPDATE "turnkeep".sessions SET last_sequence = last, state = (a->'state')::integer,
      state_time = (a->'state_time')::bigint, has_pending_approvals = (a->'approvals')::boolean,
      config_sequence = (a->'config_sequence')::bigint, summary = decode(a->>'summary', 'base64')
    WHERE id = a->>'session_id' AND root_id = root AND last_sequence = before
    RETURNING position INTO place;
    IF NOT FOUND THEN RAISE unique_violation; END IF;
  END IF;
  INSERT INTO "turnkeep".records
  SELECT place, before + n, substr(bytes, base + (span->0)::integer, (span->1)::integer)
  FROM jsonb_array_elements(a->'records') WITH ORDINALITY AS r (span, n);
  IF a->'blobs' <> '{}' THEN
    INSERT INTO "turnkeep".blobs
    SELECT place, key, substr(bytes, base + (value->0)::integer, (value->1)::integer)
    FROM jsonb_each(a->'blobs') ON CONFLICT DO NOTHING;
  END IF;
END $$;

CREATE PROCEDURE turnkeep.write_commits(IN lease bigint, IN replica text, IN commits jsonb, IN bytes bytea, INOUT outcomes text[])
    LANGUAGE plpgsql
    AS $$
DECLARE
  c jsonb;
  base integer := 1;
  new_end bigint;
  tallied jsonb[] := '{}';
BEGIN
  PERFORM "turnkeep".begin_write(lease);
  FOR i IN 0 .. jsonb_array_length(commits) - 1 LOOP
    c := commits->i;
    new_end := CASE WHEN c->>'holder' = replica THEN "turnkeep".clock() + lease END;
    BEGIN
      IF (c->'version')::bigint = 1 THEN
        INSERT INTO "turnkeep".trees
          (root_id, owner, version, generation, holder, crashes, format, wake_time, lease_end, home)
        VALUES (c->>'root_id', c->>'owner', 1, (c->'generation')::bigint, c->>'holder',
          (c->'crashes')::integer, (c->'format')::integer, (c->>'wake_time')::bigint,
          coalesce(new_end, 0), c->>'home');
      ELSE
        UPDATE "turnkeep".trees SET version = version + 1, generation = (c->'generation')::bigint,
          holder = c->>'holder', crashes = (c->'crashes')::integer, format = (c->'format')::integer,
          wake_time = (c->>'wake_time')::bigint, lease_end = coalesce(new_end, lease_end),
          due_time = NULL, home = c->>'home'
        WHERE root_id = c->>'root_id' AND version = (c->'version')::bigint - 1;
        IF NOT FOUND THEN RAISE unique_violation; END IF;
      END IF;
      FOR j IN 0 .. jsonb_array_length(c->'appends') - 1 LOOP
        PERFORM "turnkeep".write_append(c->>'root_id', c->>'owner', c->'appends'->j, bytes, base);
      END LOOP;
      IF c->'receipt' <> 'null' THEN
        INSERT INTO "turnkeep".receipts (owner, request_id, digest, session_id, turn_id, root)
        SELECT owner, c->'receipt'->>'request_id', decode(c->'receipt'->>'digest', 'base64'),
          c->'receipt'->>'session_id', c->'receipt'->>'turn_id', position
        FROM "turnkeep".sessions WHERE id = c->>'root_id';
      END IF;
      IF c->'calls' <> 'null' THEN
        PERFORM "turnkeep".replace_calls(c->>'root_id', c->>'owner', c->'calls');
      END IF;
      IF c->'tallies' <> '{}' THEN
        tallied := array_append(tallied, jsonb_build_array(c->'owner', c->'tallies'));
      END IF;
      outcomes := array_append(outcomes, '');
    EXCEPTION WHEN OTHERS THEN
      outcomes := array_append(outcomes, SQLSTATE);
    END;
    base := base + (c->'size')::integer;
  END LOOP;
  -- Last, and in one order, so that two batches cannot deadlock.
  IF tallied <> '{}' THEN
    INSERT INTO "turnkeep".tallies AS stored
    SELECT added.key, t->>0, pg_backend_pid() % 16, sum(added.value::bigint)
    FROM unnest(tallied) AS t, jsonb_each(t->1) AS added GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (name, owner, shard) DO UPDATE SET total = stored.total + excluded.total;
  END IF;
  COMMIT;
END $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE turnkeep.blobs (
    session bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    data bytea NOT NULL
);
ALTER TABLE ONLY turnkeep.blobs ALTER COLUMN data SET STORAGE EXTERNAL;

CREATE TABLE turnkeep.calls (
    place bigint NOT NULL,
    call_id text NOT NULL COLLATE pg_catalog."C",
    root_id text NOT NULL COLLATE pg_catalog."C",
    session_id text NOT NULL,
    owner text NOT NULL COLLATE pg_catalog."C",
    queue text NOT NULL COLLATE pg_catalog."C",
    worker_id text NOT NULL COLLATE pg_catalog."C",
    taken boolean NOT NULL,
    beat_time bigint NOT NULL
);

ALTER TABLE turnkeep.calls ALTER COLUMN place ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME turnkeep.calls_place_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE UNLOGGED TABLE turnkeep.drafts (
    message_id text NOT NULL COLLATE pg_catalog."C",
    channel integer NOT NULL,
    start bigint NOT NULL,
    root_id text NOT NULL COLLATE pg_catalog."C",
    data bytea NOT NULL
);

CREATE TABLE turnkeep.labels (
    session bigint NOT NULL,
    key text NOT NULL COLLATE pg_catalog."C",
    value bytea NOT NULL,
    owner text NOT NULL COLLATE pg_catalog."C"
);

CREATE TABLE turnkeep.receipts (
    owner text NOT NULL COLLATE pg_catalog."C",
    request_id text NOT NULL COLLATE pg_catalog."C",
    digest bytea NOT NULL,
    session_id text NOT NULL,
    turn_id text NOT NULL,
    root bigint NOT NULL,
    release_time bigint
);

CREATE TABLE turnkeep.records (
    session bigint NOT NULL,
    sequence bigint NOT NULL,
    data bytea NOT NULL
);

CREATE TABLE turnkeep.sessions (
    "position" bigint NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    root_id text NOT NULL COLLATE pg_catalog."C",
    parent_id text NOT NULL COLLATE pg_catalog."C",
    owner text NOT NULL COLLATE pg_catalog."C",
    session_key text COLLATE pg_catalog."C",
    last_sequence bigint NOT NULL,
    state integer NOT NULL,
    state_time bigint NOT NULL,
    has_pending_approvals boolean NOT NULL,
    config_sequence bigint NOT NULL,
    summary bytea NOT NULL
);

ALTER TABLE turnkeep.sessions ALTER COLUMN "position" ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME turnkeep.sessions_position_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE turnkeep.tallies (
    name text NOT NULL COLLATE pg_catalog."C",
    owner text NOT NULL COLLATE pg_catalog."C",
    shard integer DEFAULT 0 NOT NULL,
    total bigint NOT NULL
)
WITH (fillfactor='50');

CREATE TABLE turnkeep.trees (
    root_id text NOT NULL COLLATE pg_catalog."C",
    owner text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    generation bigint NOT NULL,
    holder text NOT NULL COLLATE pg_catalog."C",
    crashes integer NOT NULL,
    format integer NOT NULL,
    home text DEFAULT ''::text NOT NULL,
    wake_time bigint,
    lease_end bigint DEFAULT 0 NOT NULL,
    due_time bigint
)
WITH (fillfactor='80', autovacuum_vacuum_scale_factor='0.01', autovacuum_vacuum_threshold='1000');

CREATE TABLE turnkeep.turnkeep_schema (
    version integer
);

COPY turnkeep.blobs (session, id, data) FROM stdin;
1	blob_9cfa22cea234eafb1985c45429145e1d	\\x617474616368c3a964
\.

COPY turnkeep.calls (place, call_id, root_id, session_id, owner, queue, worker_id, taken, beat_time) FROM stdin;
1	call_fbe00195c67118b8_4_0	ses_1a2c0720e3271108d45c78f5b9c5c	ses_1a2c0720e3271108d45c78f5b9c5c	default	q		t	1798525030957599
\.

COPY turnkeep.drafts (message_id, channel, start, root_id, data) FROM stdin;
\.

COPY turnkeep.labels (session, key, value, owner) FROM stdin;
1	team	\\x626c7565	default
\.

COPY turnkeep.receipts (owner, request_id, digest, session_id, turn_id, root, release_time) FROM stdin;
default	first	\\xb2c69b951da512ce4a30f8951bdc42ad01	ses_1a2c07209fcc9ad8dbd9729789d87	turn_1a2c07209f03ca0a4c4393d176a2d	1	\N
default	released	\\x			0	1798525028904181
\.

COPY turnkeep.records (session, sequence, data) FROM stdin;
1	1	\\x0a25220c08e4a0cdd90610b8dba79a032a150a13120f6f70656e61693a7363726970746564286412210a0764656661756c74120866696e69736865641a0c0a047465616d1204626c7565
1	2	\\x0a7812227475726e5f3161326330373230396630336361306134633433393364313736613264220c08e4a0cdd90610b8dba79a033a440a0668c3a96c6c6f123a0a0a746578742f706c61696e1205612e7478742225626c6f625f3963666132326365613233346561666231393835633435343239313435653164
1	3	\\x0a3612227475726e5f3161326330373230396630336361306134633433393364313736613264220c08e4a0cdd90610b8dba79a0342020801
1	4	\\x0a3612227475726e5f3161326330373230396630336361306134633433393364313736613264220c08e4a0cdd90610b8dba79a034a020801
1	5	\\x0ab90112227475726e5f3161326330373230396630336361306134633433393364313736613264220c08e4a0cdd90610a095a0a5036a84010a166d73675f613061346334333933643137366132645f34120f6f70656e61693a73637269707465641a516563686f3a203c6174746163686d656e74206e616d653d22612e7478742220747970653d22746578742f706c61696e223e0a617474616368c3a9640a3c2f6174746163686d656e743e0a0a68c3a96c6c6f3204080a100538013801
1	6	\\x0a3612227475726e5f3161326330373230396630336361306134633433393364313736613264220c08e4a0cdd90610a095a0a50352020801
1	7	\\x0ae40112227475726e5f3161326330373230396630336361306134633433393364313736613264220c08e4a0cdd90610a095a0a503aa01ae010aab010a217365735f316132633037323039666363396164386462643937323937383964383712227475726e5f3161326330373230396630336361306134633433393364313736613264180820012a516563686f3a203c6174746163686d656e74206e616d653d22612e7478742220747970653d22746578742f706c61696e223e0a617474616368c3a9640a3c2f6174746163686d656e743e0a0a68c3a96c6c6f380168017204080a1005980107
3	1	\\x0a30220c08e4a0cdd90610e09bd6b5032a200a1e120f6f70656e61693a736372697074656428644a090a036164642202081e12230a0764656661756c74120b636c69656e7420746f6f6c220b4a090a036164642202081e
3	2	\\x0a3912227475726e5f3161326330373230613335346134613331333061633634363937643566220c08e4a0cdd90610e09bd6b5033a050a03616464
3	3	\\x0a3612227475726e5f3161326330373230613335346134613331333061633634363937643566220c08e4a0cdd90610e09bd6b50342020801
3	4	\\x0a3612227475726e5f3161326330373230613335346134613331333061633634363937643566220c08e4a0cdd90610e09bd6b5034a020801
3	5	\\x0a8b0112227475726e5f3161326330373230613335346134613331333061633634363937643566220c08e4a0cdd90610f8e4a6bc036a570a166d73675f346133313330616336343639376435665f34120f6f70656e61693a73637269707465642a240a1963616c6c5f346133313330616336343639376435665f345f3012036164641a027b7d3204080a10053802220c120a73637269707465645f313801
3	6	\\x0a6912227475726e5f3161326330373230613335346134613331333061633634363937643566220c08e4a0cdd90610f8e4a6bc038201340a320a1963616c6c5f346133313330616336343639376435665f345f3012036164641a027b7d220c0882a1cdd90610f8e4a6bc03
3	7	\\x0a3712227475726e5f3161326330373230613335346134613331333061633634363937643566220c08e4a0cdd90610f8e4a6bc03a201020805
4	1	\\x0a33220c08e5a0cdd90610e086bfbf032a230a21120f6f70656e61693a736372697074656428644a0c0a036a6f622202081e2a017112260a0764656661756c74120b776f726b657220746f6f6c220e4a0c0a036a6f622202081e2a0171
4	2	\\x0a3a12227475726e5f3161326330373230653331363966626530303139356336373131386238220c08e5a0cdd90610e086bfbf033a060a04776f726b
4	3	\\x0a3612227475726e5f3161326330373230653331363966626530303139356336373131386238220c08e5a0cdd90610e086bfbf0342020801
4	4	\\x0a3612227475726e5f3161326330373230653331363966626530303139356336373131386238220c08e5a0cdd90610e086bfbf034a020801
4	5	\\x0a8b0112227475726e5f3161326330373230653331363966626530303139356336373131386238220c08e5a0cdd90610f0c8b7c3036a570a166d73675f666265303031393563363731313862385f34120f6f70656e61693a73637269707465642a240a1963616c6c5f666265303031393563363731313862385f345f3012036a6f621a027b7d3204080a10053802220c120a73637269707465645f323801
4	6	\\x0a6c12227475726e5f3161326330373230653331363966626530303139356336373131386238220c08e5a0cdd90610f0c8b7c303c201370a320a1963616c6c5f666265303031393563363731313862385f345f3012036a6f621a027b7d220c08f5bccdd90610f0c8b7c303120171
4	7	\\x0a3712227475726e5f3161326330373230653331363966626530303139356336373131386238220c08e5a0cdd90610f0c8b7c303a201020804
4	8	\\x0a6912227475726e5f3161326330373230653331363966626530303139356336373131386238220c08e6a0cdd90610a8c388c8038a01340a320a1963616c6c5f666265303031393563363731313862385f345f3012036a6f621a027b7d220c0884a1cdd90610a8c388c8034a220a206639326639653538666266326163386230343639623037316430323363626133
5	1	\\x0a25220c08e6a0cdd90610f0acd5ca032a150a13120f6f70656e61693a7363726970746564286412120a0764656661756c74120772756e6e696e67
5	2	\\x0a3d12227475726e5f3161326330373231323331303436646332343739636334313165616335220c08e6a0cdd90610f0acd5ca033a090a07637574206f6666
5	3	\\x0a3612227475726e5f3161326330373231323331303436646332343739636334313165616335220c08e6a0cdd90610f0acd5ca0342020801
5	4	\\x0a3612227475726e5f3161326330373231323331303436646332343739636334313165616335220c08e6a0cdd90610f0acd5ca034a020801
\.

COPY turnkeep.sessions ("position", id, root_id, parent_id, owner, session_key, last_sequence, state, state_time, has_pending_approvals, config_sequence, summary) FROM stdin;
1	ses_1a2c07209fcc9ad8dbd9729789d87	ses_1a2c07209fcc9ad8dbd9729789d87		default	finished	7	8	1798525028883428	f	1	\\x0a217365735f3161326330373230396663633961643864626439373239373839643837120866696e69736865641a0764656661756c7420082a0c08e4a0cdd90610a095a0a5033a227475726e5f316132633037323039663033636130613463343339336431373661326440076a04080a100582010c0a047465616d1204626c7565aa010c08e4a0cdd90610b8dba79a03b2010c08e4a0cdd90610a095a0a503
3	ses_1a2c0720a35a7a4fb6d763b9dee7f	ses_1a2c0720a35a7a4fb6d763b9dee7f		default	client tool	7	5	1798525028931771	f	1	\\x0a217365735f3161326330373230613335613761346662366437363362396465653766120b636c69656e7420746f6f6c1a0764656661756c7420052a0c08e4a0cdd90610f8e4a6bc033a227475726e5f316132633037323061333534613461333133306163363436393764356640074a320a1963616c6c5f346133313330616336343639376435665f345f3012036164641a027b7d220c0882a1cdd90610f8e4a6bc036a04080a1005aa010c08e4a0cdd90610e09bd6b503b2010c08e4a0cdd90610f8e4a6bc03
4	ses_1a2c0720e3271108d45c78f5b9c5c	ses_1a2c0720e3271108d45c78f5b9c5c		default	worker tool	8	4	1798525029946726	f	1	\\x0a217365735f3161326330373230653332373131303864343563373866356239633563120b776f726b657220746f6f6c1a0764656661756c7420042a0c08e5a0cdd90610f0c8b7c3033a227475726e5f316132633037323065333136396662653030313935633637313138623840086a04080a1005aa010c08e5a0cdd90610e086bfbf03b2010c08e6a0cdd90610a8c388c803
5	ses_1a2c07212311c2a09158b84cdc27d	ses_1a2c07212311c2a09158b84cdc27d		default	running	4	3	1798525030961894	f	1	\\x0a217365735f3161326330373231323331316332613039313538623834636463323764120772756e6e696e671a0764656661756c7420032a0c08e6a0cdd90610f0acd5ca033a227475726e5f316132633037323132333130343664633234373963633431316561633540046a00aa010c08e6a0cdd90610f0acd5ca03b2010c08e6a0cdd90610f0acd5ca03
\.

COPY turnkeep.tallies (name, owner, shard, total) FROM stdin;
waiting	default	2	1
\.

COPY turnkeep.trees (root_id, owner, version, generation, holder, crashes, format, home, wake_time, lease_end, due_time) FROM stdin;
ses_1a2c07209fcc9ad8dbd9729789d87	default	2	1		0	1		\N	1798525029871413	\N
ses_1a2c0720a35a7a4fb6d763b9dee7f	default	2	1		0	1		1798525058931771	1798525029921365	\N
ses_1a2c0720e3271108d45c78f5b9c5c	default	3	1		0	1		1798525060956441	1798525030939239	\N
ses_1a2c07212311c2a09158b84cdc27d	default	1	1	30d90227e05beb23	0	1		\N	1798525031962574	\N
\.

COPY turnkeep.turnkeep_schema (version) FROM stdin;
3
\.

SELECT pg_catalog.setval('turnkeep.calls_place_seq', 2, true);

SELECT pg_catalog.setval('turnkeep.sessions_position_seq', 5, true);

ALTER TABLE ONLY turnkeep.blobs
    ADD CONSTRAINT blobs_pkey PRIMARY KEY (session, id);

ALTER TABLE ONLY turnkeep.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (call_id, root_id);

ALTER TABLE ONLY turnkeep.drafts
    ADD CONSTRAINT drafts_pkey PRIMARY KEY (message_id, channel, start);

ALTER TABLE ONLY turnkeep.labels
    ADD CONSTRAINT labels_pkey PRIMARY KEY (session, key);

ALTER TABLE ONLY turnkeep.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (owner, request_id);

ALTER TABLE ONLY turnkeep.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (session, sequence);

ALTER TABLE ONLY turnkeep.sessions
    ADD CONSTRAINT sessions_id_key UNIQUE (id);

ALTER TABLE ONLY turnkeep.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY ("position");

ALTER TABLE ONLY turnkeep.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (name, owner, shard);

ALTER TABLE ONLY turnkeep.trees
    ADD CONSTRAINT trees_pkey PRIMARY KEY (root_id);

CREATE INDEX calls_by_queue ON turnkeep.calls USING btree (owner, queue, taken, worker_id, place);

CREATE INDEX calls_by_root ON turnkeep.calls USING btree (root_id);

CREATE INDEX drafts_by_root ON turnkeep.drafts USING btree (root_id);

CREATE INDEX labels_by_value ON turnkeep.labels USING btree (owner, key, value, session);

CREATE INDEX receipts_by_root ON turnkeep.receipts USING btree (root, release_time);

CREATE INDEX sessions_below_root ON turnkeep.sessions USING btree (root_id) WHERE (parent_id <> ''::text);

CREATE UNIQUE INDEX sessions_by_key ON turnkeep.sessions USING btree (owner, session_key) WHERE (session_key IS NOT NULL);

CREATE INDEX sessions_by_parent ON turnkeep.sessions USING btree (owner, parent_id, "position");

CREATE INDEX sessions_by_state ON turnkeep.sessions USING btree (owner, parent_id, state, "position");

CREATE INDEX sessions_by_time ON turnkeep.sessions USING btree (owner, parent_id, state_time);

CREATE INDEX sessions_to_approve ON turnkeep.sessions USING btree (owner, parent_id, "position") WHERE has_pending_approvals;

CREATE INDEX trees_crashed ON turnkeep.trees USING btree (crashes) WHERE ((due_time IS NOT NULL) AND (crashes > 0));

CREATE INDEX trees_due ON turnkeep.trees USING btree (owner, due_time) WHERE (due_time IS NOT NULL);

CREATE INDEX trees_held ON turnkeep.trees USING btree (owner) WHERE (holder <> ''::text);

CREATE INDEX trees_waiting ON turnkeep.trees USING btree (wake_time) WHERE ((holder = ''::text) AND (wake_time IS NOT NULL) AND (due_time IS NULL));
