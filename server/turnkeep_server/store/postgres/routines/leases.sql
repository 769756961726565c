-- A tree is left to its home for a while: briefly, if that ends with the mark of stored folders.
CREATE FUNCTION $routine.is_open_to(rules jsonb, home text, overdue_by bigint)
RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT rtrim(home, '+') IN ('', rules->>'home') OR overdue_by >= (
    rules->CASE WHEN right(home, 1) = '+' THEN 'movable_patience' ELSE 'patience' END)::bigint
$$;

-- Claiming, renewing and handing back leases.

CREATE FUNCTION $routine.next_due_owner(low boolean, after text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
  -- The row comparison suits only the index by priority.
  RETURN (
    SELECT owner FROM (
      (SELECT 1 AS lap, is_low_priority, owner FROM $schema.trees
        WHERE due_time IS NOT NULL AND (is_low_priority, owner) > (low, after)
        ORDER BY is_low_priority, owner LIMIT 1)
      UNION ALL
      (SELECT 2, is_low_priority, owner FROM $schema.trees
        WHERE due_time IS NOT NULL AND is_low_priority >= low
        ORDER BY is_low_priority, owner LIMIT 1)
    ) AS found WHERE is_low_priority = low ORDER BY lap LIMIT 1);
END $$;

-- Goes round the owners that have trees of one priority due, and adds their heads to `claimed`.
CREATE FUNCTION $routine.claim_round(
  lease bigint, replica text, suspects boolean, suspect_crashes integer, known_format integer,
  round jsonb, INOUT claimed jsonb[]
) LANGUAGE plpgsql AS $$
DECLARE
  low boolean := (round->'low')::boolean;
  last_owner text := round->>'last_owner';
  rules jsonb := round->'rules';
  moment bigint := $routine.clock();
  passed text[] := '{}';  -- Owners that have no room, or nothing that this replica may take.
  most bigint;
  chosen text;
  head jsonb;
BEGIN
  WHILE cardinality(claimed) < (round->'limit')::integer LOOP
    IF suspects THEN
      SELECT root_id INTO chosen FROM $schema.trees
      WHERE due_time IS NOT NULL AND crashes > 0 AND format <= known_format
        AND crashes + (holder <> '')::integer >= suspect_crashes
        AND $routine.is_open_to(rules, home, moment - due_time)
      ORDER BY crashes + (holder <> '')::integer, due_time LIMIT 1 FOR UPDATE SKIP LOCKED;
      EXIT WHEN chosen IS NULL;
    ELSE
      last_owner := $routine.next_due_owner(low, last_owner);
      EXIT WHEN last_owner IS NULL OR last_owner = ANY (passed);
      most := coalesce(rules->'max_running_by_owner'->>last_owner, rules->>'max_running')::bigint;
      -- Only one replica at a time fills an owner's room, since it cannot see another's claims.
      IF most IS NOT NULL THEN
        IF NOT pg_try_advisory_xact_lock(hashtextextended(last_owner, 0)) THEN
          most := 0;
        END IF;
      END IF;
      IF most IS NOT NULL AND most <= (
        SELECT count(*) FROM $schema.trees WHERE holder <> '' AND owner = last_owner
      ) THEN
        SELECT root_id INTO chosen FROM $schema.trees WHERE root_id = ANY (ARRAY(
            SELECT root_id FROM $schema.trees WHERE holder <> '' AND owner = last_owner))
          AND holder <> '' AND due_time + 0 IS NOT NULL AND format <= known_format
          AND crashes + 1 < suspect_crashes AND $routine.is_open_to(rules, home, moment - due_time)
        LIMIT 1 FOR UPDATE SKIP LOCKED;
      ELSE
        SELECT root_id INTO chosen FROM $schema.trees
        WHERE due_time IS NOT NULL AND is_low_priority = low AND owner = last_owner
          AND format <= known_format AND crashes + (holder <> '')::integer < suspect_crashes
          AND $routine.is_open_to(rules, home, moment - due_time)
        ORDER BY is_low_priority, owner, due_time LIMIT 1 FOR UPDATE SKIP LOCKED;
      END IF;
      passed := CASE WHEN chosen IS NULL THEN array_append(passed, last_owner) ELSE '{}' END;
      CONTINUE WHEN chosen IS NULL;
    END IF;
    UPDATE $schema.trees SET holder = replica, lease_end = $routine.clock() + lease, due_time = NULL,
      version = version + 1, generation = generation + 1, crashes = crashes + (holder <> '')::integer
    WHERE root_id = chosen
    RETURNING jsonb_build_array(
      root_id, owner, version, generation, holder, crashes, format, home, is_low_priority)
    INTO head;
    DELETE FROM $schema.drafts WHERE root_id = chosen;
    claimed := array_append(claimed, head);
  END LOOP;
END $$;

-- A claim first marks the trees whose time has come. Going round the owners then visits only
-- those that have work. A holder that is merely late keeps its lease until someone takes it.
CREATE PROCEDURE $routine.claim(
  lease bigint, replica text, suspects boolean, suspect_crashes integer, known_format integer,
  rounds jsonb, INOUT heads jsonb
) LANGUAGE plpgsql AS $$
DECLARE
  moment bigint := $routine.clock();
  claimed jsonb[] := '{}';
BEGIN
  PERFORM $routine.begin_write(lease), set_config('synchronous_commit', 'off', true);
  UPDATE $schema.trees SET due_time = wake_time WHERE root_id = ANY (ARRAY(
    SELECT root_id FROM $schema.trees WHERE holder = '' AND due_time IS NULL AND wake_time <= moment
    ORDER BY wake_time LIMIT 5000 FOR NO KEY UPDATE SKIP LOCKED));
  UPDATE $schema.trees SET due_time = lease_end WHERE root_id = ANY (ARRAY(
    SELECT root_id FROM $schema.trees WHERE holder <> '' AND due_time IS NULL AND lease_end <= moment
    FOR NO KEY UPDATE SKIP LOCKED));
  COMMIT;

  PERFORM $routine.begin_write(lease);
  FOR i IN 0 .. jsonb_array_length(rounds) - 1 LOOP
    claimed := $routine.claim_round(
      lease, replica, suspects, suspect_crashes, known_format, rounds->i, claimed);
  END LOOP;
  heads := to_jsonb(claimed);
  COMMIT;
END $$;

CREATE FUNCTION $routine.next_wake_time(suspect_crashes integer, known_format integer)
RETURNS bigint LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
  RETURN least(
    (SELECT due_time FROM $schema.trees WHERE due_time IS NOT NULL AND format <= known_format
      AND crashes + (holder <> '')::integer < suspect_crashes ORDER BY owner, due_time LIMIT 1),
    (SELECT wake_time FROM $schema.trees
      WHERE holder = '' AND wake_time IS NOT NULL AND due_time IS NULL
        AND format <= known_format AND crashes < suspect_crashes ORDER BY wake_time LIMIT 1),
    (SELECT min(lease_end) FROM $schema.trees
      WHERE holder <> '' AND format <= known_format AND crashes + 1 < suspect_crashes));
END $$;

-- It never waits for one row while it holds another, so it cannot deadlock with a batch of
-- commits. A row that stays locked is not extended this time, and is reported as held only
-- if its lease has not run out, since the lock may be a claim's.
CREATE PROCEDURE $routine.renew(
  lease bigint, replica text, root_ids text[], INOUT generations jsonb, INOUT moment bigint
) LANGUAGE plpgsql AS $$
DECLARE
  started bigint := $routine.clock();
  skipped text;
BEGIN
  PERFORM $routine.begin_write(lease);
  UPDATE $schema.trees SET lease_end = started + lease, due_time = NULL WHERE root_id = ANY (ARRAY(
    SELECT root_id FROM $schema.trees WHERE root_id = ANY (root_ids) AND holder = replica
    FOR NO KEY UPDATE SKIP LOCKED));
  FOREACH skipped IN ARRAY ARRAY(
    SELECT root_id FROM $schema.trees
    WHERE root_id = ANY (root_ids) AND holder = replica AND lease_end < started + lease)
  LOOP
    COMMIT;
    PERFORM $routine.begin_write(lease), set_config('lock_timeout', '50', true);
    EXIT WHEN $routine.clock() > started + least(lease / 10, 500000);
    BEGIN
      UPDATE $schema.trees SET lease_end = started + lease, due_time = NULL
      WHERE root_id = skipped AND holder = replica AND lease_end < started + lease;
    EXCEPTION WHEN lock_not_available THEN
      NULL;
    END;
  END LOOP;
  SELECT coalesce(jsonb_object_agg(root_id, generation), '{}') INTO generations
  FROM $schema.trees WHERE root_id = ANY (root_ids) AND holder = replica AND lease_end > started;
  COMMIT;
  moment := $routine.clock();
END $$;

CREATE PROCEDURE $routine.hand_back(lease bigint, replica text, root_ids text[])
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  UPDATE $schema.trees
  SET holder = '', version = version + 1, wake_time = $routine.clock(), due_time = NULL
  WHERE root_id = ANY (ARRAY(
    SELECT root_id FROM $schema.trees WHERE root_id = ANY (root_ids) AND holder = replica
    ORDER BY root_id FOR NO KEY UPDATE));
  COMMIT;
END $$;
