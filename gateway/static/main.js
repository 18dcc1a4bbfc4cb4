// Holds the conversation, and connects the page's controls to it.

import { streamAnswer } from "./answer.js";
import { unlessAborted } from "./api.js";
import { Tray } from "./attachments.js";
import { showCode } from "./code.js";
import { byId, showProblem } from "./dom.js";
import * as panel from "./panel.js";
import { record } from "./recorder.js";
import { setUpTheme } from "./theme.js";
import { Turn } from "./turns.js";
import { isRunning, watchWorkers } from "./workers.js";

const question = byId("question");
const tray = new Tray(preview, showProblem);

let chat = { messages: [], attachments: [], lastRequest: null };
let running = null; // stops the request in flight

function requestFor(text, attachments) {
  const parts = attachments.map((attachment) => attachment.part);
  const content = parts.length ? [...parts, ...(text ? [{ type: "text", text }] : [])] : text;
  const seconds = byId("window-seconds").valueAsNumber;
  const windows = byId("windows").checked ? (seconds ? { seconds } : true) : undefined;
  return {
    model: byId("model").value,
    messages: [...chat.messages, { role: "user", content }],
    max_tokens: byId("max-tokens").valueAsNumber || undefined,
    windows: parts.length || chat.attachments.length ? windows : undefined,
    stream: true,
    stream_options: { include_usage: true },
  };
}

const uploaded = () => tray.items.filter((attachment) => attachment.id);

/** Not for a model that is parked: inspecting would start it, and might take another's GPU. */
function preview() {
  if (running) return;
  showProblem();
  const attachments = uploaded();
  if (!isRunning(byId("model").value) || !(attachments.length || chat.lastRequest)) panel.clear();
  else if (!attachments.length) panel.inspect(chat.lastRequest, chat.attachments, { sent: true });
  else {
    const request = requestFor(question.value.trim(), attachments);
    panel.inspect(request, [...chat.attachments, ...attachments], { sent: false });
  }
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(running);
  byId("stop").hidden = !running;
}

async function send() {
  const [text, attachments, current] = [question.value.trim(), tray.items, chat];
  if (running || !(text || attachments.length)) return;
  showProblem();
  setRunning(new AbortController());
  const { signal } = running;
  let request, turn;
  try {
    await unlessAborted(Promise.all(attachments.map((attachment) => attachment.uploaded)), signal);
    request = requestFor(text, attachments);
    turn = new Turn(text, attachments);
    if (question.value.trim() === text) question.value = ""; // unless it changed during an upload
    tray.set(tray.items.filter((attachment) => !attachments.includes(attachment)));
    const { facts, phases } = await streamAnswer(request, turn, signal, (early) => {
      panel.showPhases(early);
      panel.inspect(request, [...current.attachments, ...attachments], { sent: true });
    });
    turn.finish(...facts);
    panel.showPhases(phases, { final: true });
  } catch (error) {
    const stopped = error.name === "AbortError";
    if (turn && !stopped) showProblem(error.message); // the tray reports its own failures
    if (!turn || current !== chat) return;
    if (!turn.answer) {
      // Nothing came of it, so the message goes back to be changed or sent again.
      turn.remove();
      question.value = [text, question.value].filter(Boolean).join("\n");
      tray.set([...attachments, ...tray.items]);
      return;
    }
    turn.finish(request.model, stopped ? "stopped" : "broke off");
  } finally {
    setRunning(null);
  }
  current.messages = [...request.messages, { role: "assistant", content: turn.answer }];
  current.attachments.push(...attachments);
  current.lastRequest = request;
}

function newChat() {
  running?.abort();
  for (const attachment of chat.attachments) attachment.release();
  chat = { messages: [], attachments: [], lastRequest: null };
  byId("turns").replaceChildren();
  panel.clear();
  preview();
  question.focus();
}

/** The message being written, or if there is none, the last one sent. */
function requestToCopy() {
  const [text, attachments] = [question.value.trim(), uploaded()];
  if (text || attachments.length) return requestFor(text, attachments);
  return chat.lastRequest ?? requestFor("Hello.", []);
}

function recordAndAttach(video) {
  record(video).then(
    (file) => file && tray.add(file),
    (error) => showProblem(error.message),
  );
}

byId("composer").onsubmit = (event) => {
  event.preventDefault();
  question.focus();
  send();
};
question.onkeydown = (event) => {
  // Enter also ends the composing of a Korean, Japanese or Chinese word.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
};
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !document.querySelector("dialog[open]")) running?.abort();
});
byId("stop").onclick = () => {
  running?.abort();
  question.focus();
};
byId("windows").onchange = ({ target }) => {
  byId("window-length").hidden = byId("window-seconds").disabled = !target.checked;
  if (tray.items.length) preview();
};
byId("model").onchange = byId("max-tokens").onchange = () => tray.items.length && preview();
byId("camera").onclick = () => recordAndAttach(true);
byId("microphone").onclick = () => recordAndAttach(false);
byId("new-chat").onclick = newChat;
byId("show-code").onclick = () => showCode(requestToCopy());

setUpTheme();
panel.clear();
watchWorkers();
