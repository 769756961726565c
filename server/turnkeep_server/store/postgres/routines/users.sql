-- End users' tokens, and their tallies of past days.

CREATE PROCEDURE $routine.add_user_token(
  lease bigint, token bytea, whose text, person text, until bigint, request bytea
) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  INSERT INTO $schema.user_tokens VALUES (token, whose, person, until, request)
  ON CONFLICT DO NOTHING;
  COMMIT;
END $$;

CREATE PROCEDURE $routine.erase_user_tokens(lease bigint, whose text, person text)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  DELETE FROM $schema.user_tokens WHERE owner = whose AND user_id = person;
  COMMIT;
END $$;

CREATE PROCEDURE $routine.forget_of_users(
  lease bigint, before bigint, first_tally text, end_tally text, INOUT more boolean
) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  DELETE FROM $schema.user_tokens WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM $schema.user_tokens WHERE expire_time < before
    LIMIT 5000 FOR UPDATE SKIP LOCKED));
  more := FOUND;
  DELETE FROM $schema.tallies WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM $schema.tallies WHERE name >= first_tally AND name < end_tally
    LIMIT 5000 FOR UPDATE SKIP LOCKED));
  more := more OR FOUND;
  COMMIT;
END $$;
