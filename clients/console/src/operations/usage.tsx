import { Field } from "../parts/controls.js";
import { count, dollars } from "../parts/format.js";
import { Empty, Shown, When } from "../parts/layout.js";
import { useLoaded } from "../server/loading.js";
import { link, setQuery, useQuery } from "../shell/route.js";
import {
  addTo,
  type Figures,
  figuresOf,
  type Group,
  MOST_FAILURES,
  nothing,
  type Sums,
} from "./figures.js";

const COLOURS = 5;
const MOST_ROWS = 100;
const PERIODS = ["7", "30", "90"];
const GROUPS = ["agent", "model", "user"];

export function Usage() {
  const query = useQuery();
  const by = GROUPS.find((each) => each === query.by) ?? "agent";
  const days = PERIODS.find((each) => each === query.days) ?? "7";
  const loaded = useLoaded(`${by} ${days}`, (signal) => figuresOf(by, Number(days), signal));
  return (
    <>
      <div class="row fields">
        <Field
          label="By"
          options={GROUPS.map((each) => [each, each])}
          value={by}
          onChange={(by) => setQuery({ by })}
        />
        <Field
          label="Period, in UTC"
          options={PERIODS.map((each) => [each, `${each} days`])}
          value={days}
          onChange={(days) => setQuery({ days })}
        />
        <button type="button" onClick={loaded.reload}>
          Refresh
        </button>
      </div>
      <Shown loaded={loaded}>
        {(figures) =>
          figures.groups.length ? (
            <Report figures={figures} by={by} />
          ) : (
            <Empty title="Nothing ran in this period" />
          )
        }
      </Shown>
    </>
  );
}

/** The largest groups, and then all the others as one. */
function seriesOf(groups: Group[]): Group[] {
  const others: Group = { name: "others", total: nothing(), byDay: new Map() };
  for (const { total, byDay } of groups.slice(COLOURS)) {
    addTo(others.total, total);
    for (const [day, sums] of byDay) {
      others.byDay.set(day, addTo(others.byDay.get(day) ?? nothing(), sums));
    }
  }
  return [...groups.slice(0, COLOURS), others];
}

function Report({ figures, by }: { figures: Figures; by: string }) {
  const { groups, days, unpricedCalls, latestFailures } = figures;
  const shared = { series: seriesOf(groups), days };
  return (
    <>
      <div class="charts">
        <Chart title="Turns" of="turns" format={count} {...shared} />
        <Chart title="Failures" of="failures" format={count} {...shared} />
        <Chart title="Spend" of="micros" format={dollars} {...shared} />
      </div>
      {unpricedCalls > 0 && (
        <p class="muted">
          Model calls with no known price, which spend leaves out: {unpricedCalls}.
        </p>
      )}
      {figures.hasMoreFailures && (
        <p class="notice warn">Only the latest {MOST_FAILURES} failures are counted.</p>
      )}
      <table>
        <thead>
          <tr>
            <th class="capital">{by}</th>
            {["Turns", "Failures", "Tokens", "Spend"].map((name) => (
              <th key={name} class="number">
                {name}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {groups.slice(0, MOST_ROWS).map(({ name, total }, index) => (
            <tr key={name}>
              <td class="key">
                <i class={`series-${Math.min(index, COLOURS)}`} /> {name || `(no ${by})`}
              </td>
              <td class="number">{count(total.turns)}</td>
              <td class="number">{count(total.failures)}</td>
              <td class="number">{count(total.tokens)}</td>
              <td class="number">{dollars(total.micros)}</td>
            </tr>
          ))}
        </tbody>
      </table>
      {groups.length > MOST_ROWS && <p class="muted">And {groups.length - MOST_ROWS} more.</p>}
      {latestFailures.length > 0 && <h2>Latest failures</h2>}
      {latestFailures.map(({ turnId, sessionId, error, endTime }) => (
        <a key={turnId} class="card row" href={link(["sessions", sessionId])} data-row>
          <span class="grow clipped">{error?.message}</span>
          <span class="muted">
            <When time={endTime} />
          </span>
        </a>
      ))}
    </>
  );
}

interface ChartProps {
  title: string;
  of: keyof Sums;
  format(value: number): string;
  series: Group[];
  days: string[];
}

function Chart({ title, of, format, series, days }: ChartProps) {
  const sum = (values: number[]) => values.reduce((a, b) => a + b, 0);
  const columns = days.map((day) => series.map((group) => group.byDay.get(day)?.[of] ?? 0));
  const highest = Math.max(...columns.map(sum));
  const total = format(sum(columns.map(sum)));
  return (
    <div class="card chart">
      <h2>{title}</h2>
      <div class="row">
        <strong class="total grow">{total}</strong>
        <span class="muted">at most {format(highest)} a day</span>
      </div>
      <div class="bars" role="img" aria-label={`${title} by day, ${total} in all`}>
        {columns.map((values, day) => (
          <div key={days[day]} title={`${days[day]}: ${format(sum(values))}`}>
            {values.map((value, index) => (
              <i
                key={index}
                class={`series-${index}`}
                style={{ height: `${(100 * value) / (highest || 1)}%` }}
              />
            ))}
          </div>
        ))}
      </div>
      <div class="span-text muted">
        <span>{days[0]}</span>
        <span>{days.at(-1)}</span>
      </div>
    </div>
  );
}
