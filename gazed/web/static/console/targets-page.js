// Entry point of the Pupil bridge's page, which displays calibration targets when the bridge requests them.

import { capitalize, getElement, setMessage } from "./dom.js";
import { Gazed } from "./gazed.js";
import { formatCalibrationSuccess } from "./result-dialogs.js";
import { TargetSession } from "./target-session.js";
import { viewportMatchesSurface } from "./workflows.js";

const gazed = new Gazed(location.href, ["status"]);
const showStatus = (severity, text) => setMessage(getElement("page-status"), severity, text);
const showError = (error) => showStatus("error", `${capitalize(error.message)}.`);
let session = null;

getElement("fullscreen-button").onclick = () => document.documentElement.requestFullscreen();
gazed.on("live", () => showStatus("success", "Ready."));
gazed.on("lost", () => showStatus("error", "The bridge or the daemon has stopped."));
gazed.on("stop", ({ reason }) => session?.overlay.abort(new Error(reason)));
gazed.on("calibrate", ({ surface }) => calibrateOnSurface(surface).catch(showError));

async function calibrateOnSurface(surfaceName) {
  const [rig, status] = await Promise.all([gazed.call("rig"), gazed.call("status")]);
  const screen = rig.surfaces.find((surface) => surface.name === surfaceName);
  if (!viewportMatchesSurface(screen)) {
    await gazed.call("calibration.cancel");
    throw new Error(`this page does not fill a display with the aspect ratio of “${surfaceName}”`);
  }
  session = new TargetSession(gazed, rig, screen, status.source === "simulator");
  await session.runProcedure(async () => {
    const report = await session.runCalibration("full");
    if (!report.accepted) throw new Error(report.problem);
    showStatus("success", `${formatCalibrationSuccess(report)}.`);
  });
}
