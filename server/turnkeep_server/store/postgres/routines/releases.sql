-- Deleting a tree, and later its request ids.

CREATE PROCEDURE $routine.release(
  lease bigint, tree text, expected bigint, tallies jsonb, INOUT released boolean)
LANGUAGE plpgsql AS $$
DECLARE
  place bigint;
  whose text;
BEGIN
  PERFORM $routine.begin_write(lease);
  DELETE FROM $schema.trees WHERE root_id = tree AND version = expected RETURNING owner INTO whose;
  released := FOUND;
  IF released THEN
    FOR place IN
      SELECT position FROM $schema.sessions WHERE id = tree
      UNION ALL SELECT position FROM $schema.sessions WHERE root_id = tree AND parent_id <> ''
    LOOP
      UPDATE $schema.receipts
      SET digest = '', session_id = '', turn_id = '', root = 0, release_time = $routine.clock()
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

CREATE PROCEDURE $routine.forget_receipts(lease bigint, before bigint, INOUT more boolean)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  DELETE FROM $schema.receipts WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM $schema.receipts WHERE root = 0 AND release_time < before
    LIMIT 5000 FOR UPDATE SKIP LOCKED));
  more := FOUND;
  COMMIT;
END $$;
