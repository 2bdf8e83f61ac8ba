// The Illumination panel: sliders for LED power, exposure and gain. In automatic mode they display the daemon's values.

import { createElement, getElement, withErrorToast } from "./dom.js";
import { clamp } from "./geometry.js";

const MAX_LED_COUNT = 8;
const POWER_RANGE = [0, 1];

class SliderControl {
  #formatValue;
  #sendValue;
  #toSliderPosition;
  #fromSliderPosition;
  #slider;
  #autoCheckbox;
  #output = createElement("output");
  #range;
  #isSending = false;
  #pendingValue;

  /** `sendValue` takes a number or "auto". Per-LED controls have no Auto checkbox: they share the common one. */
  constructor(label, formatValue, sendValue, { isLogarithmic = false, hasAutoCheckbox = true } = {}) {
    this.#formatValue = formatValue;
    this.#sendValue = sendValue;
    this.#toSliderPosition = isLogarithmic ? Math.log : Number;
    this.#fromSliderPosition = isLogarithmic ? Math.exp : Number;
    this.#slider = createElement("input", { type: "range", step: "any", ariaLabel: label });
    this.#autoCheckbox = createElement("input", { type: "checkbox", ariaLabel: `Automatic ${label}` });
    const autoLabel = createElement("label", { hidden: !hasAutoCheckbox }, this.#autoCheckbox, "Auto");
    const children = [createElement("span", {}, label), this.#output, autoLabel, this.#slider];
    this.element = createElement("div", { className: "slider-control" }, ...children);
    this.#slider.oninput = withErrorToast(() => this.#requestValue(this.#value));
    this.#autoCheckbox.onchange = withErrorToast(() =>
      this.#requestValue(this.#autoCheckbox.checked ? "auto" : this.#value),
    );
  }

  /** Hides the control if `value` is missing or `range` is empty. */
  update(value, range, isAutomatic) {
    this.element.hidden = value == null || !range || range[0] === range[1];
    if (this.element.hidden || this.#isSending) return;
    this.#range = range;
    [this.#slider.min, this.#slider.max] = range.map(this.#toSliderPosition);
    if (!this.#slider.matches(":active")) this.#slider.value = this.#toSliderPosition(value);
    this.#output.value = this.#formatValue(value);
    this.#autoCheckbox.checked = isAutomatic;
    this.element.classList.toggle("automatic", isAutomatic);
  }

  get #value() {
    return clamp(this.#fromSliderPosition(this.#slider.value), ...this.#range);
  }

  /** Keeps at most one request in flight. Values that arrive during it are coalesced into the latest. */
  async #requestValue(value) {
    this.#pendingValue = value;
    if (this.#isSending) return;
    this.#isSending = true;
    let ledStatus;
    try {
      while (this.#pendingValue !== undefined) {
        const nextValue = this.#pendingValue;
        this.#pendingValue = undefined;
        ledStatus = await this.#sendValue(nextValue);
      }
    } finally {
      this.#isSending = false;
    }
    updateIlluminationPanel(ledStatus);
  }
}

let powerControl, perLedControls, exposureControl, gainControl;

export function initializeIlluminationPanel(gazed) {
  const formatPower = (power) => `${Math.round(100 * power)}%`;
  const formatExposure = (exposureS) => `${(1000 * exposureS).toFixed(2)} ms`;
  const formatGain = (gain) => `${gain.toFixed(1)}×`;
  const sendPower = (led, power) => gazed.call("leds.set", { power, led });
  const sendExposure = (exposureS) => gazed.call("exposure.set", { exposure_s: exposureS });
  const sendGain = (gain) => gazed.call("exposure.set", { gain });
  const createLedControl = (_, led) =>
    new SliderControl(`LED ${led}`, formatPower, (power) => sendPower(led, power), { hasAutoCheckbox: false });

  powerControl = new SliderControl("LED power", formatPower, (power) => sendPower(null, power));
  perLedControls = Array.from({ length: MAX_LED_COUNT }, createLedControl);
  exposureControl = new SliderControl("Exposure", formatExposure, sendExposure, { isLogarithmic: true });
  gainControl = new SliderControl("Gain", formatGain, sendGain, { isLogarithmic: true });
  const controls = [powerControl, ...perLedControls, exposureControl, gainControl];
  getElement("illumination-controls").append(...controls.map((control) => control.element));
}

export function updateIlluminationPanel(ledStatus) {
  const { mode, exposure_mode: exposureMode, gain_mode: gainMode, powers, eye_brightness: brightness } = ledStatus;
  const showPerLedControls = mode === "manual" && powers.length > 1;
  powerControl.update(powers.length ? ledStatus.power : null, POWER_RANGE, mode !== "manual");
  perLedControls.forEach((control, led) => control.update(showPerLedControls ? powers[led] : null, POWER_RANGE, false));
  exposureControl.update(ledStatus.exposure_s, ledStatus.exposure_range_s, exposureMode === "auto");
  gainControl.update(ledStatus.gain, ledStatus.gain_range, gainMode === "auto");
  getElement("manual-mode-warning").hidden = ![mode, exposureMode, gainMode].includes("manual");
  getElement("illumination-summary").textContent = ledStatus.simulated ? "no LED driver" : ledStatus.state;
  getElement("brightness-meter").value = brightness ?? 0;
  getElement("brightness-value").value = brightness === null ? "no eyes detected" : `${Math.round(brightness)} of 255`;
}
