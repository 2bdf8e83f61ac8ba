// Projects the rig's surfaces onto a canvas: a single surface orthographically, and several by their azimuth and
// elevation from the nominal head position.

import { CanvasPainter } from "./canvas-painter.js";
import {
  add, computeDistance, computeNominalHeadPosition, cross, dot, getSurfaceCentre, getSurfaceEdges, getSurfacePoint,
  normalize, scale, subtract, toRadians,
} from "./geometry.js";

const MARGIN_PX = 22;
const FAR_DISTANCE_MM = 100_000;
const CORNER_FRACTIONS = [[0, 0], [1, 0], [1, 1], [0, 1]];
const POINTS_PER_EDGE = 8; // straight edges are curved in the angular projection
const MIN_VIEW_CORNERS_RAD = [[-0.5, -0.3], [0.5, 0.3]];

export class SurfaceMap {
  #surfaces;
  #headMm;
  #cameraMm;
  #viewCentre;
  #zoom;

  constructor(canvas, rig, surfaces = rig.surfaces) {
    this.painter = new CanvasPainter(canvas);
    this.singleSurface = surfaces.length === 1 ? surfaces[0] : null;
    this.#surfaces = surfaces;
    this.#headMm = computeNominalHeadPosition(rig);
    this.#cameraMm = rig.camera.position_mm;

    const points = surfaces.flatMap(sampleOutline).map((pointMm) => this.#toMapCoordinates(pointMm));
    if (!this.singleSurface) points.push(...MIN_VIEW_CORNERS_RAD, this.#toMapCoordinates(this.#cameraMm));
    const min = [0, 1].map((axis) => Math.min(...points.map((point) => point[axis])));
    const max = [0, 1].map((axis) => Math.max(...points.map((point) => point[axis])));
    const [width, height] = subtract(max, min);
    this.#viewCentre = scale(add(min, max), 0.5);
    this.#zoom = Math.min((this.painter.width - 2 * MARGIN_PX) / width, (this.painter.height - 2 * MARGIN_PX) / height);
  }

  /** Returns the canvas position of a point in the rig frame. */
  projectPoint(pointMm) {
    return add(scale(subtract(this.#toMapCoordinates(pointMm), this.#viewCentre), this.#zoom), this.painter.centre);
  }

  /**
   * Returns the canvas position of a ray. With a single surface, this is its intersection with that plane, or null if
   * there is none. Otherwise it is the point of the ray at the distance of `referenceMm`, by default a far distance.
   */
  projectRay(originMm, direction, referenceMm) {
    const projectAt = (distanceMm) => this.projectPoint(add(originMm, scale(direction, distanceMm)));
    if (!this.singleSurface) return projectAt(referenceMm ? computeDistance(referenceMm, originMm) : FAR_DISTANCE_MM);
    const normal = cross(...getSurfaceEdges(this.singleSurface));
    const distanceMm = dot(subtract(this.singleSurface.top_left_mm, originMm), normal) / dot(direction, normal);
    return distanceMm > 0 && distanceMm < Infinity ? projectAt(distanceMm) : null;
  }

  /** Returns the canvas length that subtends `angleDeg` at the nominal head position. */
  projectAngle(angleDeg) {
    const distance = this.singleSurface ? computeDistance(getSurfaceCentre(this.singleSurface), this.#headMm) : 1;
    return toRadians(angleDeg) * distance * this.#zoom;
  }

  drawSurfaces({ highlightedName, showLabels }) {
    for (const surface of this.#surfaces) {
      const style =
        surface.name === highlightedName
          ? { colour: "accent", fillOpacity: 0.08, opacity: 0.8 }
          : { colour: "border", fillOpacity: 0.3 };
      const outline = sampleOutline(surface).map((pointMm) => this.projectPoint(pointMm));
      this.painter.drawPolyline([...outline, outline[0]], style);
      if (showLabels) this.painter.drawText(surface.name, this.projectPoint(getSurfaceCentre(surface)));
    }
    if (!this.singleSurface) this.painter.drawCircle(this.projectPoint(this.#cameraMm), 3, { colour: "muted" });
  }

  /** Returns millimetres on the single surface, or otherwise azimuth and negated elevation in radians. */
  #toMapCoordinates(pointMm) {
    if (this.singleSurface) {
      const offsetMm = subtract(pointMm, this.singleSurface.top_left_mm);
      return getSurfaceEdges(this.singleSurface).map((edge) => dot(offsetMm, normalize(edge)));
    }
    const [x, y, z] = subtract(pointMm, this.#headMm);
    return [Math.atan2(x, -z), -Math.atan2(y, Math.hypot(x, z))];
  }
}

function sampleOutline(surface) {
  return CORNER_FRACTIONS.flatMap((corner, cornerIndex) => {
    const edge = subtract(CORNER_FRACTIONS[(cornerIndex + 1) % CORNER_FRACTIONS.length], corner);
    const getEdgePoint = (_, index) => getSurfacePoint(surface, add(corner, scale(edge, index / POINTS_PER_EDGE)));
    return Array.from({ length: POINTS_PER_EDGE }, getEdgePoint);
  });
}
