// Vector and rig geometry, in millimetres. In the rig frame, as seen by the subject, x points right, y up and z towards
// the subject.

const DEFAULT_HEAD_DISTANCE_MM = 650;

export const toDegrees = (angleRad) => (angleRad * 180) / Math.PI;
export const toRadians = (angleDeg) => (angleDeg * Math.PI) / 180;
export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

export const add = (a, b) => a.map((value, axis) => value + b[axis]);
export const subtract = (a, b) => a.map((value, axis) => value - b[axis]);
export const scale = (vector, factor) => vector.map((value) => value * factor);
export const dot = (a, b) => a.reduce((sum, value, axis) => sum + value * b[axis], 0);
export const cross = ([ax, ay, az], [bx, by, bz]) => [ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx];
export const norm = (vector) => Math.hypot(...vector);
export const normalize = (vector) => scale(vector, 1 / norm(vector));

export const computeDistance = (a, b) => norm(subtract(a, b));

export const computeAngleDeg = (a, b) =>
  toDegrees(2 * Math.asin(Math.min(computeDistance(normalize(a), normalize(b)) / 2, 1)));

/** Returns the top and left edges of `surface` as vectors from its top-left corner. */
export const getSurfaceEdges = (surface) =>
  [surface.top_right_mm, surface.bottom_left_mm].map((corner) => subtract(corner, surface.top_left_mm));

/** Converts fractions of the width and height of `surface`, from its top-left corner, to a point in the rig frame. */
export function getSurfacePoint(surface, [fractionX, fractionY]) {
  const [topEdge, leftEdge] = getSurfaceEdges(surface);
  return add(surface.top_left_mm, add(scale(topEdge, fractionX), scale(leftEdge, fractionY)));
}

export const getSurfaceCentre = (surface) => getSurfacePoint(surface, [0.5, 0.5]);

/** Returns the point of the camera's optical axis at depth `zMm`, clamped to the head box. */
export function computeOptimalHeadPosition(rig, zMm) {
  const { position_mm: cameraMm, aim_mm: aimMm } = rig.camera;
  const opticalAxis = subtract(aimMm, cameraMm);
  const pointMm = opticalAxis[2] ? add(cameraMm, scale(opticalAxis, (zMm - cameraMm[2]) / opticalAxis[2])) : aimMm;
  const headBox = rig.head_box;
  return headBox ? pointMm.map((value, axis) => clamp(value, headBox.min_mm[axis], headBox.max_mm[axis])) : pointMm;
}

/** Returns the optimal head position at the middle depth of the head box or, without one, at a default distance. */
export function computeNominalHeadPosition(rig) {
  const { head_box: headBox, camera } = rig;
  if (headBox) return computeOptimalHeadPosition(rig, (headBox.min_mm[2] + headBox.max_mm[2]) / 2);
  const opticalAxis = normalize(subtract(camera.aim_mm, camera.position_mm));
  return add(camera.position_mm, scale(opticalAxis, DEFAULT_HEAD_DISTANCE_MM));
}
