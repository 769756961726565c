import { Page, Scroller, Tabs } from "../parts/layout.js";
import { Schedules } from "./schedules.js";
import { Usage } from "./usage.js";
import { Users } from "./users.js";
import { Webhooks } from "./webhooks.js";

const TABS = new Map([
  ["usage", Usage],
  ["schedules", Schedules],
  ["webhooks", Webhooks],
  ["users", Users],
]);

export function Operations({ tab = "usage" }: { tab?: string }) {
  const Tab = TABS.get(tab) ?? Usage;
  return (
    <Page title="Operations">
      <Tabs base={["operations"]} current={tab} tabs={[...TABS.keys()]} />
      <Scroller label={tab}>
        <Tab />
      </Scroller>
    </Page>
  );
}
