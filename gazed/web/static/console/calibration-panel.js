// The Calibration panel: the active calibration and the stored profiles.

import {
  capitalize, createElement, createMessage, formatDegrees, getElement, setMessage, withErrorToast,
} from "./dom.js";

const MAX_PROFILE_NAME_LENGTH = 60;

export function initializeCalibrationPanel(gazed) {
  getElement("save-profile").append(createSaveProfileForm(gazed));
  getElement("clear-calibration-button").onclick = withErrorToast(() => gazed.call("calibration.forget"));
}

export function updateCalibrationPanel({ calibration: { calibrated, pinned, error_deg }, profile }) {
  const summary = getElement("calibration-summary");
  if (calibrated) {
    const profileText = profile === null ? "Calibrated, not saved" : `Profile “${profile}”`;
    const parts = [profileText, error_deg && `±${formatDegrees(error_deg)}`, pinned && "pinned"];
    setMessage(summary, "success", parts.filter(Boolean).join(" · "));
  } else setMessage(summary, "muted", "None: using the default eye model.");
  getElement("save-profile").hidden = !calibrated;
  getElement("clear-calibration-button").hidden = !calibrated;
}

export async function refreshProfileList(gazed) {
  const { profiles } = await gazed.call("profile.list");
  const loadProfile = (name) => gazed.call("profile.load", { name, pin: getElement("pin-checkbox").checked });
  const deleteProfile = async (name) => {
    if (confirm(`Delete the profile “${name}”?`)) await gazed.call("profile.delete", { name });
    await refreshProfileList(gazed);
  };
  const createButton = (label, name, action) => {
    const onclick = withErrorToast(() => action(name));
    return createElement("button", { className: "link", ariaLabel: `${label} ${name}`, onclick }, label);
  };
  const createRow = (name) => {
    const buttons = [createButton("Load", name, loadProfile), createButton("Delete", name, deleteProfile)];
    return createElement("li", {}, createElement("span", {}, name), ...buttons);
  };
  getElement("profile-list").replaceChildren(...profiles.map(createRow));
}

/** Overwriting a profile needs a second submission, because `confirm()` would exit full-screen mode. */
export function createSaveProfileForm(gazed) {
  const nameInput = createElement("input", {
    type: "text",
    placeholder: "Profile name",
    required: true,
    maxLength: MAX_PROFILE_NAME_LENGTH,
  });
  const submitButton = createElement("button", {}, "Save");
  const statusMessage = createMessage("", "");
  let isOverwriteAllowed = false;

  const setOverwriteAllowed = (isAllowed) => {
    isOverwriteAllowed = isAllowed;
    submitButton.textContent = isAllowed ? "Replace" : "Save";
  };
  const saveProfile = async (name) => {
    if (!isOverwriteAllowed && (await gazed.call("profile.list")).profiles.includes(name)) {
      setOverwriteAllowed(true);
      setMessage(statusMessage, "warning", `The profile “${name}” already exists.`);
      return;
    }
    await gazed.call("profile.save", { name });
    nameInput.value = "";
    setOverwriteAllowed(false);
    setMessage(statusMessage, "success", `Saved as “${name}”.`);
    await refreshProfileList(gazed);
  };

  nameInput.oninput = () => {
    setOverwriteAllowed(false);
    setMessage(statusMessage, "", "");
  };
  const onsubmit = (event) => {
    event.preventDefault();
    saveProfile(nameInput.value.trim()).catch((error) => setMessage(statusMessage, "error", capitalize(error.message)));
  };
  return createElement("div", {}, createElement("form", { onsubmit }, nameInput, submitButton), statusMessage);
}
