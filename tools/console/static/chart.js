// Lines over time, drawn by Chart.js, which loads when the first chart shows.

import { h } from "./dom.js";
import { compact, rate } from "./format.js";
import { card } from "./widgets.js";

const SPAN_MS_MIN = 60_000;
const HOUR_MS = 3_600_000;

/** A card with a chart. `lines` maps each name to its values at `times`, and `format` writes a value. */
export function chart(title, times, lines, format, note) {
  const latest = (values) => format(values.findLast((value) => value != null));
  const legend = Object.entries(lines).map(([name, values], index) =>
    h("span.legend", { class: `line-${index}` }, name, " ", h("strong", latest(values))),
  );
  const drawing = h("time-chart", { model: { times, lines, format }, role: "img", "aria-label": `${title} over time` });
  return card(title, [legend, note], drawing);
}

export const perSecond = (value) => rate(value).replace("–", "0/s");

let watched = { key: null, samples: [] };

/** Charts of one queue or exchange, which the broker keeps no history of: they begin when its view opens. */
export function liveCharts(key, rates, counts) {
  if (watched.key !== key || Date.now() - watched.samples.at(-1).time > SPAN_MS_MIN) watched = { key, samples: [] };
  const time = Date.now();
  const samples = (watched.samples = [...watched.samples, { time, ...rates, ...counts }].filter(
    (each) => each.time > time - HOUR_MS,
  ));
  const times = samples.map((sample) => sample.time);
  const lines = (values) =>
    Object.fromEntries(Object.keys(values).map((name) => [name, samples.map((each) => each[name])]));
  return h(
    "div.grid",
    { key: "charts" },
    chart("Rates", times, lines(rates), perSecond),
    counts && chart("Backlog", times, lines(counts), compact),
  );
}

class TimeChart extends HTMLElement {
  set model(model) {
    this.shown = model;
    if (this.isConnected) this.draw();
  }

  connectedCallback() {
    this.draw();
  }

  disconnectedCallback() {
    this.chart?.destroy();
    this.chart = null;
  }

  /** A canvas knows no style sheet, so the browser has to resolve each colour. */
  colour(name) {
    this.style.color = `var(--${name})`;
    return getComputedStyle(this).color;
  }

  async draw() {
    await import("./chart-library.js");
    if (!this.isConnected) return;
    const { times, lines, format } = this.shown;
    const end = times.at(-1) ?? Date.now();
    const ticks = { color: this.colour("muted"), font: { size: 11 } };
    const datasets = Object.entries(lines).map(([label, values], index) => {
      const colour = this.colour(`line-${index}`);
      const latest = values.findLastIndex((value) => value != null);
      return {
        label,
        data: values.map((y, at) => ({ x: times[at], y })),
        borderColor: colour,
        backgroundColor: colour.replace("rgb", "rgba").replace(")", ", 0.1)"),
        fill: index === 0,
        borderWidth: 1.75,
        borderDash: index === 2 ? [4, 3] : [],
        pointRadius: values.map((_, at) => (at === latest ? 2.5 : 0)),
        pointBackgroundColor: colour,
        clip: false,
        spanGaps: true,
      };
    });
    const options = {
      animation: false,
      maintainAspectRatio: false,
      parsing: false,
      interaction: { mode: "index", intersect: false },
      plugins: {
        legend: { display: false },
        tooltip: { callbacks: { label: (point) => `${point.dataset.label}: ${format(point.parsed.y)}` } },
      },
      scales: {
        x: {
          type: "time",
          min: Math.min(times[0] ?? end, end - SPAN_MS_MIN),
          max: end,
          time: { tooltipFormat: "HH:mm:ss", displayFormats: { second: "HH:mm:ss", minute: "HH:mm" } },
          ticks: { ...ticks, maxTicksLimit: 6, maxRotation: 0, autoSkipPadding: 24 },
          grid: { display: false },
          border: { color: this.colour("border") },
        },
        y: {
          beginAtZero: true,
          suggestedMax: 1,
          ticks: { ...ticks, maxTicksLimit: 4, precision: 0, callback: (value) => format(value) },
          grid: { color: this.colour("border") },
          border: { display: false },
        },
      },
    };
    if (this.chart) {
      Object.assign(this.chart, { data: { datasets }, options }).update();
    } else {
      this.replaceChildren(h("canvas"));
      this.chart = new globalThis.Chart(this.firstChild, { type: "line", data: { datasets }, options });
    }
  }
}

customElements.define("time-chart", TimeChart);
