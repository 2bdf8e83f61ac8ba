// DOM and formatting helpers. Strings are always inserted as text nodes, never parsed as HTML.

const TOAST_DURATION_MS = 5000;
let toastTimer;

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** `severity` is one of the CSS classes success, warning, error and muted, or "" for the default colour. */
export const createMessage = (severity, text, tag = "p") => createElement(tag, { className: severity }, text);

/** Leaves unchanged text in place, because a screen reader announces every update of a live region. */
export function setMessage(element, severity, text) {
  element.className = severity;
  if (element.textContent !== text) element.textContent = text;
}

export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const formatDegrees = (angleDeg) => `${angleDeg.toFixed(angleDeg < 1 ? 2 : 1)}°`;

/** Wraps an async event handler so that its error is displayed as a toast. */
export const withErrorToast = (handler) => (event) => handler(event).catch(showErrorToast);

function showErrorToast(error) {
  const toast = getElement("toast");
  setMessage(toast, "error", capitalize(error.message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_DURATION_MS);
}
