// The status badges, the fault list and the Health panel.

import { capitalize, createElement, createMessage, getElement } from "./dom.js";

const RATE_WINDOW_S = 5;
const MIN_RATE_WINDOW_S = 0.5;
const MIN_RATE_FRACTION = 0.9; // of the configured frame rate; a lower rate is highlighted
const MAX_LOAD_FRACTION = 0.75; // of the frame period; a longer processing time is highlighted

const statusHistory = []; // in chronological order

export function updateHealthPanel(status) {
  const { loop, calibration, present, source, leds } = status;
  const faults = Object.values(status.problems);
  showBadges(
    faults.length ? ["error", "Fault"] : ["success", source === "simulator" ? "Simulator" : "Live"],
    present ? ["success", "Tracking"] : ["muted", "No subject"],
    calibration.calibrated ? ["success", "Calibrated"] : ["warning", "Not calibrated"],
  );
  showFaults(faults);

  const rateHz = measureFrameRate(status);
  const isRateLow = rateHz !== null && rateHz < MIN_RATE_FRACTION * loop.rate_hz;
  const isLoadHigh = loop.tick_ms > (MAX_LOAD_FRACTION * 1000) / loop.rate_hz;
  const rows = [
    ["Frame rate", `${rateHz ?? "…"} of ${loop.rate_hz.toFixed(0)} Hz`, isRateLow],
    ["Processing time", `${loop.tick_ms.toFixed(1)} ms`, isLoadHigh],
    ["Latency", `${loop.latency_ms.toFixed(1)} ms`],
    ["Illumination check", leds.light.replaceAll("_", " "), !["ok", "unknown"].includes(leds.light)],
    ["Version, uptime", `${status.version}, ${formatDuration(status.uptime_s)}`],
  ];
  const createRow = ([label, value, hasWarning]) => [
    createElement("dt", {}, label),
    createMessage(hasWarning ? "warning" : "", value, "dd"),
  ];
  getElement("health-metrics").replaceChildren(...rows.flatMap(createRow));
}

export function showOfflineStatus(reason) {
  showBadges(["error", "Offline"]);
  showFaults([reason]);
}

/** Adds `status` to the history. Returns the rounded frame rate in Hz, or null while the history is too short. */
function measureFrameRate(status) {
  if (statusHistory.at(-1)?.run !== status.run) statusHistory.length = 0;
  statusHistory.push(status);
  while (status.time_s - statusHistory[0].time_s > RATE_WINDOW_S) statusHistory.shift();
  const [oldest] = statusHistory;
  const elapsedS = status.time_s - oldest.time_s;
  return elapsedS > MIN_RATE_WINDOW_S ? Math.round((status.loop.frames - oldest.loop.frames) / elapsedS) : null;
}

function showBadges(...badges) {
  const elements = badges.map(([severity, text]) => createMessage(severity, text, "span"));
  getElement("status-badges").replaceChildren(...elements);
}

function showFaults(faults) {
  const lines = faults.map((fault) => (fault.startsWith("gazed") ? fault : capitalize(fault)));
  const faultList = getElement("fault-list");
  // A screen reader announces every update of an alert region.
  if (faultList.textContent === lines.join("")) return;
  faultList.replaceChildren(...lines.map((line) => createMessage("", line)));
}

function formatDuration(durationS) {
  if (durationS < 120) return `${Math.floor(durationS)} s`;
  return durationS < 7200 ? `${Math.floor(durationS / 60)} min` : `${Math.floor(durationS / 3600)} h`;
}
