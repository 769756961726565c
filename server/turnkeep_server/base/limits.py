"""Fixed limits and defaults. docs/reference/limits.md lists them for users."""

KIB = 1024
MIB = 1024 * KIB
SECOND = 1_000_000  # The core counts time in microseconds since the Unix epoch.
DAY = 86_400 * SECOND

REQUEST_BYTES = 32 * MIB
HEADER_BYTES = 40 * KIB  # A token of 32 KiB, and the rest.
INSTRUCTIONS_BYTES = 64 * KIB
PROVIDER_OPTIONS_BYTES = 64 * KIB
CONFIG_BYTES = 1536 * KIB
CONTEXT_BYTES = 256 * KIB
IDENTIFIER_BYTES = 512
USER_ID_BYTES = 256
TITLE_BYTES = 1 * KIB
REASON_BYTES = 8 * KIB
LABELS = 64
ATTACHMENTS = 100
TOOLS = 512
TOOL_NAME_CHARACTERS = 128
RESULTS_PER_REQUEST = 1024
DELAYED_TURNS = 100  # Of one session, with its follow-ups.
DELAYED_TEXT_CHARACTERS = 200
FOLLOW_UPS_WAITING = 10
NOTE_CHARACTERS = 4000
BACKGROUND_CALLS = 100
# With no message from a caller or a schedule between them, so that no agent runs for ever.
FOLLOW_UPS_IN_A_ROW = 30
BACKGROUND_CALLS_IN_A_ROW = 200
BACKGROUND_CRASHES = 2
WAITING_MESSAGES = 1000
ITERATIONS = 10_000
FALLBACK_MODELS = 8
IMPORTED_MESSAGES = 10_000
CASES_BYTES = 32 * MIB  # A file of saved cases.
PATTERN_SECONDS = 5.0  # For one of its patterns to search one answer.
CANDIDATE_SESSIONS = 20  # That are compared with a history which an OpenAI client has posted.
FORK_BYTES = 512 * MIB
REPLAYED_CALLS = 2_000
REPLAY_SECONDS = 7 * 86_400.0  # For which one is kept.
# What a snapshot holds of a session's files, and as much again of its CLI's transcript.
SNAPSHOT_BYTES = 128 * MIB
SNAPSHOT_FILES = 20_000
CHANGED_FILES = 1000
LONGEST_WAIT = 366 * 86_400 * SECOND

SUBAGENT_DEPTH = 4
SUBAGENTS_AT_ONCE = 16  # For each turn; further calls wait for their turn.
SUBAGENTS_PER_ROOT = 1000
PEER_MESSAGES_PER_CHAIN = 100
OUTPUT_REPAIRS = 2
HANDOUTS_PER_CALL = 3
MISSED_HEARTBEATS = 3
WORKER_QUEUE_WAIT = 3600 * SECOND

GUARD_REASON_CHARACTERS = 1000
GUARD_TEXT_CHARACTERS = 8_000_000  # Of what a guard returns, unless it was given more.
IMPORTS_GUARDED_AT_ONCE = 8

# Users' own credentials.
CREDENTIALS_SECONDS = 30.0
CREDENTIAL_CHARACTERS = 32_000  # Of a key, or of all the headers.
IDLE_USER_CONNECTIONS = 128  # To each MCP server.
IDLE_USER_CONNECTION_SECONDS = 300.0
REMEMBERED_KEYS = 4096  # What their calls have learned is kept, under a digest of each.

# The built-in tools that work in a session's folder.
DEFAULT_COMMAND_SECONDS = 120
LONGEST_COMMAND_SECONDS = 3600
COMMAND_SHOWN_BYTES = 30_000
COMMAND_OUTPUT_BYTES = 64 * MIB  # Reading more, only to drop it, would cost the server's CPU.
COMMANDS_AT_ONCE = 16  # For each owner. All owners together have twice as many.
FILE_TOOL_BYTES = 16 * MIB
FILE_SHOWN_BYTES = 50_000

MEMORIES = 1000  # Of one user.
MEMORY_CHARACTERS = 1000
MEMORIES_FOUND = 10  # By the tool's search.
RECALLED_MEMORIES = 50
RECALLED_CHARACTERS = 4000
QUERY_CHARACTERS = 1000  # The rest of a longer query is not searched for.
QUERY_TERMS = 256
SEARCHED_TEXT_BYTES = MIB  # Of one message.
SEARCHED_WORDS = 50_000  # Different ones, in one session. PostgreSQL's `tsvector` holds 1 MB.
USAGE_GROUPS = 8
USAGE_ROWS = 10_000  # On a page.
ERASURES_AT_ONCE = 4  # For each owner. All owners together have twice as many.

# What one reply from a model may hold.
REPLY_BYTES = 32 * MIB
CALLS_PER_REPLY = 512
REQUESTS_PER_REPLY = 16  # A provider may pause a reply, which then takes another request.
CITATIONS = 200
CITATION_CHARACTERS = 500  # Of a title or a quote.
URL_CHARACTERS = 2000

# What one prompt may hold. Past these, its oldest attachments and long texts give way.
PROMPT_ATTACHMENT_BYTES = 32 * MIB
PROMPT_TEXT_BYTES = 16 * MIB  # Of texts that are blobs.
PROMPT_CHARACTERS = 16_000_000  # Of all other texts.
# A tool result is cut to this. A cut to fit a window is a compaction's, so the log records it.
RESULT_CHARACTERS = 200_000

# One owner's share of each part of the memory budget. All owners together have twice as much.
MEMORY_FOR_TREES = 192 * MIB
MEMORY_FOR_WORK = 256 * MIB  # Prompts, tools' arguments, forks and imports.
MEMORY_FOR_REPLIES = 128 * MIB
MEMORY_ASSURED = 8 * MIB  # An owner has this much of each part, whatever the others hold.
MEMORY_UNCOUNTED = 128 * KIB  # Work that needs no more than this never waits.
LARGE_TREE_BYTES = 1 * MIB  # Smaller trees are not counted.
LONG_REPLY_BYTES = 512 * KIB  # Nor are shorter replies.

# These keep every response under a stock client's 4 MiB.
INLINE_FIELD_BYTES = 256 * KIB
INLINE_ARGUMENTS_BYTES = 512 * KIB
ACTIONS_BYTES = 256 * KIB  # Of all the approvals that wait in one tree.
ACTION_FILES = 1000
AUTO_APPROVED_CHARACTERS = 65_536
PREVIEW_BYTES = 4 * KIB
PAGE_BYTES = 3 * MIB
PAGE_SIZE = 1000
DELTA_BYTES = 64 * KIB
BATCH_BYTES = 64 * KIB  # Of the events in one response. A larger event goes alone.
BLOB_CHUNK_BYTES = 1 * MIB

# A gRPC message for each token would cost more than all the rest of a turn.
UNMERGED_RATE = 1000  # Pieces of text a second, over all streams.
MERGE_SECONDS_A_STREAM = 0.00038
LONGEST_MERGE_SECONDS = 0.25
# Saying why a call waits costs two commits, so a shorter wait goes unmentioned.
NOTICEABLE_SECONDS = 0.2

DRAIN_SECONDS = 20.0
PROCESSES = 64  # Under one supervisor.
CLI_PARKING_SECONDS = 8.0  # After the drain, for agent CLIs to stop and their folders to be stored.
CLI_IDLE_SECONDS = 120.0  # An agent CLI that has waited this long for an approval is stopped.
DEFAULT_ITERATIONS = 100
DEFAULT_MODEL_CALLS = 1000
DEFAULT_OUTAGE_TIMEOUT = 3600 * SECOND
# A reply that breaks off is billed, so a call waits after only so many that got this far.
COSTLY_DRAFTS = 4
COSTLY_DRAFT_BYTES = 1000
DEFAULT_TOOL_TIMEOUT = 600 * SECOND
DEFAULT_APPROVAL_TIMEOUT = 86_400 * SECOND
RELEASED_REQUEST_MEMORY = 86_400 * SECOND

DEFAULT_USER_TOKEN_LIFE = 3600 * SECOND
LONGEST_USER_TOKEN_LIFE = DAY
USER_TOKEN_AGENTS = 64

WEBHOOKS = 32
WEBHOOK_FIRST_WAIT_SECONDS = 1.0  # Before a retry. It doubles after each failure.
WEBHOOK_LONGEST_WAIT_SECONDS = 3600.0
FAILED_DELIVERY_MEMORY = 30 * DAY
FEED_READERS = 256  # Of one owner's feed, on each server.
FEED_PAGE_SIZE = 200
FEED_READ_BYTES = 256 * KIB  # What a reader holds at once, besides one event.

SCHEDULES = 200_000  # Of one owner.
SCHEDULE_BYTES = 1 * MIB
SHORTEST_INTERVAL = SECOND
TIMES_MADE_UP = 1000  # By `CATCH_UP_ALL`.
SCHEDULE_LATENESS = 60 * SECOND  # That `CATCH_UP_NONE` puts up with.

# Leases lost in a row with nothing finished. From the first count a turn is recovered alone, so
# that its neighbours are not blamed for the next crash; at the second it fails.
SUSPECT_CRASHES = 3
FATAL_CRASHES = 5

INSTRUCTIONS_FILE_BYTES = 256 * KIB  # A repository's AGENTS.md, to be put in a CLI's prompt.

# Stored agents.
STORED_AGENTS = 1_000  # Of an owner.
AGENT_VERSIONS = 10_000  # Of an agent.
AGENT_DESCRIPTION_BYTES = 2 * KIB
STORED_AGENTS_REACHED = 64  # By one config, through its subagents and theirs.

SECRET_FILE_BYTES = 64 * KIB
