// Draws the loudness of a stretch of a local file's sound.

const SVG = "http://www.w3.org/2000/svg";
const BARS = 200;
const RATE = 16000;
// The browser decodes a whole file into memory.
const MAX_BYTES = 100e6;
const MAX_SECONDS = 900;

const decoded = new WeakMap();

async function decode(file) {
  const buffer = await new OfflineAudioContext(1, 1, RATE).decodeAudioData(await file.arrayBuffer());
  return buffer.getChannelData(0);
}

/** Resolves to an SVG element, or to null if the file is too large or the browser cannot decode it. */
export async function waveform(file, part) {
  if (file.size > MAX_BYTES || part.source.sound_s > MAX_SECONDS) return null;
  if (!decoded.has(file))
    decoded.set(
      file,
      decode(file).catch(() => null),
    );
  const samples = await decoded.get(file);
  if (!samples) return null;

  const edge = (bar) => Math.round((part.start_s + (part.sound_s * bar) / BARS) * RATE);
  const peaks = Array.from({ length: BARS }, (_, bar) =>
    samples.subarray(edge(bar), edge(bar + 1)).reduce((peak, sample) => Math.max(peak, Math.abs(sample)), 0),
  );
  const loudest = Math.max(0.05, ...peaks);
  const heights = peaks.map((peak) => Math.max(0.03, peak / loudest));

  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", `0 -1 ${BARS} 2`);
  svg.setAttribute("preserveAspectRatio", "none");
  const path = svg.appendChild(document.createElementNS(SVG, "path"));
  path.setAttribute("d", heights.map((height, bar) => `M${bar + 0.5} ${-height}V${height}`).join(""));
  return svg;
}
