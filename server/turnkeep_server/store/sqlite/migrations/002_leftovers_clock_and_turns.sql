-- Sessions that are released, and whose records, blobs and receipts are still being erased.
CREATE TABLE leftovers (position INTEGER PRIMARY KEY, release_time INTEGER NOT NULL);

-- One row: the store's time at its latest write, and how long the machine had then been up.
CREATE TABLE clock (time INTEGER NOT NULL, boot_id TEXT NOT NULL, uptime INTEGER NOT NULL);
INSERT INTO clock SELECT coalesce(max(state_time), 0), '', 0 FROM sessions;

ALTER TABLE trees ADD is_low_priority INTEGER NOT NULL DEFAULT 0;
DROP INDEX trees_due;
CREATE INDEX trees_due ON trees (is_low_priority, owner, wake_time) WHERE due;

-- An index of the root sessions' turns. `TurnEntry` describes its columns.
CREATE TABLE turns (
  session INTEGER NOT NULL,
  sequence INTEGER NOT NULL,
  create_time INTEGER NOT NULL,
  start_time INTEGER,
  state INTEGER NOT NULL,
  reason INTEGER NOT NULL,
  owner TEXT NOT NULL,
  opening BLOB NOT NULL,
  ending BLOB,
  retried_by TEXT,
  PRIMARY KEY (session, sequence)
) WITHOUT ROWID;
CREATE INDEX turns_by_state ON turns (state, create_time);
CREATE INDEX turns_by_owner ON turns (owner, state, create_time);
CREATE INDEX failures_by_reason ON turns (reason, create_time) WHERE reason <> 0;
CREATE INDEX failures_by_owner ON turns (owner, reason, create_time) WHERE reason <> 0;

-- How much of its log `turns` takes in. Servers read the rest while they serve.
ALTER TABLE sessions ADD indexed_sequence INTEGER NOT NULL DEFAULT 0;
CREATE INDEX sessions_to_index ON sessions (position)
  WHERE indexed_sequence < last_sequence AND parent_id = '';
