// Canvas drawing primitives, in CSS pixels. A `colour` is the name of a custom property in style.css.

import { toRadians } from "./geometry.js";

const TEXT_MARGIN_PX = 8;

const rootStyle = getComputedStyle(document.documentElement);
const resolveColour = (colour) => rootStyle.getPropertyValue(`--${colour}`);

export class CanvasPainter {
  /** Clears `canvas` and resizes its backing store to its displayed size in device pixels. */
  constructor(canvas) {
    this.width = canvas.clientWidth;
    this.height = canvas.clientHeight;
    const [width, height] = [this.width, this.height].map((size) => Math.round(size * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    this.context = canvas.getContext("2d");
    this.context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.context.clearRect(0, 0, this.width, this.height);
  }

  get centre() {
    return [this.width / 2, this.height / 2];
  }

  drawEllipse([x, y], radii, style, angleDeg = 0) {
    this.context.beginPath();
    this.context.ellipse(x, y, ...radii, toRadians(angleDeg), 0, 2 * Math.PI);
    this.#paintPath(style);
  }

  drawCircle(centre, radius, style) {
    this.drawEllipse(centre, [radius, radius], style);
  }

  drawRectangle([left, top], [width, height], style, cornerRadius = 8) {
    this.context.beginPath();
    this.context.roundRect(left, top, width, height, cornerRadius);
    this.#paintPath(style);
  }

  drawPolyline(points, style) {
    this.context.beginPath();
    for (const point of points) this.context.lineTo(...point);
    this.#paintPath(style);
  }

  drawCross([x, y], halfSize, style) {
    this.drawPolyline([[x - halfSize, y], [x + halfSize, y]], style);
    this.drawPolyline([[x, y - halfSize], [x, y + halfSize]], style);
  }

  drawText(text, [x, y], colour = "muted", fontSize = 12) {
    Object.assign(this.context, {
      font: `${fontSize}px system-ui, sans-serif`,
      fillStyle: resolveColour(colour),
      textAlign: "center",
      textBaseline: "middle",
    });
    this.context.fillText(text, x, y, this.width - 2 * TEXT_MARGIN_PX);
  }

  #paintPath({ colour, lineWidth = 1.5, fillOpacity = 0, dash = [], opacity = 1 }) {
    const { context } = this;
    context.strokeStyle = context.fillStyle = resolveColour(colour);
    context.lineWidth = lineWidth;
    context.lineJoin = "round";
    context.setLineDash(dash);
    context.globalAlpha = fillOpacity * opacity;
    if (fillOpacity) context.fill();
    context.globalAlpha = opacity;
    if (lineWidth) context.stroke();
    context.globalAlpha = 1;
  }
}
