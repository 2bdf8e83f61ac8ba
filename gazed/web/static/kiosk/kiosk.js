// Example kiosk: buttons that are selected by gaze dwell, with touch as the fallback.

import { Gazed } from "./gazed.js";

const DWELL_TIME_S = 1.0;

// In your own page, pass the URL that `gazed bridge websocket` printed.
const gazed = new Gazed(location.href, ["area", "attention", "presence"]);
const buttons = [...document.querySelectorAll("button")];

const showMessage = (text) => (document.querySelector("h1").textContent = text);
const showGazePrompt = () => showMessage("Look at a drink to select it");
const showError = (error) => showMessage(error.message);

/** Registers each button as an area of interest, in fractions of the viewport. */
function registerAreas() {
  const areas = buttons.map((button) => {
    const bounds = button.getBoundingClientRect();
    return {
      name: button.id,
      left: bounds.left / innerWidth,
      top: bounds.top / innerHeight,
      width: bounds.width / innerWidth,
      height: bounds.height / innerHeight,
      dwell_s: DWELL_TIME_S,
    };
  });
  return gazed.call("areas.set", { areas });
}

// The daemon loses its areas when it restarts, so register them on every `live` event.
gazed.on("live", () => registerAreas().then(showGazePrompt, showError));
gazed.on("lost", () => showMessage("Touch a drink to select it"));
gazed.on("error", showError);
gazed.on("presence", showGazePrompt);
addEventListener("resize", () => gazed.live && registerAreas().catch(showError));

gazed.on("attention", ({ area }) => {
  for (const button of buttons) {
    const hasGazeFocus = button.id === area?.name;
    button.classList.toggle("gaze-focus", hasGazeFocus);
    button.style.setProperty("--dwell-progress", hasGazeFocus ? area.progress : 0);
  }
});

gazed.on("area", ({ phase, area }) => {
  if (phase === "select") buttons.find((button) => button.id === area)?.click();
});

for (const button of buttons) button.onclick = () => showMessage(`Selected: ${button.id}`);

// Users fixate the point that they touch, so each touch is an implicit calibration point.
addEventListener("pointerdown", ({ clientX, clientY }) => {
  if (gazed.live) gazed.call("hint", { fraction: [clientX / innerWidth, clientY / innerHeight] }).catch(showError);
});
