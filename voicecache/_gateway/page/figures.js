// The figures beside the transcript: waits, sources, work ahead, and the level of the sound.

import { byId, element, milliseconds } from "./dom.js";

const CHART_TURNS = 20;
const TONE_NAMES = { hit: "from the cache", prepared: "prepared", miss: "after a miss" };

const waits = [];
const aheadTotals = { prepared: 0, used: 0, wasted: 0, saved: 0 };
let animating = false;

export function countPart(kind, tone) {
  const cell = byId(`${kind}-${tone}`);
  cell.textContent = Number(cell.textContent) + 1;
}

export function countWait(ms, tone) {
  waits.push({ ms, tone });
  const all = waits.filter((wait) => wait.tone === tone).map((wait) => wait.ms).sort((a, b) => a - b);
  byId(`wait-${tone}`).textContent = milliseconds((all[(all.length - 1) >> 1] + all[all.length >> 1]) / 2);
  const recent = waits.slice(-CHART_TURNS);
  const longest = Math.max(500, ...recent.map((wait) => wait.ms));
  byId("chart").replaceChildren(
    ...recent.map((wait) => {
      const bar = element("i", wait.tone);
      bar.style.height = `${(100 * wait.ms) / longest}%`;
      bar.title = `${milliseconds(wait.ms)}, ${TONE_NAMES[wait.tone]}`;
      return bar;
    }),
  );
}

export function countAhead(ahead) {
  for (const name of Object.keys(aheadTotals)) {
    const total = (aheadTotals[name] += ahead[name]);
    byId(`ahead-${name}`).textContent = name === "saved" ? `${total.toFixed(1)} s` : total;
  }
}

/** Draws the analyser's levels for as long as `speaking()` holds. */
export function showLevel(analyser, speaking) {
  const canvas = byId("level");
  const pen = canvas.getContext("2d");
  const draw = () => {
    pen.clearRect(0, 0, canvas.width, canvas.height);
    animating = speaking();
    if (!animating) return;
    const levels = new Uint8Array(analyser.frequencyBinCount);
    analyser.getByteFrequencyData(levels);
    pen.fillStyle = getComputedStyle(canvas).color;
    for (let bar = 0; bar < 16; bar++) {
      const height = Math.max(4, (levels[bar] / 255) * canvas.height);
      pen.fillRect(bar * 12, (canvas.height - height) / 2, 6, height);
    }
    requestAnimationFrame(draw);
  };
  if (!animating) draw();
}
