CREATE TABLE trees (
  root_id TEXT PRIMARY KEY,
  owner TEXT NOT NULL,
  version INTEGER NOT NULL,
  generation INTEGER NOT NULL,
  holder TEXT NOT NULL,
  crashes INTEGER NOT NULL,
  format INTEGER NOT NULL,
  home TEXT NOT NULL DEFAULT '',
  wake_time INTEGER,
  due INTEGER NOT NULL DEFAULT 0
) WITHOUT ROWID;
CREATE INDEX trees_held ON trees (owner) WHERE holder != '';
CREATE INDEX trees_waiting ON trees (wake_time) WHERE holder = '' AND wake_time NOT NULL AND NOT due;
CREATE INDEX trees_due ON trees (owner, wake_time) WHERE due;
CREATE INDEX trees_crashed ON trees (crashes, wake_time) WHERE due AND crashes > 0;

CREATE TABLE sessions (
  position INTEGER PRIMARY KEY AUTOINCREMENT,
  id TEXT NOT NULL UNIQUE,
  root_id TEXT NOT NULL,
  parent_id TEXT NOT NULL,
  owner TEXT NOT NULL,
  session_key TEXT,
  last_sequence INTEGER NOT NULL,
  state INTEGER NOT NULL,
  state_time INTEGER NOT NULL,
  has_pending_approvals INTEGER NOT NULL,
  config_sequence INTEGER NOT NULL,
  summary BLOB NOT NULL
);
CREATE UNIQUE INDEX sessions_by_key ON sessions (owner, session_key) WHERE session_key NOT NULL;
CREATE INDEX sessions_below_root ON sessions (root_id) WHERE parent_id != '';
CREATE INDEX sessions_by_parent ON sessions (owner, parent_id);
CREATE INDEX sessions_by_state ON sessions (owner, parent_id, state);
CREATE INDEX sessions_by_time ON sessions (owner, parent_id, state_time);
CREATE INDEX sessions_to_approve ON sessions (owner, parent_id) WHERE has_pending_approvals;

CREATE TABLE labels (
  session INTEGER NOT NULL,
  key TEXT NOT NULL,
  value BLOB NOT NULL,
  owner TEXT NOT NULL,
  PRIMARY KEY (session, key)
) WITHOUT ROWID;
CREATE INDEX labels_by_value ON labels (owner, key, value, session);

-- The id is the session's position in the high 32 bits and the sequence in the low ones.
CREATE TABLE records (id INTEGER PRIMARY KEY, data BLOB NOT NULL);

CREATE TABLE blobs (
  session INTEGER NOT NULL,
  id TEXT NOT NULL,
  data BLOB NOT NULL,
  UNIQUE (session, id)
);

-- `root` is the position of the tree's root session, and 0 once that is released.
CREATE TABLE receipts (
  owner TEXT NOT NULL,
  request_id TEXT NOT NULL,
  digest BLOB NOT NULL,
  session_id TEXT NOT NULL,
  turn_id TEXT NOT NULL,
  root INTEGER NOT NULL,
  release_time INTEGER,
  PRIMARY KEY (owner, request_id)
) WITHOUT ROWID;
CREATE INDEX receipts_by_root ON receipts (root, release_time);

CREATE TABLE calls (
  place INTEGER PRIMARY KEY,
  call_id TEXT NOT NULL,
  root_id TEXT NOT NULL,
  session_id TEXT NOT NULL,
  owner TEXT NOT NULL,
  queue TEXT NOT NULL,
  worker_id TEXT NOT NULL,
  taken INTEGER NOT NULL,
  beat_time INTEGER NOT NULL,
  UNIQUE (call_id, root_id)
);
CREATE INDEX calls_by_root ON calls (root_id);
CREATE INDEX calls_by_queue ON calls (owner, queue, taken, worker_id);

CREATE TABLE tallies (
  name TEXT NOT NULL,
  owner TEXT NOT NULL,
  total INTEGER NOT NULL,
  PRIMARY KEY (name, owner)
) WITHOUT ROWID;
