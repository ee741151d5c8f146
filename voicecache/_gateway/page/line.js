// One call of the visitor's, from dialling until the server has said how its last turn ended.

import { Call } from "./call.js";
import { Turn, callerSaid, notice } from "./transcript.js";

const GOING_AWAY = 1001;

export class Line {
  /** Whether the visitor is on it. After a hang-up the socket stays open for the last reports. */
  open = true;
  ready = false;
  #call;
  #turns = new Map();
  /** When each turn that has yet to begin was asked for. The first is the greeting. */
  #asked = [performance.now()];
  #questions = new Set();

  /** `changed` is called whenever `open`, `ready` or `activity` may have changed. */
  constructor(caller, output, changed) {
    const call = (this.#call = new Call(`ws://${location.host}/v1/conversation`, caller.key, output));
    const handlers = {
      ready: () => (this.ready = true),
      begin: (begin) => this.#begin(begin),
      part: (part) => this.open && call.afterPlayout(this.#turns.get(part.turn).add(part)),
      miss: (miss) => this.#turns.get(miss.turn)?.explain(miss),
      end: (end) => {
        this.#turns.get(end.turn).end(end);
        this.#turns.delete(end.turn);
      },
      error: ({ message }) => {
        this.#asked.shift();
        notice(`The server refused that: ${message}`);
      },
      close: (close) => this.#closed(close),
    };
    for (const [type, handler] of Object.entries(handlers)) {
      call.addEventListener(type, ({ detail }) => {
        handler(detail);
        this.#closeIfDone();
        changed();
      });
    }
    notice(`Calling ${caller.tenant} as ${caller.subject}`);
  }

  get activity() {
    const turns = [...this.#turns.values()];
    if (turns.some((turn) => turn.speaking)) return "Speaking";
    return turns.length || this.#asked.length ? "Thinking" : "Listening";
  }

  ask(text) {
    this.#asked.push(performance.now());
    this.#call.ask(text);
    callerSaid(text);
  }

  hear(text, final) {
    this.#call.hear(text, final);
  }

  interrupt() {
    this.#call.interrupt();
  }

  /** Closing at once would lose each open turn's `end`, with what was heard and what was ordered. */
  hangUp() {
    this.open = false;
    this.#call.mute();
    this.#call.interrupt();
    for (const turn of this.#turns.values()) turn.hangUp();
    notice("Call ended");
    this.#closeIfDone();
  }

  #begin({ turn: number, kind }) {
    const turn = new Turn(this.#asked.shift());
    this.#turns.set(number, turn);
    if (kind === "ask") this.#questions.add(turn);
  }

  #closeIfDone() {
    if (!this.open && !(this.ready && (this.#turns.size || this.#asked.length))) this.#call.hangUp();
  }

  #closed({ code, reason }) {
    for (const turn of this.#turns.values()) turn.drop(this.#questions.has(turn));
    if (this.ready) for (const asked of this.#asked) new Turn(asked).drop(true);
    if (!this.open) return;
    this.open = false;
    if (code === GOING_AWAY) notice("The call ended: the server shut down.");
    else if (this.ready) notice(`The call dropped: ${reason || "the connection was lost"}.`);
    else notice("The call could not be connected.");
  }
}
