// The positions and backgrounds of calibration and validation targets.

import {
  computeAngleDeg, computeNominalHeadPosition, getSurfaceCentre, getSurfacePoint, subtract,
} from "./geometry.js";

// Fractions of the screen, by layout and background. The pupil centre shifts with the pupil diameter, so the targets of
// each background span the screen, which lets the fit separate diameter from gaze direction. Dark comes first, because
// the pupil constricts in about a second but dilates much more slowly.
const SCREEN_LAYOUTS = {
  full: {
    dark: [[0.5, 0.5], [0.08, 0.1], [0.92, 0.1], [0.92, 0.9], [0.08, 0.9]],
    bright: [[0.08, 0.5], [0.5, 0.1], [0.92, 0.5], [0.5, 0.9], [0.5, 0.38]],
  },
  quick: {
    dark: [[0.1, 0.12], [0.5, 0.5], [0.9, 0.88]],
    bright: [[0.9, 0.12], [0.1, 0.88]],
  },
  validation: {
    dark: [[0.18, 0.2], [0.82, 0.5], [0.45, 0.8]],
    grey: [[0.18, 0.5], [0.55, 0.2], [0.82, 0.8]],
    bright: [[0.6, 0.55], [0.82, 0.2], [0.18, 0.8]],
  },
};
const MAX_PHYSICAL_TARGET_COUNT = 16;
const MAX_SURFACE_DIAGONAL_DEG = 30; // a subject cannot locate the centre of a larger surface, such as a windscreen
const MAX_ANGLE_FROM_CAMERA_DEG = 40; // at larger gaze angles the glints fall outside the cornea

/** Returns the surfaces that have a pixel resolution. */
export const getScreens = (rig) => rig.surfaces.filter((surface) => surface.size_px);

/** Returns dots on `screen` or, if it is null, physical targets that are named by a text `prompt`. */
export function createTargets(rig, screen, layoutName) {
  if (!screen) return createPhysicalTargets(rig, layoutName);
  return Object.entries(SCREEN_LAYOUTS[layoutName]).flatMap(([background, fractions]) =>
    fractions.map((fraction) => ({ background, fraction, pointMm: getSurfacePoint(screen, fraction) })),
  );
}

function createPhysicalTargets(rig, layoutName) {
  const cameraMm = rig.camera.position_mm;
  const cameraTarget = { prompt: "the camera lens", pointMm: cameraMm };
  if (layoutName === "quick") return [cameraTarget];
  const headMm = computeNominalHeadPosition(rig);
  const computeSeparationDeg = (a, b) => computeAngleDeg(subtract(a, headMm), subtract(b, headMm));
  const hasGlints = ({ pointMm }) => computeSeparationDeg(pointMm, cameraMm) < MAX_ANGLE_FROM_CAMERA_DEG;
  const surfaceTargets = rig.surfaces
    .filter((surface) => computeSeparationDeg(surface.top_right_mm, surface.bottom_left_mm) < MAX_SURFACE_DIAGONAL_DEG)
    .map((surface) => ({ prompt: `the centre of “${surface.name}”`, pointMm: getSurfaceCentre(surface) }))
    .filter((target) => layoutName === "validation" || hasGlints(target));
  return [cameraTarget, ...surfaceTargets].slice(0, MAX_PHYSICAL_TARGET_COUNT);
}
