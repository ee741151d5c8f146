// The transcript: what was said, what was heard of it, and where each part came from.

import { byId, element, milliseconds } from "./dom.js";
import { countAhead, countPart, countWait } from "./figures.js";

const PART_NAMES = { response: "model", speech: "speech", tool: "tool" };
const TONES = { computed: "miss", joined: "miss", head_start: "miss", prepared: "prepared" };
const ENDINGS = {
  interrupted: "Interrupted. History keeps only what you heard.",
  "hung-up": "You hung up.",
  dropped: "The call dropped. Struck words may not have played.",
  denied: "The reply was stopped: this caller was revoked.",
};
/** The shop's only write is an order. */
const WRITES = {
  applied: "Order placed.",
  not_started: "Order not placed: it was stopped before it began.",
  rejected: "Order not placed: the shop refused it.",
  indeterminate: "The order may or may not have been placed.",
};

const wordsOf = (text) => text.split(/\s+/).filter(Boolean);

function follow() {
  byId("log").scrollTop = byId("log").scrollHeight;
}

new ResizeObserver(follow).observe(byId("log"));

function append(node) {
  byId("log").append(node);
  follow();
  return node;
}

export const notice = (text) => append(element("p", "notice", text));
export const callerSaid = (text) => append(element("p", "caller", text));

/** One turn of the agent, from its `begin` to its `end`. */
export class Turn {
  #node = append(element("article", "agent"));
  #words = this.#node.appendChild(element("p", "words"));
  #facts = this.#node.appendChild(element("p", "facts"));
  #causes = this.#node.appendChild(element("ul", "causes"));
  #ending = this.#node.appendChild(element("p", "ending"));
  #pieces = [];
  #tones = new Set();
  /** The kinds of part that the visitor waited for, and each cause of a miss with its kind. */
  #missed = new Set();
  #explained = new Map();
  /** The words of the pieces that this page has played to their end. */
  #played = 0;
  #hungUp = false;
  #asked;

  /** `asked` is when the visitor asked for it. */
  constructor(asked) {
    this.#asked = asked;
  }

  get speaking() {
    return this.#pieces.length > 0;
  }

  /** Gives a function to call once the audio before this part has played. */
  add({ kind, source, text }) {
    const tone = TONES[source] ?? "hit";
    const before = this.#pieces.reduce((sum, piece) => sum + piece.words.length, 0);
    countPart(kind, tone);
    this.#tones.add(tone);
    if (tone === "miss") this.#missed.add(kind);
    if (kind === "speech") {
      if (!this.speaking) this.#firstAudio();
      this.#pieces.push({ tone, words: wordsOf(text) });
      this.#drawWords(Infinity);
    }
    const label = `${PART_NAMES[kind]} ${source === "computed" ? "miss" : source.replace("_", " ")}`;
    const last = this.#facts.lastElementChild;
    if (last?.dataset.label === label) last.textContent = `${label} ×${++last.dataset.count}`;
    else Object.assign(this.#facts.appendChild(element("span", tone, label)).dataset, { label, count: 1 });
    this.#drawCauses();
    return () => kind === "speech" && (this.#played = before);
  }

  explain({ kind, detail }) {
    this.#explained.set(`Why the ${PART_NAMES[kind]} missed: ${detail}`, kind);
    this.#drawCauses();
  }

  /** The sound has stopped. Until `end` says more, only whole pieces are known to have played. */
  hangUp() {
    this.#hungUp = true;
    this.#drawWords(this.#played);
    this.#ending.textContent = "You hung up. Waiting for the server to say how this turn ended.";
  }

  /** No `end` will come. */
  drop(mayHaveWritten) {
    this.#drawWords(this.#played);
    this.#close("dropped");
    if (mayHaveWritten) this.#node.append(element("p", "write miss", "If you ordered, see Orders for the outcome."));
    follow();
  }

  end({ outcome, reason, played_text, writes, ahead }) {
    if (ahead.saved) this.#facts.append(element("span", "prepared", `saved ${milliseconds(1000 * ahead.saved)}`));
    if (ahead.wasted) this.#facts.append(element("span", "miss", `guesses wasted: ${ahead.wasted}`));
    countAhead(ahead);
    this.#drawWords(outcome === "completed" ? Infinity : wordsOf(played_text).length);
    this.#close(this.#hungUp && outcome === "interrupted" ? "hung-up" : outcome, reason);
    for (const write of writes) {
      const text = write.repeat ? `Not ordered twice. Earlier: ${WRITES[write.outcome]}` : WRITES[write.outcome];
      this.#node.append(element("p", `write ${write.outcome === "applied" ? "hit" : "miss"}`, text));
    }
    follow();
  }

  #close(outcome, reason) {
    this.#node.dataset.outcome = outcome;
    this.#ending.textContent = outcome === "completed" ? "" : (ENDINGS[outcome] ?? `${outcome} (${reason})`);
  }

  /** What was prepared was not in the store either, but nobody waited for it. */
  #drawCauses() {
    const shown = [...this.#explained].filter(([, kind]) => this.#missed.has(kind));
    this.#causes.replaceChildren(...shown.map(([cause]) => element("li", "", cause)));
    follow();
  }

  /** The words after the first `heard` are struck out. */
  #drawWords(heard) {
    this.#words.replaceChildren();
    for (const { tone, words } of this.#pieces) {
      const [played, rest] = [words.slice(0, heard), words.slice(heard)];
      if (played.length) this.#words.append(element("span", `piece ${tone}`, played.join(" ")), " ");
      if (rest.length) this.#words.append(element("del", "", rest.join(" ")), " ");
      heard -= played.length;
    }
  }

  #firstAudio() {
    const ms = performance.now() - this.#asked;
    this.#facts.prepend(element("b", "wait", milliseconds(ms)));
    countWait(ms, ["miss", "prepared", "hit"].find((tone) => this.#tones.has(tone)));
  }
}
