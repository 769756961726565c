-- `StoredSchedule` describes the columns.
CREATE TABLE schedules (
  place INTEGER PRIMARY KEY,
  owner TEXT NOT NULL,
  id TEXT NOT NULL,
  secret TEXT NOT NULL,
  version INTEGER NOT NULL,
  wake_time INTEGER,
  firing_time INTEGER,
  summary BLOB NOT NULL,
  request BLOB NOT NULL,
  UNIQUE (id, owner)
);
CREATE INDEX schedules_by_owner ON schedules (owner);
CREATE INDEX schedules_due ON schedules (wake_time, owner) WHERE wake_time NOT NULL;
CREATE INDEX schedules_due_by_owner ON schedules (owner, wake_time) WHERE wake_time NOT NULL;
