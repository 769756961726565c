// Holds chat pages for the tests: POST /new/CLIENT makes one, and POST /NUMBER/METHOD drives it.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { AgUiPage } from "./ag-ui-page.js";
import { aiSdkPage } from "./ai-sdk-page.js";

const classes = {
  "ag-ui": async () => AgUiPage,
  "ai 6": async () => aiSdkPage(await import("ai")),
  "ai 7": async () => aiSdkPage(await import("ai7")),
};
const pages = [];

async function answer(request) {
  const [, page, method] = decodeURI(request.url).split("/");
  const given = await json(request);
  if (page === "new") return pages.push(new (await classes[method]())(...given)) - 1;
  await pages[page][method](...given);
  return pages[page].view();
}

const server = createServer((request, response) => {
  response.setHeader("content-type", "application/json");
  answer(request).then(
    (value) => response.end(JSON.stringify(value)),
    (error) => response.writeHead(500).end(JSON.stringify(error.stack)),
  );
});
server.keepAliveTimeout = 0;
server.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${server.address().port}`));
process.stdin.on("end", () => process.exit()).resume();
