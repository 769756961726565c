-- Older servers may ignore this. A tree that uses a stored agent is in a format that they leave alone.

-- `AgentRow` describes the columns.
CREATE TABLE $schema.agents (
  owner text COLLATE "C" NOT NULL,
  id text COLLATE "C" NOT NULL,
  revision bigint NOT NULL,
  current_version bigint NOT NULL,
  last_version bigint NOT NULL,
  PRIMARY KEY (owner, id)
);

-- `summary` is an `AgentInfo`, so that a list reads no configs. `data` is an `AgentVersion`.
CREATE TABLE $schema.agent_versions (
  owner text COLLATE "C" NOT NULL,
  id text COLLATE "C" NOT NULL,
  version bigint NOT NULL,
  summary bytea NOT NULL,
  data bytea NOT NULL,
  PRIMARY KEY (owner, id, version)
);
