// Presents a sequence of targets for a calibration or a validation, and makes the matching calls to the daemon.

import { createMessage } from "./dom.js";
import { createTargets } from "./target-layouts.js";
import { CancelledError, TargetOverlay } from "./target-overlay.js";

const STATUS_POLL_INTERVAL_MS = 120;
const MIN_TARGET_DURATION_MS = 1000;
const MAX_TARGET_DURATION_MS = 5000;
const VALIDATION_SETTLING_MS = 700;

export class TargetSession {
  #isSimulated;
  #hasStartedCalibration = false;
  #calibrationTargets = [];

  /** `screen` is the surface that this page fills, or null for physical targets. */
  constructor(gazed, rig, screen, isSimulated) {
    Object.assign(this, { gazed, rig, screen });
    this.#isSimulated = isSimulated;
  }

  /** Runs `procedure` with the overlay open. Afterwards, always ends the daemon's calibration session. */
  async runProcedure(procedure) {
    this.overlay = new TargetOverlay();
    try {
      await procedure();
    } catch (error) {
      if (!(error instanceof CancelledError)) throw error;
    } finally {
      this.overlay.close();
      if (this.#hasStartedCalibration) this.gazed.call("calibration.cancel").catch(() => {});
      if (this.#isSimulated) this.gazed.call("simulator.look_at").catch(() => {});
    }
  }

  /** Resolves to the daemon's calibration report. */
  async runCalibration(layoutName, pin) {
    this.#calibrationTargets = createTargets(this.rig, this.screen, layoutName);
    this.#hasStartedCalibration = true;
    await this.#callMethod("calibration.start");
    for (const target of this.#calibrationTargets) {
      await this.#collectFixation(target, "calibration.target", { point_mm: target.pointMm });
    }
    return this.#finishCalibration(pin);
  }

  /** Repeats the targets at `targetIndices`, and resolves to the new calibration report. */
  async redoTargets(targetIndices, pin) {
    for (const index of targetIndices) {
      await this.#collectFixation(this.#calibrationTargets[index], "calibration.redo", { target: index });
    }
    return this.#finishCalibration(pin);
  }

  /** Resolves to the validation scores and the gaze rays of each target. Does not modify the daemon's state. */
  async runValidation() {
    const trials = [];
    for (const target of createTargets(this.rig, this.screen, "validation")) {
      await this.#presentTarget(target);
      await this.overlay.sleep(VALIDATION_SETTLING_MS);
      trials.push(await this.#callMethod("validation.measure", { point_mm: target.pointMm }));
      this.overlay.signalTargetEnd(target);
    }
    return this.#callMethod("validation.score", { trials });
  }

  async #collectFixation(target, method, params) {
    await this.#presentTarget(target);
    await this.#callMethod(method, params);
    const deadlineMs = performance.now() + MAX_TARGET_DURATION_MS;
    await this.overlay.sleep(MIN_TARGET_DURATION_MS);
    while (!(await this.#callMethod("status")).calibration.target_steady && performance.now() < deadlineMs) {
      await this.overlay.sleep(STATUS_POLL_INTERVAL_MS);
    }
    await this.#callMethod("calibration.pause");
    this.overlay.signalTargetEnd(target);
  }

  async #presentTarget(target) {
    if (this.#isSimulated) await this.#callMethod("simulator.look_at", { point_mm: target.pointMm });
    await this.overlay.presentTarget(target);
  }

  #finishCalibration(pin) {
    this.overlay.showDialog("Fitting the eye model…", [createMessage("muted", "Please wait.")]);
    return this.#callMethod("calibration.finish", { pin });
  }

  #callMethod(method, params) {
    return this.overlay.waitFor(this.gazed.call(method, params));
  }
}
