"use strict";

// Draws each `.chart` from the JSON inside it (see charts.py), once it comes near the screen.

const tick = (value) =>
  value === null ? "" : value !== 0 && (Math.abs(value) >= 1e5 || Math.abs(value) < 1e-3)
    ? Number(value.toPrecision(3)).toExponential().replace("+", "") : String(Number(value.toPrecision(6)));

function drawMarks(plot, lines) {
  const { ctx, bbox } = plot;
  const size = 5 * devicePixelRatio;
  ctx.save();
  ctx.setLineDash([]);
  ctx.lineWidth = 2 * devicePixelRatio;
  const rows = [...new Set(lines.filter((line) => line.marks?.length).map((line) => line.name))];
  for (const line of lines) {
    ctx.strokeStyle = line.colour;
    const y = bbox.top + size * (1.5 + 2.6 * rows.indexOf(line.name));
    for (const mark of line.marks ?? []) {
      const x = plot.valToPos(mark, "x", true);
      if (x < bbox.left - 1 || x > bbox.left + bbox.width + 1) continue;
      ctx.beginPath();
      ctx.moveTo(x - size, y - size);
      ctx.lineTo(x + size, y + size);
      ctx.moveTo(x + size, y - size);
      ctx.lineTo(x - size, y + size);
      ctx.stroke();
    }
  }
  ctx.restore();
}

function plotLines(chart, lines, holder, readout) {
  // Points of other lines must not break this one, but its own nulls must. uPlot.join keeps the two apart.
  const data = lines.length
    ? uPlot.join(lines.map((line) => [line.x, line.y.map((y) => (chart.log && y <= 0 ? null : y))]))
    : [[]];
  const crowded = lines.length > 8;
  const yScale = chart.log ? { distr: 3 } : chart.fromZero ? { range: (_, low, high) => [0, high * 1.05] } : {};
  const axis = { stroke: "#5b6675", grid: { stroke: "#eef1f4", width: 1 }, ticks: { show: false } };
  const decades = (_plot, _axis, low, high) => {
    const [first, last] = [Math.ceil(Math.log10(low)), Math.floor(Math.log10(high))];
    const stride = Math.max(1, Math.ceil((last - first) / 6));
    return Array.from({ length: Math.floor((last - first) / stride) + 1 }, (_, i) => 10 ** (first + i * stride));
  };
  const steps = [1, 2, 5].flatMap((unit) => [0, 1, 2, 3, 4, 5, 6, 7, 8].map((power) => unit * 10 ** power));
  return new uPlot({
    width: holder.clientWidth,
    height: 250,
    legend: { show: false },
    focus: { alpha: 0.3 },
    cursor: { focus: { prox: 16 }, y: false, points: { show: false } },
    scales: { x: { time: Boolean(chart.time) }, y: yScale },
    axes: [
      { ...axis, label: chart.xLabel, size: 28, labelSize: 18, ...(chart.time ? { size: 42 } : { incrs: steps.sort((a, b) => a - b) }) },
      { ...axis, label: chart.yLabel, size: 54, labelSize: 18, values: (_, values) => values.map(tick),
        ...(chart.log ? { splits: decades, filter: (_, splits) => splits } : {}) },
    ],
    series: [{}, ...lines.map((line) => ({
      stroke: line.colour,
      dash: (line.dash ?? []).map((length) => length * devicePixelRatio),
      width: crowded ? 1 : 1.75,
      points: { show: Boolean(line.points) || line.y.filter((y) => y !== null).length === 1, fill: line.colour },
    }))],
    hooks: {
      draw: [(plot) => drawMarks(plot, lines)],
      setCursor: [(plot) => {
        const index = plot.series.findIndex((series, i) => i > 0 && series._focus);
        const value = index > 0 && plot.cursor.idx !== null ? data[index][plot.cursor.idx] : null;
        const line = lines[index - 1];
        const x = data[0][plot.cursor.idx];
        const where = chart.time ? new Date(x * 1000).toLocaleString() : `${chart.xLabel} ${x}`;
        readout.textContent = value == null ? "" : `${[line.name, line.group, where].filter(Boolean).join(", ")}: ${value}`;
      }],
    },
  }, data, holder);
}

function showChart(element) {
  const chart = JSON.parse(element.querySelector("script").textContent);
  const make = (tag, parent, properties = {}) => parent.appendChild(Object.assign(document.createElement(tag), properties));
  const holder = make("div", element);
  const controls = make("div", element, { className: "controls" });
  const off = new Set();
  let group = "";
  let plot;
  const readout = make("div", element, { className: "controls soft", style: "min-height:20px" });
  const redraw = () => {
    plot?.destroy();
    plot = plotLines(chart, chart.lines.filter((line) => !off.has(line.name) && (!group || line.group === group)), holder, readout);
  };
  for (const [name, colour] of new Map(chart.lines.map((line) => [line.name, line.colour]))) {
    const button = make("button", controls, { ariaPressed: "true" });
    make("span", button, { className: "dot" }).style.background = colour;
    button.append(name);
    button.onclick = () => {
      if (!off.delete(name)) off.add(name);
      button.ariaPressed = String(!off.has(name));
      redraw();
    };
  }
  const groups = [...new Set(chart.lines.map((line) => line.group).filter(Boolean))];
  if (groups.length > 1) {
    const select = make("select", controls, { ariaLabel: "Which runs to show" });
    select.append(new Option("all seeds", ""), ...groups.map((name) => new Option(name, name)));
    select.onchange = () => { group = select.value; redraw(); };
  }
  redraw();
  new ResizeObserver(() => holder.clientWidth && plot.setSize({ width: holder.clientWidth, height: 250 })).observe(holder);
}

const watcher = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) {
    if (!isIntersecting) continue;
    watcher.unobserve(target);
    showChart(target);
  }
}, { rootMargin: "3000px" });
for (const element of document.querySelectorAll(".chart")) watcher.observe(element);
