-- Storing what happened to a tree.

-- Records and blobs are [start, length] in `bytes`, counted from `base`.
CREATE FUNCTION $routine.write_append(root text, tree_owner text, a jsonb, bytes bytea, base integer)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  before bigint := (a->'first_sequence')::bigint - 1;
  last bigint := before + jsonb_array_length(a->'records');
  place bigint;
BEGIN
  IF a->>'user_id' <> '' AND a->>'session_id' = root THEN
    PERFORM $routine.refuse_if_being_erased(tree_owner, a->>'user_id');
  END IF;
  IF a ? 'parent_id' AND before = 0 THEN
    INSERT INTO $schema.sessions (id, root_id, parent_id, owner, session_key, last_sequence, state,
      state_time, has_pending_approvals, config_sequence, summary, indexed_sequence, user_id)
    VALUES (a->>'session_id', root, a->>'parent_id', tree_owner, nullif(a->>'session_key', ''),
      last, (a->'state')::integer, (a->'state_time')::bigint, (a->'approvals')::boolean,
      (a->'config_sequence')::bigint, decode(a->>'summary', 'base64'), last, a->>'user_id')
    RETURNING position INTO place;
  ELSE
    UPDATE $schema.sessions SET last_sequence = last, state = (a->'state')::integer,
      state_time = (a->'state_time')::bigint, has_pending_approvals = (a->'approvals')::boolean,
      config_sequence = (a->'config_sequence')::bigint, summary = decode(a->>'summary', 'base64'),
      indexed_sequence = CASE WHEN indexed_sequence = before THEN last ELSE indexed_sequence END
    WHERE id = a->>'session_id' AND root_id = root AND last_sequence = before
    RETURNING position INTO place;
    IF NOT FOUND THEN RAISE unique_violation; END IF;
    IF a ? 'parent_id' THEN
      UPDATE $schema.sessions
      SET parent_id = a->>'parent_id', session_key = nullif(a->>'session_key', ''),
        user_id = a->>'user_id'
      WHERE position = place;
      DELETE FROM $schema.labels WHERE session = place;
      UPDATE $schema.usage SET user_id = a->>'user_id'
      WHERE session = place AND user_id = '' AND a->>'user_id' <> '';
    END IF;
  END IF;
  IF a->'labels' <> '{}' THEN
    INSERT INTO $schema.labels
    SELECT place, key, decode(value, 'base64'), tree_owner FROM jsonb_each_text(a->'labels');
  END IF;
  INSERT INTO $schema.records
  SELECT place, before + n, substr(bytes, base + (span->0)::integer, (span->1)::integer)
  FROM jsonb_array_elements(a->'records') WITH ORDINALITY AS r (span, n);
  IF a ? 'turns' THEN
    PERFORM $routine.write_turns(place, tree_owner, a->'turns');
  END IF;
  IF a ? 'usage' THEN
    PERFORM $routine.write_usage(place, tree_owner, a->'usage');
  END IF;
  IF a->'blobs' <> '{}' THEN
    INSERT INTO $schema.blobs
    SELECT place, key, substr(bytes, base + (value->0)::integer, (value->1)::integer)
    FROM jsonb_each(a->'blobs') ON CONFLICT DO NOTHING;
  END IF;
END $$;

CREATE FUNCTION $routine.replace_calls(root text, tree_owner text, open_calls jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM $schema.calls WHERE root_id = root
    AND call_id NOT IN (SELECT c->>'call_id' FROM jsonb_array_elements(open_calls) AS c);
  INSERT INTO $schema.calls AS stored
    (call_id, root_id, session_id, owner, queue, worker_id, taken, beat_time)
  SELECT c->>'call_id', root, c->>'session_id', tree_owner, c->>'queue', c->>'worker_id',
    (c->'taken')::boolean, $routine.clock()
  FROM jsonb_array_elements(open_calls) AS c
  ON CONFLICT (call_id, root_id) DO UPDATE
  SET worker_id = excluded.worker_id, taken = excluded.taken, beat_time = excluded.beat_time
  WHERE (stored.worker_id, stored.taken) <> (excluded.worker_id, excluded.taken);
END $$;

-- The commits come sorted by root id, so that two batches lock their trees in one order.
-- `outcomes` gets a text for each: empty if it was written, or else an SQLSTATE (23505 for a
-- conflict), a space and the error's message. The error's detail is left out, as it quotes rows.
CREATE PROCEDURE $routine.write_commits(
  lease bigint, replica text, commits jsonb, bytes bytea, INOUT outcomes text[]
) LANGUAGE plpgsql AS $$
DECLARE
  c jsonb;
  base integer := 1;
  new_end bigint;
  tallied jsonb[] := '{}';
BEGIN
  PERFORM $routine.begin_write(lease);
  FOR i IN 0 .. jsonb_array_length(commits) - 1 LOOP
    c := commits->i;
    new_end := CASE WHEN c->>'holder' = replica THEN $routine.clock() + lease END;
    BEGIN
      IF (c->'version')::bigint = 1 THEN
        INSERT INTO $schema.trees (root_id, owner, version, generation, holder, crashes, format,
          wake_time, lease_end, home, is_low_priority)
        VALUES (c->>'root_id', c->>'owner', 1, (c->'generation')::bigint, c->>'holder',
          (c->'crashes')::integer, (c->'format')::integer, (c->>'wake_time')::bigint,
          coalesce(new_end, 0), c->>'home', (c->'is_low_priority')::boolean);
      ELSE
        UPDATE $schema.trees SET version = version + 1, generation = (c->'generation')::bigint,
          holder = c->>'holder', crashes = (c->'crashes')::integer, format = (c->'format')::integer,
          wake_time = (c->>'wake_time')::bigint, lease_end = coalesce(new_end, lease_end),
          due_time = NULL, home = c->>'home', is_low_priority = (c->'is_low_priority')::boolean
        WHERE root_id = c->>'root_id' AND version = (c->'version')::bigint - 1;
        IF NOT FOUND THEN RAISE unique_violation; END IF;
      END IF;
      FOR j IN 0 .. jsonb_array_length(c->'appends') - 1 LOOP
        PERFORM $routine.write_append(c->>'root_id', c->>'owner', c->'appends'->j, bytes, base);
      END LOOP;
      IF c->'receipt' <> 'null' THEN
        INSERT INTO $schema.receipts (owner, request_id, digest, session_id, turn_id, root)
        SELECT owner, c->'receipt'->>'request_id', decode(c->'receipt'->>'digest', 'base64'),
          c->'receipt'->>'session_id', c->'receipt'->>'turn_id', position
        FROM $schema.sessions WHERE id = c->>'root_id';
      END IF;
      IF c->'calls' <> 'null' THEN
        PERFORM $routine.replace_calls(c->>'root_id', c->>'owner', c->'calls');
      END IF;
      IF c->'outgoing' <> 'null' THEN
        PERFORM $routine.write_outgoing(c->'outgoing');
      END IF;
      IF c->'tallies' <> '{}' THEN
        tallied := array_append(tallied, jsonb_build_array(c->'owner', c->'tallies'));
      END IF;
      outcomes := array_append(outcomes, '');
    EXCEPTION
      WHEN read_only_sql_transaction THEN RAISE;  -- The connection is at fault, not the commit.
      WHEN OTHERS THEN outcomes := array_append(outcomes, SQLSTATE || ' ' || SQLERRM);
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
