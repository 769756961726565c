import { useEffect, useState } from "preact/hooks";
import { Dialog } from "../parts/dialogs.js";
import { go } from "./route.js";

export const SECTIONS = [
  { name: "sessions", title: "Sessions", key: "s" },
  { name: "approvals", title: "Approvals", key: "a" },
  { name: "playground", title: "Playground", key: "p" },
  { name: "agents", title: "Agents", key: "g" },
  { name: "operations", title: "Operations", key: "o" },
];

const HELP = [
  ...SECTIONS.map(({ key, title }) => [`g ${key}`, `Go to ${title}`]),
  ["/", "Search, or write a message"],
  ["j", "Next row"],
  ["k", "Previous row"],
  ["Enter", "Open the row, or send the message"],
  ["Esc", "Leave a field or a dialog"],
  ["?", "Show these keys"],
];

function moveFocus(step: number): void {
  const rows = [...document.querySelectorAll<HTMLElement>("[data-row]")];
  const at = rows.findIndex((row) => row.contains(document.activeElement));
  rows[at < 0 ? 0 : at + step]?.focus();
}

/** Listens for the shortcuts, and is the button that lists them. */
export function Keys() {
  const [isOpen, setOpen] = useState(false);
  useEffect(() => {
    let previous = "";
    function onKey(event: KeyboardEvent) {
      const { key } = event;
      const target = event.target as HTMLElement;
      if (event.ctrlKey || event.metaKey || event.altKey || target.closest("dialog")) return;
      if (target.matches("input, textarea, select")) {
        if (key === "Escape") target.blur();
        return;
      }
      const section = previous === "g" && SECTIONS.find((each) => each.key === key);
      previous = section ? "" : key;
      if (section) go([section.name]);
      else if (key === "/") document.querySelector<HTMLElement>("[data-main-field]")?.focus();
      else if (key === "j" || key === "k") moveFocus(key === "j" ? 1 : -1);
      else if (key === "?") setOpen(true);
      else return;
      event.preventDefault();
    }
    addEventListener("keydown", onKey);
    return () => removeEventListener("keydown", onKey);
  }, []);

  return (
    <>
      <button type="button" class="quiet wide-only" onClick={() => setOpen(true)}>
        Keys
      </button>
      {isOpen && (
        <Dialog title="Keys" onClose={() => setOpen(false)}>
          <dl class="facts">
            {HELP.map(([keys, meaning]) => (
              <div key={keys}>
                <dt>
                  <kbd>{keys}</kbd>
                </dt>
                <dd>{meaning}</dd>
              </div>
            ))}
          </dl>
        </Dialog>
      )}
    </>
  );
}
