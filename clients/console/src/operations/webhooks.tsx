import { type Delivery, DeliveryState } from "turnkeep-client/v1";
import { Action, Field } from "../parts/controls.js";
import { tell } from "../parts/dialogs.js";
import { date } from "../parts/format.js";
import { Empty, Facts, More, Shown, When } from "../parts/layout.js";
import { call, can } from "../server/connection.js";
import { changes } from "../server/live.js";
import { usePages } from "../server/loading.js";
import { useShared } from "../server/shared.js";
import { link, setQuery, useQuery } from "../shell/route.js";

export function Webhooks() {
  const shown = useQuery().state === "pending" ? "pending" : "failed";
  const state = shown === "pending" ? DeliveryState.PENDING : DeliveryState.FAILED;
  const pages = usePages(
    shown,
    async (pageToken, signal) => {
      const page = await call("listDeliveries", { state, pageToken }, { signal });
      return [page.deliveries, page.nextPageToken];
    },
    useShared(changes),
  );
  const mayRetry = ({ owner }: Delivery) => can("run", owner) || can("admin");
  const retryable = pages.data?.filter(mayRetry) ?? [];
  async function retry(deliveries: Delivery[]) {
    for (const { deliveryId } of deliveries) await call("retryDelivery", { deliveryId });
    tell("Sending again.");
    pages.reload();
  }
  return (
    <>
      <div class="row fields">
        <Field
          label="Deliveries"
          options={[
            ["failed", "failed"],
            ["pending", "pending"],
          ]}
          value={shown}
          onChange={(state) => setQuery({ state })}
        />
        {retryable.length > 1 && <Action run={() => retry(retryable)}>Retry all shown</Action>}
      </div>
      <Shown loaded={pages}>
        {(deliveries) =>
          deliveries.length ? (
            deliveries.map((each) => (
              <article key={each.deliveryId} class="card stack">
                <div class="row">
                  <strong>{each.webhook}</strong>
                  <code>{each.kind}</code>
                  <span class="muted grow">
                    <When time={each.createTime} />
                  </span>
                  {mayRetry(each) && <Action run={() => retry([each])}>Retry</Action>}
                </div>
                <Facts
                  facts={{
                    Owner: can("admin") && each.owner,
                    Error: each.lastError,
                    Attempts: each.attempts,
                    Next: date(each.nextAttemptTime),
                    Session: <a href={link(["sessions", each.sessionId])}>{each.sessionId}</a>,
                  }}
                />
              </article>
            ))
          ) : (
            <Empty title={`No ${shown} deliveries`} />
          )
        }
      </Shown>
      <More pages={pages} />
    </>
  );
}
