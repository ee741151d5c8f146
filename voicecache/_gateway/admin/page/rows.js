// One phrase as a row of the list.

import { element } from "./api.js";

const UNITS = { day: 86400, hour: 3600, minute: 60 };
const relative = new Intl.RelativeTimeFormat("en");

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function row(phrase, place) {
  const item = document.querySelector("#row").content.firstElementChild.cloneNode(true);
  const text = item.querySelector(".text");
  text.textContent = phrase.text;
  text.id = `text-${place}`;
  item.querySelector(".facts").append(...facts(phrase));
  const silent = !phrase.format && !phrase.recorded;
  const off = { play: silent, save: silent, pin: phrase.pinned };
  for (const button of item.querySelectorAll("button")) {
    button.setAttribute("aria-describedby", text.id);
    // A disabled button would drop the keyboard's focus.
    button.ariaDisabled = Boolean(off[button.dataset.action]);
  }
  return item;
}

function facts(phrase) {
  const { format } = phrase;
  const badges = [phrase.pinned && "Pinned", phrase.recorded && "Recording"];
  const plain = [
    phrase.say && `Said as “${phrase.say}”`,
    phrase.voice || "Every voice",
    phrase.locale,
    format && `${format.rate / 1000} kHz${format.encoding === "mulaw" ? " μ-law" : ""}`,
    phrase.seconds ? `${phrase.seconds.toFixed(1)} s` : !phrase.recorded && "Not rendered yet",
    format && counted(phrase.uses, "use"),
    phrase.last_used && `last ${ago(phrase.last_used)}`,
    phrase.saved_characters && `saved ${counted(phrase.saved_characters, "character")}`,
  ];
  return [
    ...badges.filter(Boolean).map((text) => element("span", text, "badge")),
    ...(phrase.lost ? [element("span", "Its recording is lost: upload it again", "alarm")] : []),
    ...plain.filter(Boolean).map((text) => element("span", text)),
  ];
}

function ago(time) {
  const seconds = Date.now() / 1000 - time;
  const unit = Object.keys(UNITS).find((name) => seconds >= UNITS[name]);
  return unit ? relative.format(-Math.floor(seconds / UNITS[unit]), unit) : "just now";
}
