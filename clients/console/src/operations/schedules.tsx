import { durationMs } from "@bufbuild/protobuf/wkt";
import { type Schedule, ScheduleOutcome } from "turnkeep-client/v1";
import { Action } from "../parts/controls.js";
import { date, dotted, words } from "../parts/format.js";
import { Badge, Empty, Facts, More, Shown } from "../parts/layout.js";
import { call, can } from "../server/connection.js";
import { changes } from "../server/live.js";
import { usePages } from "../server/loading.js";
import { useShared } from "../server/shared.js";
import { go, link } from "../shell/route.js";

export function Schedules() {
  const pages = usePages(
    "schedules",
    async (pageToken, signal) => {
      const page = await call("listSchedules", { pageToken }, { signal });
      return [page.schedules, page.nextPageToken];
    },
    useShared(changes),
  );
  return (
    <>
      <Shown loaded={pages}>
        {(schedules) =>
          schedules.length ? (
            schedules.map((each) => (
              <Card
                key={`${each.owner}/${each.scheduleId}`}
                schedule={each}
                reload={pages.reload}
              />
            ))
          ) : (
            <Empty title="No schedules">
              Make one with <code>turnkeep schedules</code>, or with PutSchedule.
            </Empty>
          )
        }
      </Shown>
      <More pages={pages} />
    </>
  );
}

function Card({ schedule, reload }: { schedule: Schedule; reload(): void }) {
  const { scheduleId, owner, paused, every, lastSessionId, lastOutcome } = schedule;
  const named = { scheduleId, owner };
  const whose = can("read", owner) ? "" : ` of ${owner}`;
  async function trigger() {
    go(["sessions", (await call("triggerSchedule", { scheduleId })).sessionId]);
  }
  return (
    <article class="card stack" aria-label={scheduleId}>
      <div class="row">
        <strong>{scheduleId}</strong>
        <Badge tone={paused ? "warn" : "good"}>{paused ? "paused" : "active"}</Badge>
      </div>
      <Facts
        facts={{
          Owner: can("admin") && owner,
          When: every
            ? `every ${durationMs(every) / 1000} s`
            : `${schedule.cron} (${schedule.timeZone || "UTC"})`,
          Task: schedule.request?.task.slice(0, 300),
          Next: date(schedule.nextTime),
          Last:
            lastOutcome &&
            dotted(
              date(schedule.lastTime),
              words(ScheduleOutcome[lastOutcome]),
              schedule.lastError?.message,
            ),
          Session: lastSessionId && <a href={link(["sessions", lastSessionId])}>{lastSessionId}</a>,
          "So far": `${schedule.startedCount} started, ${schedule.skippedCount} skipped, ${schedule.refusedCount} refused`,
        }}
      />
      <div class="row">
        {can("run", owner) && (
          <Action
            run={trigger}
            ask={{ title: `Run ${scheduleId} now?`, detail: "It starts a turn, whose tools run." }}
          >
            Run now
          </Action>
        )}
        {(can("run", owner) || can("admin")) && (
          <>
            <Action
              run={() => call(paused ? "resumeSchedule" : "pauseSchedule", named).then(reload)}
            >
              {paused ? "Resume" : "Pause"}
            </Action>
            <Action
              run={() => call("deleteSchedule", named).then(reload)}
              ask={{
                title: `Delete ${scheduleId}${whose}?`,
                detail: "The sessions that it made stay.",
              }}
            >
              Delete
            </Action>
          </>
        )}
      </div>
    </article>
  );
}
