-- Every write is a procedure that commits before it answers. So a replica that freezes, even
-- between two messages of one call or with a full socket, holds no lock.

CREATE FUNCTION $schema.clock() RETURNS bigint LANGUAGE sql AS $$
  SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
$$;

-- Settings for one transaction, because a pooler keeps none for a connection. A plan that was
-- cached while a table was small must not scan it once it is large.
CREATE FUNCTION $schema.begin_write(lease bigint) RETURNS void LANGUAGE plpgsql AS $$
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

-- Records and blobs are [start, length] in `bytes`, counted from `base`.
CREATE FUNCTION $schema.write_append(root text, tree_owner text, a jsonb, bytes bytea, base integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  before bigint := (a->'first_sequence')::bigint - 1;
  last bigint := before + jsonb_array_length(a->'records');
  place bigint;
BEGIN
  IF a ? 'parent_id' THEN
    INSERT INTO $schema.sessions (id, root_id, parent_id, owner, session_key, last_sequence, state,
      state_time, has_pending_approvals, config_sequence, summary)
    VALUES (a->>'session_id', root, a->>'parent_id', tree_owner, nullif(a->>'session_key', ''),
      last, (a->'state')::integer, (a->'state_time')::bigint, (a->'approvals')::boolean,
      (a->'config_sequence')::bigint, decode(a->>'summary', 'base64'))
    RETURNING position INTO place;
    IF a->'labels' <> '{}' THEN
      INSERT INTO $schema.labels
      SELECT place, key, decode(value, 'base64'), tree_owner FROM jsonb_each_text(a->'labels');
    END IF;
  ELSE
    UPDATE $schema.sessions SET last_sequence = last, state = (a->'state')::integer,
      state_time = (a->'state_time')::bigint, has_pending_approvals = (a->'approvals')::boolean,
      config_sequence = (a->'config_sequence')::bigint, summary = decode(a->>'summary', 'base64')
    WHERE id = a->>'session_id' AND root_id = root AND last_sequence = before
    RETURNING position INTO place;
    IF NOT FOUND THEN RAISE unique_violation; END IF;
  END IF;
  INSERT INTO $schema.records
  SELECT place, before + n, substr(bytes, base + (span->0)::integer, (span->1)::integer)
  FROM jsonb_array_elements(a->'records') WITH ORDINALITY AS r (span, n);
  IF a->'blobs' <> '{}' THEN
    INSERT INTO $schema.blobs
    SELECT place, key, substr(bytes, base + (value->0)::integer, (value->1)::integer)
    FROM jsonb_each(a->'blobs') ON CONFLICT DO NOTHING;
  END IF;
END $$;

CREATE FUNCTION $schema.replace_calls(root text, tree_owner text, open_calls jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM $schema.calls WHERE root_id = root
    AND call_id NOT IN (SELECT c->>'call_id' FROM jsonb_array_elements(open_calls) AS c);
  INSERT INTO $schema.calls AS stored
    (call_id, root_id, session_id, owner, queue, worker_id, taken, beat_time)
  SELECT c->>'call_id', root, c->>'session_id', tree_owner, c->>'queue', c->>'worker_id',
    (c->'taken')::boolean, $schema.clock()
  FROM jsonb_array_elements(open_calls) AS c
  ON CONFLICT (call_id, root_id) DO UPDATE
  SET worker_id = excluded.worker_id, taken = excluded.taken, beat_time = excluded.beat_time
  WHERE (stored.worker_id, stored.taken) <> (excluded.worker_id, excluded.taken);
END $$;

-- The commits come sorted by root id, so that two batches lock their trees in one order.
-- `outcomes` gets an SQLSTATE for each: empty if it was written, 23505 for a conflict.
CREATE PROCEDURE $schema.write_commits(
  lease bigint, replica text, commits jsonb, bytes bytea, INOUT outcomes text[]
) LANGUAGE plpgsql AS $$
DECLARE
  c jsonb;
  base integer := 1;
  new_end bigint;
  tallied jsonb[] := '{}';
BEGIN
  PERFORM $schema.begin_write(lease);
  FOR i IN 0 .. jsonb_array_length(commits) - 1 LOOP
    c := commits->i;
    new_end := CASE WHEN c->>'holder' = replica THEN $schema.clock() + lease END;
    BEGIN
      IF (c->'version')::bigint = 1 THEN
        INSERT INTO $schema.trees
          (root_id, owner, version, generation, holder, crashes, format, wake_time, lease_end, home)
        VALUES (c->>'root_id', c->>'owner', 1, (c->'generation')::bigint, c->>'holder',
          (c->'crashes')::integer, (c->'format')::integer, (c->>'wake_time')::bigint,
          coalesce(new_end, 0), c->>'home');
      ELSE
        UPDATE $schema.trees SET version = version + 1, generation = (c->'generation')::bigint,
          holder = c->>'holder', crashes = (c->'crashes')::integer, format = (c->'format')::integer,
          wake_time = (c->>'wake_time')::bigint, lease_end = coalesce(new_end, lease_end),
          due_time = NULL, home = c->>'home'
        WHERE root_id = c->>'root_id' AND version = (c->'version')::bigint - 1;
        IF NOT FOUND THEN RAISE unique_violation; END IF;
      END IF;
      FOR j IN 0 .. jsonb_array_length(c->'appends') - 1 LOOP
        PERFORM $schema.write_append(c->>'root_id', c->>'owner', c->'appends'->j, bytes, base);
      END LOOP;
      IF c->'receipt' <> 'null' THEN
        INSERT INTO $schema.receipts (owner, request_id, digest, session_id, turn_id, root)
        SELECT owner, c->'receipt'->>'request_id', decode(c->'receipt'->>'digest', 'base64'),
          c->'receipt'->>'session_id', c->'receipt'->>'turn_id', position
        FROM $schema.sessions WHERE id = c->>'root_id';
      END IF;
      IF c->'calls' <> 'null' THEN
        PERFORM $schema.replace_calls(c->>'root_id', c->>'owner', c->'calls');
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
    INSERT INTO $schema.tallies AS stored
    SELECT added.key, t->>0, pg_backend_pid() % 16, sum(added.value::bigint)
    FROM unnest(tallied) AS t, jsonb_each(t->1) AS added GROUP BY 1, 2 ORDER BY 1, 2
    ON CONFLICT (name, owner, shard) DO UPDATE SET total = stored.total + excluded.total;
  END IF;
  COMMIT;
END $$;

CREATE PROCEDURE $schema.release(
  lease bigint, tree text, expected bigint, tallies jsonb, INOUT released boolean)
LANGUAGE plpgsql AS $$
DECLARE
  place bigint;
  whose text;
BEGIN
  PERFORM $schema.begin_write(lease);
  DELETE FROM $schema.trees WHERE root_id = tree AND version = expected RETURNING owner INTO whose;
  released := FOUND;
  IF released THEN
    FOR place IN
      SELECT position FROM $schema.sessions WHERE id = tree
      UNION ALL SELECT position FROM $schema.sessions WHERE root_id = tree AND parent_id <> ''
    LOOP
      UPDATE $schema.receipts
      SET digest = '', session_id = '', turn_id = '', root = 0, release_time = $schema.clock()
      WHERE root = place;
      DELETE FROM $schema.records WHERE session = place;
      DELETE FROM $schema.blobs WHERE session = place;
      DELETE FROM $schema.labels WHERE session = place;
      DELETE FROM $schema.sessions WHERE position = place;
    END LOOP;
    DELETE FROM $schema.calls WHERE root_id = tree;
    DELETE FROM $schema.drafts WHERE root_id = tree;
    INSERT INTO $schema.tallies AS stored
    SELECT key, whose, pg_backend_pid() % 16, value::bigint FROM jsonb_each(tallies) ORDER BY 1
    ON CONFLICT (name, owner, shard) DO UPDATE SET total = stored.total + excluded.total;
  END IF;
  COMMIT;
END $$;

CREATE PROCEDURE $schema.forget_receipts(lease bigint, before bigint, INOUT more boolean)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $schema.begin_write(lease);
  DELETE FROM $schema.receipts WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM $schema.receipts WHERE root = 0 AND release_time < before
    LIMIT 5000 FOR UPDATE SKIP LOCKED));
  more := FOUND;
  COMMIT;
END $$;

CREATE PROCEDURE $schema.beat(lease bigint, id text) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $schema.begin_write(lease), set_config('synchronous_commit', 'off', true);
  UPDATE $schema.calls SET beat_time = $schema.clock() WHERE call_id = id AND taken;
  COMMIT;
END $$;

-- The key share keeps out a claim or release, which delete drafts, but no commit or renewal.
CREATE PROCEDURE $schema.add_drafts(lease bigint, replica text, pieces jsonb)
LANGUAGE plpgsql AS $$
DECLARE
  p jsonb;
BEGIN
  PERFORM $schema.begin_write(lease), set_config('synchronous_commit', 'off', true);
  FOR p IN SELECT jsonb_array_elements(pieces) LOOP
    INSERT INTO $schema.drafts AS stored
    SELECT p->1->>'message_id', (p->1->'channel')::integer, (p->1->'offset')::bigint, root_id,
      decode(p->1->>'data', 'base64')
    FROM $schema.trees WHERE root_id = p->>0 AND holder = replica FOR KEY SHARE
    ON CONFLICT (message_id, channel, start) DO UPDATE SET data = excluded.data
    WHERE length(excluded.data) > length(stored.data);
  END LOOP;
  COMMIT;
END $$;

CREATE PROCEDURE $schema.drop_drafts(lease bigint, message_ids text[]) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $schema.begin_write(lease), set_config('synchronous_commit', 'off', true);
  DELETE FROM $schema.drafts WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM $schema.drafts WHERE message_id = ANY (message_ids) FOR UPDATE SKIP LOCKED));
  COMMIT;
END $$;
