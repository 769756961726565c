-- `AgentRow` describes the columns.
CREATE TABLE agents (
  owner TEXT NOT NULL,
  id TEXT NOT NULL,
  revision INTEGER NOT NULL,
  current_version INTEGER NOT NULL,
  last_version INTEGER NOT NULL,
  PRIMARY KEY (owner, id)
);

-- `summary` is an `AgentInfo`, so that a list reads no configs. `data` is an `AgentVersion`.
CREATE TABLE agent_versions (
  owner TEXT NOT NULL,
  id TEXT NOT NULL,
  version INTEGER NOT NULL,
  summary BLOB NOT NULL,
  data BLOB NOT NULL,
  PRIMARY KEY (owner, id, version)
);
