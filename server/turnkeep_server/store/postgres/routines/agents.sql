-- `AgentWrites` describes the procedure.

CREATE PROCEDURE $routine.save_agent(
  lease bigint, whose text, its_id text, expected bigint, new_current bigint, new_last bigint,
  new_summary bytea, new_data bytea, INOUT saved boolean
) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  INSERT INTO $schema.agents AS stored VALUES (whose, its_id, expected + 1, new_current, new_last)
  ON CONFLICT (owner, id) DO UPDATE
  SET revision = expected + 1, current_version = new_current, last_version = new_last
  WHERE stored.revision = expected;
  saved := FOUND;
  IF saved AND new_data IS NOT NULL THEN
    INSERT INTO $schema.agent_versions VALUES (whose, its_id, new_last, new_summary, new_data);
  ELSIF saved AND new_current = 0 THEN
    DELETE FROM $schema.agent_versions WHERE owner = whose AND id = its_id;
  END IF;
  COMMIT;
END $$;
