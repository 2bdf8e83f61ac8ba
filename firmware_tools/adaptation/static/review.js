// Controller of the review page: navigation between crops, keyboard shortcuts, undo, and saving of each edit.

import { LabelEditor } from "./editor.js";

const EMPTY_LABEL = { state: "unknown", pupil: null, glints: [], lids: null, discarded: false };

const getElement = (id) => document.getElementById(id);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
const editor = new LabelEditor(getElement("editor"), () => enqueueSave());

let crops = [];
let currentIndex = 0;
let undoStack = []; // versions of the displayed label, oldest first
let taskQueue = Promise.resolve(); // serializes tasks, so that fast key presses apply to the intended crop
let pendingSaveCount = 0;

function showMessage(text, isError = false) {
  getElement("message").textContent = text;
  getElement("message").classList.toggle("error", isError);
}

function enqueueTask(task) {
  taskQueue = taskQueue.then(task).catch((error) => showMessage(error.message, true));
}

async function fetchJson(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new Error("Not saved: cannot connect to the server of gazed-tools adapt review.");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function saveLabel(index, label) {
  pendingSaveCount++;
  try {
    crops[index].record = await fetchJson(`crops/${index}/label`, { method: "PUT", body: JSON.stringify(label) });
    showMessage("Saved");
  } finally {
    pendingSaveCount--;
    updateThumbnail(crops[index]);
    updateSidebar();
  }
}

function enqueueSave() {
  const index = currentIndex;
  const label = structuredClone(editor.label);
  undoStack.push(label);
  enqueueTask(() => saveLabel(index, label));
}

function updateLabel(fields) {
  Object.assign(editor.label, fields);
  undoStack.push(structuredClone(editor.label));
  editor.drawCanvas();
  return saveLabel(currentIndex, editor.label);
}

const isReviewed = (crop) => crop.record.labelled_by === "person";
const countEnabledLeds = (record) => record.leds_lit?.filter(Boolean).length;

function updateThumbnail(crop) {
  const { label } = crop.record;
  const isComplete = label?.pupil && label.glints.length === (countEnabledLeds(crop.record) ?? label.glints.length);
  crop.button.className = isReviewed(crop) ? "reviewed" : isComplete ? "" : "incomplete";
  crop.button.classList.toggle("discarded", Boolean(label?.discarded));
}

function updateSidebar() {
  const { person, name, record } = crops[currentIndex];
  const { label } = editor;
  const reviewedCount = crops.filter(isReviewed).length;
  Object.assign(getElement("progress"), { max: crops.length, value: reviewedCount });
  getElement("count").textContent = `${reviewedCount} of ${crops.length} reviewed`;
  getElement("title").textContent = `${person} · ${name} · ${record.eye} eye`;
  const origins = { person: "Reviewed by a person", model: `Model-labelled (${record.model}), not yet reviewed` };
  getElement("provenance").textContent = origins[record.labelled_by] ?? "No label yet";
  const ledSummary = record.leds_lit ? `${countEnabledLeds(record)} of ${record.leds_lit.length} LEDs on · ` : "";
  getElement("details").textContent =
    `${ledSummary}${label.glints.length} glint${label.glints.length === 1 ? "" : "s"} marked`;
  for (const button of document.querySelectorAll("[data-state]"))
    button.ariaPressed = button.dataset.state === label.state;
  getElement("discard").ariaPressed = label.discarded;
  getElement("hide-overlay").ariaPressed = editor.overlayHidden;
  getElement("brighten").ariaPressed = editor.brightened;
}

async function showCrop(index) {
  const crop = crops[index];
  if (!crop) return;
  const image = createElement("img", { src: `crops/${index}/image` });
  await image.decode().catch(() => {
    throw new Error(`Cannot load ${crop.person}/${crop.name}.png.`);
  });
  crops[currentIndex].button.ariaCurrent = false;
  currentIndex = index;
  crop.button.ariaCurrent = true;
  crop.button.scrollIntoView({ block: "nearest" });
  undoStack = [crop.record.label ?? EMPTY_LABEL];
  editor.showCrop(image, crop.record, structuredClone(undoStack[0]));
  showMessage("");
  updateSidebar();
}

async function showNextUnreviewedCrop() {
  const laterIndex = crops.findIndex((crop, index) => index > currentIndex && !isReviewed(crop));
  const nextIndex = laterIndex < 0 ? crops.findIndex((crop) => !isReviewed(crop)) : laterIndex;
  if (nextIndex < 0)
    showMessage("All crops are reviewed. Stop the command with Ctrl-C, then run gazed-tools adapt train.");
  else await showCrop(nextIndex);
}

function toggleViewOption(option) {
  editor[option] = !editor[option];
  editor.drawCanvas();
  updateSidebar();
}

const KEY_ACTIONS = {
  o: () => updateLabel({ state: "open" }),
  c: () => updateLabel({ ...structuredClone(EMPTY_LABEL), state: "closed" }),
  u: () => updateLabel(structuredClone(EMPTY_LABEL)),
  d: () =>
    updateLabel({ discarded: !editor.label.discarded }).then(() => editor.label.discarded && showNextUnreviewedCrop()),
  z: () => undoStack.length > 1 && updateLabel(structuredClone(undoStack.splice(-2)[0])),
  h: () => toggleViewOption("overlayHidden"),
  b: () => toggleViewOption("brightened"),
  Enter: () => saveLabel(currentIndex, editor.label).then(showNextUnreviewedCrop),
  ArrowLeft: () => showCrop(currentIndex - 1),
  ArrowRight: () => showCrop(currentIndex + 1),
  Delete: () => editor.removeHoveredFeature(),
  Backspace: () => editor.removeHoveredFeature(),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const isShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  const activatesButton = key === "Enter" && event.target instanceof HTMLButtonElement;
  // Ignore auto-repeat, because holding Enter would accept crops that were never displayed.
  if (!Object.hasOwn(KEY_ACTIONS, key) || isShortcut || activatesButton || (event.repeat && !key.startsWith("Arrow")))
    return;
  event.preventDefault();
  enqueueTask(KEY_ACTIONS[key]);
});
// Prevent a clicked button from taking the focus, so that Enter still accepts the label.
document.addEventListener("mousedown", (event) => event.target.closest("button") && event.preventDefault());
for (const button of document.querySelectorAll("[data-key]"))
  button.onclick = () => enqueueTask(KEY_ACTIONS[button.dataset.key]);
window.addEventListener("beforeunload", (event) => pendingSaveCount && event.preventDefault());

enqueueTask(async () => {
  crops = await fetchJson("crops");
  let grid;
  crops.forEach((crop, index) => {
    if (crop.person !== crops[index - 1]?.person) {
      getElement("people").append(createElement("h3", { textContent: crop.person }), (grid = createElement("div")));
    }
    crop.button = grid.appendChild(
      createElement("button", { tabIndex: -1, onclick: () => enqueueTask(() => showCrop(index)) }),
    );
    crop.button.append(createElement("img", { loading: "lazy", alt: crop.name, src: `crops/${index}/image` }));
    updateThumbnail(crop);
  });
  await showCrop(
    Math.max(
      crops.findIndex((crop) => !isReviewed(crop)),
      0,
    ),
  );
});
