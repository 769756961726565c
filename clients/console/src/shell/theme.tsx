import { useLayoutEffect, useState } from "preact/hooks";

const STORED = "turnkeep.theme";
const THEMES = ["auto", "light", "dark"];

/** Applies the chosen theme, and is the button that changes it. `auto` follows the system. */
export function Theme() {
  const [theme, setTheme] = useState(localStorage.getItem(STORED) ?? "auto");
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
  }, [theme]);
  function change() {
    const next = THEMES[THEMES.indexOf(theme) + 1] ?? "auto";
    localStorage.setItem(STORED, next);
    setTheme(next);
  }
  return (
    <button type="button" class="quiet" onClick={change}>
      Theme: {theme}
    </button>
  );
}
