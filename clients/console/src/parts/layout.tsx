import type { Timestamp } from "@bufbuild/protobuf/wkt";
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { AgentState } from "turnkeep-client/v1";
import type { Loaded, Pages } from "../server/loading.js";
import { link } from "../shell/route.js";
import { date, relative, words } from "./format.js";

interface Children {
  children?: ComponentChildren;
}

interface PageProps extends Children {
  title: string;
  beside?: ComponentChildren;
  actions?: ComponentChildren;
}

export function Page({ title, beside, actions, children }: PageProps) {
  useEffect(() => {
    document.title = `${title} · turnkeep`;
  }, [title]);
  return (
    <main>
      <div class="page-head">
        <h1 class="clipped">{title}</h1>
        {beside}
        <div class="row end">{actions}</div>
      </div>
      {children}
    </main>
  );
}

/** A region that scrolls, and so must be within the keyboard's reach. */
export function Scroller(props: Children & { label: string; class?: string }) {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys scroll it.
    <section class={`scroller stack ${props.class ?? ""}`} aria-label={props.label} tabIndex={0}>
      {props.children}
    </section>
  );
}

export function Tabs(props: { base: string[]; current: string; tabs: string[] }) {
  return (
    <nav class="tabs" aria-label="Views">
      {props.tabs.map((tab) => (
        <a
          key={tab}
          href={link([...props.base, tab])}
          aria-current={tab === props.current ? "page" : undefined}
        >
          {tab}
        </a>
      ))}
    </nav>
  );
}

export function Empty({ title, children }: Children & { title: string }) {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p class="muted">{children}</p>}
    </div>
  );
}

export function Problem({ loaded }: { loaded: Loaded<unknown> }) {
  if (!loaded.error) return null;
  return (
    <div class="notice bad row" role="alert">
      <span class="grow">{loaded.error}</span>
      <button type="button" onClick={loaded.reload}>
        Try again
      </button>
    </div>
  );
}

/** What was loaded or, until then, that it is loading or why it failed. */
export function Shown<T>(props: { loaded: Loaded<T>; children(data: T): ComponentChildren }) {
  const { data, error } = props.loaded;
  return (
    <>
      <Problem loaded={props.loaded} />
      {data !== undefined ? props.children(data) : !error && <p class="loading">Loading…</p>}
    </>
  );
}

export function More({ pages }: { pages: Pages<unknown> }) {
  if (!pages.more) return null;
  return (
    <button type="button" class="more" onClick={pages.more}>
      Show more
    </button>
  );
}

export type Tone = "good" | "bad" | "warn" | "busy" | "plain";

export function Badge({ tone = "plain", children }: Children & { tone?: Tone }) {
  return <span class={`badge ${tone}`}>{children}</span>;
}

const TONES: Partial<Record<AgentState, Tone>> = {
  [AgentState.RUNNING]: "busy",
  [AgentState.TOOL_CALLING]: "busy",
  [AgentState.WAITING_TOOL]: "warn",
  [AgentState.WAITING_APPROVAL]: "warn",
  [AgentState.PAUSED]: "warn",
  [AgentState.COMPLETED]: "good",
  [AgentState.FAILED]: "bad",
};

export function State({ state }: { state: AgentState }) {
  return <Badge tone={TONES[state]}>{words(AgentState[state])}</Badge>;
}

export function When({ time }: { time?: Timestamp }) {
  return time ? <span title={date(time)}>{relative(time)}</span> : null;
}

/** Names and values. Those with no value are left out. */
export function Facts({ facts }: { facts: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(facts)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
    </dl>
  );
}
