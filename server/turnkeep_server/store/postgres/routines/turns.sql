-- The index of turns.

CREATE FUNCTION $routine.write_turns(place bigint, tree_owner text, entries jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  e jsonb;
BEGIN
  FOR i IN 0 .. jsonb_array_length(entries) - 1 LOOP
    e := entries->i;
    IF e->'opening' <> 'null' THEN
      INSERT INTO $schema.turns (session, sequence, create_time, start_time, state, reason, owner,
        opening, ending, retried_by)
      VALUES (place, (e->'sequence')::bigint, (e->'create_time')::bigint,
        (e->>'start_time')::bigint, (e->'state')::integer, (e->'reason')::integer, tree_owner,
        decode(e->>'opening', 'base64'), decode(e->>'ending', 'base64'), e->>'retried_by');
    ELSE
      UPDATE $schema.turns SET start_time = coalesce((e->>'start_time')::bigint, start_time),
        state = coalesce((e->>'state')::integer, state),
        reason = coalesce((e->>'reason')::integer, reason),
        ending = coalesce(decode(e->>'ending', 'base64'), ending),
        retried_by = coalesce(e->>'retried_by', retried_by)
      WHERE session = place AND sequence = (e->'sequence')::bigint;
    END IF;
  END LOOP;
END $$;

-- It waits for no row, so it cannot deadlock with a batch of commits.
CREATE PROCEDURE $routine.index_logs(lease bigint, logs jsonb) LANGUAGE plpgsql AS $$
DECLARE
  log jsonb;
  place bigint;
  whose text;
BEGIN
  PERFORM $routine.begin_write(lease), set_config('synchronous_commit', 'off', true);
  FOR log IN SELECT jsonb_array_elements(logs) LOOP
    SELECT position, owner INTO place, whose FROM $schema.sessions
    WHERE id = log->>'session_id' AND last_sequence = (log->'last_sequence')::bigint
      AND indexed_sequence <> last_sequence
    FOR NO KEY UPDATE SKIP LOCKED;
    CONTINUE WHEN NOT FOUND;
    UPDATE $schema.sessions SET indexed_sequence = last_sequence WHERE position = place;
    DELETE FROM $schema.turns WHERE session = place;
    PERFORM $routine.write_turns(place, whose, log->'turns');
  END LOOP;
  COMMIT;
END $$;
