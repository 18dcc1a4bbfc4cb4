// The dialog that shows a request as curl or Python.

import { byId } from "./dom.js";
import { currentKey } from "./key.js";
import * as snippets from "./snippets.js";

async function copy() {
  try {
    await navigator.clipboard.writeText(byId("snippet").textContent);
    byId("copied").textContent = "Copied";
  } catch {
    // Browsers offer the clipboard only on https or localhost.
    getSelection().selectAllChildren(byId("snippet"));
    byId("copied").textContent = document.execCommand("copy")
      ? "Copied"
      : "Selected: copy it with the keyboard";
  }
}

export function showCode(request) {
  const dialog = byId("code");
  dialog.onchange = () => {
    const write = snippets[dialog.querySelector(":checked").value];
    byId("snippet").textContent = write(request, new URL("v1", location.href).href, Boolean(currentKey()));
    byId("copied").textContent = "";
  };
  dialog.onchange();
  byId("copy").onclick = copy;
  byId("code-close").onclick = () => dialog.close();
  dialog.showModal();
}
