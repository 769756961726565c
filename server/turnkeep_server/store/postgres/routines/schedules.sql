-- `ScheduleWrites` describes the two procedures.

CREATE FUNCTION $routine.count_schedules(whose text, added integer) RETURNS void LANGUAGE sql AS $$
  INSERT INTO $schema.tallies AS stored VALUES ('schedules', whose, pg_backend_pid() % 16, added)
  ON CONFLICT (name, owner, shard) DO UPDATE SET total = stored.total + excluded.total
$$;

CREATE PROCEDURE $routine.save_schedule(
  lease bigint, whose text, its_id text, its_secret text, expected bigint, new_wake_time bigint,
  new_firing_time bigint, new_summary bytea, new_request bytea, INOUT saved boolean
) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  IF expected = 0 THEN
    INSERT INTO $schema.schedules
      (owner, id, secret, version, wake_time, firing_time, summary, request)
    VALUES (whose, its_id, its_secret, 1, new_wake_time, new_firing_time, new_summary, new_request)
    ON CONFLICT (id, owner) DO NOTHING;
    saved := FOUND;
    IF saved THEN
      PERFORM $routine.count_schedules(whose, 1);
    END IF;
  ELSE
    UPDATE $schema.schedules
    SET version = expected + 1, wake_time = new_wake_time, firing_time = new_firing_time,
      summary = new_summary, request = coalesce(new_request, request)
    WHERE (id, owner) = (its_id, whose) AND secret = its_secret AND version = expected;
    saved := FOUND;
  END IF;
  COMMIT;
END $$;

CREATE PROCEDURE $routine.delete_schedule(
  lease bigint, whose text, its_id text, INOUT deleted boolean
) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  DELETE FROM $schema.schedules WHERE (id, owner) = (its_id, whose);
  deleted := FOUND;
  IF deleted THEN
    PERFORM $routine.count_schedules(whose, -1);
  END IF;
  COMMIT;
END $$;

CREATE FUNCTION $routine.next_schedule_time() RETURNS bigint LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
BEGIN
  RETURN (SELECT min(wake_time) FROM $schema.schedules WHERE wake_time IS NOT NULL);
END $$;
