// The visitor's words. Typing stands for speech, and each finished word for a partial transcript.

import { byId, setText } from "./dom.js";

/** A pause in typing this long stands for a final transcript. */
const PAUSE_MS = 300;

export class Composer {
  #box = byId("text");
  #pause = 0;
  #page;

  /** `page` gives the `line()` to speak on, the `limit()` on a question, and whether it `prepares()`. */
  constructor(page) {
    this.#page = page;
    this.#box.oninput = () => this.#typed();
    byId("form").onsubmit = (event) => {
      event.preventDefault();
      if (this.#ask(this.#text)) this.#box.value = "";
      this.#box.focus();
    };
    for (const button of byId("suggestions").children) button.onclick = () => this.#ask(button.textContent);
  }

  /** Not on a touch screen, where the keyboard would cover the call. */
  offerFocus() {
    if (matchMedia("(pointer: fine)").matches) this.#box.focus();
  }

  stopPreparing() {
    clearTimeout(this.#pause);
    if (byId("hint").className === "prepared") this.clearHint();
  }

  clearHint() {
    clearTimeout(this.#pause);
    this.#hint(this.#excess(this.#text), "alarm");
  }

  get #text() {
    return this.#box.value.toWellFormed();
  }

  #typed() {
    const [text, line] = [this.#text, this.#page.line()];
    this.clearHint();
    if (!line || !text.trim() || this.#excess(text)) return;
    if (text.endsWith(" ")) line.hear(text, false);
    this.#pause = setTimeout(() => {
      line.hear(text, true);
      if (this.#page.prepares()) this.#hint(`Working ahead on “${text.trim()}”`, "prepared");
    }, PAUSE_MS);
  }

  #ask(text) {
    const line = this.#page.line();
    this.clearHint();
    if (!text.trim() || this.#excess(text)) return false;
    if (line) line.ask(text);
    else this.#hint("Pick a caller to start a call first.", "alarm");
    return Boolean(line);
  }

  /** The server counts code points. */
  #excess(text) {
    const [length, limit] = [[...text].length, this.#page.limit()];
    return length > limit ? `Too long to send: ${length.toLocaleString("en")} of ${limit.toLocaleString("en")} characters.` : "";
  }

  #hint(text, tone) {
    byId("hint").className = tone;
    setText(byId("hint"), text);
  }
}
