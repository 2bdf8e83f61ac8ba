// Entry point of the page of `gazed validate`, which runs only the console's validation workflow.

import { capitalize, getElement, setMessage } from "./dom.js";
import { Gazed } from "./gazed.js";
import { populateTargetSelect, runValidationWorkflow, runWorkflow } from "./workflows.js";

const gazed = new Gazed(location.href);
const showStatus = (severity, text) => setMessage(getElement("page-status"), severity, text);
const showError = (error) => showStatus("error", `${capitalize(error.message)}.`);
let rig, status;

gazed.on("live", () => initializePage().catch(showError));
const removeLostListener = gazed.on("lost", () => showStatus("error", "The command or the daemon has stopped."));
getElement("validate-button").onclick = () => validateAndClose().catch(showError);

async function initializePage() {
  [rig, status] = await Promise.all([gazed.call("rig"), gazed.call("status")]);
  populateTargetSelect(rig);
  getElement("validate-button").disabled = false;
  if (status.calibration.calibrated) showStatus("success", "Ready.");
  else showStatus("warning", "No calibration is active, so this measures uncalibrated accuracy.");
}

async function validateAndClose() {
  await runWorkflow(gazed, rig, status, runValidationWorkflow);
  const isReportWritten = await gazed.call("validation.close"); // false if no validation was completed
  if (!isReportWritten) return;
  removeLostListener();
  getElement("page-actions").remove();
  showStatus("success", "The report is written. You can close this page.");
}
