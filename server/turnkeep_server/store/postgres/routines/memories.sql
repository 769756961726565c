-- `MemoryWrites` describes the two procedures.

CREATE PROCEDURE $routine.add_memory(
  lease bigint, most integer, whose text, person text, its_id text, its_salt bytea, source text,
  moment bigint, fact text, digests text, INOUT outcome text
) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  PERFORM pg_advisory_xact_lock(
    '$schema.memories'::regclass::oid::integer, hashtext(whose || person));
  -- A release waits for this lock, so an erasure that follows it finds the memory.
  PERFORM FROM $schema.sessions WHERE id = source FOR KEY SHARE;
  outcome := CASE
    WHEN NOT FOUND THEN 'session_gone'
    WHEN (SELECT salt FROM $schema.memories WHERE (owner, user_id) = (whose, person) LIMIT 1)
      <> its_salt THEN 'other_salt'
    WHEN EXISTS (SELECT FROM $schema.memories WHERE (owner, user_id, id) = (whose, person, its_id))
      THEN 'known'
    WHEN (SELECT count(*) FROM $schema.memories WHERE (owner, user_id) = (whose, person)) >= most
      THEN 'full'
    ELSE 'saved' END;
  IF outcome = 'saved' THEN
    INSERT INTO $schema.memories (owner, user_id, id, salt, session_id, create_time, text, terms)
    VALUES (whose, person, its_id, its_salt, source, moment, fact, digests);
  END IF;
  COMMIT;
END $$;

CREATE PROCEDURE $routine.delete_memories(
  lease bigint, whose text, person text, ids text[], INOUT deleted integer
) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  DELETE FROM $schema.memories WHERE (owner, user_id) = (whose, person) AND id = ANY (ids);
  GET DIAGNOSTICS deleted = ROW_COUNT;
  COMMIT;
END $$;
