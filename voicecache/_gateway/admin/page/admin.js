// Signing in, the list of phrases, and playback. Text reaches the page only as text nodes.

import { latestOnly, request, session } from "./api.js";
import * as dialogs from "./dialogs.js";
import { counted, row } from "./rows.js";
import { showSavings } from "./savings.js";

const PAGE = 50;
const TYPING_PAUSE = 200;
const NOTICE_TIME = 6000;
const KEPT = "voicecache admin key";

const $ = (selector) => document.querySelector(selector);
const list = $("#phrases");
const search = latestOnly("phrases");
const audio = new Audio();
let shown = [];
let offset = 0;
let searches = 0;
let playing = null;
let typing, fading;

function notify(text, failed = false) {
  clearTimeout(fading);
  $("#notice").textContent = text;
  $("#notice").classList.toggle("failed", failed);
  if (!failed) fading = setTimeout(() => ($("#notice").textContent = ""), NOTICE_TIME);
}

function reported(work) {
  return async (...given) => {
    try {
      await work(...given);
    } catch (error) {
      if (error.name !== "AbortError") notify(error.message, true);
    }
  };
}

function show(signedIn) {
  $("#sign-in").hidden = signedIn;
  $("main").hidden = $("#account").hidden = !signedIn;
  $(signedIn ? "#query" : "#key").focus();
}

async function signIn(key) {
  session.key = key;
  try {
    if (!/^[!-~]+$/.test(key)) throw new Error("This is not a key.");
    const { tenants, max_recording_bytes } = await (await request("tenants")).json();
    session.maxRecording = max_recording_bytes;
    $("#tenant").replaceChildren(...tenants.map((name) => new Option(name, name)));
  } catch (error) {
    return signOut(error);
  }
  sessionStorage.setItem(KEPT, key);
  $("#key").value = "";
  show(true);
  await openTenant();
}

function signOut(error) {
  session.key = "";
  sessionStorage.removeItem(KEPT);
  document.querySelector("dialog[open]")?.close();
  clear();
  $("#sign-in .error").textContent = error?.message ?? "";
  show(false);
}

// No row of one tenant may stay on the page under the name of another.
function clear() {
  stop();
  notify("");
  shown = [];
  for (const each of [list, $("#totals"), $("tbody"), $("#count"), $("#lost")]) each.replaceChildren();
}

const openTenant = reported(async () => {
  session.tenant = $("#tenant").value;
  clear();
  await Promise.all([load(0), showSavings()]);
});

async function load(from) {
  const query = { query: $("#query").value, order: $("#order").value, offset: from, limit: PAGE };
  if ($("#pinned").value) query.pinned = $("#pinned").value;
  list.ariaBusy = ++searches > 0;
  const { phrases, total, pins_lost } = await search(query).finally(() => {
    list.ariaBusy = --searches > 0;
  });
  if (!session.key) return;
  if (from && !phrases.length) return load(Math.max(0, Math.min(from, total) - PAGE));
  stop();
  if ($("#notice").classList.contains("failed")) notify("");
  [shown, offset] = [phrases, from];
  list.replaceChildren(...phrases.map(row));
  $("#lost").textContent = pins_lost
    ? "The store has lost a change to these pins. Check them, or import your last export."
    : "";
  const range = `${(from + 1).toLocaleString("en")}–${(from + phrases.length).toLocaleString("en")}`;
  const none = query.query || query.pinned
    ? "No shared phrase matches."
    : "Nothing is shared yet. Pin a phrase, or wait until several callers have heard one.";
  $("#count").textContent = total ? `${range} of ${counted(total, "phrase")}` : none;
  $("#previous").ariaDisabled = !from;
  $("#next").ariaDisabled = from + phrases.length >= total;
}

function stop() {
  audio.pause();
  URL.revokeObjectURL(audio.src);
  playing?.classList.remove("playing");
  playing?.replaceChildren("Play");
  playing = null;
}

async function wav(phrase) {
  return (await request(`phrases/${phrase.id}/audio`)).blob();
}

// An action that changes the library gives a message.
const ACTIONS = {
  async play(phrase, button) {
    const again = playing === button;
    stop();
    if (again) return;
    playing = button;
    button.classList.add("playing");
    button.textContent = "Stop";
    try {
      const blob = await wav(phrase);
      if (playing !== button) return;
      audio.src = URL.createObjectURL(blob);
      await audio.play();
    } catch (error) {
      if (playing === button) stop();
      throw error;
    }
  },
  async save(phrase) {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await wav(phrase));
    link.download = `${phrase.text.match(/[\p{L}\p{M}\p{N}]{1,20}/gu)?.slice(0, 6).join("-") ?? "phrase"}.wav`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
  },
  async pin(phrase) {
    await request("pins", { method: "POST", json: { phrases: [phrase.id] } });
    return "Pinned.";
  },
  replace: dialogs.replace,
  remove: dialogs.remove,
};

function focusRow(place, action) {
  const item = list.children[Math.max(0, Math.min(place, shown.length - 1))];
  (item?.querySelector(`[data-action="${action}"]`) ?? $("#query")).focus();
}

const placeOf = (button) => [...list.children].indexOf(button.closest("li"));

list.onclick = reported(async ({ target }) => {
  const { action } = target.dataset;
  if (!action || target.ariaDisabled === "true") return;
  const place = placeOf(target);
  const phrase = shown[place];
  const done = await ACTIONS[action](phrase, target);
  if (!done) return;
  await load(offset);
  notify(done);
  const moved = shown.findIndex((each) => each.id === phrase.id);
  if (document.activeElement === document.body) focusRow(moved < 0 ? place : moved, action);
});

list.onkeydown = (event) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!step || !event.target.dataset.action) return;
  event.preventDefault();
  focusRow(placeOf(event.target) + step, event.target.dataset.action);
};

document.onkeydown = (event) => {
  if (event.key !== "/" || event.target.closest("input, textarea, select, dialog")) return;
  event.preventDefault();
  $("#query").focus();
};

const refilter = reported(() => load(0));
$("#filters").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(refilter, TYPING_PAUSE);
};
$("#filters").onsubmit = (event) => {
  event.preventDefault();
  clearTimeout(typing);
  refilter();
};
for (const [id, step] of [["#previous", -PAGE], ["#next", PAGE]]) {
  $(id).onclick = reported(async ({ target }) => {
    if (target.ariaDisabled === "true") return;
    await load(Math.max(0, offset + step));
    focusRow(0, "play");
  });
}
$("#add").onclick = reported(async () => {
  const done = await dialogs.pinNew();
  if (!done) return;
  $("#query").value = "";
  $("#pinned").value = "true";
  await load(0);
  notify(done);
});
$("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  signIn($("#key").value.trim());
};
$("#tenant").onchange = openTenant;
$("#sign-out").onclick = () => signOut();
audio.onended = stop;
session.onRefused = signOut;

const kept = sessionStorage.getItem(KEPT);
if (kept) signIn(kept);
else show(false);
