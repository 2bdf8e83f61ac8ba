// Entry point of the console page.

import { initializeCalibrationPanel, refreshProfileList, updateCalibrationPanel } from "./calibration-panel.js";
import { runPreviewLoop } from "./camera-panel.js";
import { getElement, withErrorToast } from "./dom.js";
import { updateDriverPanel } from "./driver-panel.js";
import { drawGazePanel } from "./gaze-panel.js";
import { Gazed } from "./gazed.js";
import { drawHeadPositionPanel } from "./head-position-panel.js";
import { showOfflineStatus, updateHealthPanel } from "./health-panel.js";
import { initializeIlluminationPanel, updateIlluminationPanel } from "./illumination-panel.js";
import { isOverlayOpen } from "./target-overlay.js";
import { populateTargetSelect, runCalibrationWorkflow, runValidationWorkflow, runWorkflow } from "./workflows.js";

const GAZE_HISTORY_S = 1.2;
const RIG_POLL_INTERVAL_MS = 5000; // a configuration reload can change the rig
const DISCONNECTED_MESSAGE = "The console server has stopped. Restart `gazed console` and open the URL it prints.";
const TIMEOUT_MESSAGE = "No messages from the daemon. This page resumes automatically when they arrive.";

const gazed = new Gazed(location.href);
const state = { rig: null, status: null, streamError: null, recentSamples: [], needsRedraw: false };

gazed.on("live", withErrorToast(async () => {
  await Promise.all([refreshRig(), refreshProfileList(gazed)]);
  handleStatus(await gazed.call("status"));
}));
gazed.on("lost", handleStreamLoss);
gazed.on("error", ({ message }) => (state.streamError = message));
gazed.on("status", handleStatus);
gazed.on("attention", ({ driver }) => updateDriverPanel(driver));
gazed.on("gaze", (sample) => {
  const isRecent = (previous) => sample.time_s - previous.time_s < GAZE_HISTORY_S;
  state.recentSamples = [...state.recentSamples.filter(isRecent), sample];
  state.needsRedraw = true;
});

const createClickHandler = (workflow) => withErrorToast(() => runWorkflow(gazed, state.rig, state.status, workflow));
getElement("calibrate-button").onclick = createClickHandler((session) =>
  runCalibrationWorkflow(session, getElement("layout-select").value, getElement("pin-checkbox").checked),
);
getElement("validate-button").onclick = createClickHandler(runValidationWorkflow);
initializeIlluminationPanel(gazed);
initializeCalibrationPanel(gazed);
runPreviewLoop(gazed, () => state.rig);
setInterval(() => gazed.live && refreshRig().catch(() => {}), RIG_POLL_INTERVAL_MS);
renderFrame();

async function refreshRig() {
  const rig = await gazed.call("rig");
  if (JSON.stringify(rig) === JSON.stringify(state.rig)) return;
  state.rig = rig;
  populateTargetSelect(rig);
}

function handleStatus(status) {
  if (state.status && status.profile !== state.status.profile) refreshProfileList(gazed).catch(() => {});
  state.status = status;
  updateHealthPanel(status);
  updateIlluminationPanel(status.leds);
  updateCalibrationPanel(status);
  setControlsEnabled(Boolean(state.rig));
}

function handleStreamLoss() {
  updateDriverPanel(null);
  state.recentSamples = [];
  state.needsRedraw = true;
  showOfflineStatus(gazed.connected ? (state.streamError ?? TIMEOUT_MESSAGE) : DISCONNECTED_MESSAGE);
  setControlsEnabled(false);
}

function setControlsEnabled(isEnabled) {
  document.querySelector("main").classList.toggle("offline", !isEnabled);
  getElement("calibrate-button").disabled = !isEnabled;
  getElement("validate-button").disabled = !isEnabled;
}

function renderFrame() {
  requestAnimationFrame(renderFrame);
  if (!state.rig || !state.needsRedraw || isOverlayOpen()) return;
  state.needsRedraw = false;
  drawGazePanel(state.rig, state.recentSamples);
  drawHeadPositionPanel(state.rig, state.recentSamples.at(-1));
}
