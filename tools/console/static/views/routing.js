// Routing as a picture, with the way that a message would take.

import { ApiError, get, path } from "../api.js";
import { h, svg } from "../dom.js";
import { count } from "../format.js";
import { currentVhost, url } from "../place.js";
import { card, empty, exchangeName, muted, page, queueLink, search } from "../widgets.js";

const [WIDTH, HEIGHT, COLUMN, ROW, MARGIN] = [170, 40, 350, 52, 16];
const BEND = 56;

const shortened = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);

/** Gives each node a column right of all that lead to it, loops aside, and a row in the middle of those that it leads to. */
function layOut(nodes, edges) {
  const onward = nodes.map(() => []);
  for (const edge of edges) onward[edge.from].push(edge.to);
  const places = [];
  const finished = [];
  let rows = 0;
  const visit = (node) => {
    const first = rows;
    places[node] = { column: 0 };
    for (const next of onward[node]) if (!places[next]) visit(next);
    rows = Math.max(rows, first + 1);
    places[node].row = (first + rows - 1) / 2;
    finished.unshift(node);
  };
  const targets = new Set(edges.map((edge) => edge.to));
  const starts = [...nodes.keys()].filter((node) => !targets.has(node));
  for (const node of [
    ...starts,
    ...edges.filter((edge) => edge.kind === "binding").map((edge) => edge.from),
    ...nodes.keys(),
  ]) {
    if (!places[node]) visit(node);
  }
  finished.forEach((node, index) => {
    for (const next of onward[node]) {
      if (finished.indexOf(next) > index) places[next].column = Math.max(places[next].column, places[node].column + 1);
    }
  });
  return places.map(({ column, row }) => ({ x: MARGIN + column * COLUMN, y: MARGIN + row * ROW + HEIGHT / 2 }));
}

function labelOf({ kind, label, arguments: given }) {
  const headers = Object.entries(given)
    .filter(([key]) => key !== "x-stream-partition-order")
    .map(([key, value]) => `${key}=${JSON.stringify(value)}`);
  return [kind !== "binding" && kind, label, ...headers].filter(Boolean).join(" ");
}

/**
 * One line for all the edges between two nodes. It bends at one end and runs straight at the other, where its label
 * stands. That is the far end, unless it shares that with other lines and has the near one to itself.
 */
function line(edges, places, lines) {
  const taken = edges.filter((edge) => edge.taken);
  const { from, to, kind } = taken[0] ?? edges[0];
  const [start, end] = [{ x: places[from].x + WIDTH, y: places[from].y }, places[to]];
  const isShared = (side) => lines.some((other) => other !== edges && other[0][side] === edges[0][side]);
  const curve = (x) => `H${x} C${x + BEND / 2},${start.y} ${x + BEND / 2},${end.y} ${x + BEND - 10},${end.y}`;
  const run = COLUMN - WIDTH - BEND;
  let way = curve(end.x - run - BEND);
  let spot = { x: end.x - run / 2 - 8, y: end.y - 6 };
  if (end.x < start.x) {
    const dip = 1.5 * HEIGHT; // A loop returns below the nodes.
    way = `C${start.x + BEND},${start.y + dip} ${end.x - BEND},${end.y + dip} ${end.x - 10},${end.y}`;
    spot = { x: (start.x + end.x) / 2, y: (start.y + end.y) / 2 + 0.75 * dip - 6 };
  } else if (isShared("to") && !isShared("from")) {
    way = curve(end.x - BEND);
    spot = { x: start.x + run / 2 + 8, y: start.y - 6 };
  } else if (isShared("to")) {
    way = `H${end.x - run - BEND} L${end.x - 10},${end.y}`;
    spot = { x: end.x - (run + BEND) / 2, y: (start.y + end.y) / 2 + (end.y - start.y) / 8 - 4 };
  }
  const label = (taken.length ? taken : edges).map(labelOf).filter(Boolean).join(", ");
  return svg(
    "g.edge",
    { class: taken.length ? "taken" : kind === "binding" ? null : "other" },
    svg("title", label),
    svg("path", { d: `M${start.x},${start.y} ${way} H${end.x - 2}`, "marker-end": "url(#arrow)" }),
    svg("text", spot, shortened(label, 18)),
  );
}

function box(vhost, node, { x, y }, isReached) {
  const isExchange = node.kind === "exchange";
  const name = isExchange ? exchangeName(node.name) : node.name;
  const kind = isExchange || node.type !== "stream" ? node.kind : "stream";
  const caption = node.kind === "remote" ? "elsewhere" : kind === "stream" ? kind : `${node.type ?? "missing"} ${kind}`;
  return svg(
    node.type ? "a" : "g",
    { href: node.type && url([`${kind}s`, vhost, name]) },
    svg(
      `g.node.${kind}`,
      { class: isReached ? "taken" : null, transform: `translate(${x} ${y - HEIGHT / 2})` },
      svg("title", name),
      svg("rect", { width: WIDTH, height: HEIGHT, rx: isExchange ? HEIGHT / 2 : 6 }),
      svg("text", { x: WIDTH / 2, y: 17 }, shortened(name, 20)),
      svg("text.caption", { x: WIDTH / 2, y: 32 }, shortened(caption, 24)),
    ),
  );
}

function picture(vhost, { nodes, edges, destinations }) {
  const places = layOut(nodes, edges);
  const lines = [...Map.groupBy(edges, (edge) => `${edge.from} ${edge.to}`).values()];
  const reached = new Set(edges.flatMap((edge) => (edge.taken ? [edge.from, edge.to] : [])));
  const [width, height] = [
    Math.max(...places.map(({ x }) => x)) + WIDTH + 2 * MARGIN,
    Math.max(...places.map(({ y }) => y)) + ROW,
  ];
  const arrow = svg(
    "marker",
    {
      id: "arrow",
      viewBox: "0 0 8 8",
      refX: 7,
      refY: 4,
      markerWidth: 8,
      markerHeight: 8,
      markerUnits: "userSpaceOnUse",
      orient: "auto",
    },
    svg("path", { d: "M0,0 8,4 0,8z" }),
  );
  return h(
    "div.scroll",
    svg(
      "svg.graph",
      {
        viewBox: `0 0 ${width} ${height}`,
        class: destinations ? "trial" : null,
        style: { maxWidth: `${width}px`, minWidth: `${0.75 * width}px` },
      },
      arrow,
      lines.map((same) => line(same, places, lines)),
      nodes.map((node, index) => box(vhost, node, places[index], reached.has(index))),
    ),
  );
}

function verdict(vhost, destinations) {
  if (!destinations) return muted("Type a routing key to see where a message would go. Nothing is sent.");
  if (!destinations.length) return h("strong", "It would reach no queue or stream.");
  const links = destinations.slice(0, 30).map((name, index) => [index ? ", " : " ", queueLink(vhost, name)]);
  return [
    h("strong", "It would reach"),
    links,
    destinations.length > 30 && ` and ${count(destinations.length - 30)} more`,
  ];
}

const exchangesIn = ({ nodes }) => [
  ...nodes.filter((node) => node.kind === "exchange" && node.type && node.name).map((node) => node.name),
  "amq.default",
];

export async function routing({ query }) {
  const vhost = currentVhost();
  if (vhost === undefined)
    return page({ title: "Routing" }, empty("No virtual host.", "Ask an administrator for permissions in one."));
  const target = path`routing/${vhost}`;
  const { name, routing_key, headers } = query;
  const exchange = query.exchange ?? ((routing_key || headers) && exchangesIn(await get(target, { name }))[0]);
  let problem;
  const graph = await get(target, { name, exchange, routing_key, headers }).catch((error) => {
    if (!(error instanceof ApiError && exchange && [400, 404].includes(error.status))) throw error;
    problem = error.message;
    return get(target, { name });
  });
  const known = exchangesIn(graph);
  const field = (label, parameter, more) =>
    h("div.field", h("label", h("span", label), search(parameter, label, {}, more)));
  const nothing = name
    ? empty("No name or key matches.", "Shorten the filter.")
    : empty(
        "Nothing is bound yet.",
        "Every queue and stream gets what is published to the default exchange under its name. Open an exchange to bind one to it.",
      );
  return page(
    { title: "Routing", above: `Virtual host ${vhost}`, seconds: 30 },
    card(
      "Try a message",
      null,
      h(
        "div.trial-form",
        field("Exchange", "exchange", { list: "exchanges", placeholder: exchange ?? known[0] }),
        field("Routing key", "routing_key", { placeholder: "" }),
        field("Headers", "headers", { placeholder: '{"region": "eu"}' }),
        h(
          "datalist",
          { id: "exchanges" },
          known.map((value) => h("option", { value })),
        ),
      ),
      h("p.verdict", { role: "status" }, problem ?? verdict(vhost, graph.destinations)),
    ),
    card(
      "Exchanges, queues and links",
      search("name", "Filter by name or key"),
      graph.edges.length ? picture(vhost, graph) : nothing,
      graph.edge_count > graph.edges.length &&
        h(
          "footer",
          muted(
            `${count(graph.edges.length)} of ${count(graph.edge_count)} connections are drawn. Filter to see the others.`,
          ),
        ),
    ),
  );
}
