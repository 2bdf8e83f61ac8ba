// The full-screen overlay that displays targets and dialogs.

import { createElement, createMessage, getElement, sleep } from "./dom.js";

const TARGET_MOVE_MS = 500;
const LIGHT_ADAPTATION_MS = 2200; // the background fade plus the pupillary response
const GAZE_SHIFT_MS = 800; // from a text prompt to the physical target that it names
const BEEP = { durationS: 0.12, frequencyHz: 880, gain: 0.2 };

export class CancelledError extends Error {}

export const isOverlayOpen = () => getElement("overlay") !== null;

export class TargetOverlay {
  #rejectAbortPromise;
  #abortPromise = new Promise((_, reject) => (this.#rejectAbortPromise = reject));
  #listenerController = new AbortController();
  #element = createElement("div", { id: "overlay" });
  #dot = createElement("div", { id: "target" });
  #background = "dark";
  #audioContext;

  /** Escape aborts. So does leaving full-screen mode or the tab, which would invalidate the target positions. */
  constructor() {
    document.body.append(this.#element);
    for (const child of document.body.children) child.inert = child !== this.#element;
    this.#abortPromise.catch(() => {});
    const { signal } = this.#listenerController;
    const abortOnEvent = (eventType, condition) =>
      document.addEventListener(eventType, (event) => condition(event) && this.abort(), { signal });
    abortOnEvent("keydown", (event) => event.key === "Escape");
    abortOnEvent("fullscreenchange", () => !document.fullscreenElement);
    abortOnEvent("visibilitychange", () => document.hidden && this.#dot.isConnected);
  }

  /** Rejects every pending and future wait with `error`. */
  abort(error = new CancelledError()) {
    this.#rejectAbortPromise(error);
  }

  close() {
    this.#listenerController.abort();
    this.#audioContext?.close();
    this.#element.remove();
    for (const child of document.body.children) child.inert = false;
  }

  /** Settles like `promise`, but rejects as soon as the overlay is aborted. */
  waitFor(promise) {
    return Promise.race([this.#abortPromise, promise]);
  }

  sleep(durationMs) {
    return this.waitFor(sleep(durationMs));
  }

  /** Resolves to the label of the button that is clicked. The last button is the default. */
  showDialog(title, content, buttonLabels = [], onRendered = () => {}) {
    const clickPromise = new Promise((resolve) => {
      const buttons = buttonLabels.map((label) => createElement("button", { onclick: () => resolve(label) }, label));
      const heading = createElement("h2", {}, title);
      const actions = createElement("div", { className: "actions" }, ...buttons);
      this.#setBackground("dark");
      this.#element.replaceChildren(createElement("div", { className: "dialog" }, heading, ...content, actions));
      buttons.at(-1)?.classList.add("primary");
      buttons.at(-1)?.focus();
      onRendered();
    });
    const result = this.waitFor(clickPromise);
    result.catch(() => {}); // callers do not await a dialog that has no buttons
    return result;
  }

  /** Resolves when the subject has had time to fixate the target. */
  async presentTarget({ fraction, background, prompt }) {
    if (prompt) {
      const instruction = createMessage("muted", "Press Space, then look at the target until the beep.");
      await this.showDialog(`Next: ${prompt}`, [instruction], ["Ready"]);
      this.showDialog(`Look at ${prompt}`, []);
      await this.sleep(GAZE_SHIFT_MS);
      return;
    }
    if (!this.#dot.isConnected) this.#element.replaceChildren(this.#dot);
    this.#dot.className = "";
    Object.assign(this.#dot.style, { left: `${100 * fraction[0]}%`, top: `${100 * fraction[1]}%` });
    const delayMs = background === this.#background ? TARGET_MOVE_MS : LIGHT_ADAPTATION_MS;
    this.#setBackground(background);
    await this.sleep(delayMs);
    this.#dot.className = "contracted";
  }

  /** Beeps at the end of a physical target, because the subject is not looking at this screen. */
  signalTargetEnd({ prompt }) {
    if (!prompt) return;
    const audioContext = (this.#audioContext ??= new AudioContext());
    const oscillator = new OscillatorNode(audioContext, { frequency: BEEP.frequencyHz });
    oscillator.connect(new GainNode(audioContext, { gain: BEEP.gain })).connect(audioContext.destination);
    oscillator.start();
    oscillator.stop(audioContext.currentTime + BEEP.durationS);
  }

  #setBackground(background) {
    this.#background = background;
    this.#element.className = background;
  }
}
