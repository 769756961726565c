-- Every write is a procedure that commits before it answers. So a replica that freezes, even
-- between two messages of one call or with a full socket, holds no lock.

CREATE FUNCTION $routine.clock() RETURNS bigint LANGUAGE sql AS $$
  SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
$$;

-- Settings for one transaction, because a pooler keeps none for a connection. A plan that was
-- cached while a table was small must not scan it once it is large.
CREATE FUNCTION $routine.begin_write(lease bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM set_config('lock_timeout', (least(lease / 4, 2000000) / 1000)::text, true),
    set_config('enable_seqscan', 'off', true),
    set_config('enable_bitmapscan', 'off', true),
    set_config('plan_cache_mode', 'force_generic_plan', true),
    set_config('jit', 'off', true);
  IF current_setting('synchronous_commit') = 'off' THEN
    PERFORM set_config('synchronous_commit', 'on', true);
  END IF;
END $$;
