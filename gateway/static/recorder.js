// Records with the camera and microphone, or the microphone alone.

import { byId } from "./dom.js";
import * as format from "./format.js";

const REASONS = {
  NotAllowedError: "Allow the camera and microphone for this page, then try again.",
  NotFoundError: "No camera or microphone was found.",
  NotReadableError: "Another program is using the camera or microphone.",
};

async function open(video) {
  if (!navigator.mediaDevices) throw new Error("Browsers record only on https or localhost.");
  const wanted = { audio: true, video: video && { width: { ideal: 1280 } } };
  return navigator.mediaDevices.getUserMedia(wanted).catch((error) => {
    throw new Error(REASONS[error.name] ?? error.message);
  });
}

function fileOf(chunks, video) {
  const container = chunks[0].type.match(/\/(\w+)/)?.[1] ?? "webm";
  const name = `recording-${new Date().toTimeString().slice(0, 8).replaceAll(":", "")}.${container}`;
  return new File(chunks, name, { type: `${video ? "video" : "audio"}/${container}` });
}

/** Resolves to the recording, or to null if it was cancelled. The devices are let go either way. */
export async function record(video) {
  const stream = await open(video);
  const [dialog, button, label, viewfinder] = ["recorder", "record", "recorded", "viewfinder"].map(byId);
  let timer;
  try {
    const recorder = new MediaRecorder(stream);
    const chunks = [];
    recorder.ondataavailable = ({ data }) => data.size && chunks.push(data);
    recorder.onstart = () => {
      const began = performance.now();
      const tick = () => (label.textContent = format.clock((performance.now() - began) / 1000, 0));
      tick();
      timer = setInterval(tick, 250);
      label.className = "live";
      button.textContent = "Finish";
    };
    button.onclick = () => (recorder.state === "inactive" ? recorder.start() : recorder.stop());
    byId("record-cancel").onclick = () => dialog.close();

    Object.assign(viewfinder, { srcObject: stream, hidden: !video });
    Object.assign(label, { textContent: "Ready", className: "" });
    button.textContent = "Record";
    dialog.showModal();
    return await new Promise((resolve) => {
      recorder.onstop = () => resolve(chunks.length ? fileOf(chunks, video) : null);
      dialog.onclose = () => resolve(null);
    });
  } finally {
    clearInterval(timer);
    for (const track of stream.getTracks()) track.stop();
    viewfinder.srcObject = null;
    dialog.close();
  }
}
