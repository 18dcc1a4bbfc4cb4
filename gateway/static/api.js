// Calls to the gateway. Paths are relative, so the page also works behind a proxy's prefix.

import { askForKey, currentKey } from "./key.js";

const UPLOAD_LIFETIME_S = 24 * 3600;
const UNREACHABLE = "The gateway does not answer.";

function failure(envelope, fallback) {
  return Object.assign(new Error(envelope?.error?.message ?? fallback), { code: envelope?.error?.code });
}

/** Settles as `promise` does, or rejects when `signal` aborts. */
export function unlessAborted(promise, signal) {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    signal?.addEventListener("abort", () => reject(signal.reason));
    promise.then(resolve, reject);
  });
}

/** Calls `send` with the headers for the key, again with each new key for as long as the answer is 401. */
async function authorised(send, signal) {
  for (;;) {
    const key = currentKey();
    const reply = await send(key ? { Authorization: `Bearer ${key}` } : {}).catch(() => {
      signal?.throwIfAborted();
      throw new Error(UNREACHABLE);
    });
    if (reply.ok) return reply;
    if (reply.status !== 401) {
      throw failure(await reply.json().catch(() => null), `The gateway answered ${reply.status}.`);
    }
    await unlessAborted(askForKey(key), signal);
  }
}

function post(path, body, signal) {
  const options = { method: "POST", body: JSON.stringify(body), signal };
  const send = (headers) =>
    fetch(path, { ...options, headers: { ...headers, "Content-Type": "application/json" } });
  return authorised(send, signal);
}

/** The Server-Timing header, as [name, milliseconds] pairs. */
function phasesOf(reply) {
  const entries = (reply.headers.get("server-timing") ?? "").matchAll(/(\w+);dur=([\d.]+)/g);
  return Array.from(entries, ([, name, ms]) => [name, Number(ms)]);
}

export const get = async (path) => (await authorised((headers) => fetch(path, { headers }))).json();

export const deleteFile = (id) =>
  authorised((headers) => fetch(`v1/files/${id}`, { method: "DELETE", headers }));

/** Resolves to the file's id. XMLHttpRequest, because fetch does not report an upload's progress. */
export async function upload(file, onProgress, signal) {
  const form = new FormData();
  form.set("purpose", "user_data");
  form.set("expires_after[anchor]", "created_at");
  form.set("expires_after[seconds]", UPLOAD_LIFETIME_S);
  form.set("file", file);
  const send = (headers) =>
    new Promise((resolve, reject) => {
      const request = new XMLHttpRequest();
      request.open("POST", "v1/files");
      for (const header of Object.entries(headers)) request.setRequestHeader(...header);
      request.upload.onprogress = (event) => onProgress(event.loaded / event.total);
      request.onload = () => resolve(new Response(request.response, { status: request.status }));
      request.onerror = request.onabort = reject;
      signal.addEventListener("abort", () => request.abort());
      request.send(form);
    });
  return (await (await authorised(send, signal)).json()).id;
}

export async function inspect({ model, messages, max_tokens }, signal) {
  const reply = await post("v1/media/inspect", { model, messages, max_tokens, thumbnails: true }, signal);
  return { ...(await reply.json()), phases: phasesOf(reply) };
}

async function* linesOf(reply, signal) {
  const reader = reply.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
    if (done) return;
    const lines = (unfinished + value).split(/\r?\n/);
    unfinished = lines.pop();
    yield* lines;
  }
}

/** Yields {phases} once, then {progress} and {chunk} as they come. */
export async function* chat(request, signal) {
  const reply = await post("v1/chat/completions", request, signal);
  yield { phases: phasesOf(reply) };
  for await (const line of linesOf(reply, signal)) {
    const [, stage, done, total] = line.match(/^: progress (\w+) (\d+)\/(\d+)/) ?? [];
    if (stage) yield { progress: { stage, done: Number(done), total: Number(total) } };
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw failure(chunk, "The model failed.");
    yield { chunk };
  }
  throw new Error("The connection closed before the answer ended.");
}
