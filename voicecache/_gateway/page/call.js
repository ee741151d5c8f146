// A browser client of the conversation protocol. It acknowledges audio when Web Audio has played it.

/** Seconds between the arrival of audio and its start, so that its first samples are not lost. */
const HEAD_ROOM = 0.02;

/** Each message from the server is dispatched as an event of its `type`, with `detail`. */
export class Call extends EventTarget {
  #socket;
  #output;
  /** Each source that has yet to end, with what to call when it does. */
  #playing = new Map();
  #latest = null;
  #runsOut = 0;
  #muted = false;

  /** `output` is a node of a running AudioContext, whose rate the server is asked to match. */
  constructor(url, key, output) {
    super();
    this.#output = output;
    const address = `${url}?rate=${output.context.sampleRate}`;
    this.#socket = new WebSocket(address, ["voicecache.v1", `bearer.${key}`]);
    this.#socket.binaryType = "arraybuffer";
    this.#socket.onmessage = ({ data }) =>
      typeof data === "string" ? this.#take(JSON.parse(data)) : this.#play(data);
    this.#socket.onclose = ({ code, reason }) => {
      this.#silence();
      this.#announce("close", { code, reason });
    };
  }

  ask(text) {
    this.#send({ type: "ask", text });
  }

  /** All that the caller has said in this turn so far. */
  hear(text, final = false) {
    this.#send({ type: "hear", text, final });
  }

  interrupt() {
    this.#send({ type: "interrupt" });
  }

  /** Play and acknowledge nothing more. Messages still arrive, such as each turn's `end`. */
  mute() {
    this.#muted = true;
    this.#silence();
  }

  hangUp() {
    this.mute();
    this.#socket.close(1000);
  }

  /** Call back once the audio so far has played, and never if it is stopped. */
  afterPlayout(callback) {
    if (this.#playing.has(this.#latest)) this.#playing.get(this.#latest).push(callback);
    else if (!this.#muted) callback();
  }

  #take(message) {
    if (message.type === "mark") {
      this.afterPlayout(() => this.#send({ type: "played", frame: message.frame }));
    } else if (message.type === "clear") {
      this.#silence();
      this.#send({ type: "cleared", clear: message.clear });
    }
    this.#announce(message.type, message);
  }

  #play(data) {
    if (this.#muted) return;
    const context = this.#output.context;
    const samples = Float32Array.from(new Int16Array(data), (sample) => sample / 32768);
    const buffer = context.createBuffer(1, samples.length, context.sampleRate);
    buffer.copyToChannel(samples, 0);
    const source = new AudioBufferSourceNode(context, { buffer });
    source.connect(this.#output);
    source.onended = () => {
      // `ended` also fires for audio that was stopped, which is no longer listed.
      const callbacks = this.#playing.get(source) ?? [];
      this.#playing.delete(source);
      for (const callback of callbacks) callback();
    };
    // In whole samples: a start between two of them would be heard as a click at every join.
    const now = context.currentTime * context.sampleRate;
    if (this.#runsOut <= now) this.#runsOut = Math.ceil(now + HEAD_ROOM * context.sampleRate);
    source.start(this.#runsOut / context.sampleRate);
    this.#runsOut += samples.length;
    this.#playing.set(source, []);
    this.#latest = source;
  }

  #silence() {
    for (const source of this.#playing.keys()) source.stop();
    this.#playing.clear();
    this.#runsOut = 0;
  }

  #send(message) {
    if (this.#socket.readyState === WebSocket.OPEN) this.#socket.send(JSON.stringify(message));
  }

  #announce(type, detail) {
    this.dispatchEvent(new CustomEvent(type, { detail }));
  }
}
