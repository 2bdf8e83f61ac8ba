// The dialog sequences behind the Calibrate and Validate buttons.

import { createSaveProfileForm } from "./calibration-panel.js";
import { createElement, createMessage, getElement, setMessage } from "./dom.js";
import { getSurfaceEdges, norm } from "./geometry.js";
import { getHeadGuidance } from "./head-position-panel.js";
import { findTargetsToRedo, showCalibrationResult, showValidationResult } from "./result-dialogs.js";
import { getScreens } from "./target-layouts.js";
import { TargetSession } from "./target-session.js";

const ASPECT_RATIO_TOLERANCE = 0.03;

export function populateTargetSelect(rig) {
  const createScreenOption = ({ name }) => createElement("option", { value: name }, `Dots on “${name}”`);
  const physicalOption = createElement("option", { value: "" }, "Physical targets");
  getElement("target-select").replaceChildren(...getScreens(rig).map(createScreenOption), physicalOption);
}

/** Calls `workflow` with a TargetSession for the selected screen, in full-screen mode, or for physical targets. */
export async function runWorkflow(gazed, rig, status, workflow) {
  const screen = getScreens(rig).find(({ name }) => name === getElement("target-select").value) ?? null;
  const session = new TargetSession(gazed, rig, screen, status.source === "simulator");
  // If the browser denies full-screen mode, the instructions dialog displays a warning.
  if (screen) await document.documentElement.requestFullscreen?.().catch(() => {});
  try {
    await session.runProcedure(() => workflow(session));
  } finally {
    if (document.fullscreenElement) await document.exitFullscreen();
  }
}

export async function runCalibrationWorkflow(session, layoutName, pin) {
  if (!(await showInstructions(session, "Calibration"))) return;
  let report = await session.runCalibration(layoutName, pin);
  for (;;) {
    const redoIndices = findTargetsToRedo(report);
    const redoLabel = redoIndices.length === 1 ? `Redo target ${redoIndices[0]}` : `Redo ${redoIndices.length} targets`;
    const buttonLabels = ["Done", "Restart"];
    if (report.accepted) buttonLabels.push("Validate");
    if (redoIndices.length) buttonLabels.push(redoLabel);
    const extraContent = report.accepted ? [createSaveProfileForm(session.gazed)] : [];
    const choice = await showCalibrationResult(session, report, extraContent, buttonLabels);
    if (choice === "Done") return;
    if (choice === "Validate") return repeatValidation(session);
    if (choice === redoLabel) report = await session.redoTargets(redoIndices, pin);
    else report = await session.runCalibration(layoutName, pin);
  }
}

export async function runValidationWorkflow(session) {
  if (await showInstructions(session, "Validation")) await repeatValidation(session);
}

/** Returns whether the viewport fills the display and has the aspect ratio of `surface`, so their fractions agree. */
export function viewportMatchesSurface(surface) {
  const [widthMm, heightMm] = getSurfaceEdges(surface).map(norm);
  const isFullScreen =
    document.fullscreenElement || (outerHeight >= window.screen.height && outerHeight - innerHeight < 2);
  return isFullScreen && Math.abs((innerWidth / innerHeight) * (heightMm / widthMm) - 1) < ASPECT_RATIO_TOLERANCE;
}

async function repeatValidation(session) {
  let choice;
  do {
    choice = await showValidationResult(session, await session.runValidation(), ["Repeat", "Done"]);
  } while (choice === "Repeat");
}

/** Resolves to true if the subject clicks Start. */
async function showInstructions({ overlay, gazed, rig, screen }, title) {
  const instructions = screen
    ? "Look at the centre of the dot until it moves. The background will brighten to constrict your pupils."
    : "Each target will be named in turn. Look at it, and turn your head as you normally would.";
  const guidanceMessage = createMessage("muted", "…");
  const viewportWarning = createMessage(
    "warning",
    `This page does not fill a display with the aspect ratio of “${screen?.name}”. ` +
      "Open it on that display, or the result will be invalid.",
  );
  viewportWarning.hidden = true;
  const removeListener = gazed.on("gaze", (sample) => {
    const { severity, text } = getHeadGuidance(rig, sample);
    setMessage(guidanceMessage, severity, `● ${text}`);
    viewportWarning.hidden = !screen || viewportMatchesSurface(screen);
  });
  const cancelHint = createMessage("muted", "Press Escape to cancel at any time.");
  const content = [createMessage("", instructions), guidanceMessage, viewportWarning, cancelHint];
  return (await overlay.showDialog(title, content, ["Cancel", "Start"]).finally(removeListener)) === "Start";
}
