ALTER TABLE sessions ADD user_id TEXT NOT NULL DEFAULT '';
CREATE INDEX sessions_by_user ON sessions (user_id, owner, parent_id) WHERE user_id <> '';
-- The states are queued, running and calling tools.
CREATE INDEX sessions_at_work ON sessions (user_id, owner, parent_id, state)
  WHERE user_id <> '' AND parent_id = '' AND state IN (2, 3, 4);

-- `UserToken` describes the columns.
CREATE TABLE user_tokens (
  digest BLOB PRIMARY KEY,
  owner TEXT NOT NULL,
  user_id TEXT NOT NULL,
  expire_time INTEGER NOT NULL,
  data BLOB NOT NULL
);
CREATE INDEX user_tokens_by_user ON user_tokens (owner, user_id);
CREATE INDEX user_tokens_by_time ON user_tokens (expire_time);
