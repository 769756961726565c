-- The index for searches.

-- Each tail is [position, through, agent_id, create_time, terms]. It locks one session at a time,
-- so it cannot deadlock with a batch of commits. What a crash loses of it is only read again.
CREATE PROCEDURE $routine.add_tails(lease bigint, most integer, tails jsonb) LANGUAGE plpgsql AS $$
DECLARE
  tail jsonb;
  place bigint;
  known text[];
  fresh text[];
BEGIN
  FOR i IN 0 .. jsonb_array_length(tails) - 1 LOOP
    tail := tails->i;
    place := (tail->0)::bigint;
    PERFORM $routine.begin_write(lease), set_config('synchronous_commit', 'off', true);
    UPDATE $schema.sessions SET searched_sequence = (tail->1)::bigint,
      agent_id = coalesce(tail->>2, agent_id),
      create_time = coalesce((tail->>3)::bigint, create_time)
    WHERE position = place AND searched_sequence < (tail->1)::bigint;
    IF FOUND AND tail->>4 <> '' THEN
      fresh := string_to_array(rtrim(tail->>4), ' ');
      SELECT string_to_array(rtrim(terms), ' ') INTO known
      FROM $schema.session_words WHERE session = place;
      IF FOUND THEN
        fresh := ARRAY(SELECT unnest(fresh) EXCEPT SELECT unnest(known));
      END IF;
      IF fresh <> '{}' AND coalesce(cardinality(known), 0) < most THEN
        INSERT INTO $schema.session_words (session, terms)
        VALUES (place, array_to_string((known || fresh)[:most], ' '))
        ON CONFLICT (session) DO UPDATE SET terms = excluded.terms;
      END IF;
    END IF;
    COMMIT;
  END LOOP;
END $$;
