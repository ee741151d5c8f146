// What the tenant has saved: totals, and a row for each day.

import { element, latestOnly } from "./api.js";

const fetchDays = latestOnly("savings");
const whole = (amount) => amount.toLocaleString("en", { maximumFractionDigits: 0 });
const MEASURES = {
  characters: ["Characters", whole],
  tokens: ["Tokens", whole],
  money: ["Money", (amount) => amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 2 })],
  seconds: ["Waiting", duration],
};

function duration(seconds) {
  const [size, unit] = seconds >= 7200 ? [3600, "h"] : seconds >= 120 ? [60, "min"] : [1, "s"];
  return `${(seconds / size).toLocaleString("en", { maximumFractionDigits: 1 })} ${unit}`;
}

function parent(tag, children) {
  const made = element(tag, "");
  made.append(...children);
  return made;
}

export async function showSavings() {
  const { days } = await fetchDays();
  const card = document.querySelector("#savings");
  const priced = days.some((day) => day.money !== null);
  const measures = Object.entries(MEASURES)
    .filter(([name]) => name !== "money" || priced)
    .map(([name, [label, format]]) => {
      const estimated = days.some((day) => day.estimated.includes(name));
      return { name, format, label: estimated ? `${label} (estimate)` : label };
    });
  card.querySelector("#savings-note").textContent = days.length
    ? `Less what working ahead spent.${priced ? " Money is at the configured prices." : " Configure prices to see money."}`
    : "No call has been counted yet.";
  card.querySelector("details").hidden = !days.length;
  card.querySelector("#totals").replaceChildren(
    ...(days.length ? measures : []).map(({ name, label, format }) => {
      const total = days.reduce((sum, day) => sum + (day[name] ?? 0), 0);
      return parent("div", [element("dt", label), element("dd", format(total))]);
    }),
  );
  const headings = ["Day (UTC)", ...measures.map(({ label }) => label)];
  card.querySelector("thead tr").replaceChildren(...headings.map((text) => element("th", text)));
  card.querySelector("tbody").replaceChildren(
    ...days.toReversed().map((day) => {
      const cells = measures.map(({ name, format }) => element("td", format(day[name] ?? 0)));
      return parent("tr", [element("th", day.day), ...cells]);
    }),
  );
}
