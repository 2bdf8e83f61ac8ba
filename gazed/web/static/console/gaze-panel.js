// The Gaze panel: the gaze point, its recent trajectory and a circle that shows its uncertainty.

import { formatDegrees, getElement } from "./dom.js";
import { clamp } from "./geometry.js";
import { SurfaceMap } from "./surface-map.js";

const EDGE_MARGIN_PX = 8;
const MIN_UNCERTAINTY_RADIUS_PX = 8;

/** `recentSamples` is in chronological order. */
export function drawGazePanel(rig, recentSamples) {
  const map = new SurfaceMap(getElement("gaze-canvas"), rig);
  const { painter } = map;
  const sample = recentSamples.at(-1);
  const highlightedName = sample?.hit?.inside ? sample.hit.surface : null;
  map.drawSurfaces({ highlightedName, showLabels: !map.singleSurface });
  getElement("gaze-summary").textContent = sample?.direction
    ? `source: ${sample.source} · ±${formatDegrees(sample.uncertainty_deg)}`
    : "";

  const positions = recentSamples.map((recentSample) => projectGaze(map, recentSample));
  positions.forEach((position, index) => {
    const previous = positions[index - 1];
    const opacity = (0.7 * index) / positions.length;
    if (position && previous) painter.drawPolyline([previous, position], { colour: "accent", opacity });
  });
  const latestPosition = positions.at(-1);
  if (!latestPosition) return;
  const colour = sample.calibrated ? "accent" : "warning";
  const radius = Math.max(map.projectAngle(sample.uncertainty_deg), MIN_UNCERTAINTY_RADIUS_PX);
  painter.drawCircle(latestPosition, radius, { colour, lineWidth: 1, fillOpacity: 0.18 });
  painter.drawCircle(latestPosition, 4, { colour, fillOpacity: 1 });
}

/** Returns the canvas position of a sample's gaze, clamped to the canvas, or null if there is none. */
function projectGaze(map, { hit, origin_mm, direction, filtered_direction }) {
  if (!direction) return null;
  const position = hit?.inside
    ? map.projectPoint(hit.point_mm)
    : map.projectRay(origin_mm, filtered_direction ?? direction);
  const canvasSize = [map.painter.width, map.painter.height];
  return position && position.map((value, axis) => clamp(value, EDGE_MARGIN_PX, canvasSize[axis] - EDGE_MARGIN_PX));
}
