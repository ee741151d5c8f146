// The demo page: the callers, the controls and the status, drawn from the server's state and the line's.

import { Composer } from "./composer.js";
import { byId, element, setText } from "./dom.js";
import { showLevel } from "./figures.js";
import { Line } from "./line.js";
import { Server } from "./server.js";
import { notice } from "./transcript.js";

const server = new Server();
const composer = new Composer({
  line: () => (line?.open && line.ready ? line : null),
  limit: () => server.state.max_question,
  prepares: () => ["Listening", "Thinking", "Speaking"].includes(status()),
});
const buttons = [];
let analyser = null;
/** The latest call, and the place of its caller in the server's list. */
let line = null;
let place = -1;

function status() {
  if (server.trouble) return "No answer";
  if (!line?.open) return "No call";
  if (!line.ready) return "Connecting";
  return server.state.callers[place].revoked ? "Revoked" : line.activity;
}

function show() {
  const { callers } = server.state;
  setText(byId("state"), status());
  byId("state").dataset.state = status();
  setText(byId("trouble"), server.trouble && `${server.trouble} Trying again…`);
  if (status() === "Speaking") showLevel(analyser, () => status() === "Speaking");
  if (server.trouble || !line?.open) composer.stopPreparing();
  byId("hang-up").disabled = !line?.open;
  byId("revoke").disabled = !(line?.open && line.ready);
  byId("interrupt").disabled = byId("revoke").disabled || line.activity === "Listening";
  setText(byId("revoke"), line?.open && callers[place].revoked ? "Restore" : "Revoke");
  if (!buttons.length) addCallers(callers);
  callers.forEach(({ tenant, subject, revoked }, at) => {
    buttons[at].setAttribute("aria-label", `${subject} of ${tenant}${revoked ? ", revoked" : ""}`);
    buttons[at].setAttribute("aria-pressed", Boolean(line?.open) && at === place);
    buttons[at].classList.toggle("revoked", revoked);
  });
  const orders = callers.filter((it) => it.orders).map((it) => `${it.subject} of ${it.tenant}: ${it.orders}`);
  setText(byId("orders"), orders.join("\n") || "None yet");
}

function addCallers(callers) {
  let row;
  callers.forEach(({ tenant, subject }, at) => {
    if (tenant !== callers[at - 1]?.tenant) {
      row = byId("callers").appendChild(element("section"));
      row.append(element("h3", "", tenant));
    }
    buttons[at] = row.appendChild(element("button", "", subject.replace("caller-", "")));
    buttons[at].onclick = () => dial(at);
  });
}

async function dial(at) {
  if (!analyser) {
    const context = new AudioContext({ sampleRate: 24000 });
    analyser = new AnalyserNode(context, { fftSize: 64, smoothingTimeConstant: 0.5 });
    analyser.connect(context.destination);
  }
  analyser.context.resume(); // before any wait, as a browser allows sound only during a click
  composer.offerFocus();
  await server.refresh(); // a restart changes the keys
  if (server.trouble) return notice(`No call was started. ${server.trouble}`);
  if (line?.open) line.hangUp();
  [line, place] = [new Line(server.state.callers[at], analyser, show), at];
  composer.clearHint();
  show();
}

/** For a button that its own action disables, which would leave the focus nowhere. */
function thenType(action) {
  return () => {
    action();
    composer.offerFocus();
    show();
  };
}

byId("interrupt").onclick = thenType(() => line.interrupt());
byId("hang-up").onclick = thenType(() => line.hangUp());
// Not `onkeydown`: a handler there that gives false cancels the key.
document.addEventListener("keydown", ({ key }) => key === "Escape" && line?.interrupt());
byId("revoke").onclick = async () => {
  const { subject, revoked } = server.state.callers[place];
  const done = await server.post(`callers/${place}/${revoked ? "restore" : "revoke"}`);
  notice(done ? `${revoked ? "Restored" : "Revoked"} ${subject}` : "The server has not confirmed that change.");
};
byId("purge").onclick = async () => {
  const done = await server.post("purge");
  notice(done ? `Emptied the cache of ${done.purged} entries` : "The server has not confirmed that change.");
};
server.addEventListener("change", show);
server.addEventListener("restart", () =>
  notice("The server has restarted, with an empty cache and no orders. Pick a caller to call again."),
);
server.watch();
