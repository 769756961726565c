-- The usage ledger. `UsageEntry` describes the columns.
CREATE TABLE usage (
  session INTEGER NOT NULL,
  owner TEXT NOT NULL,
  time INTEGER NOT NULL,
  user_id TEXT NOT NULL,
  agent_id TEXT NOT NULL,
  model TEXT NOT NULL,
  labels TEXT NOT NULL,
  turns INTEGER NOT NULL,
  calls INTEGER NOT NULL,
  unpriced_calls INTEGER NOT NULL,
  input INTEGER NOT NULL,
  output INTEGER NOT NULL,
  cached INTEGER NOT NULL,
  reasoning INTEGER NOT NULL,
  cost INTEGER NOT NULL,
  cache_writes INTEGER NOT NULL,
  searches INTEGER NOT NULL
);
CREATE INDEX usage_by_time ON usage (owner, time);
CREATE INDEX usage_by_user ON usage (owner, user_id) WHERE user_id <> '';
CREATE INDEX usage_without_user ON usage (session) WHERE user_id = '';

-- How much of its log the index for searches takes in, and what it has learnt there.
ALTER TABLE sessions ADD searched_sequence INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD agent_id TEXT;
ALTER TABLE sessions ADD create_time INTEGER;
CREATE INDEX sessions_to_search ON sessions (position) WHERE searched_sequence < last_sequence;

-- The digests of a session's words, with spaces between.
CREATE TABLE session_words (session INTEGER PRIMARY KEY, terms TEXT NOT NULL);
CREATE VIRTUAL TABLE session_terms USING fts5 (
  terms, content = session_words, content_rowid = session, tokenize = ascii, detail = none,
  columnsize = 0
);
