import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";
import { Shared, useShared } from "../server/shared.js";

export interface Question {
  title: string;
  detail: string;
}

const NOTICE_MS = 8000;

const asked = new Shared<(Question & { verb: string; answer(yes: boolean): void }) | null>(null);
const told = new Shared<{ text: string } | null>(null);

export function confirm(question: Question, verb: string): Promise<boolean> {
  return new Promise((resolve) => {
    function answer(yes: boolean) {
      asked.set(null);
      resolve(yes);
    }
    asked.set({ ...question, verb, answer });
  });
}

/** Shows a short notice for a few seconds. */
export function tell(text: string): void {
  const notice = { text };
  told.set(notice);
  setTimeout(() => told.get() === notice && told.set(null), NOTICE_MS);
}

interface DialogProps {
  title: string;
  onClose(): void;
  isWide?: boolean;
  closer?: string;
  actions?: ComponentChildren;
  children: ComponentChildren;
}

export function Dialog({ title, onClose, isWide, closer, actions, children }: DialogProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    return () => void setTimeout(() => opener?.focus());
  }, []);
  return (
    <dialog ref={dialog} class={isWide ? "wide" : ""} aria-label={title} onClose={onClose}>
      <div class="stack">
        <h2>{title}</h2>
        {children}
        <div class="row end">
          <button type="button" onClick={onClose}>
            {closer ?? "Close"}
          </button>
          {actions}
        </div>
      </div>
    </dialog>
  );
}

export function Notices() {
  const question = useShared(asked);
  const notice = useShared(told);
  return (
    <>
      <div role="status">{notice && <p class="toast">{notice.text}</p>}</div>
      {question && (
        <Dialog
          title={question.title}
          closer="Cancel"
          onClose={() => question.answer(false)}
          actions={
            <button type="button" class="danger" onClick={() => question.answer(true)}>
              {question.verb}
            </button>
          }
        >
          <p>{question.detail}</p>
        </Dialog>
      )}
    </>
  );
}
