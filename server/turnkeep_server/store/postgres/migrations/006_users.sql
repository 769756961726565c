-- Older servers may ignore this. A tree that has a user is in a format that they leave alone.

-- Gives way before PostgreSQL would look for a deadlock, and so end a running server's query.
SET LOCAL lock_timeout = '400ms';

ALTER TABLE $schema.sessions ADD user_id text COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX sessions_by_user ON $schema.sessions (user_id, owner, parent_id, position)
  WHERE user_id <> '';
-- The states are queued, running and calling tools.
CREATE INDEX sessions_at_work ON $schema.sessions (user_id, owner)
  WHERE user_id <> '' AND parent_id = '' AND state IN (2, 3, 4);

-- `UserToken` describes the columns.
CREATE TABLE $schema.user_tokens (
  digest bytea PRIMARY KEY,
  owner text COLLATE "C" NOT NULL,
  user_id text COLLATE "C" NOT NULL,
  expire_time bigint NOT NULL,
  data bytea NOT NULL
);
CREATE INDEX user_tokens_by_user ON $schema.user_tokens (owner, user_id);
CREATE INDEX user_tokens_by_time ON $schema.user_tokens (expire_time);
