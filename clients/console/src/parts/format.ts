import { type Timestamp, timestampMs } from "@bufbuild/protobuf/wkt";
import { parse, stringify } from "lossless-json";
import type { Usage } from "turnkeep-client/v1";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function ms(time?: Timestamp): number {
  return time ? timestampMs(time) : 0;
}

export function date(time?: Timestamp): string {
  return time ? DATE.format(ms(time)) : "";
}

export function duration(millis: number): string {
  if (millis < 1000) return `${Math.max(0, Math.round(millis))} ms`;
  if (millis < 60_000) return `${(millis / 1000).toFixed(millis < 10_000 ? 1 : 0)} s`;
  if (millis < 3_600_000) return `${Math.round(millis / 60_000)} min`;
  if (millis < 172_800_000) return `${Math.round(millis / 3_600_000)} h`;
  return `${Math.round(millis / 86_400_000)} days`;
}

export function relative(time?: Timestamp): string {
  const past = Date.now() - ms(time);
  if (past < -5000) return `in ${duration(-past)}`;
  return past < 60_000 ? "just now" : `${duration(past)} ago`;
}

export function count(value: number | bigint): string {
  return COMPACT.format(value);
}

export function dollars(micros: number | bigint): string {
  const amount = Number(micros) / 1e6;
  if (amount > 0 && amount < 0.0001) return "<$0.0001";
  return `$${amount.toFixed(amount > 0 && amount < 1 ? 4 : 2)}`;
}

export function tokens(usage?: Usage): number {
  return usage ? Number(usage.inputTokens + usage.outputTokens) : 0;
}

/** Such as `1.2K tokens · $0.0040`. A cost that is not known is left out, and not shown as zero. */
export function spent(usage?: Usage): string {
  const cost = usage?.costMicros === undefined ? "" : dollars(usage.costMicros);
  return dotted(tokens(usage) > 0 && `${count(tokens(usage))} tokens`, cost);
}

export function dotted(...parts: (string | false | undefined)[]): string {
  return parts.filter(Boolean).join(" · ");
}

/** An enum's name as words: `WAITING_TOOL` gives `waiting tool`. */
export function words(name = "unknown"): string {
  return name.toLowerCase().replaceAll("_", " ");
}

/** Indents JSON, and keeps its numbers exactly as they were written. Other text stays as it is. */
export function indented(json: string): string {
  try {
    // The library gives these keys a meaning of its own, and an approver must see everything.
    return /__proto__|isLosslessNumber|\\u00[4-7]/.test(json)
      ? json
      : (stringify(parse(json), null, 2) ?? json);
  } catch {
    return json;
  }
}

/** Spells out the characters that are invisible, or that reorder the text around them. */
export function unmasked(text: string): string {
  return text.replace(/(?![\n\t])[\p{Cc}\p{Cf}]/gu, (hidden) =>
    hidden
      .split("")
      .map((unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`)
      .join(""),
  );
}
