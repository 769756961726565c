-- `ErasureWrites` describes the procedures.

-- For a commit that gives a user a root session. An erasure begins only once such commits have
-- ended, so it finds their sessions, and those that come later are refused.
CREATE FUNCTION $routine.refuse_if_being_erased(whose text, person text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_advisory_xact_lock_shared(
    '$schema.erasures'::regclass::oid::integer, hashtext(whose || person));
  IF EXISTS (SELECT FROM $schema.erasures WHERE (owner, user_id) = (whose, person)) THEN
    RAISE SQLSTATE 'TK001';
  END IF;
END $$;

CREATE PROCEDURE $routine.begin_erasure(
  lease bigint, new_id text, whose text, person text, wake bigint, INOUT its_id text
) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  PERFORM pg_advisory_xact_lock(
    '$schema.erasures'::regclass::oid::integer, hashtext(whose || person));
  INSERT INTO $schema.erasures VALUES (new_id, whose, person, wake)
  ON CONFLICT (owner, user_id) DO UPDATE SET wake_time = wake RETURNING id INTO its_id;
  COMMIT;
END $$;

CREATE PROCEDURE $routine.hold_erasure(
  lease bigint, its_id text, wake bigint, session_ids text[], INOUT held boolean
) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  UPDATE $schema.erasures SET wake_time = wake WHERE id = its_id;
  held := FOUND;
  IF held THEN
    INSERT INTO $schema.erased_sessions SELECT its_id, unnest(session_ids) ON CONFLICT DO NOTHING;
  END IF;
  COMMIT;
END $$;

CREATE PROCEDURE $routine.spend_request_id(lease bigint, whose text, request text)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  INSERT INTO $schema.receipts VALUES (whose, request, '', '', '', 0, $routine.clock())
  ON CONFLICT DO NOTHING;
  COMMIT;
END $$;

CREATE PROCEDURE $routine.blank_entries(lease bigint, positions bigint[]) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  UPDATE $schema.feed SET owner = '', session_id = '', turn_id = '', sequence = 0, kind = '',
    time = 0, label_digests = ''
  WHERE position = ANY (positions);
  COMMIT;
END $$;

CREATE PROCEDURE $routine.drop_deliveries(lease bigint, ids text[]) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  DELETE FROM $schema.deliveries WHERE id = ANY (ids);
  COMMIT;
END $$;

CREATE PROCEDURE $routine.finish_erasure(lease bigint, its_id text) LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  DELETE FROM $schema.erasures WHERE id = its_id;
  COMMIT;
END $$;
