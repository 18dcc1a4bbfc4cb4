// The files of the message being written: picked, dropped or pasted, and uploaded at once.

import * as api from "./api.js";
import { byId, el } from "./dom.js";
import * as format from "./format.js";

class Attachment {
  id = null;
  #upload = new AbortController();
  #options = el("div.row");
  #inputs = {};
  #player = null;

  constructor(file, onRemove) {
    this.file = file;
    // Only for the label and the player: the gateway goes by the bytes.
    this.kind = ["image", "audio"].find((kind) => file.type.startsWith(kind)) ?? "video";
    const state = el("span.muted", {}, "uploading");
    const remove = el(
      "button.quiet.last",
      { type: "button", ariaLabel: `Remove ${file.name}`, onclick: onRemove },
      "✕",
    );
    const heading = el("div.row.heading", {}, el("span.name", {}, file.name), state, remove);
    this.element = el("li", {}, heading, this.#options);
    if (this.kind !== "image") {
      this.#option("start", "From (s)", { type: "number", min: 0, step: "any", placeholder: "start" });
      this.#option("end", "To (s)", { type: "number", min: 0, step: "any", placeholder: "end" });
    }
    if (this.kind === "video") {
      this.#option("fps", "Frames/s", { type: "number", min: 0, max: 60, step: "any", placeholder: "auto" });
      this.#option("audio", "Sound", { type: "checkbox", checked: true });
    }

    const showProgress = (share) => (state.textContent = `uploading ${Math.round(share * 100)}%`);
    this.uploaded = api.upload(file, showProgress, this.#upload.signal).then((id) => {
      this.id = id;
      state.textContent = format.size(file.size);
    });
  }

  #option(name, label, properties) {
    this.#inputs[name] = el("input", properties);
    this.#options.append(el("label", {}, label, this.#inputs[name]));
  }

  get part() {
    const type = `${this.kind}_url`;
    const part = { type, [type]: { url: this.id } };
    for (const [name, input] of Object.entries(this.#inputs)) {
      if (input.type === "checkbox" && !input.checked) part[name] = false;
      if (input.type === "number" && input.value) part[name] = input.valueAsNumber;
    }
    return part;
  }

  /** Plays the local file. It hides itself if the browser cannot, though the gateway may well. */
  get player() {
    this.#player ??= el(this.kind === "image" ? "img" : this.kind, {
      src: URL.createObjectURL(this.file),
      ariaLabel: this.file.name,
      controls: true,
      onerror: ({ target }) => (target.hidden = true),
    });
    return this.#player;
  }

  release() {
    if (this.#player) URL.revokeObjectURL(this.#player.src);
  }

  discard() {
    this.#upload.abort();
    this.release();
    if (this.id) api.deleteFile(this.id).catch(() => {}); // it expires anyway
  }
}

export class Tray {
  items = [];

  /** `onChange` is called when the parts that would be sent change. */
  constructor(onChange, onFailure) {
    Object.assign(this, { onChange, onFailure });
    const picker = byId("picker");
    byId("attach").onclick = () => picker.click();
    picker.onchange = () => {
      this.add(...picker.files);
      picker.value = "";
    };
    byId("attachments").onchange = onChange;

    const take = (event, files) => {
      if (!files.length) return;
      event.preventDefault();
      this.add(...files);
    };
    const showTarget = (shown) => document.body.classList.toggle("dropping", shown);
    addEventListener("paste", (event) => take(event, event.clipboardData.files));
    addEventListener("dragover", (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      showTarget(true);
    });
    addEventListener("dragleave", (event) => event.relatedTarget || showTarget(false));
    addEventListener("drop", (event) => {
      showTarget(false);
      take(event, event.dataTransfer.files);
    });
  }

  add(...files) {
    for (const file of files) {
      const item = new Attachment(file, () => this.#remove(item));
      this.set([...this.items, item]);
      item.uploaded.then(this.onChange, (error) => {
        if (error.name === "AbortError") return;
        this.#remove(item);
        this.onFailure(`${file.name}: ${error.message}`);
      });
    }
    byId("question").focus();
  }

  #remove(item) {
    item.discard();
    this.set(this.items.filter((other) => other !== item));
    byId("question").focus();
    this.onChange();
  }

  set(items) {
    this.items = items;
    byId("attachments").replaceChildren(...items.map((item) => item.element));
  }
}
