// The demo page: callers, the transcript and the figures. All text is set as text, never as HTML.

import { Call } from "./call.js";

const CHART_TURNS = 20;
/** A pause in typing this long stands for a final transcript. */
const PAUSE_MS = 300;
const PART_NAMES = { response: "model", speech: "speech", tool: "tool" };
const ENDINGS = {
  interrupted: "Interrupted. History keeps only what you heard.",
  denied: "Denied: this caller is revoked.",
};

const byId = (id) => document.getElementById(id);
const waits = [];
const aheadTotals = { prepared: 0, used: 0, wasted: 0, saved: 0 };
let pause = 0;
let callers = [];
let analyser = null;
let animating = false;
/** The call in progress, with its caller and its open turns. */
let line = null;

function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

const milliseconds = (ms) => `${ms < 10 ? ms.toFixed(1) : Math.round(ms)} ms`;
const toneOf = (source) => (["computed", "joined", "head_start"].includes(source) ? "miss" : "hit");

// The transcript

function append(node) {
  byId("log").append(node);
  follow();
  return node;
}

function follow() {
  byId("log").scrollTop = byId("log").scrollHeight;
}

const notice = (text) => append(element("p", "notice", text));

/** One turn of the agent, from its `begin` to its `end`. */
class Turn {
  #node = append(element("article", "agent"));
  #words = this.#node.appendChild(element("p", "words"));
  #facts = this.#node.appendChild(element("p", "facts"));
  #pieces = [];
  #missed = false;
  #asked;

  constructor(asked) {
    this.#asked = asked;
  }

  get speaking() {
    return this.#pieces.length > 0;
  }

  add({ kind, source, text }) {
    const tone = toneOf(source);
    const cell = byId(`${kind}-${tone}`);
    cell.textContent = Number(cell.textContent) + 1;
    this.#missed ||= tone === "miss";
    if (kind === "speech") {
      if (!this.speaking) this.#firstAudio();
      const piece = element("span", `piece ${tone}`, text);
      this.#words.append(piece, " ");
      this.#pieces.push(piece);
    }
    const label = `${PART_NAMES[kind]} ${source === "prepared" ? source : tone}`;
    const last = this.#facts.lastElementChild;
    if (last?.dataset.label === label) last.textContent = `${label} ×${++last.dataset.count}`;
    else {
      const chip = this.#facts.appendChild(element("span", tone, label));
      Object.assign(chip.dataset, { label, count: 1 });
    }
    follow();
  }

  end({ outcome, reason, played_text, ahead }) {
    this.#node.dataset.outcome = outcome;
    if (ahead.saved) this.#facts.append(element("span", "hit", `saved ${milliseconds(1000 * ahead.saved)}`));
    if (ahead.wasted) this.#facts.append(element("span", "miss", `${ahead.wasted} wasted`));
    drawAhead(ahead);
    let heard = played_text.split(/\s+/).filter(Boolean).length;
    for (const piece of outcome === "completed" ? [] : this.#pieces) {
      const words = piece.textContent.split(" ");
      if (heard < words.length) {
        piece.textContent = words.slice(0, heard).join(" ");
        piece.after(" ", element("del", "", words.slice(heard).join(" ")));
      }
      heard = Math.max(0, heard - words.length);
    }
    if (outcome !== "completed") {
      this.#node.append(element("p", "ending", ENDINGS[outcome] ?? `${outcome} (${reason})`));
    }
    follow();
  }

  #firstAudio() {
    const wait = { ms: performance.now() - this.#asked, tone: this.#missed ? "miss" : "hit" };
    this.#facts.prepend(element("b", "wait", milliseconds(wait.ms)));
    waits.push(wait);
    drawWaits();
  }
}

// The figures

function drawWaits() {
  for (const tone of ["hit", "miss"]) {
    const all = waits.filter((wait) => wait.tone === tone).map((wait) => wait.ms).sort((a, b) => a - b);
    const median = (all[(all.length - 1) >> 1] + all[all.length >> 1]) / 2;
    byId(`wait-${tone}`).textContent = all.length ? milliseconds(median) : "–";
  }
  const recent = waits.slice(-CHART_TURNS);
  const longest = Math.max(500, ...recent.map((wait) => wait.ms));
  byId("chart").replaceChildren(
    ...recent.map(({ ms, tone }) => {
      const bar = element("i", tone);
      bar.style.height = `${(100 * ms) / longest}%`;
      bar.title = `${tone}: ${milliseconds(ms)}`;
      return bar;
    }),
  );
}

function drawAhead(ahead) {
  for (const name of Object.keys(aheadTotals)) {
    const total = (aheadTotals[name] += ahead[name]);
    byId(`ahead-${name}`).textContent = name === "saved" ? `${total.toFixed(1)} s` : total;
  }
}

function drawLevel() {
  const canvas = byId("level");
  const pen = canvas.getContext("2d");
  const levels = new Uint8Array(analyser.frequencyBinCount);
  analyser.getByteFrequencyData(levels);
  pen.clearRect(0, 0, canvas.width, canvas.height);
  pen.fillStyle = getComputedStyle(canvas).color;
  for (let bar = 0; bar < 16; bar++) {
    const height = Math.max(4, (levels[bar] / 255) * canvas.height);
    pen.fillRect(bar * 12, (canvas.height - height) / 2, 6, height);
  }
  animating = byId("state").dataset.state === "speaking";
  if (animating) requestAnimationFrame(drawLevel);
  else pen.clearRect(0, 0, canvas.width, canvas.height);
}

// The call

function show() {
  const turns = [...(line?.turns.values() ?? [])];
  let state = turns.some((turn) => turn.speaking) ? "Speaking" : turns.length ? "Thinking" : "Listening";
  if (!line) state = "No call";
  else if (!line.ready) state = "Connecting";
  else if (line.caller.revoked) state = "Revoked";
  Object.assign(byId("state"), { textContent: state }).dataset.state = state.toLowerCase();
  if (state === "Speaking" && !animating) drawLevel();
  byId("composer").disabled = byId("revoke").disabled = !line?.ready;
  byId("hang-up").disabled = !line;
  byId("interrupt").disabled = !turns.length;
  byId("revoke").textContent = line?.caller.revoked ? "Restore" : "Revoke";
  for (const caller of callers) {
    caller.button.setAttribute("aria-pressed", caller === line?.caller);
    caller.button.classList.toggle("revoked", caller.revoked);
  }
}

function dial(caller) {
  if (line) hangUp("Call ended");
  if (!analyser) {
    const context = new AudioContext({ sampleRate: 24000 });
    analyser = new AnalyserNode(context, { fftSize: 64, smoothingTimeConstant: 0.5 });
    analyser.connect(context.destination);
  }
  analyser.context.resume();
  const call = new Call(`ws://${location.host}/v1/conversation`, caller.key, analyser);
  const mine = (line = { call, caller, turns: new Map(), asked: [performance.now()], ready: false });
  const handlers = {
    ready: () => (mine.ready = true),
    begin: ({ turn }) => mine.turns.set(turn, new Turn(mine.asked.shift())),
    part: (part) => mine.turns.get(part.turn).add(part),
    end: (end) => {
      mine.turns.get(end.turn).end(end);
      mine.turns.delete(end.turn);
    },
    error: ({ message }) => notice(message),
    close: ({ reason }) => hangUp(`The call dropped: ${reason || "is the server still running?"}`),
  };
  for (const [type, handler] of Object.entries(handlers)) {
    call.addEventListener(type, ({ detail }) => {
      if (line !== mine) return;
      handler(detail);
      show();
    });
  }
  notice(`Calling ${caller.tenant} as ${caller.subject}`);
  show();
}

function hangUp(why) {
  stopPreparing();
  line.call.hangUp();
  line = null;
  for (const open of document.querySelectorAll(".agent:not([data-outcome])")) open.dataset.outcome = "hung-up";
  notice(why);
  show();
}

/** Typing stands for speech: each finished word is a partial transcript. */
function typed(text) {
  stopPreparing();
  if (text.endsWith(" ")) line.call.hear(text);
  if (!text.trim()) return;
  pause = setTimeout(() => {
    line.call.hear(text, true);
    if (!line.caller.revoked) byId("preparing").textContent = `Working ahead on “${text.trim()}”`;
  }, PAUSE_MS);
}

function stopPreparing() {
  clearTimeout(pause);
  byId("preparing").textContent = "";
}

function ask(text) {
  if (!text.trim()) return;
  stopPreparing();
  line.asked.push(performance.now());
  line.call.ask(text);
  append(element("p", "caller", text));
}

async function post(path) {
  const response = await fetch(`/demo/${path}`, { method: "POST" }).catch(() => null);
  if (!response?.ok) notice("The server did not answer. Is it still running?");
  return response?.ok ? response : null;
}

byId("form").onsubmit = (event) => {
  event.preventDefault();
  ask(byId("text").value);
  byId("text").value = "";
};
byId("text").oninput = () => typed(byId("text").value);
for (const button of byId("suggestions").children) button.onclick = () => ask(button.textContent);
byId("interrupt").onclick = () => line.call.interrupt();
// Not `onkeydown`: a handler there that gives false cancels the key.
document.addEventListener("keydown", ({ key }) => key === "Escape" && line?.call.interrupt());
byId("hang-up").onclick = () => hangUp("Call ended");
byId("revoke").onclick = async () => {
  const { caller } = line;
  const revoked = !caller.revoked;
  notice(`${revoked ? "Revoking" : "Restoring"} ${caller.subject}`);
  if (await post(`callers/${callers.indexOf(caller)}/${revoked ? "revoke" : "restore"}`)) {
    caller.revoked = revoked;
    show();
  }
};
byId("purge").onclick = async () => {
  const response = await post("purge");
  if (response) notice(`Emptied the cache of ${(await response.json()).purged} entries`);
};

callers = await (await fetch("/demo/callers")).json();
for (const tenant of new Set(callers.map((caller) => caller.tenant))) {
  const group = byId("callers").appendChild(element("section"));
  group.append(element("h3", "", `Tenant ${tenant}`));
  for (const caller of callers.filter((each) => each.tenant === tenant)) {
    caller.button = group.appendChild(element("button", "", caller.subject));
    caller.button.setAttribute("aria-label", `${caller.subject} of ${tenant}`);
    caller.button.onclick = () => dial(caller);
  }
}
show();
