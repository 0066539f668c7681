"use strict";

// Brings each `.chart` to life once it comes near the screen: its legend, its zoom, and the reading of its values by
// pointer, touch or keyboard.

const LEAST_DRAG = 12;
const NEAR_A_MARK = 12;
const PRINTED_WIDTH = 560;

const nearest = (items, distance) => items.reduce((best, item) => (distance(item) < distance(best) ? item : best));
const listed = (names) => new Intl.ListFormat("en-GB").format(names);

// Whether two points of different lines, of one seed, are less than a pixel apart.
const overlap = (a, b) => a.line.group === b.line.group && a.isMark === b.isMark && Math.hypot(a.left - b.left, a.top - b.top) < 1;

// Says which lines hide each other. `lines` are lists of points.
function coincidences(lines) {
  const firstAlike = lines.map((points) =>
    lines.find((other) => other.length === points.length && other.every((point, index) => overlap(point, points[index]))));
  const groups = lines.map((first) => lines.filter((_, index) => firstAlike[index] === first));
  const names = groups.filter((group) => group.length > 1).map((group) => listed(group.map(([point]) => point.line.name)));
  return [...new Set(names)].map((each) => `${each} coincide.`).join(" ");
}

class ChartView {
  constructor(figure) {
    this.chart = JSON.parse(figure.querySelector("script").textContent);
    this.holder = figure.querySelector(".plot");
    this.readout = figure.querySelector("output");
    this.coinciding = figure.querySelector(".coinciding");
    this.seeds = figure.querySelector("select");
    this.buttons = figure.querySelectorAll(".legend button");
    // The legend has a button for each name, in the order of the lines.
    const names = [...new Set(this.chart.lines.map((line) => line.name))];
    this.series = this.chart.lines.map((line) => {
      const button = this.buttons[names.indexOf(line.name)];
      const dash = button.querySelector("line").getAttribute("stroke-dasharray");
      const look = { colour: button.dataset.colour, dash, shape: button.querySelector("path").getAttribute("d") };
      return { line, button, look, points: pointsOf(this.chart, line) };
    });
    this.zoom = null;
    this.listen();
    this.draw();
  }

  listen() {
    for (const button of this.buttons) {
      button.addEventListener("click", () => {
        button.ariaPressed = String(button.ariaPressed !== "true");
        this.draw();
      });
    }
    this.seeds?.addEventListener("change", () => this.draw());
    this.holder.addEventListener("keydown", (event) => this.onKey(event));
    this.holder.addEventListener("pointermove", (event) => this.onPointer(event));
    this.holder.addEventListener("pointerdown", (event) => {
      // A finger that slides along the chart reads it, and only a mouse zooms.
      this.dragStart = event.pointerType === "mouse" && !this.chart.xTicks ? this.positionOf(event).x : null;
      this.holder.setPointerCapture(event.pointerId);
      this.onPointer(event);
    });
    this.holder.addEventListener("pointerup", (event) => this.endDrag(event));
    this.holder.addEventListener("dblclick", () => this.zoomTo(null));
    new ResizeObserver(() => {
      if (this.holder.clientWidth && this.holder.clientWidth !== this.width) this.draw();
    }).observe(this.holder);
  }

  draw() {
    const shown = this.series.filter(({ line, button }) =>
      button.ariaPressed === "true" && !button.hidden && (!this.seeds?.value || line.group === this.seeds.value));
    this.width = this.holder.clientWidth || PRINTED_WIDTH;
    this.plot = drawPlot(this.holder, this.chart, shown, this.zoom, this.width);
    this.cursor = addSvg(this.plot.svg, "circle", { class: "cursor", r: 0 });
    this.selection = addSvg(this.plot.svg, "rect", { class: "selection", y: MARGIN.top, height: PLOT_HEIGHT - MARGIN.top - MARGIN.bottom });
    this.current = null;
    this.readout.textContent = "";
    this.coinciding.textContent = coincidences(this.plot.readable);
  }

  zoomTo(range) {
    this.zoom = range;
    this.draw();
  }

  read(point) {
    this.current = point;
    for (const [name, value] of Object.entries({ cx: point.left, cy: point.top, r: 7 })) this.cursor.setAttribute(name, value);
    const same = this.plot.readable.flat().filter((other) => other.line !== point.line && other.y === point.y && overlap(other, point));
    this.readout.textContent = point.words() + (same.length ? ` (also ${listed(same.map(({ line }) => line.name))})` : "");
  }

  positionOf(event) {
    return new DOMPoint(event.clientX, event.clientY).matrixTransform(this.plot.svg.getScreenCTM().inverse());
  }

  onPointer(event) {
    const { x, y } = this.positionOf(event);
    const points = this.plot.readable.flat();
    if (points.length) this.read(nearest(points, (point) => Math.hypot(point.left - x, point.isMark ? NEAR_A_MARK : point.top - y)));
    if (this.dragStart == null) return;
    this.selection.setAttribute("x", Math.min(x, this.dragStart));
    this.selection.setAttribute("width", Math.abs(x - this.dragStart));
  }

  endDrag(event) {
    const [start, end] = [this.dragStart, this.positionOf(event).x];
    this.dragStart = null;
    this.selection.setAttribute("width", 0);
    if (start != null && Math.abs(end - start) >= LEAST_DRAG) this.zoomTo(extent([start, end].map(this.plot.xAt)));
  }

  // Left and right move along a line, and up and down move to the next line.
  onKey(event) {
    if (event.key === "Escape") return this.zoomTo(null);
    const lines = this.plot.readable;
    const along = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[event.key];
    const across = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!lines.length || !(along || across) || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    this.readout.scrollIntoView({ block: "nearest" });
    if (!this.current) return this.read(lines[0].at(event.key === "End" ? -1 : 0));
    const place = lines.findIndex((points) => points.includes(this.current));
    const points = lines.at((place + (across ?? 0)) % lines.length);
    if (across) return this.read(nearest(points, (point) => Math.abs(point.x - this.current.x)));
    this.read(points[Math.max(0, Math.min(points.length - 1, points.indexOf(this.current) + along))]);
  }
}

const chartViews = new Map();

function drawChart(figure) {
  chartWatcher.unobserve(figure);
  if (!chartViews.has(figure)) chartViews.set(figure, new ChartView(figure));
}

function drawEveryChart() {
  for (const figure of document.querySelectorAll(".chart")) drawChart(figure);
}

function refreshCharts() {
  for (const [figure, view] of chartViews) if (!figure.hidden) view.draw();
}

const chartWatcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) drawChart(target);
}, { rootMargin: "2000px" });
for (const figure of document.querySelectorAll(".chart")) chartWatcher.observe(figure);
