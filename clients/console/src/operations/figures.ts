/** Turns, failures and spend for each day and group, from the usage ledger and the list of turns. */

import { timestampFromMs } from "@bufbuild/protobuf/wkt";
import { AgentState, type TurnSummary } from "turnkeep-client/v1";
import { ms, tokens } from "../parts/format.js";
import { call } from "../server/connection.js";
import { statusOf } from "../sessions/rows.js";

export interface Sums {
  turns: number;
  failures: number;
  tokens: number;
  micros: number;
}

export interface Group {
  name: string;
  total: Sums;
  byDay: Map<string, Sums>;
}

export interface Figures {
  days: string[];
  /** The largest first. */
  groups: Group[];
  unpricedCalls: number;
  hasMoreFailures: boolean;
  latestFailures: TurnSummary[];
}

const DAY_MS = 86_400_000;
export const MOST_FAILURES = 5000;
/** A turn does not name its agent or model, so each failed session costs one more call. */
const MOST_LOOKED_UP = 200;
const LATEST_FAILURES = 5;

export const nothing = (): Sums => ({ turns: 0, failures: 0, tokens: 0, micros: 0 });
const dayOf = (millis: number) => new Date(millis).toISOString().slice(0, 10);

export function addTo(sums: Sums, more: Partial<Sums>): Sums {
  for (const [name, value] of Object.entries(more)) sums[name as keyof Sums] += value;
  return sums;
}

export async function figuresOf(
  by: string,
  dayCount: number,
  signal: AbortSignal,
): Promise<Figures> {
  const start = (Math.floor(Date.now() / DAY_MS) - dayCount + 1) * DAY_MS;
  const startTime = timestampFromMs(start);
  const groups = new Map<string, Group>();
  function add(name: string, day: string, more: Partial<Sums>) {
    const group = groups.get(name) ?? { name, total: nothing(), byDay: new Map() };
    groups.set(name, group);
    addTo(group.total, more);
    group.byDay.set(day, addTo(group.byDay.get(day) ?? nothing(), more));
  }

  let unpricedCalls = 0;
  let pageToken = "";
  do {
    const page = await call("getUsage", { startTime, groupBy: ["day", by], pageToken }, { signal });
    for (const { keys, usage, turns, ...row } of page.rows) {
      const micros = Number(usage?.costMicros ?? 0);
      add(keys[by] ?? "", keys.day ?? "", { turns: Number(turns), tokens: tokens(usage), micros });
      unpricedCalls += Number(row.unpricedCalls);
    }
    pageToken = page.nextPageToken;
  } while (pageToken);

  const failed: TurnSummary[] = [];
  do {
    const filters = { startTime, states: [AgentState.FAILED], pageSize: 1000, pageToken };
    const page = await call("listTurns", filters, { signal });
    failed.push(...page.turns);
    pageToken = page.nextPageToken;
  } while (pageToken && failed.length < MOST_FAILURES);

  const names = by === "user" ? undefined : await namesOf(failed, by, signal);
  for (const { sessionId, userId, endTime } of failed) {
    const name = names ? (names.get(sessionId) ?? "(not looked up)") : userId;
    add(name, dayOf(ms(endTime)), { failures: 1 });
  }

  return {
    days: Array.from({ length: dayCount }, (_, index) => dayOf(start + index * DAY_MS)),
    groups: [...groups.values()].sort(
      (a, b) => b.total.micros - a.total.micros || b.total.turns - a.total.turns,
    ),
    unpricedCalls,
    hasMoreFailures: pageToken !== "",
    latestFailures: failed.slice(0, LATEST_FAILURES),
  };
}

/** The agent or the model that each of these turns' sessions has now. */
async function namesOf(turns: TurnSummary[], by: string, signal: AbortSignal) {
  const names = new Map<string, string>();
  for (const { sessionId } of turns) {
    if (names.has(sessionId) || names.size >= MOST_LOOKED_UP) continue;
    const config = (await statusOf(sessionId, signal))?.config;
    const name = by === "agent" ? config?.agentId?.replace(/@.*/, "") : config?.model;
    names.set(sessionId, name ?? "");
  }
  return names;
}
