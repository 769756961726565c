-- The feed, and webhooks' deliveries. `OutboxWrites` says what each procedure does. A commit only
-- inserts, and takes none of the locks here.

CREATE FUNCTION $routine.write_outgoing(outgoing jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  moment bigint;
BEGIN
  INSERT INTO $schema.feed (owner, session_id, turn_id, sequence, kind, time, label_digests)
  SELECT e->>0, e->>1, e->>2, (e->3)::bigint, e->>4, (e->5)::bigint, e->>6
  FROM jsonb_array_elements(outgoing->'entries') AS e;
  IF outgoing->'deliveries' <> '[]' THEN
    moment := $routine.clock();
    INSERT INTO $schema.deliveries
      (id, webhook, owner, session_id, turn_id, sequence, kind, time, body, since, wake_time)
    SELECT d->>0, d->>1, d->>2, d->>3, d->>4, (d->5)::bigint, d->>6, (d->7)::bigint, d->>8,
      moment, moment
    FROM jsonb_array_elements(outgoing->'deliveries') AS d;
  END IF;
END $$;

-- One replica numbers at a time, and its positions appear together. A bound on transaction ids
-- would need no such step, but any long transaction on the server would then hold the feed up.
CREATE PROCEDURE $routine.number_entries(lease bigint, INOUT more boolean) LANGUAGE plpgsql AS $$
DECLARE
  batch CONSTANT integer := 1000;
  ids bigint[];
  last bigint;
  moment bigint;
BEGIN
  PERFORM $routine.begin_write(lease);
  more := false;
  IF EXISTS (SELECT FROM $schema.feed WHERE position IS NULL) THEN
    PERFORM pg_advisory_xact_lock('$schema.feed'::regclass::oid::integer, 0);
    ids := ARRAY(SELECT id FROM $schema.feed WHERE position IS NULL ORDER BY id LIMIT batch);
    last := (SELECT max(position) FROM $schema.feed WHERE position IS NOT NULL);
    moment := $routine.clock();
    UPDATE $schema.feed SET position = last + array_position(ids, id), stamp = moment
    WHERE id = ANY (ids);
    more := cardinality(ids) = batch;
  END IF;
  COMMIT;
END $$;

CREATE PROCEDURE $routine.trim_feed(lease bigint, before bigint, INOUT more boolean)
LANGUAGE plpgsql AS $$
DECLARE
  last bigint;
BEGIN
  PERFORM $routine.begin_write(lease);
  more := false;
  IF pg_try_advisory_xact_lock('$schema.feed'::regclass::oid::integer, 1) THEN
    SELECT max(position) INTO last FROM (
      SELECT position, stamp FROM $schema.feed WHERE position IS NOT NULL
      ORDER BY position LIMIT 2000) AS oldest
    WHERE stamp < before;
    DELETE FROM $schema.feed WHERE position < last;
    more := FOUND;
    UPDATE $schema.feed SET owner = '', session_id = '', turn_id = '', label_digests = ''
    WHERE position = last AND more;
  END IF;
  COMMIT;
END $$;

-- Without it, a claim could set a delivery aside just as the one before it ends, and strand it.
CREATE FUNCTION $routine.lock_webhook(hook text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_advisory_xact_lock('$schema.deliveries'::regclass::oid::integer, hashtext(hook));
END $$;

-- The planner would as soon walk the primary key, or all of a webhook's deliveries. Only the index
-- by session gives this order.
CREATE FUNCTION $routine.first_delivery(hook text, of_session text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
  d record;
BEGIN
  SELECT session_id, webhook, has_failed, place INTO d FROM $schema.deliveries
  WHERE (session_id, webhook) >= (of_session, hook)
  ORDER BY session_id, webhook, has_failed, place LIMIT 1;
  RETURN CASE WHEN d.session_id = of_session AND d.webhook = hook AND NOT d.has_failed
    THEN d.place END;
END $$;

CREATE FUNCTION $routine.record_attempt(hook text, report jsonb, moment bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  problem text := report->>'error';
  wake bigint := report->>'wake_time';
  its_session text;
  next_place bigint;
BEGIN
  IF problem IS NULL AND wake IS NULL THEN
    DELETE FROM $schema.deliveries WHERE id = report->>'id' RETURNING session_id INTO its_session;
  ELSE
    UPDATE $schema.deliveries SET wake_time = wake, is_sending = problem IS NULL,
      has_failed = wake IS NULL, since = CASE WHEN wake IS NULL THEN moment ELSE since END,
      last_error = coalesce(problem, last_error)
    WHERE id = report->>'id' AND attempts = (report->'number')::integer AND is_sending
    RETURNING session_id INTO its_session;
  END IF;
  IF FOUND AND wake IS NULL THEN
    next_place := $routine.first_delivery(hook, its_session);
    UPDATE $schema.deliveries SET wake_time = moment WHERE place = next_place AND wake_time IS NULL;
  END IF;
END $$;

CREATE PROCEDURE $routine.exchange_deliveries(
  lease bigint, hook text, reports jsonb, most integer, claim bigint, INOUT claimed jsonb
) LANGUAGE plpgsql AS $$
DECLARE
  moment bigint;
  due record;
  attempt jsonb;
  begun jsonb[] := '{}';
BEGIN
  PERFORM $routine.begin_write(lease), $routine.lock_webhook(hook);
  moment := $routine.clock();
  PERFORM $routine.record_attempt(hook, report, moment) FROM jsonb_array_elements(reports) AS report;
  FOR due IN
    SELECT place, session_id FROM $schema.deliveries WHERE webhook = hook AND wake_time <= moment
    ORDER BY wake_time LIMIT 4 * most
  LOOP
    IF due.place > $routine.first_delivery(hook, due.session_id) THEN
      UPDATE $schema.deliveries SET wake_time = NULL, is_sending = false WHERE place = due.place;
    ELSE
      UPDATE $schema.deliveries
      SET wake_time = moment + claim, is_sending = true, attempts = attempts + 1
      WHERE place = due.place
      RETURNING jsonb_build_array(id, attempts, session_id, sequence, time, since, body)
      INTO attempt;
      CONTINUE WHEN NOT FOUND;
      begun := array_append(begun, attempt);
      EXIT WHEN cardinality(begun) = most;
    END IF;
  END LOOP;
  claimed := to_jsonb(begun);
  COMMIT;
END $$;

CREATE PROCEDURE $routine.retry_delivery(lease bigint, hook text, delivery text)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease), $routine.lock_webhook(hook);
  UPDATE $schema.deliveries SET has_failed = false, since = $routine.clock(),
    wake_time = CASE WHEN is_sending THEN wake_time ELSE $routine.clock() END
  WHERE id = delivery;
  COMMIT;
END $$;

CREATE PROCEDURE $routine.forget_deliveries(lease bigint, ids text[], before bigint)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  DELETE FROM $schema.deliveries WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM $schema.deliveries WHERE id = ANY (ids) AND since < before
    FOR UPDATE SKIP LOCKED));
  COMMIT;
END $$;
