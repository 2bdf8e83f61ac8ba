// Canvas editor that renders one crop with its label, and applies pointer events as edits of the label.
// Positions are in crop pixels, and the origin is the centre of the top-left pixel.

const HIT_RADIUS_PX = 10; // in CSS pixels
const DRAG_THRESHOLD_PX = 4;
const MAX_GLINTS = 8;
const INITIAL_FIELD_MM = 34;

const computeDistance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);
const wrapAxisAngleDeg = (degrees) => ((degrees % 180) + 180) % 180;

export class LabelEditor {
  overlayHidden = false;
  brightened = false;

  constructor(canvas, onChange) {
    Object.assign(this, { canvas, onChange, context: canvas.getContext("2d") });
    canvas.addEventListener("pointerdown", (event) => this.handlePointerDown(event));
    canvas.addEventListener("pointermove", (event) => this.handlePointerMove(event));
    canvas.addEventListener("pointerup", () => this.handlePointerUp());
    canvas.addEventListener("wheel", (event) => this.handleWheel(event), { passive: false });
    canvas.addEventListener("contextmenu", (event) => {
      event.preventDefault();
      this.pointer = this.toImageCoordinates(event);
      this.removeHoveredFeature();
    });
    new ResizeObserver(() => this.drawCanvas()).observe(canvas);
  }

  showCrop(image, record, label) {
    Object.assign(this, {
      image,
      label,
      centre: [...record.centre_px],
      fieldPx: INITIAL_FIELD_MM * record.px_per_mm,
      drag: null,
    });
    this.drawCanvas();
  }

  get scale() {
    return Math.min(this.canvas.clientWidth, this.canvas.clientHeight) / this.fieldPx;
  }

  toImageCoordinates(event) {
    const offsetFromCentre = [
      event.offsetX - this.canvas.clientWidth / 2,
      event.offsetY - this.canvas.clientHeight / 2,
    ];
    return offsetFromCentre.map((offset, axis) => (this.centre?.[axis] ?? 0) + offset / this.scale);
  }

  // Return the draggable handles, each with its position and its `move` and `remove` callbacks.
  getHandles() {
    const { label } = this;
    const handles = label.glints.map((position, index) => ({
      position,
      move: (target) => (label.glints[index] = target),
      remove: () => label.glints.splice(index, 1),
    }));
    label.lids?.forEach((position, end) =>
      handles.push({ position, move: (target) => (label.lids[end] = target), remove: () => (label.lids = null) }),
    );
    return handles.concat(this.getPupilHandles());
  }

  // Return one handle per end of each ellipse axis. The opposite end stays fixed during dragging.
  getPupilHandles() {
    const { label } = this;
    const { pupil } = label;
    if (!pupil) return [];
    return [0, 90, 180, 270].map((axisOffsetDeg) => {
      const axis = axisOffsetDeg % 180 ? "minor_px" : "major_px";
      const angleRad = ((pupil.angle_deg + axisOffsetDeg) * Math.PI) / 180;
      const [dx, dy] = [Math.cos(angleRad), Math.sin(angleRad)].map((component) => (component * pupil[axis]) / 2);
      const oppositeEnd = [pupil.x - dx, pupil.y - dy];
      const move = ([x, y]) => {
        pupil[axis] = Math.max(1, computeDistance([x, y], oppositeEnd));
        pupil.angle_deg = wrapAxisAngleDeg(
          (Math.atan2(y - oppositeEnd[1], x - oppositeEnd[0]) * 180) / Math.PI - axisOffsetDeg,
        );
        [pupil.x, pupil.y] = [(x + oppositeEnd[0]) / 2, (y + oppositeEnd[1]) / 2];
      };
      return { position: [pupil.x + dx, pupil.y + dy], move, remove: () => (label.pupil = null) };
    });
  }

  findHandleAt(position) {
    const { label } = this;
    const { pupil } = label;
    const candidates = this.getHandles().filter(
      (handle) => computeDistance(handle.position, position) * this.scale < HIT_RADIUS_PX,
    );
    if (candidates.length)
      return candidates.sort(
        (a, b) => computeDistance(a.position, position) - computeDistance(b.position, position),
      )[0];
    if (!pupil || computeDistance([pupil.x, pupil.y], position) > pupil.minor_px / 2) return null;
    const move = (target) => ([pupil.x, pupil.y] = target);
    return { position: [pupil.x, pupil.y], move, remove: () => (label.pupil = null), isInterior: true };
  }

  handlePointerDown(event) {
    if (event.button || !this.label || this.overlayHidden) return;
    const { label } = this;
    const dragStart = this.toImageCoordinates(event);
    let handle = this.findHandleAt(dragStart);
    if (event.shiftKey) {
      handle = { position: dragStart, move: (target) => (label.lids = [dragStart, target]) };
    } else if (!handle && !label.pupil) {
      const makeCircle = (size) => ({ x: dragStart[0], y: dragStart[1], major_px: size, minor_px: size, angle_deg: 0 });
      handle = {
        position: dragStart,
        move: (target) => (label.pupil = makeCircle(Math.max(1, 2 * computeDistance(dragStart, target)))),
        isInterior: true,
      };
    }
    this.drag = { dragStart, handle, moved: false };
    this.canvas.setPointerCapture(event.pointerId);
  }

  handlePointerMove(event) {
    if (!this.label) return;
    const position = (this.pointer = this.toImageCoordinates(event));
    if (!this.drag) {
      this.canvas.style.cursor = this.findHandleAt(position) ? "move" : "crosshair";
      return;
    }
    const { dragStart, handle } = this.drag;
    this.drag.moved ||=
      computeDistance(dragStart, position) * this.scale > (handle && !handle.isInterior ? 0 : DRAG_THRESHOLD_PX);
    if (this.drag.moved) handle?.move(handle.position.map((start, axis) => start + position[axis] - dragStart[axis]));
    this.drawCanvas();
  }

  handlePointerUp() {
    if (!this.drag) return;
    const { dragStart, handle, moved } = this.drag;
    this.drag = null;
    if (!moved && (!handle || handle.isInterior) && this.label.glints.length < MAX_GLINTS)
      this.label.glints.push(dragStart);
    else if (!moved || !handle) return;
    this.label.state = "open";
    this.commitChange();
  }

  removeHoveredFeature() {
    const handle = this.label && this.pointer && !this.overlayHidden && this.findHandleAt(this.pointer);
    if (!handle) return;
    handle.remove();
    this.commitChange();
  }

  commitChange() {
    const { pupil } = this.label;
    if (pupil && pupil.minor_px > pupil.major_px) {
      [pupil.major_px, pupil.minor_px] = [pupil.minor_px, pupil.major_px];
      pupil.angle_deg = wrapAxisAngleDeg(pupil.angle_deg + 90);
    }
    this.drawCanvas();
    this.onChange();
  }

  handleWheel(event) {
    event.preventDefault();
    if (!this.label) return;
    const before = this.toImageCoordinates(event);
    this.fieldPx = Math.min(Math.max(this.fieldPx * Math.exp(event.deltaY / 500), 8), 2 * this.image.naturalWidth);
    const after = this.toImageCoordinates(event);
    this.centre = this.centre.map((position, axis) => position + before[axis] - after[axis]);
    this.drawCanvas();
  }

  drawCanvas() {
    if (!this.label) return;
    const { canvas, context, scale, label } = this;
    [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((side) => side * devicePixelRatio);
    context.translate(canvas.width / 2, canvas.height / 2);
    context.scale(scale * devicePixelRatio, scale * devicePixelRatio);
    context.translate(-this.centre[0], -this.centre[1]);
    context.imageSmoothingQuality = "high";
    context.filter = this.brightened ? "brightness(2.5)" : "none";
    context.drawImage(this.image, -0.5, -0.5);
    context.filter = "none";
    if (this.overlayHidden) return;

    const strokePath = (feature, buildPath) => {
      context.beginPath();
      buildPath();
      for (const [colour, width] of [
        ["#0008", 3.5],
        [getComputedStyle(canvas).getPropertyValue(`--${feature}`), 1.5],
      ]) {
        Object.assign(context, { strokeStyle: colour, lineWidth: width / scale });
        context.stroke();
      }
    };
    const strokeCircle = (feature, position, radius) =>
      strokePath(feature, () => context.arc(...position, radius / scale, 0, 2 * Math.PI));
    if (label.pupil) {
      const { x, y, major_px, minor_px, angle_deg } = label.pupil;
      strokePath("pupil", () =>
        context.ellipse(x, y, major_px / 2, minor_px / 2, (angle_deg * Math.PI) / 180, 0, 2 * Math.PI),
      );
      strokeCircle("pupil", [x, y], 1);
      this.getPupilHandles().forEach(({ position }) => strokeCircle("pupil", position, 4));
    }
    label.glints.forEach((position) => strokeCircle("glint", position, HIT_RADIUS_PX));
    if (label.lids) {
      strokePath("lids", () => label.lids.forEach((position) => context.lineTo(...position)));
      label.lids.forEach((position) => strokeCircle("lids", position, 4));
    }
  }
}
