-- Workers' heartbeats and unfinished replies. Neither needs to reach the disk.

CREATE PROCEDURE $routine.heartbeat(lease bigint, id text) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease), set_config('synchronous_commit', 'off', true);
  UPDATE $schema.calls SET beat_time = $routine.clock() WHERE call_id = id AND taken;
  COMMIT;
END $$;

-- The key share keeps out a claim or release, which delete drafts, but no commit or renewal.
CREATE PROCEDURE $routine.add_drafts(lease bigint, replica text, pieces jsonb)
LANGUAGE plpgsql AS $$
DECLARE
  p jsonb;
BEGIN
  PERFORM $routine.begin_write(lease), set_config('synchronous_commit', 'off', true);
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

CREATE PROCEDURE $routine.drop_drafts(lease bigint, message_ids text[]) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease), set_config('synchronous_commit', 'off', true);
  DELETE FROM $schema.drafts WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM $schema.drafts WHERE message_id = ANY (message_ids) FOR UPDATE SKIP LOCKED));
  COMMIT;
END $$;
