// The demo server's state, which every tab shows. Asking for it also tells whether the server answers.

const POLL_MS = 700;
const PATIENCE_MS = 2500;

/** Dispatches `change` after each attempt to ask, and `restart` when another process answers. */
export class Server extends EventTarget {
  /** What `/demo/state` last said. */
  state = { callers: [] };
  /** Why that may be out of date, or "". */
  trouble = "";
  #asked = 0;
  #answered = 0;

  async watch() {
    // A hidden tab's timers are slowed.
    document.addEventListener("visibilitychange", () => this.refresh());
    for (;;) {
      await this.refresh();
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  }

  async refresh() {
    const number = ++this.#asked;
    const { body, trouble = "" } = await request("GET", "state");
    if (number < this.#answered) return;
    const restarted = body && this.state.run && body.run !== this.state.run;
    [this.#answered, this.trouble, this.state] = [number, trouble, body ?? this.state];
    if (restarted) this.dispatchEvent(new Event("restart"));
    this.dispatchEvent(new Event("change"));
  }

  /** Gives the answer, or nothing if none came. The change may have been made even so. */
  async post(path) {
    const { body } = await request("POST", path);
    await this.refresh();
    return body;
  }
}

async function request(method, path) {
  try {
    const response = await fetch(`/demo/${path}`, { method, signal: AbortSignal.timeout(PATIENCE_MS) });
    if (response.ok) return { body: await response.json() };
    return { trouble: `The server answers with status ${response.status}.` };
  } catch (error) {
    const late = error.name === "TimeoutError";
    return { trouble: late ? "The server is not answering." : "The server cannot be reached." };
  }
}
