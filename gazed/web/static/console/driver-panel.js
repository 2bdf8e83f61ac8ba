// The Driver panel: the active alerts, the driver's state, and the gaze relative to the learned road region.

import { CanvasPainter } from "./canvas-painter.js";
import { createElement, getElement, setMessage } from "./dom.js";
import { clamp } from "./geometry.js";

const VIEW_HALF_WIDTH_DEG = 85;
const VIEW_HALF_HEIGHT_DEG = 50;
const DROWSINESS_LABELS = ["alert", "slightly drowsy", "drowsy", "very drowsy"];
const FORWARD_LABELS = { fixed: "road set", unknown: "road unknown", learning: "learning the road", learned: "road learned" };
const GAZE_COLOURS = { road: "success", away: "error", unknown: "muted" };
const SEVERITY_CLASSES = { notice: "warning", warning: "warning", critical: "error" };

/** `driver` is the field of the `attention` message. The panel is hidden while it is null. */
export function updateDriverPanel(driver) {
  getElement("driver-panel").hidden = !driver;
  if (!driver) return;
  getElement("driver-summary").textContent = FORWARD_LABELS[driver.forward_state];
  setMessage(getElement("driver-alerts"), SEVERITY_CLASSES[driver.severity] ?? "success", describeAlerts(driver));
  const metrics = {
    Speed: driver.speed_kmh === null ? driver.speed_state : `${Math.round(driver.speed_kmh)} km/h`,
    "Turn signal": driver.turn_signal,
    Drowsiness: DROWSINESS_LABELS[driver.drowsiness] ?? "not known yet",
    PERCLOS: driver.perclos === null ? "not known yet" : `${(100 * driver.perclos).toFixed(1)}%`,
  };
  getElement("driver-metrics").replaceChildren(
    ...Object.entries(metrics).flatMap(([name, text]) => [createElement("dt", {}, name), createElement("dd", {}, text)]),
  );
  drawRoadRegion(driver);
}

function describeAlerts({ alerts, severity, degraded_cause, active }) {
  if (!alerts.length) return active ? "No alerts" : "No alerts (below the minimum speed)";
  const names = alerts.map((rule) => (rule === "degraded" ? `degraded (${degraded_cause})` : rule));
  return `${severity}: ${names.join(", ")}`.replaceAll("_", " ");
}

function drawRoadRegion({ road_deg: [left, right, lower, upper], gaze_deg, look, forward_state }) {
  const painter = new CanvasPainter(getElement("driver-canvas"));
  const zoom = Math.min(painter.width / VIEW_HALF_WIDTH_DEG, painter.height / VIEW_HALF_HEIGHT_DEG) / 2;
  const toCanvas = ([rightDeg, upDeg]) => [
    clamp(painter.width / 2 + zoom * rightDeg, 0, painter.width),
    clamp(painter.height / 2 - zoom * upDeg, 0, painter.height),
  ];
  const dash = ["unknown", "learning"].includes(forward_state) ? [5, 6] : [];
  const size = [zoom * (right - left), zoom * (upper - lower)];
  painter.drawRectangle(toCanvas([left, upper]), size, { colour: "success", fillOpacity: 0.15, dash });
  painter.drawCross(toCanvas([0, 0]), 5, { colour: "muted" });
  if (gaze_deg) painter.drawCircle(toCanvas(gaze_deg), 6, { colour: GAZE_COLOURS[look], fillOpacity: 1 });
}
