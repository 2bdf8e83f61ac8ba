// The Camera panel: the live frame and enlarged eye crops. Each preview is requested individually, so the daemon
// encodes none while the page is hidden.

import { CanvasPainter } from "./canvas-painter.js";
import { getElement, sleep } from "./dom.js";
import { computeDistance, scale, subtract } from "./geometry.js";
import { isOverlayOpen } from "./target-overlay.js";

const EYE_CROP_SIZE_MM = [32, 24];
const GLINT_MATCH_DISTANCE_PX = 1;
const RETRY_DELAY_MS = 500;
const SIDES = ["left", "right"];

/** Never resolves. `getRig` returns the current rig, or null until it has been loaded. */
export async function runPreviewLoop(gazed, getRig) {
  for (;;) {
    await new Promise(requestAnimationFrame); // not called while the tab is hidden
    if (!gazed.live || !getRig() || isOverlayOpen()) await showPlaceholder("");
    else if (!getElement("preview-checkbox").checked) await showPlaceholder("Preview is disabled");
    else {
      try {
        await drawPreview(await gazed.call("preview"), getRig());
      } catch (error) {
        await showPlaceholder(error.message);
      }
    }
  }
}

/** Replaces the images with `text`, and resolves after the retry delay. */
function showPlaceholder(text) {
  const painter = new CanvasPainter(getElement("frame-canvas"));
  painter.drawText(text, painter.centre, "muted", 14);
  SIDES.forEach(clearEyeCrop);
  return sleep(RETRY_DELAY_MS);
}

async function drawPreview({ scene: frameImage, size_px: [width, height], eyes }, rig) {
  const images = [frameImage, ...Object.values(eyes).map((eye) => eye.picture)];
  await Promise.all(images.map(decodeImage));
  const isMirrored = getElement("mirror-checkbox").checked;
  const isFlipped = isMirrored !== rig.camera.mirrored;
  const frameCentrePx = [(width - 1) / 2, (height - 1) / 2];
  const frameViewport = new FrameViewport(getElement("frame-canvas"), frameCentrePx, [width, height], isFlipped);
  frameViewport.drawImage(frameImage);
  getElement("eye-crops").classList.toggle("unmirrored", !isMirrored);
  for (const side of SIDES) {
    const eye = eyes[side];
    if (!eye) {
      clearEyeCrop(side);
      continue;
    }
    const cropCentrePx = [eye.region.x, eye.region.y];
    const cropSizePx = scale(EYE_CROP_SIZE_MM, eye.region.px_per_mm);
    const eyeViewport = new FrameViewport(getElement(`${side}-eye-canvas`), cropCentrePx, cropSizePx, isFlipped);
    eyeViewport.drawImage(eye.picture);
    if (getElement("features-checkbox").checked) {
      frameViewport.drawBoundingBox(cropCentrePx, cropSizePx);
      frameViewport.drawFeatures(eye, { isEnlarged: false });
      eyeViewport.drawFeatures(eye, { isEnlarged: true });
    }
    getElement(`${side}-eye-summary`).textContent = formatEyeSummary(eye);
  }
  for (const image of images) image.bitmap.close();
}

/** Decodes the base64 JPEG in `image.jpeg` into `image.bitmap`. */
async function decodeImage(image) {
  const bytes = Uint8Array.from(atob(image.jpeg), (character) => character.charCodeAt(0));
  image.bitmap = await createImageBitmap(new Blob([bytes]));
}

function clearEyeCrop(side) {
  new CanvasPainter(getElement(`${side}-eye-canvas`)); // the constructor clears the canvas
  getElement(`${side}-eye-summary`).textContent = "";
}

function formatEyeSummary({ sample, features }) {
  if (sample.state === "closed") return "closed";
  if (!features.pupil) return "no pupil detected";
  const { pupil_diameter_mm: diameterMm, glints_px: glints } = sample;
  const pupilText = diameterMm ? `pupil ${diameterMm.toFixed(1)} mm` : "pupil detected";
  return glints.length ? `${pupilText} · ${glints.filter(Boolean).length} of ${glints.length} glints` : pupilText;
}

/** A rectangular region of the camera frame, scaled to fit a canvas. */
class FrameViewport {
  #painter;
  #centrePx;
  #zoom;
  #signX;

  constructor(canvas, centrePx, sizePx, isFlipped) {
    this.#painter = new CanvasPainter(canvas);
    this.#centrePx = centrePx;
    this.#zoom = Math.min(this.#painter.width / sizePx[0], this.#painter.height / sizePx[1]);
    this.#signX = isFlipped ? -1 : 1;
  }

  drawImage({ bitmap, left_px, top_px, stride }) {
    const { context } = this.#painter;
    context.save();
    context.translate(...this.#toCanvasPosition([left_px, top_px]));
    context.scale(this.#signX * this.#zoom * stride, this.#zoom * stride);
    context.drawImage(bitmap, -0.5, -0.5); // integer frame coordinates are pixel centres
    context.restore();
  }

  drawBoundingBox(centrePx, sizePx) {
    const size = scale(sizePx, this.#zoom);
    const topLeft = subtract(this.#toCanvasPosition(centrePx), scale(size, 0.5));
    this.#painter.drawRectangle(topLeft, size, { colour: "accent", lineWidth: 1, opacity: 0.8 }, 5);
  }

  /** In an enlarged crop, a glint is labelled with the index of its LED, or dashed if it matches no LED. */
  drawFeatures({ features: { pupil, glints }, sample }, { isEnlarged }) {
    const painter = this.#painter;
    if (pupil) {
      const centre = this.#toCanvasPosition([pupil.x, pupil.y]);
      const radii = scale([pupil.major_px, pupil.minor_px], this.#zoom / 2);
      const style = { colour: "success", lineWidth: isEnlarged ? 2 : 1.2 };
      painter.drawEllipse(centre, radii, style, this.#signX * pupil.angle_deg);
      if (isEnlarged) painter.drawCross(centre, 4, { colour: "success", lineWidth: 1 });
    }
    for (const { x, y } of glints) {
      const isSameGlint = (glintPx) => glintPx && computeDistance(glintPx, [x, y]) < GLINT_MATCH_DISTANCE_PX;
      const ledIndex = sample.glints_px.findIndex(isSameGlint);
      const position = this.#toCanvasPosition([x, y]);
      if (!isEnlarged) painter.drawCircle(position, 1.3, { colour: "warning", lineWidth: 0, fillOpacity: 1 });
      else if (ledIndex < 0) painter.drawCircle(position, 7, { colour: "error", dash: [3, 3] });
      else {
        painter.drawCircle(position, 7, { colour: "warning" });
        painter.drawText(ledIndex, [position[0], position[1] + 17], "warning");
      }
    }
  }

  #toCanvasPosition(pointPx) {
    const [offsetX, offsetY] = scale(subtract(pointPx, this.#centrePx), this.#zoom);
    const [centreX, centreY] = this.#painter.centre;
    return [centreX + this.#signX * offsetX, centreY + offsetY];
  }
}
