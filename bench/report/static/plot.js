"use strict";

// Draws a chart as SVG, which prints sharply and takes its colours from the style sheet. charts.py describes the data.

const PLOT_HEIGHT = 230;
const MARGIN = { top: 22, right: 22, bottom: 36, left: 56 };
const SHAPES_ON_A_LINE = 4;

function addSvg(parent, tag, attributes, text = "") {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

// A line's points and marks, in the order of x. Each is `{x, y, line, words}`; `y` is null in a gap and in a mark.
function pointsOf(chart, line) {
  const who = [line.name + (line.emulated ? " (emulated)" : ""), line.group].filter(Boolean).join(", ");
  const where = (x) => (chart.time ? `${shownTime(x)} UTC` : `${chart.xLabel} ${shownNumber(chart.xTicks ? x : Math.floor(x))}`);
  const points = line.y.map((y, index) => {
    const first = line.x ? line.x[index] : index * line.stride;
    const last = line.x ? first : Math.min(first + line.stride, line.steps) - 1;
    const words = () => {
      const place = last > first ? `mean of steps ${shownNumber(first)} to ${shownNumber(last)}` : where(first);
      return `${line.notes?.[index] || who}, ${place}: ${chart.yLabel} ${line.shown?.[index] ?? shownNumber(y)}`;
    };
    return { x: (first + last) / 2, y, line, words };
  });
  const marks = (line.marks ?? []).map((x) => ({ x, y: null, line, isMark: true, words: () => `${who}, ${where(x)}: ${chart.markLabel}` }));
  return chart.inOrder ? points : [...points, ...marks].sort((a, b) => a.x - b.x);
}

function scalesFor(chart, points, zoom, width) {
  const start = chart.lines[0].stride || !points.length ? [0] : [];
  const [low, high] = zoom ?? extent([...start, ...points.map((point) => point.x)]);
  const mostTicks = Math.max(2, Math.floor(width / (chart.time ? 90 : 70)));
  const values = points.filter((point) => point.y !== null && point.x >= low && point.x <= high).map((point) => point.y);
  return {
    range: [low, high],
    x: chart.xTicks ? listedScale(chart.xTicks, chart.xLog, mostTicks) : (chart.time ? timeScale : countScale)(low, high, mostTicks),
    y: chart.log ? logScale(values) : linearScale(values, chart.fromZero),
  };
}

function drawAxes(svg, chart, scales, box) {
  const axes = addSvg(svg, "g", { class: "axes" });
  for (const [value, label] of scales.y.ticks) {
    const y = box.y(value);
    addSvg(axes, "line", { x1: box.left, x2: box.right, y1: y, y2: y });
    addSvg(axes, "text", { class: "y", x: box.left - 7, y: y + 4 }, label);
  }
  for (const [value, label] of scales.x.ticks) {
    const x = box.x(value);
    addSvg(axes, "line", { x1: x, x2: x, y1: box.bottom, y2: box.bottom + 4 });
    addSvg(axes, "text", { class: "x", x: Math.min(x, box.right + MARGIN.right - 3.6 * label.length), y: box.bottom + 17 }, label);
  }
  addSvg(axes, "text", { class: "title", x: 0, y: 11 }, chart.yLabel);
  addSvg(axes, "text", { class: "title middle", x: (box.left + box.right) / 2, y: PLOT_HEIGHT - 3 }, chart.xLabel);
}

// `offset`, from 0 to 1, staggers the shapes, so that lines which lie on top of each other all show.
function drawLine(svg, { line, look, points }, { offset, isCrowded, isFirstOfItsName }) {
  const group = addSvg(svg, "g", { class: `series ${look.colour}${isCrowded ? " crowded" : ""}` });
  const curve = points.filter((point) => !point.isMark);
  const isDrawn = (index) => (curve[index]?.y ?? null) !== null;
  const moves = curve.map((point, index) =>
    (isDrawn(index) ? `${isDrawn(index - 1) ? "L" : "M"}${point.left.toFixed(1)} ${point.top.toFixed(1)}` : ""));
  addSvg(group, "path", { class: "line", d: moves.join(""), "stroke-dasharray": look.dash });
  const spacing = Math.ceil(curve.length / SHAPES_ON_A_LINE);
  curve.forEach((point, index) => {
    const isAlone = !isDrawn(index - 1) && !isDrawn(index + 1);
    const isDue = isFirstOfItsName && index % spacing === Math.floor(offset * spacing);
    if (isDrawn(index) && (line.points || isAlone || isDue)) {
      addSvg(group, "path", { class: "point", d: look.shape, transform: `translate(${point.left} ${point.top})` });
    }
  });
  // A mark has no value, so it is a rule across the whole height.
  for (const { left } of points.filter((point) => point.isMark)) {
    addSvg(group, "line", { class: "mark", x1: left, x2: left, y1: MARGIN.top - 6, y2: PLOT_HEIGHT - MARGIN.bottom + 4 });
  }
}

// `series` are `{line, look, points}`. Returns the points of each that can be read, with their `left` and `top`, and the
// function that turns a `left` back into x.
function drawPlot(holder, chart, series, zoom, width) {
  const scales = scalesFor(chart, series.flatMap((each) => each.points), zoom, width);
  const left = Math.max(MARGIN.left, 12 + 7.5 * Math.max(...scales.y.ticks.map(([, label]) => label.length)));
  const box = { left, right: width - MARGIN.right, top: MARGIN.top, bottom: PLOT_HEIGHT - MARGIN.bottom };
  box.x = (value) => box.left + scales.x.at(value) * (box.right - box.left);
  box.y = (value) => box.bottom - scales.y.at(value) * (box.bottom - box.top);
  holder.replaceChildren();
  const svg = addSvg(holder, "svg", { viewBox: `0 0 ${width} ${PLOT_HEIGHT}`, "aria-hidden": true });
  drawAxes(svg, chart, scales, box);
  const [low, high] = scales.range;
  const names = [...new Set(series.map(({ line }) => line.name))];
  const readable = series.map((each, index) => {
    const { name } = each.line;
    const points = each.points.filter(({ x }) => x >= low && x <= high)
      .map((point) => ({ ...point, left: box.x(point.x), top: point.y === null ? box.bottom : box.y(point.y) }));
    const isFirstOfItsName = series.findIndex(({ line }) => line.name === name) === index;
    drawLine(svg, { ...each, points }, { offset: (names.indexOf(name) + 0.5) / names.length, isCrowded: series.length > 8, isFirstOfItsName });
    return points.filter((point) => point.y !== null || point.isMark);
  });
  const xAt = (position) => low + ((position - box.left) / (box.right - box.left)) * (high - low);
  return { svg, readable: readable.filter((points) => points.length), xAt };
}
