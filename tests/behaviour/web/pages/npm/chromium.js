// Drives Chromium. Each line of input is the body of an async function, whose value it prints.
import { createInterface } from "node:readline";
import { chromium } from "playwright-core";

const browser = await chromium.launch({
  executablePath: process.argv[2],
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"],
});
const page = await browser.newPage({ viewport: { width: 720, height: 560 } });
const AsyncFunction = (async () => {}).constructor;
try {
  for await (const line of createInterface({ input: process.stdin })) {
    const value = await new AsyncFunction("page", JSON.parse(line))(page);
    console.log(JSON.stringify(value ?? null));
  }
} finally {
  await browser.close();
}
