import type { ComponentChildren } from "preact";
import { useEffect, useId, useRef, useState } from "preact/hooks";
import { explain } from "../server/connection.js";
import { confirm, type Question, tell } from "./dialogs.js";

type Work = () => unknown;

/** Runs work once at a time, however often it is asked for, and reports a failure. */
function useWork(report: (problem: string) => void): [boolean, (work: Work) => Promise<void>] {
  const [isBusy, setBusy] = useState(false);
  const running = useRef(false);
  async function run(work: Work) {
    if (running.current) return;
    running.current = true;
    setBusy(true);
    try {
      await work();
    } catch (failure) {
      report(explain(failure));
    }
    running.current = false;
    setBusy(false);
  }
  return [isBusy, run];
}

interface ActionProps {
  run: Work;
  /** Asked first, for what cannot be undone. */
  ask?: Question;
  class?: string;
  disabled?: boolean;
  children: string;
}

export function Action({ run, ask, children, ...button }: ActionProps) {
  const [isBusy, start] = useWork(tell);
  const work = async () => (!ask || (await confirm(ask, children))) && run();
  return (
    <button type="button" aria-busy={isBusy} onClick={() => start(work)} {...button}>
      {children}
    </button>
  );
}

/** A form that keeps what was typed when it is refused, and says why beside it. */
export function Form(props: {
  action: Work;
  id?: string;
  class?: string;
  children: ComponentChildren;
}) {
  const [problem, setProblem] = useState("");
  const [isBusy, start] = useWork(setProblem);
  function submit(event: Event) {
    event.preventDefault();
    setProblem("");
    start(props.action);
  }
  return (
    <form id={props.id} class={props.class ?? "stack"} aria-busy={isBusy} onSubmit={submit}>
      {props.children}
      {problem && (
        <p class="notice bad" role="alert">
          {problem}
        </p>
      )}
    </form>
  );
}

export function Submit({
  children,
  ...button
}: {
  children: string;
  disabled?: boolean;
  form?: string;
}) {
  return (
    <button type="submit" class="primary" {...button}>
      {children}
    </button>
  );
}

interface FieldProps {
  label: string;
  value?: string;
  onChange(value: string): void;
  type?: "password" | "search" | "datetime-local";
  /** Makes it a text area of this height. */
  rows?: number;
  /** Makes it a choice among these values, each with its name. */
  options?: [string, string][];
  placeholder?: string;
  required?: boolean;
  isCode?: boolean;
  isMain?: boolean;
}

export function Field(props: FieldProps) {
  const { label, value = "", onChange, type, rows, options, placeholder, required } = props;
  const id = useId();
  const shared = {
    id,
    value,
    required,
    class: props.isCode ? "code" : undefined,
    "data-main-field": props.isMain,
    onInput: (event: Event) => onChange((event.target as HTMLInputElement).value),
  };
  const typed = { ...shared, placeholder, autocomplete: "off", spellcheck: false };
  return (
    <div class={props.isMain ? "field main-field" : "field"}>
      <label for={id}>{label}</label>
      {options ? (
        <select {...shared}>
          {options.map(([each, name]) => (
            <option key={each} value={each}>
              {name}
            </option>
          ))}
        </select>
      ) : rows ? (
        <textarea rows={rows} {...typed} />
      ) : (
        <input type={type as "text"} {...typed} />
      )}
    </div>
  );
}

const TYPING_MS = 250;

/** A field that reports its value once the typing has stopped. */
export function Filter({ value = "", onChange, ...field }: FieldProps) {
  const [typed, setTyped] = useState<string>();
  const report = useRef(onChange);
  report.current = onChange;
  useEffect(() => {
    if (typed === undefined) return;
    const timer = setTimeout(() => {
      report.current(typed);
      setTyped(undefined);
    }, TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);
  return <Field {...field} value={typed ?? value} onChange={setTyped} />;
}

export function Copy({ text, children = "Copy" }: { text: string; children?: string }) {
  async function copy() {
    if (!isSecureContext) throw new Error("A browser lets a page copy only over HTTPS.");
    await navigator.clipboard.writeText(text);
    tell("Copied.");
  }
  return <Action run={copy}>{children}</Action>;
}
