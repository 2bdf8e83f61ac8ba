// The Head position panel: guides the subject to the centre of the tracking volume, which is the intersection of the
// camera's field of view and the head box. The drawing is mirrored.

import { CanvasPainter } from "./canvas-painter.js";
import { getElement, setMessage } from "./dom.js";
import {
  add, clamp, computeDistance, computeNominalHeadPosition, computeOptimalHeadPosition, scale, subtract, toRadians,
} from "./geometry.js";

const MAX_NORMALIZED_OFFSET = 0.6; // beyond this fraction of the distance to a boundary, the subject is asked to move
const EYE_MARGINS_MM = [50, 20]; // half the width and height of the region around both eyes that must be in the frame
// For each axis, the instructions for a negative and for a positive offset.
const INSTRUCTIONS = [["Move right", "Move left"], ["Sit higher", "Sit lower"], ["Move back", "Move closer"]];

const HEAD_ICON_SCALE = 0.6;
const HEAD_RADII_MM = [72, 96];
const EYE_OFFSETS_MM = { lateral: 32, upward: 12, forward: 40 }; // from the centre of the head icon
const EYE_RADIUS_MM = 10;
const MIN_VIEW_HEIGHT_MM = 260;
const MARGIN_PX = 20;
const DEPTH_GAUGE_WIDTH_PX = 64;

/** Returns the instruction for the subject, as `severity` and `text`. */
export function getHeadGuidance(rig, sample) {
  if (!sample?.head) return { severity: "muted", text: "No face detected" };
  const offsets = computeNormalizedOffsets(rig, sample.head.position_mm);
  const magnitudes = offsets.map(Math.abs);
  const axis = magnitudes.indexOf(Math.max(...magnitudes));
  if (magnitudes[axis] > MAX_NORMALIZED_OFFSET) {
    return { severity: "warning", text: INSTRUCTIONS[axis][offsets[axis] < 0 ? 0 : 1] };
  }
  return { severity: "success", text: "Position OK" };
}

export function drawHeadPositionPanel(rig, sample) {
  const { severity, text } = getHeadGuidance(rig, sample);
  const head = sample?.head;
  const distanceMm = head && computeDistance(head.position_mm, rig.camera.position_mm);
  setMessage(getElement("head-guidance"), severity, text);
  getElement("head-distance").textContent = head ? `${Math.round(distanceMm / 10)} cm from the camera` : "";

  const painter = new CanvasPainter(getElement("head-canvas"));
  const nominalMm = computeNominalHeadPosition(rig);
  const [minMm, maxMm] = computeTrackingBounds(rig, nominalMm[2]);
  const [widthMm, heightMm] = subtract(maxMm, minMm);
  const viewWidth = painter.width - (rig.head_box ? DEPTH_GAUGE_WIDTH_PX : 0);
  const zoom = Math.min(
    (viewWidth - 2 * MARGIN_PX) / widthMm,
    (painter.height - 2 * MARGIN_PX) / heightMm,
    painter.height / MIN_VIEW_HEIGHT_MM,
  );
  const centre = [viewWidth / 2, painter.height / 2];
  const halfSize = scale([widthMm, heightMm], zoom / 2);
  painter.drawRectangle(subtract(centre, halfSize), scale(halfSize, 2), { colour: "border", fillOpacity: 0.3 }, 14);
  const nominalRadii = scale(HEAD_RADII_MM, zoom * HEAD_ICON_SCALE);
  painter.drawEllipse(centre, nominalRadii, { colour: "muted", dash: [5, 6], lineWidth: 1 });

  const offsets = head && computeNormalizedOffsets(rig, head.position_mm).map((offset) => clamp(offset, -1, 1));
  if (rig.head_box) drawDepthGauge(painter, offsets?.[2], severity);
  if (!head) return;
  const perspectiveScale = clamp(computeDistance(nominalMm, rig.camera.position_mm) / distanceMm, 0.4, 2);
  const position = [centre[0] + offsets[0] * halfSize[0], centre[1] - offsets[1] * halfSize[1]];
  drawHeadIcon(painter, sample, position, zoom * perspectiveScale * HEAD_ICON_SCALE, severity);
}

/** Returns the minimum and maximum corners of the tracking volume at depth `zMm`. Ignores lens distortion. */
function computeTrackingBounds(rig, zMm) {
  const { size_px, focal_px, position_mm, roll_deg } = rig.camera;
  const centreMm = computeOptimalHeadPosition(rig, zMm);
  const distanceMm = computeDistance(centreMm, position_mm);
  const halfFieldMm = size_px.map((sizePx, axis) => (distanceMm * sizePx) / 2 / focal_px[axis]);
  const isPortrait = Math.abs(Math.sin(toRadians(roll_deg))) > Math.SQRT1_2;
  if (isPortrait) halfFieldMm.reverse();
  const halfSizeMm = [...subtract(halfFieldMm, EYE_MARGINS_MM).map((sizeMm) => Math.max(sizeMm, 1)), Infinity];
  const minMm = subtract(centreMm, halfSizeMm);
  const maxMm = add(centreMm, halfSizeMm);
  const headBox = rig.head_box;
  if (!headBox) return [minMm, maxMm];
  return [
    minMm.map((value, axis) => Math.max(value, headBox.min_mm[axis])),
    maxMm.map((value, axis) => Math.min(value, headBox.max_mm[axis])),
  ];
}

/** Maps each axis of the tracking volume to [-1, 1]. The offset on an unbounded axis is 0. */
function computeNormalizedOffsets(rig, positionMm) {
  const [minMm, maxMm] = computeTrackingBounds(rig, positionMm[2]);
  return positionMm.map((value, axis) => (2 * value - minMm[axis] - maxMm[axis]) / (maxMm[axis] - minMm[axis]) || 0);
}

function drawHeadIcon(painter, { head, left, right }, [x, y], zoom, colour) {
  painter.drawEllipse([x, y], scale(HEAD_RADII_MM, zoom), { colour, lineWidth: 2, fillOpacity: 0.1 }, -head.roll_deg);
  const [yaw, pitch, roll] = [head.yaw_deg, head.pitch_deg, head.roll_deg].map(toRadians);
  const { lateral, upward, forward } = EYE_OFFSETS_MM;
  for (const [eye, sign] of [[left, -1], [right, 1]]) {
    const offsetX = zoom * (sign * lateral * Math.cos(yaw) + forward * Math.sin(yaw));
    const offsetY = zoom * (upward + forward * Math.sin(pitch));
    const position = [x + offsetX * Math.cos(roll), y - offsetX * Math.sin(roll) - offsetY];
    const radii = scale([EYE_RADIUS_MM, eye.state === "closed" ? 1 : EYE_RADIUS_MM], zoom);
    const style =
      eye.state === "unknown" ? { colour: "error", dash: [3, 3] } : { colour: "text", fillOpacity: 1, lineWidth: 1 };
    painter.drawEllipse(position, radii, style, -head.roll_deg);
  }
}

/** `depthOffset` is the normalized offset along z, or undefined if no face is detected. */
function drawDepthGauge(painter, depthOffset, colour) {
  const x = painter.width - DEPTH_GAUGE_WIDTH_PX / 2 - 6;
  const centreY = painter.height / 2;
  const halfLength = centreY - 2 * MARGIN_PX;
  const drawBar = (halfHeight, style) =>
    painter.drawRectangle([x - 4, centreY - halfHeight], [8, 2 * halfHeight], { ...style, lineWidth: 0 });
  drawBar(halfLength, { colour: "border", fillOpacity: 1 });
  drawBar(MAX_NORMALIZED_OFFSET * halfLength, { colour: "success", fillOpacity: 0.3 });
  painter.drawText("near", [x, centreY - halfLength - 16]);
  painter.drawText("far", [x, centreY + halfLength + 16]);
  if (depthOffset === undefined) return;
  painter.drawCircle([x, centreY + depthOffset * halfLength], 8, { colour, fillOpacity: 1 });
}
