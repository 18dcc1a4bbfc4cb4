// One question and its answer, as they appear in the conversation.

import { byId, el } from "./dom.js";
import * as format from "./format.js";

const STAGES = { windows: "Reading windows", merging: "Merging notes" };
const NEAR_END_PX = 60;

/** Makes a change, and stays at the end of the conversation unless the reader has scrolled away. */
function following(change) {
  const scroller = byId("scroller");
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_END_PX;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

export class Turn {
  #thoughts = el("p.text");
  #thinking = el("details", { hidden: true }, el("summary", {}, "Thinking"), this.#thoughts);
  #text = el("p.text");
  #progress = el("progress", { hidden: true, ariaLabel: "Windows" });
  #note = el("p.muted.note", {}, "Waiting for the model…");
  #answer = el(
    "div.turn.assistant",
    { ariaBusy: "true" },
    this.#thinking,
    this.#text,
    this.#progress,
    this.#note,
  );
  #question;

  constructor(text, attachments) {
    const figures = attachments.map(({ player, file }) =>
      el("figure", {}, player, el("figcaption.muted", {}, file.name)),
    );
    this.#question = el("div.turn.user", {}, figures, el("p.text", {}, text));
    byId("turns").append(this.#question, this.#answer);
    const showEnd = () => (byId("scroller").scrollTop = byId("scroller").scrollHeight);
    showEnd();
    // A player has no height until it has read its file.
    for (const { player } of attachments) player.onload = player.onloadedmetadata = showEnd;
  }

  get answer() {
    return this.#text.textContent;
  }

  showProgress({ stage, done, total }) {
    following(() => {
      Object.assign(this.#progress, { hidden: false, max: total, value: done });
      this.#note.textContent = `${STAGES[stage] ?? stage}: ${done} of ${total}`;
    });
  }

  add({ content, reasoning, reasoning_content }) {
    const thought = reasoning ?? reasoning_content;
    following(() => {
      this.#progress.hidden = true;
      this.#note.textContent = content ? "Answering…" : thought ? "Thinking…" : this.#note.textContent;
      if (content) this.#text.append(this.#text.firstChild ? content : content.trimStart());
      if (thought) this.#thoughts.append(thought);
      this.#thinking.hidden &&= !thought;
    });
  }

  finish(...facts) {
    following(() => {
      this.#progress.hidden = true;
      this.#note.textContent = format.listed(...facts);
      this.#answer.ariaBusy = "false";
    });
  }

  remove() {
    this.#question.remove();
    this.#answer.remove();
  }
}
