-- Older servers may ignore this.

-- How many migrations have run. `version` is how many of them a server must know.
ALTER TABLE $schema.turnkeep_schema ADD applied integer;

-- Gives way before PostgreSQL would look for a deadlock, and so end a running server's query.
SET LOCAL lock_timeout = '400ms';
LOCK $schema.trees, $schema.sessions;

ALTER TABLE $schema.trees ADD is_low_priority boolean NOT NULL DEFAULT false;
CREATE INDEX trees_due_by_priority ON $schema.trees (is_low_priority, owner, due_time)
  WHERE due_time IS NOT NULL;

-- An index of the root sessions' turns. `TurnEntry` describes its columns.
CREATE TABLE $schema.turns (
  -- The cascade serves older servers too, whose releases know nothing of this table.
  session bigint REFERENCES $schema.sessions ON DELETE CASCADE,
  sequence bigint,
  create_time bigint NOT NULL,
  start_time bigint,
  state integer NOT NULL,
  reason integer NOT NULL,
  owner text COLLATE "C" NOT NULL,
  opening bytea NOT NULL,
  ending bytea,
  retried_by text,
  PRIMARY KEY (session, sequence)
);
CREATE INDEX turns_by_state ON $schema.turns (state, create_time, session, sequence);
CREATE INDEX turns_by_owner ON $schema.turns (owner, state, create_time, session, sequence);
CREATE INDEX failures_by_reason ON $schema.turns (reason, create_time, session, sequence)
  WHERE reason <> 0;
CREATE INDEX failures_by_owner ON $schema.turns (owner, reason, create_time, session, sequence)
  WHERE reason <> 0;

-- How much of its log `turns` takes in. An older server's commit leaves this behind, and newer
-- servers read the rest while they serve.
ALTER TABLE $schema.sessions ADD indexed_sequence bigint NOT NULL DEFAULT 0;
CREATE INDEX sessions_to_index ON $schema.sessions (position)
  WHERE indexed_sequence < last_sequence AND parent_id = '';
