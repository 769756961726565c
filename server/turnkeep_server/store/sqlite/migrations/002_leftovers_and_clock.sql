-- Sessions that are released, and whose records, blobs and receipts are still being erased.
CREATE TABLE leftovers (position INTEGER PRIMARY KEY, release_time INTEGER NOT NULL);

-- One row: the store's time at its latest write, and how long the machine had then been up.
CREATE TABLE clock (time INTEGER NOT NULL, boot_id TEXT NOT NULL, uptime INTEGER NOT NULL);
INSERT INTO clock SELECT coalesce(max(state_time), 0), '', 0 FROM sessions;
