// Keeps the list of models and the workers' states current.

import * as api from "./api.js";
import { byId, el } from "./dom.js";
import * as format from "./format.js";

const INTERVAL_MS = 2000;
let models = [];
let shown = "";

const namesOf = (model) => [model.name, ...model.aliases];

export function isRunning(name) {
  return models.some(
    (model) => namesOf(model).includes(name) && model.workers.some(({ state }) => state === "ready"),
  );
}

function workerView(model, worker) {
  const facts = format.listed(
    worker.state !== "ready" && worker.phase,
    worker.engine && `vLLM ${worker.engine}`,
    worker.in_flight && `${worker.in_flight} running`,
    model.queued && `${model.queued} queued`,
    worker.restarts && format.counted(worker.restarts, "restart"),
  );
  const state = el("span.state", { dataset: { state: worker.state } }, worker.state);
  const problem = worker.state === "ready" ? "muted" : "failure";
  return el(
    "li",
    {},
    el("div.row", {}, el("span.name", {}, worker.name), state, el("span.muted", {}, facts)),
    worker.last_error && el(`p.${problem}`, {}, `Last error: ${worker.last_error}`),
  );
}

function showChoices(names) {
  const select = byId("model");
  const chosen = select.value;
  select.replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
}

async function refresh() {
  try {
    const status = await api.get("status");
    if (JSON.stringify(status) === shown) return; // redrawing would drop a selection in an error's text
    shown = JSON.stringify(status);
    const renamed = String(models.map(namesOf)) !== String(status.models.map(namesOf));
    models = status.models;
    // /v1/models has only the names that the key may use. Its calls are logged, so it is not polled.
    if (renamed) showChoices((await api.get("v1/models")).data.map(({ id }) => id));
    byId("workers").replaceChildren(
      ...models.flatMap((model) => model.workers.map((each) => workerView(model, each))),
    );
  } catch (error) {
    [models, shown] = [[], ""];
    byId("workers").replaceChildren(el("li.failure", {}, error.message));
  }
}

export async function watchWorkers() {
  await refresh();
  // An animation frame never comes in a hidden tab, so polling rests there.
  setTimeout(() => requestAnimationFrame(watchWorkers), INTERVAL_MS);
}
