/** The ways to show what a model, a tool or a user wrote. None of them lets it be markup. */

import type { ComponentChildren } from "preact";
import { useMemo, useState } from "preact/hooks";
import ReactMarkdown, { type Components } from "react-markdown";
import remarkGfm from "remark-gfm";

/** Parsing more than this would make the page stutter, so it is shown as it was written. */
const MARKDOWN_CHARACTERS = 30_000;
const DIFF_LINES = 1000;

/** A link to another site, which learns nothing of this one. Any other address stays text. */
export function Outside({ href, children }: { href?: unknown; children?: ComponentChildren }) {
  if (typeof href !== "string" || !/^(https?:\/\/|mailto:)/i.test(href)) return <>{children}</>;
  return (
    <a href={href} title={href} target="_blank" rel="noreferrer noopener">
      {children}
    </a>
  );
}

function Heading({ children }: { children?: ComponentChildren }) {
  return <p class="heading">{children}</p>;
}

// Fetching an image would tell its host whatever a model put in the address.
const COMPONENTS: Components = {
  a: Outside,
  img: ({ src, alt }: { src?: unknown; alt?: unknown }) => (
    <Outside href={src}>[image: {String(alt || src)}]</Outside>
  ),
  input: ({ checked }: { checked?: unknown }) => <>{checked ? "☑" : "☐"}</>,
  ...Object.fromEntries([1, 2, 3, 4, 5, 6].map((level) => [`h${level}`, Heading])),
};

export function Markdown({ text }: { text: string }) {
  return useMemo(() => {
    // The parser recurses into quotes and lists, so deep ones are left alone too.
    if (text.length > MARKDOWN_CHARACTERS || /^(?:[ \t]*[>*+-]){100}/m.test(text)) {
      return <p class="plain-text">{text}</p>;
    }
    return (
      <div class="markdown">
        {ReactMarkdown({ children: text, remarkPlugins: [remarkGfm], components: COMPONENTS })}
      </div>
    );
  }, [text]);
}

export function Code({ children }: { children: ComponentChildren }) {
  // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys scroll it.
  return <pre tabIndex={0}>{children}</pre>;
}

function classOf(line: string): string {
  if (/^(@@|diff |\+\+\+ [b/]|--- [a/])/.test(line)) return "hunk";
  return line.startsWith("+") ? "added" : line.startsWith("-") ? "removed" : "";
}

export function Diff({ patch }: { patch: string }) {
  const [most, setMost] = useState(DIFF_LINES);
  const lines = useMemo(() => patch.replace(/\n$/, "").split("\n"), [patch]);
  return (
    <>
      <Code>
        {lines.slice(0, most).map((line, number) => (
          <span key={number} class={`line ${classOf(line)}`}>
            {line || " "}
          </span>
        ))}
      </Code>
      {lines.length > most && (
        <button type="button" class="more" onClick={() => setMost(most + DIFF_LINES)}>
          Show more of the other {lines.length - most} lines
        </button>
      )}
    </>
  );
}

/** A part that is drawn only once it has been opened. */
export function Folded(props: {
  summary: ComponentChildren;
  class?: string;
  children: ComponentChildren;
}) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details class={props.class} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>{props.summary}</summary>
      {isOpen && <div class="stack">{props.children}</div>}
    </details>
  );
}
