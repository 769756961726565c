-- `Entry` and `FeedPlace` describe the columns. The last row is never deleted, so no position is
-- used twice.
CREATE TABLE feed (
  position INTEGER PRIMARY KEY,
  stamp INTEGER NOT NULL,
  owner TEXT NOT NULL,
  session_id TEXT NOT NULL,
  turn_id TEXT NOT NULL,
  sequence INTEGER NOT NULL,
  kind TEXT NOT NULL,
  time INTEGER NOT NULL,
  label_digests TEXT NOT NULL
);
CREATE INDEX feed_by_owner ON feed (owner);
INSERT INTO feed VALUES (0, 0, '', '', '', 0, '', 0, '');

-- `NewDelivery` describes the columns from `id` to `time`, and `body`.
CREATE TABLE deliveries (
  place INTEGER PRIMARY KEY,
  id TEXT NOT NULL UNIQUE,
  webhook TEXT NOT NULL,
  owner TEXT NOT NULL,
  session_id TEXT NOT NULL,
  turn_id TEXT NOT NULL,
  sequence INTEGER NOT NULL,
  kind TEXT NOT NULL,
  time INTEGER NOT NULL,
  since INTEGER NOT NULL,  -- When it became pending, or failed.
  wake_time INTEGER,  -- While it is being sent, the end of that claim.
  is_sending INTEGER NOT NULL DEFAULT 0,
  has_failed INTEGER NOT NULL DEFAULT 0,
  attempts INTEGER NOT NULL DEFAULT 0,
  last_error TEXT NOT NULL DEFAULT '',
  body TEXT NOT NULL
);
CREATE INDEX deliveries_due ON deliveries (webhook, wake_time) WHERE wake_time NOT NULL;
CREATE INDEX deliveries_by_session ON deliveries (session_id, webhook, has_failed);
CREATE INDEX deliveries_by_state ON deliveries (webhook, has_failed, since);
CREATE INDEX deliveries_by_owner ON deliveries (owner);
CREATE INDEX deliveries_being_sent ON deliveries (place) WHERE is_sending;
