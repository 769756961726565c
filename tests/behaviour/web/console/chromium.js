// Drives Chromium. Each line of input is the body of an async function, whose value it prints.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [program, packages, axeFile] = process.argv.slice(2);
const { chromium } = createRequire(`${packages}/`)("playwright-core");
const browser = await chromium.launch({
  executablePath: program,
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"],
});
const page = await browser.newPage({ viewport: { width: 1280, height: 760 } });
page.setDefaultTimeout(30_000);

const axe = readFileSync(axeFile, "utf8");
const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("console", (line) => /Content.Security/.test(line.text()) && faults.push(line.text()));
page.on("request", (request) => {
  if (!/^(blob:)?http:\/\/127\.0\.0\.1:/.test(request.url())) faults.push(request.url());
});

const steps = {
  page,
  see: (text) => page.getByText(text).filter({ visible: true }).first().waitFor(),
  press: (name) =>
    page
      .getByRole("button", { name, exact: true })
      .and(page.locator(":not([aria-busy=true])"))
      .last()
      .click(),
  follow: (name) => page.getByRole("link", { name }).first().click(),
  type: (label, text) => page.getByLabel(label, { exact: true }).fill(text),
  choose: (label, value) => page.getByLabel(label, { exact: true }).selectOption(value),
  agree: (name) => page.getByRole("dialog").getByRole("button", { name }).click(),
  rows: (count) =>
    page.waitForFunction((n) => document.querySelectorAll("a.session-row").length === n, count),
  async audit() {
    if (!(await page.evaluate("'axe' in window"))) await page.evaluate(axe);
    const { violations } = await page.evaluate("axe.run({resultTypes: ['violations']})");
    for (const { id, nodes } of violations) {
      faults.push(`${page.url()} ${id}: ${nodes[0].html} ${nodes[0].failureSummary}`);
    }
  },
};

const AsyncFunction = (async () => {}).constructor;
try {
  for await (const line of createInterface({ input: process.stdin })) {
    const run = new AsyncFunction(...Object.keys(steps), JSON.parse(line));
    const value = await run(...Object.values(steps)).catch(async (error) => {
      faults.push(`${error.message}\nThe page says: ${await page.innerText("body")}`);
    });
    console.log(JSON.stringify({ value: value ?? null, faults: faults.splice(0) }));
  }
} finally {
  await browser.close();
}
