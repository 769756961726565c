import { Action, Filter } from "../parts/controls.js";
import { tell } from "../parts/dialogs.js";
import { Empty, More, Shown, When } from "../parts/layout.js";
import { call, caller, can, hasToken } from "../server/connection.js";
import { usePages } from "../server/loading.js";
import { link, setQuery, useQuery } from "../shell/route.js";

const ERASE_MS = 600_000;

export function Users() {
  const { user, q } = useQuery();
  return (
    <>
      <div class="row fields">
        <Filter label="End user's id" isMain value={user} onChange={(user) => setQuery({ user })} />
        <Filter label="Search memories" type="search" value={q} onChange={(q) => setQuery({ q })} />
      </div>
      {can("admin") && hasToken() && (
        <p class="muted">This view reaches only the end users of {caller().owner}.</p>
      )}
      {user ? (
        <User userId={user} query={q} />
      ) : (
        <Empty title="Name an end user">You can read their memories, or erase them.</Empty>
      )}
    </>
  );
}

function User({ userId, query }: { userId: string; query?: string }) {
  const pages = usePages(JSON.stringify([userId, query]), async (pageToken, signal) => {
    const page = await call("listMemories", { userId, query, pageToken }, { signal });
    return [page.memories, page.nextPageToken];
  });
  async function erase() {
    const gone = await call("eraseUser", { userId }, { timeoutMs: ERASE_MS });
    const { sessions, memories, schedules } = gone;
    tell(`Erased. Sessions: ${sessions}, memories: ${memories}, schedules: ${schedules}.`);
    pages.reload();
  }
  const detail = "Their sessions, memories, tokens and schedules are deleted for good.";
  return (
    <>
      <div class="row">
        <h2 class="grow">Memories</h2>
        <a href={link(["sessions"], { user: userId })}>Their sessions</a>
        {can("run") && (
          <Action run={erase} ask={{ title: `Erase ${userId}?`, detail }}>
            Erase user
          </Action>
        )}
      </div>
      <Shown loaded={pages}>
        {(memories) =>
          memories.length ? (
            memories.map(({ memoryId, text, createTime }) => (
              <div key={memoryId} class="card row">
                <span class="grow">{text}</span>
                <span class="muted">
                  <When time={createTime} />
                </span>
                {can("run") && (
                  <Action
                    run={() => call("deleteMemory", { userId, memoryId }).then(pages.reload)}
                    ask={{ title: "Delete this memory?", detail: text }}
                  >
                    Delete
                  </Action>
                )}
              </div>
            ))
          ) : (
            <Empty title="No memories" />
          )
        }
      </Shown>
      <More pages={pages} />
    </>
  );
}
