/** The sessions that pass the address's filters, kept fresh without reading every page again. */

import type { MessageInitShape } from "@bufbuild/protobuf";
import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { useRef } from "preact/hooks";
import { CallError, Code } from "turnkeep-client/browser";
import { AgentState, type ListSessionsRequestSchema, type Session } from "turnkeep-client/v1";
import { ms } from "../parts/format.js";
import { call } from "../server/connection.js";
import { changes } from "../server/live.js";
import { useLoaded } from "../server/loading.js";
import { useShared } from "../server/shared.js";

type Filters = MessageInitShape<typeof ListSessionsRequestSchema>;

export interface Rows {
  sessions: Session[];
  next: string;
  isIncomplete: boolean;
}

const PAGE_SIZE = 100;
const MOST_REFRESHED = 20;

function filtersOf(query: Record<string, string | undefined>): Filters {
  const state = AgentState[query.state?.toUpperCase() as keyof typeof AgentState];
  const labels = (query.label ?? "").split(",").filter((label) => label.trim());
  if (labels.some((label) => !label.includes("="))) throw new Error("Write a label as key=value.");
  const time = (text?: string) => (text ? timestampFromMs(Date.parse(text)) : undefined);
  return {
    query: query.q?.trim(),
    states: state ? [state] : [],
    agentId: query.agent,
    userId: query.user,
    labels: Object.fromEntries(labels.map((label) => label.trim().split(/=(.*)/s, 2))),
    startTime: time(query.from),
    endTime: time(query.to),
    pageSize: PAGE_SIZE,
  };
}

/** Undefined if it has been released. */
export async function statusOf(sessionId: string, signal: AbortSignal) {
  try {
    return (await call("status", { sessionId }, { signal })).session;
  } catch (failure) {
    if (failure instanceof CallError && failure.code === Code.NotFound) return undefined;
    throw failure;
  }
}

/** Reads the first page again. Of the rows below it, it reads only those that the feed named. */
async function refreshed(filters: Filters, signal: AbortSignal, old?: Rows): Promise<Rows> {
  const changed = changes.get();
  const page = await call("listSessions", filters, { signal });
  const first = {
    sessions: page.sessions,
    next: page.nextPageToken,
    isIncomplete: page.incomplete,
  };
  const ids = new Set(first.sessions.map((each) => each.sessionId));
  const joinsUp = old?.sessions.some((each) => ids.has(each.sessionId));
  if (!old || !joinsUp || !first.next) return first;

  const oldest = ms(first.sessions.at(-1)?.createTime);
  const below: Session[] = [];
  let reads = 0;
  for (const row of old.sessions) {
    if (ids.has(row.sessionId) || ms(row.createTime) > oldest) continue;
    const isStale = changed.has(row.sessionId) && reads++ < MOST_REFRESHED;
    const now = isStale ? await statusOf(row.sessionId, signal) : row;
    if (now && (!filters.states?.length || filters.states.includes(now.state))) below.push(now);
  }
  return below.length
    ? { ...first, sessions: first.sessions.concat(below), next: old.next }
    : first;
}

async function extended(filters: Filters, signal: AbortSignal, old: Rows): Promise<Rows> {
  const page = await call("listSessions", { ...filters, pageToken: old.next }, { signal });
  const ids = new Set(old.sessions.map((each) => each.sessionId));
  const later = page.sessions.filter((each) => !ids.has(each.sessionId));
  return { ...old, sessions: old.sessions.concat(later), next: page.nextPageToken };
}

export function useRows(query: Record<string, string | undefined>) {
  const wantedPage = useRef("");
  const loaded = useLoaded<Rows>(
    JSON.stringify(query),
    async (signal, old) =>
      old?.next && old.next === wantedPage.current
        ? extended(filtersOf(query), signal, old)
        : refreshed(filtersOf(query), signal, old),
    useShared(changes),
  );
  function more() {
    const next = loaded.data?.next;
    if (!next || next === wantedPage.current) return;
    wantedPage.current = next;
    loaded.reload();
  }
  return { loaded, more };
}
