"""The figures in docs/reference/limits.md are the source's."""

import re
from dataclasses import astuple

from tests.support.outside import ROOT
from turnkeep_server.api.access import certificates, jwks, jwts, lanes, pacing
from turnkeep_server.api.access.lanes import MESSAGES, RESULTS, SMALL
from turnkeep_server.api.checks import attachment_bytes, attachments
from turnkeep_server.api.grpc import server
from turnkeep_server.api.handlers import workers
from turnkeep_server.api.http import connection as http_connection
from turnkeep_server.api.http import decoding
from turnkeep_server.api.http import server as http_server
from turnkeep_server.api.http.chats import history as chat_history
from turnkeep_server.base import limits
from turnkeep_server.cli.processes import child, metrics, supervisor
from turnkeep_server.config import access, owners
from turnkeep_server.config.providers import ProviderConfig
from turnkeep_server.config.sandbox import SandboxConfig
from turnkeep_server.config.schema import GuardConfig, ServerConfig, StoreConfig
from turnkeep_server.config.webhooks import WebhookConfig
from turnkeep_server.core.log.conversation import cuts
from turnkeep_server.engine.resident import trees
from turnkeep_server.models import hosted, retry, transport
from turnkeep_server.models.fitting import images
from turnkeep_server.models.local import prompting
from turnkeep_server.runners.model import call, compaction, prompts, rebuilding
from turnkeep_server.sandbox import bubblewrap, proxy
from turnkeep_server.schemas import limits as schema_limits
from turnkeep_server.sessions import streams
from turnkeep_server.tools import results, threads
from turnkeep_server.tools.mcp import connection, wire

UNITS = {"KiB": 1024, "MiB": 1024**2, "ms": 0.001, "minutes": 60, "hours": 3600, "days": 86_400}
GRPC = dict(server._OPTIONS)
WEBHOOK = WebhookConfig(url="", secret_env="")
FIGURES = {
    "A request": [limits.REQUEST_BYTES],
    "A `config`": [limits.CONFIG_BYTES],
    "`context_json`": [limits.CONTEXT_BYTES],
    "An id, key, label, model name, file name or `actor`": [limits.IDENTIFIER_BYTES],
    "A `user_id`": [limits.USER_ID_BYTES],
    "A file of saved cases": [limits.CASES_BYTES],
    "A pattern's search of a replay's answer": [limits.PATTERN_SECONDS],
    "A `title`": [limits.TITLE_BYTES],
    "A `reason`": [limits.REASON_BYTES],
    "Labels": [limits.LABELS],
    "A request's headers": [GRPC["grpc.absolute_max_metadata_size"]],
    "An owner's requests being received at once": [MESSAGES.places, RESULTS.places, SMALL.places],
    "Time for a request to arrive": [MESSAGES.seconds, SMALL.seconds],
    "Attachments of a message or result": [limits.ATTACHMENTS],
    "An image": [attachment_bytes.MAX_PIXELS],
    "Decoding one attachment": [attachments.CPU_SECONDS, attachment_bytes.MEMORY_BYTES],
    "Attachments being decoded": [attachments.DECODED_AT_ONCE, attachments.DECODED_FOR_EACH_OWNER],
    "Tools, and entries of `require_approval`": [limits.TOOLS],
    "A tool's name": [limits.TOOL_NAME_CHARACTERS],
    "Results in one `SubmitToolResult`": [limits.RESULTS_PER_REQUEST],
    "Delayed turns of a session": [limits.DELAYED_TURNS],
    "Follow-ups of a session": [limits.FOLLOW_UPS_WAITING, limits.FOLLOW_UPS_IN_A_ROW],
    "A follow-up's note, or a question to the user": [limits.NOTE_CHARACTERS],
    "Background calls of a session": [
        limits.BACKGROUND_CALLS,
        limits.BACKGROUND_CALLS_IN_A_ROW,
        limits.BACKGROUND_CRASHES,
    ],
    "Memories of a user": [limits.MEMORIES],
    "A memory": [limits.MEMORY_CHARACTERS],
    "Memories that the tool's search gives": [limits.MEMORIES_FOUND],
    "Memories shown to a model": [limits.RECALLED_MEMORIES, limits.RECALLED_CHARACTERS],
    "A search of sessions": [limits.QUERY_CHARACTERS, limits.QUERY_TERMS],
    "What a search finds": [limits.SEARCHED_TEXT_BYTES, limits.SEARCHED_WORDS],
    "`GetUsage`": [limits.USAGE_GROUPS, limits.USAGE_ROWS],
    "A search of memories": [limits.QUERY_CHARACTERS, limits.QUERY_TERMS],
    "Erasures that a server works on at once": [limits.ERASURES_AT_ONCE],
    "Messages waiting in a session": [limits.WAITING_MESSAGES],
    "Depth of JSON": [schema_limits.MAX_DEPTH],
    "CPU for one schema check": [
        schema_limits.BASE_CPU_SECONDS,
        schema_limits.CPU_SECONDS_PER_CHARACTER * limits.MIB,
        schema_limits.MAX_CPU_SECONDS,
    ],
    "Memory for one schema check": [schema_limits.MEMORY_BYTES],
    "Costly schema checks at once": [
        schema_limits.CHECKS_AT_ONCE,
        schema_limits.CHECKS_FOR_EACH_OWNER,
    ],
    "`max_iterations`": [limits.DEFAULT_ITERATIONS, limits.ITERATIONS],
    "Model calls of a turn and its subagents": [limits.DEFAULT_MODEL_CALLS],
    "A tool's `timeout`": [limits.DEFAULT_TOOL_TIMEOUT / limits.SECOND],
    "`approval_timeout`": [limits.DEFAULT_APPROVAL_TIMEOUT / limits.SECOND],
    "The longest time-out": [limits.LONGEST_WAIT / limits.SECOND],
    "Crashes in a row that a turn survives": [limits.FATAL_CRASHES - 1],
    "A released session's `request_id`s": [limits.RELEASED_REQUEST_MEMORY / limits.SECOND],
    "Attachments in one prompt": [limits.PROMPT_ATTACHMENT_BYTES],
    "Text in one prompt": [limits.PROMPT_TEXT_BYTES, limits.PROMPT_CHARACTERS],
    "A reply": [limits.REPLY_BYTES],
    "Tool calls in a reply": [limits.CALLS_PER_REPLY],
    "Requests for a reply that its provider pauses": [limits.REQUESTS_PER_REPLY],
    "Times that a refused request is mended": [hosted._AMENDMENTS],
    "CPU for scaling one image": [images._CPU_SECONDS],
    "Attempts at a call whose reply is unreadable": [retry.ATTEMPTS],
    "Back-off": [ProviderConfig().first_backoff, retry.LONGEST_BACKOFF],
    "A call's wait for its provider": [limits.DEFAULT_OUTAGE_TIMEOUT / limits.SECOND],
    "Waits of one call after a long reply broke off": [limits.COSTLY_DRAFTS],
    "`instructions`": [limits.INSTRUCTIONS_BYTES],
    "`provider_options_json`": [limits.PROVIDER_OPTIONS_BYTES],
    "Citations of a reply": [limits.CITATIONS],
    "Connecting to a provider": [transport._CONNECT_SECONDS],
    "A provider's silence": [ProviderConfig().idle_timeout],
    "One attempt at a model call": [retry.LONGEST_ATTEMPT],
    "A provider's words in an error": [hosted._MESSAGE_CHARACTERS],
    "What is kept of input that overflowed": [cuts._KEPT],
    "The embedded model's prompt": [prompting.PROMPT_CHARACTERS],
    "The embedded model's reply": [prompting.DEFAULT_OUTPUT_TOKENS],
    "Messages imported by `CreateSession`": [limits.IMPORTED_MESSAGES],
    "A fork": [limits.FORK_BYTES],
    "Tool calls of a turn that is replayed": [limits.REPLAYED_CALLS],
    "Time for which a replay is kept": [limits.REPLAY_SECONDS],
    "A body from `GetModelRequest`": [limits.PAGE_BYTES],
    "Requests that a server rebuilds at once": [rebuilding._AT_ONCE],
    "`fallback_models`": [limits.FALLBACK_MODELS],
    "Repairs of an answer that fails `output_schema_json`": [limits.OUTPUT_REPAIRS],
    "A tool result as the model sees it": [prompts.RESULT_CHARACTERS],
    "A server-side tool's result": [results.RESULT_BYTES],
    "A `shell` command's time": [limits.DEFAULT_COMMAND_SECONDS, limits.LONGEST_COMMAND_SECONDS],
    "A `shell` command's output": [limits.COMMAND_SHOWN_BYTES, limits.COMMAND_OUTPUT_BYTES],
    "A file for `read_file` or `edit_file`": [limits.FILE_TOOL_BYTES, limits.FILE_SHOWN_BYTES],
    "Calls of `shell` and the file tools at once": [
        2 * limits.COMMANDS_AT_ONCE,
        limits.COMMANDS_AT_ONCE,
    ],
    "Threads for one Python tool": [threads.THREADS_PER_TOOL],
    "A guard's time": [GuardConfig(python="", on="input").timeout],
    "A guard's reason": [limits.GUARD_REASON_CHARACTERS],
    "The text that a guard returns": [limits.GUARD_TEXT_CHARACTERS],
    "Imported messages that guards check at once": [limits.IMPORTS_GUARDED_AT_ONCE],
    "Fetching a user's credentials": [limits.CREDENTIALS_SECONDS, limits.CREDENTIAL_CHARACTERS],
    "Users' idle connections to one MCP server": [
        limits.IDLE_USER_CONNECTIONS,
        limits.IDLE_USER_CONNECTION_SECONDS,
    ],
    "Users' keys whose outages and rate limits are remembered": [limits.REMEMBERED_KEYS],
    "An MCP message": [wire.MESSAGE_BYTES],
    "Tools of one MCP server": [connection.TOOLS_PER_SERVER],
    "An MCP server's `instructions`": [connection.INSTRUCTIONS_CHARACTERS],
    "A call's wait for a worker": [limits.WORKER_QUEUE_WAIT / limits.SECOND],
    "`PollToolCall`": [workers.POLL_SECONDS],
    "A worker's heartbeat": [ServerConfig().worker_heartbeat],
    "Heartbeats missed before a worker is lost": [limits.MISSED_HEARTBEATS],
    "Hand-outs of an idempotent call": [limits.HANDOUTS_PER_CALL],
    "Depth of subagents": [limits.SUBAGENT_DEPTH],
    "Subagents at once in a turn": [limits.SUBAGENTS_AT_ONCE],
    "Subagents of one root session": [limits.SUBAGENTS_PER_ROOT],
    "Peer messages in a chain": [limits.PEER_MESSAGES_PER_CHAIN],
    "Compaction starts": [compaction.FULL * 100],
    "Retries after an overflow": [call.OVERFLOW_RETRIES],
    "A summary": [compaction.SUMMARY_CHARACTERS],
    "How far back the feed goes": [StoreConfig().feed_retention],
    "Readers of one owner's feed": [limits.FEED_READERS],
    "Webhooks": [limits.WEBHOOKS],
    "An attempt at a delivery": [WEBHOOK.timeout],
    "Attempts at once": [WEBHOOK.max_concurrent],
    "The wait between attempts": [
        limits.WEBHOOK_FIRST_WAIT_SECONDS,
        limits.WEBHOOK_LONGEST_WAIT_SECONDS,
    ],
    "Retries of a delivery": [WEBHOOK.retry_for],
    "A failed delivery is kept": [limits.FAILED_DELIVERY_MEMORY / limits.SECOND],
    "Schedules of one owner": [limits.SCHEDULES],
    "Stored agents of one owner": [limits.STORED_AGENTS],
    "Versions of a stored agent": [limits.AGENT_VERSIONS],
    "A stored agent's description": [limits.AGENT_DESCRIPTION_BYTES],
    "Stored agents that one config reaches": [limits.STORED_AGENTS_REACHED],
    "A schedule's `request`": [limits.SCHEDULE_BYTES],
    "A schedule's `every`": [
        limits.SHORTEST_INTERVAL / limits.SECOND,
        limits.LONGEST_WAIT / limits.SECOND,
    ],
    "Times made up by `CATCH_UP_ALL`": [limits.TIMES_MADE_UP],
    "Lateness under `CATCH_UP_NONE`": [limits.SCHEDULE_LATENESS / limits.SECOND],
    "A field shown whole": [limits.INLINE_FIELD_BYTES],
    "Arguments shown whole in one reply": [limits.INLINE_ARGUMENTS_BYTES],
    "The `action`s of a session's pending approvals": [limits.ACTIONS_BYTES, limits.ACTION_FILES],
    "A command that `auto_approve` reads": [limits.AUTO_APPROVED_CHARACTERS],
    "A blob's preview": [limits.PREVIEW_BYTES],
    "A piece from `ReadBlob`": [limits.BLOB_CHUNK_BYTES],
    "A page, or an `AgentResult`": [limits.PAGE_BYTES],
    "Entries in a page": [limits.PAGE_SIZE],
    "A delta": [limits.DELTA_BYTES],
    "The events in one response, with `batch_events`": [limits.BATCH_BYTES],
    "Deltas that are not merged": [limits.UNMERGED_RATE],
    "Text merged into one delta": [limits.MERGE_SECONDS_A_STREAM, limits.LONGEST_MERGE_SECONDS],
    "Running turns": [owners._WITH_AUTH.max_running_turns],
    "Queued turns": [owners._DEFAULTS.max_queued_turns],
    "An end user's turns under way": [owners._DEFAULTS.user_max_running_turns],
    "An end user's tokens a day": [owners._DEFAULTS.user_tokens_per_day],
    "An end user's bytes stored a day": [owners._DEFAULTS.user_bytes_per_day],
    "An end user's sessions": [owners._DEFAULTS.user_max_sessions],
    "An end user's calls a second": [owners._DEFAULTS.user_requests_per_second],
    "An end user's open streams": [owners._DEFAULTS.user_max_open_calls],
    "End users' requests being received": [
        *astuple(lanes.USERS_LARGE)[:2],
        *astuple(lanes.USERS_SMALL),
    ],
    "The life of an end user's token": [
        limits.DEFAULT_USER_TOKEN_LIFE / limits.SECOND,
        limits.LONGEST_USER_TOKEN_LIFE / limits.SECOND,
    ],
    "Agents of an end user's token": [limits.USER_TOKEN_AGENTS],
    "Open streams": [owners._WITH_AUTH.max_open_streams],
    "Calls a second to each urgent RPC": [pacing.URGENT_PER_SECOND],
    "A `token_file` or `api_key_file`": [limits.SECRET_FILE_BYTES],
    "An owner's or static token's name": [access.NAME_CHARACTERS],
    "A JWT's `nbf` or `iat` in the future": [jwts.EARLY_SECONDS],
    "The issuer's keys are fetched": [jwks.REFRESH_SECONDS],
    "Fetches for an unknown key": [jwks.UNKNOWN_KEY_SECONDS],
    "A fetch of keys": [jwks.FETCH_SECONDS, jwks.DOCUMENT_BYTES],
    "Verified JWTs kept in memory": [jwts.VERIFIED_KEPT],
    "A certificate or key file": [certificates.FILE_BYTES],
    "The history that a chat front end is given": [chat_history.HISTORY_BYTES],
    "HTTP connections": [http_server.MOST_CONNECTIONS],
    "An HTTP request's headers": [limits.HEADER_BYTES, http_connection.IDLE_SECONDS],
    "Sessions compared with a posted history": [limits.CANDIDATE_SESSIONS],
    "Commas and opening brackets in a JSON body": [decoding.MOST_MARKS],
    "Memory of its processes": [SandboxConfig().max_memory_mib * limits.MIB],
    "Its processes": [SandboxConfig().max_processes],
    "A file that it writes": [SandboxConfig().max_file_mib * limits.MIB],
    "Its `/tmp` under bubblewrap": [bubblewrap._SCRATCH_BYTES],
    "Its connections to the proxy": [proxy.CONNECTIONS],
    "A repository's instructions, for Codex or Gemini": [limits.INSTRUCTIONS_FILE_BYTES],
    "Sessions running at once": [ServerConfig().max_running_sessions],
    "Calls waiting to be served": [GRPC["grpc.server.max_pending_requests"]],
    "One owner's memory": [
        limits.MEMORY_FOR_TREES,
        limits.MEMORY_FOR_WORK,
        limits.MEMORY_FOR_REPLIES,
    ],
    "Idle sessions kept in memory": [trees.IDLE_TREES, trees.IDLE_BYTES],
    "Silence before a `heartbeat`": [streams.HEARTBEAT_SECONDS],
    "Time between a client's pings": [GRPC["grpc.http2.min_ping_interval_without_data_ms"] / 1000],
    "The server's own pings": [GRPC["grpc.keepalive_time_ms"] / 1000],
    "Processes behind one address": [limits.PROCESSES],
    "The wait before a process is restarted": [
        supervisor.FIRST_BACKOFF_SECONDS,
        supervisor.LONGEST_BACKOFF_SECONDS,
    ],
    "A process's restart": [supervisor.RESTART_SECONDS],
    "A process's silence before it is killed": [child.SILENT_LEASES],
    "A process's stop after a second signal": [child.STOP_SECONDS],
    "A process's answer to a scrape": [metrics.ANSWER_SECONDS],
    "A lease": [ServerConfig().lease_seconds],
    "Draining at shutdown": [limits.DRAIN_SECONDS],
}


def test_the_page_states_the_sources_figures():
    rows = re.findall(
        r"^\| (.*?) \| (.*?) \|", (ROOT / "docs/reference/limits.md").read_text(), re.MULTILINE
    )
    stated = {
        subject: [
            float(number.replace(",", "")) * UNITS.get(unit, 1)
            for number, unit in re.findall(r"(\d[\d,.]*) ?(\w*)", cell)
        ]
        for subject, cell in rows
    }
    assert {subject: stated.get(subject) for subject in FIGURES} == FIGURES
