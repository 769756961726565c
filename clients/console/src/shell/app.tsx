import { useEffect, useErrorBoundary } from "preact/hooks";
import { AgentPage } from "../agents/agent.js";
import { AgentList } from "../agents/list.js";
import { Inbox } from "../approvals/inbox.js";
import { Operations } from "../operations/page.js";
import { Notices } from "../parts/dialogs.js";
import { Empty, Page, Shown } from "../parts/layout.js";
import { Playground } from "../playground/page.js";
import {
  access,
  call,
  caller,
  can,
  hasToken,
  online,
  signIn,
  signOut,
} from "../server/connection.js";
import { changes, useFeed } from "../server/live.js";
import { useLoaded } from "../server/loading.js";
import { useShared } from "../server/shared.js";
import { SessionPage } from "../session/page.js";
import { SessionList } from "../sessions/list.js";
import { Keys, SECTIONS } from "./keys.js";
import { followAddress, link, replace, route } from "./route.js";
import { SignIn } from "./sign-in.js";
import { Theme } from "./theme.js";

const RETRY_MS = 2000;
const MOST_COUNTED = 20;

export function App() {
  const now = useShared(access);
  const isOnline = useShared(online);
  useEffect(followAddress, []);
  useEffect(() => {
    if (now.state !== "unknown") return;
    signIn();
    const retry = setInterval(() => signIn(), RETRY_MS);
    return () => clearInterval(retry);
  }, [now.state]);

  return (
    <>
      <div role="status">
        {!isOnline && <p class="offline">Offline: the server does not answer. Trying again…</p>}
      </div>
      {now.state === "refused" && <SignIn why={now.why} />}
      {now.state === "granted" && <Console />}
      <Notices />
    </>
  );
}

function Console() {
  useFeed();
  const { path } = useShared(route);
  return (
    <div class="console">
      <Navigation section={path[0]} />
      <View key={path.slice(0, path[0] === "playground" ? 1 : 2).join("/")} path={path} />
    </div>
  );
}

function Navigation({ section }: { section?: string }) {
  const { data: waiting } = useLoaded(
    "waiting",
    async (signal) => {
      const filters = { hasPendingApprovals: true, pageSize: MOST_COUNTED };
      const { sessions, nextPageToken } = await call("listSessions", filters, { signal });
      const count = sessions.flatMap((each) => each.pendingApprovals).length;
      return count ? `${count}${nextPageToken ? "+" : ""}` : "";
    },
    useShared(changes),
  );
  const { principal, owner } = caller();
  return (
    <header class="rail">
      <strong class="brand">turnkeep</strong>
      <nav aria-label="Sections">
        {SECTIONS.filter(({ name }) => name !== "playground" || can("run")).map(
          ({ name, title }) => (
            <a key={name} href={link([name])} aria-current={name === section ? "page" : undefined}>
              {title}
              {name === "approvals" && waiting && <span class="count">{waiting}</span>}
            </a>
          ),
        )}
      </nav>
      <div class="rail-end">
        {hasToken() && (
          <>
            <span class="muted wide-only clipped">
              {principal} · {owner}
            </span>
            <button type="button" class="quiet" onClick={() => signOut()}>
              Sign out
            </button>
          </>
        )}
        <Theme />
        <Keys />
      </div>
    </header>
  );
}

function View({ path: [section, id, tab] }: { path: string[] }) {
  const [fault] = useErrorBoundary();
  if (fault) return <Missing title="This view could not be shown">{String(fault)}</Missing>;
  if (!section) return <Landing />;
  if (section === "sessions") return id ? <SessionPage id={id} /> : <SessionList />;
  if (section === "approvals") return <Inbox />;
  if (section === "playground" && can("run")) return <Playground id={id} />;
  if (section === "agents") return id ? <AgentPage id={id} tab={tab} /> : <AgentList />;
  if (section === "operations") return <Operations tab={id} />;
  return <Missing title="Nothing here">No view that this token may use has this address.</Missing>;
}

function Missing({ title, children }: { title: string; children: string }) {
  return (
    <Page title={title}>
      <Empty title={children}>
        <a href={link(["sessions"])}>Go to the sessions</a>
      </Empty>
    </Page>
  );
}

/** Someone with no sessions yet starts in the playground. */
function Landing() {
  const loaded = useLoaded("landing", async (signal) => {
    const { sessions } = await call("listSessions", { pageSize: 1 }, { signal });
    replace([sessions.length || !can("run") ? "sessions" : "playground"]);
  });
  return (
    <Page title="Welcome">
      <Shown loaded={loaded}>{() => null}</Shown>
    </Page>
  );
}
