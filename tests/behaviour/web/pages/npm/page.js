import { EventEmitter, once } from "node:events";

/** What the two protocols' pages share. `tools` maps each of the page's tools to its result. */
export class Page extends EventEmitter {
  ran = [];
  error = null;
  ending = null;

  constructor(url, id, { token, tools = {}, declares = true }) {
    super();
    Object.assign(this, { url, id, tools });
    this.offered = declares ? Object.keys(tools) : [];
    this.headers = token ? { authorization: `Bearer ${token}` } : {};
  }

  view() {
    const { ran, error, ending } = this;
    return { lines: this.lines(), approvals: this.approvals().length, ran, error, ending };
  }

  async sees(text) {
    while (!this.lines().some((line) => line.includes(text))) await once(this, "change");
  }

  run(name, input) {
    this.ran.push([name, input]);
    return this.tools[name] ?? undefined;
  }

  route(action, init) {
    const headers = { ...this.headers, "content-type": "application/json" };
    return fetch(`${this.url}/${encodeURIComponent(this.id)}/${action}`, { ...init, headers });
  }

  stop() {
    return this.route("stop", { method: "POST" });
  }
}

export function callLine(name, input, result) {
  return `${name}(${JSON.stringify(input)})${result === undefined ? "" : ` = ${result}`}`;
}
