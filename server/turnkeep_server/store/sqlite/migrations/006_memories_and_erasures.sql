-- `MemoryRow` describes the columns.
CREATE TABLE memories (
  place INTEGER PRIMARY KEY,
  owner TEXT NOT NULL,
  user_id TEXT NOT NULL,
  id TEXT NOT NULL,
  salt BLOB NOT NULL,
  session_id TEXT NOT NULL,
  create_time INTEGER NOT NULL,
  text TEXT NOT NULL,
  terms TEXT NOT NULL,
  UNIQUE (owner, user_id, id)
);
CREATE INDEX memories_by_user ON memories (owner, user_id);
CREATE VIRTUAL TABLE memory_terms USING fts5 (
  terms, content = memories, content_rowid = place, tokenize = ascii, detail = none, columnsize = 0
);

-- `Erasure` describes the columns.
CREATE TABLE erasures (
  id TEXT PRIMARY KEY,
  owner TEXT NOT NULL,
  user_id TEXT NOT NULL,
  wake_time INTEGER NOT NULL,
  UNIQUE (owner, user_id)
) WITHOUT ROWID;

-- The sessions whose feed entries and deliveries an erasure must still find after their release.
CREATE TABLE erased_sessions (
  erasure TEXT NOT NULL,
  session_id TEXT NOT NULL,
  PRIMARY KEY (erasure, session_id)
) WITHOUT ROWID;
