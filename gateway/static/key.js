// The API key: asked for when the gateway refuses a call, and kept until the tab closes.

import { byId } from "./dom.js";

const STORED = "avgate-key";
let asking = null;

export const currentKey = () => sessionStorage.getItem(STORED);

/** Resolves once there is a key other than `refused` to try. Every waiting call shares one question. */
export async function askForKey(refused) {
  if (currentKey() !== refused) return;
  asking ??= new Promise((resolve) => {
    const form = byId("key-form");
    byId("key-reason").textContent = refused ? "That key was refused." : "This gateway needs an API key.";
    form.hidden = false;
    byId("key").focus();
    form.onsubmit = (event) => {
      event.preventDefault();
      sessionStorage.setItem(STORED, byId("key").value.trim());
      form.reset();
      form.hidden = true;
      byId("question").focus();
      asking = null;
      resolve();
    };
  });
  await asking;
}
