// The dialogs that pin, replace and remove. Each resolves to what was done, or to nothing.

import { request, session } from "./api.js";
import { counted } from "./rows.js";

// The dialog stays open with the reason if `submit` fails.
function ask(id, text, prepare, submit) {
  const dialog = document.getElementById(id);
  const form = dialog.querySelector("form");
  const error = form.querySelector(".error");
  const button = form.querySelector(".primary");
  form.reset();
  error.textContent = "";
  form.querySelector("blockquote")?.replaceChildren(text);
  form.querySelector(".cancel").onclick = () => dialog.close();
  prepare(form);
  dialog.showModal();
  return new Promise((resolve) => {
    let sending = null;
    form.onsubmit = async (event) => {
      event.preventDefault();
      if (sending) return;
      button.ariaDisabled = true;
      error.textContent = "";
      try {
        await (sending = submit(form.elements));
        dialog.close();
      } catch (failure) {
        sending = null;
        error.textContent = failure.message;
      }
      button.ariaDisabled = false;
    };
    dialog.onclose = () => {
      if (dialog.open) return; // the late event of an earlier use
      // Closing does not take back what was sent, so its outcome is still shown.
      resolve(sending);
    };
  });
}

export function pinNew() {
  return ask("pin-dialog", "", () => {}, async (fields) => {
    const phrases = fields.phrases.value.split("\n").map((line) => line.trim()).filter(Boolean);
    if (!phrases.length) throw new Error("Type at least one phrase.");
    const { pinned } = await (await request("pins", { method: "POST", json: { phrases } })).json();
    return `${counted(pinned, "new pin")}.`;
  });
}

export function replace(phrase) {
  function prepare(form) {
    form.elements.say.value = phrase.say || phrase.text;
    form.elements.how.value = phrase.recorded ? "recording" : phrase.say ? "say" : "rendering";
    form.onchange = () => {
      for (const label of form.querySelectorAll("[data-for]")) {
        label.hidden = label.control.disabled = label.dataset.for !== form.elements.how.value;
      }
    };
    form.onchange();
  }
  return ask("replace-dialog", phrase.text, prepare, async (fields) => {
    if (fields.how.value === "recording") {
      const [body] = fields.recording.files;
      if (body.size > session.maxRecording) {
        throw new Error(`The file is over ${session.maxRecording / 2 ** 20} MiB.`);
      }
      await request(`phrases/${phrase.id}/recording`, { method: "PUT", body });
      return "Replaced. Calls now play the recording.";
    }
    const json = fields.how.value === "say" ? { say: fields.say.value } : {};
    await request(`phrases/${phrase.id}/rendering`, { method: "PUT", json });
    return "Replaced. The next call that says it renders it anew.";
  });
}

export function remove(phrase) {
  return ask("remove-dialog", phrase.text, () => {}, async () => {
    await request(`phrases/${phrase.id}`, { method: "DELETE" });
    return "Removed.";
  });
}
