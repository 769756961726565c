-- The usage ledger.

-- Each entry is an array of the columns from `time` on.
CREATE FUNCTION $routine.write_usage(place bigint, tree_owner text, entries jsonb)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO $schema.usage
  SELECT place, tree_owner, (e->0)::bigint, e->>1, e->>2, e->>3, e->>4, (e->5)::integer,
    (e->6)::integer, (e->7)::integer, (e->8)::bigint, (e->9)::bigint, (e->10)::bigint,
    (e->11)::bigint, (e->12)::bigint, (e->13)::bigint, (e->14)::bigint
  FROM jsonb_array_elements(entries) AS e;
END $$;

CREATE PROCEDURE $routine.disown_usage(lease bigint, whose text, person text, INOUT more boolean)
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM $routine.begin_write(lease);
  UPDATE $schema.usage SET user_id = '', labels = '{}', session = 0 WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM $schema.usage WHERE owner = whose AND user_id = person AND user_id <> ''
    LIMIT 2000 FOR UPDATE));
  more := FOUND;
  COMMIT;
END $$;
