// The dialogs that display calibration and validation results.

import { capitalize, createElement, createMessage, formatDegrees } from "./dom.js";
import { SurfaceMap } from "./surface-map.js";

const MAX_ACCEPTABLE_ERROR_DEG = 1.5;
const ERROR_LABEL_OFFSET_PX = 36;
const ERROR_LABEL_FONT_SIZE_PX = 13;

const formatOptionalDegrees = (angleDeg) => (angleDeg === null ? "–" : formatDegrees(angleDeg));

/** Returns the indices of the targets that were rejected, have a fault in either eye, or have a large error. */
export const findTargetsToRedo = (report) =>
  report.targets
    .filter((result) => !result.used || formatEyeFaults(result) || result.error_deg > MAX_ACCEPTABLE_ERROR_DEG)
    .map((result) => result.target);

/** Resolves to the label of the button that is clicked. */
export function showCalibrationResult(session, report, extraContent, buttonLabels) {
  const failureReason = report.problem?.split("; target ")[0]; // per-target faults are listed separately
  const createFaultMessage = (result) =>
    createMessage(result.used ? "warning" : "error", `Target ${result.target}: ${formatEyeFaults(result)}.`);
  const messages = [
    ...report.warnings.map((warning) => createMessage("warning", `${capitalize(warning)}.`)),
    ...report.targets.filter(formatEyeFaults).map(createFaultMessage),
  ];
  if (failureReason) {
    messages.unshift(createMessage("error", `${capitalize(failureReason)}. The active calibration is unchanged.`));
  }
  const title = report.accepted ? formatCalibrationSuccess(report) : "Calibration failed";
  const content = [createElement("div", { className: "messages" }, ...messages), ...extraContent];
  return showMapDialog(session, title, content, buttonLabels, (map) => {
    for (const result of report.targets) drawCalibrationTarget(map, result);
  });
}

/** Resolves to the label of the button that is clicked. */
export function showValidationResult(session, { scores, rays }, buttonLabels) {
  const createMetric = (value, label) => createElement("div", {}, createElement("strong", {}, value), label);
  const metrics = createElement(
    "div",
    { className: "metrics" },
    createMetric(formatOptionalDegrees(scores.accuracy_deg), "accuracy"),
    createMetric(formatOptionalDegrees(scores.precision_deg), "precision"),
    createMetric(`${Math.round(100 * scores.loss)}%`, "data loss"),
  );
  return showMapDialog(session, "Validation", [metrics], buttonLabels, (map) => {
    for (const result of scores.targets) drawValidationTarget(map, result, rays[result.target]);
  });
}

export const formatCalibrationSuccess = (report) =>
  `Calibrated, with a mean error of ${formatDegrees(report.error_deg)}`;

function showMapDialog({ overlay, rig, screen }, title, content, buttonLabels, drawTargets) {
  const canvas = createElement("canvas", { role: "img", ariaLabel: "Gaze error at each target" });
  return overlay.showDialog(title, [canvas, ...content], buttonLabels, () => {
    const map = new SurfaceMap(canvas, rig, screen ? [screen] : rig.surfaces);
    map.drawSurfaces({ showLabels: false });
    drawTargets(map);
  });
}

function drawCalibrationTarget(map, result) {
  const { painter } = map;
  const [x, y] = map.projectPoint(result.point_mm);
  const colour = !result.used ? "error" : formatEyeFaults(result) ? "warning" : getErrorSeverity(result.error_deg);
  const label = result.used ? formatDegrees(result.error_deg) : "failed";
  const labelX = x + (x > painter.width / 2 + 1 ? -ERROR_LABEL_OFFSET_PX : ERROR_LABEL_OFFSET_PX);
  painter.drawCircle([x, y], 11, { colour, fillOpacity: 0.15 });
  painter.drawText(result.target, [x, y + 1], "text");
  painter.drawText(label, [labelX, y + 1], colour, ERROR_LABEL_FONT_SIZE_PX);
}

/** Draws the gaze samples of one target, inside a reference circle with a radius of 1°. */
function drawValidationTarget(map, { point_mm: pointMm, accuracy_deg: accuracyDeg }, rays) {
  const { painter } = map;
  const [x, y] = map.projectPoint(pointMm);
  for (const [originMm, direction] of rays) {
    const position = map.projectRay(originMm, direction, pointMm);
    if (position) painter.drawCircle(position, 1.5, { colour: "accent", lineWidth: 0, fillOpacity: 0.5 });
  }
  const radius = map.projectAngle(1);
  const label = accuracyDeg === null ? "no gaze" : formatDegrees(accuracyDeg);
  painter.drawCircle([x, y], radius, { colour: "muted", lineWidth: 1, dash: [2, 3] });
  painter.drawCross([x, y], 4, { colour: "text", lineWidth: 1 });
  painter.drawText(label, [x, y + radius + 11], getErrorSeverity(accuracyDeg), ERROR_LABEL_FONT_SIZE_PX);
}

function getErrorSeverity(errorDeg) {
  if (errorDeg === null) return "error";
  return errorDeg > MAX_ACCEPTABLE_ERROR_DEG ? "warning" : "success";
}

/** Returns an empty string if neither eye has a fault at this target. */
function formatEyeFaults({ left_problem: leftFault, right_problem: rightFault }) {
  if (leftFault && leftFault === rightFault) return `both eyes: ${leftFault}`;
  return [leftFault && `left eye: ${leftFault}`, rightFault && `right eye: ${rightFault}`].filter(Boolean).join("; ");
}
