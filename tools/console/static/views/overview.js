// What needs attention, and the last hour.

import { get } from "../api.js";
import { chart, perSecond } from "../chart.js";
import { act } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, compact, count, duration } from "../format.js";
import { may, scoped, session, url, varied } from "../place.js";
import { badge, button, card, empty, link, linkButton, muted, page, prose, tiles } from "../widgets.js";
import { sendBack } from "./messages.js";

const SAMPLES_MAX = 720;
const TOTALS_MS = 30_000; // Counting them takes the broker a look at every queue.

let kept = {};

async function load(vhost) {
  const now = Date.now();
  const old = kept.user === session.user && kept.vhost === vhost && now - kept.seenAt < TOTALS_MS ? kept : {};
  const isRecent = now - old.countedAt < TOTALS_MS;
  const [latest, broker, nodes] = await Promise.all([
    get(scoped("history"), { since: old.history?.time_ms.at(-1) }),
    isRecent ? old.broker : get("overview"),
    isRecent ? old.nodes : may("monitoring") ? get("nodes") : [],
  ]);
  const joined = Object.entries(latest).map(([name, values]) => [
    name,
    [...(old.history?.[name] ?? []), ...values].slice(-SAMPLES_MAX),
  ]);
  kept = {
    user: session.user,
    vhost,
    broker,
    nodes,
    history: Object.fromEntries(joined),
    seenAt: now,
    countedAt: isRecent ? old.countedAt : now,
  };
  return kept;
}

function waysOut({ kind, vhost, stream, queue }) {
  if (kind === "parked")
    return [linkButton("Browse", url(["messages", vhost, queue])), button("Send back", () => sendBack(vhost, queue))];
  if (kind === "link") return linkButton("Open links", url(["links"]));
  if (kind === "node" || kind === "store") return linkButton("Open the cluster", url(["cluster"]));
  if (kind === "standstill")
    return may("administrator") && button("Resume", () => act("POST", "node/resume", "Resumed."));
  if (stream) return linkButton("Open the timeline", url(["streams", vhost, stream]));
  return queue && linkButton("Open the queue", url(["queues", vhost, queue]));
}

function needsAttention(items) {
  const row = (item) =>
    h(
      "li",
      { class: item.severity },
      h("div", h("strong", item.problem), h("p", prose(item.remedy))),
      h("div.actions", waysOut(item)),
    );
  return items.length > 0 && card("Needs attention", null, h("ul.attention", items.map(row)));
}

export async function overview({ query, attention }) {
  const [{ broker, history, nodes }, items] = await Promise.all([load(query.vhost), attention]);
  const node = nodes.find((each) => each.name === broker.node); // The one that keeps the history.
  const ofNode = (title) => (nodes.length > 1 ? `${title} on ${broker.node}` : title);
  const minutes = Number(query.minutes) || 60;
  const last = (values) => values.slice(-minutes * 12);
  const draw = (title, lines, ...rest) =>
    chart(
      title,
      last(history.time_ms),
      Object.fromEntries(Object.entries(lines).map(([name, values]) => [name, last(values)])),
      ...rest,
    );
  const totals = broker.object_totals;
  const total = (view) => link(count(totals[view]), [view], { vhost: null });
  const span = (text, value) => linkButton(text, varied({ minutes: value }), { "aria-current": minutes === value });
  return page(
    {
      title: "Overview",
      above: [broker.cluster_name, ` · Tailrace ${broker.product_version}`, node && ` · up ${duration(node.uptime)}`],
      badges: !items.length && badge("Nothing needs attention", "good"),
      actions: h("div.switch", span("10 minutes", 10), span("1 hour", 60)),
    },
    needsAttention(items),
    !totals.queues &&
      h(
        "div.card",
        { key: "start" },
        empty(
          "The broker is running, and has no streams or queues yet.",
          "Point a RabbitMQ client at it, add one under Streams or Queues, or run `tailrace streams create events`.",
        ),
      ),
    !query.vhost &&
      h(
        "div",
        { key: "totals" },
        tiles({
          "Queues and streams": total("queues"),
          Exchanges: total("exchanges"),
          Connections: total("connections"),
          Channels: total("channels"),
          Consumers: total("consumers"),
        }),
      ),
    h(
      "div.grid",
      { key: "traffic" },
      draw("Messages", { Publish: history.publish, Deliver: history.deliver, Acknowledge: history.ack }, perSecond),
      draw(
        "Backlog",
        { Ready: history.ready, Unacknowledged: history.unacknowledged, "Group lag": history.lag },
        compact,
      ),
    ),
    node &&
      history.sync_ms &&
      h(
        "div.grid.narrow",
        { key: "resources" },
        draw(ofNode("Memory"), { Used: history.memory_bytes }, bytes, muted(`of ${bytes(node.mem_limit)}`)),
        draw(
          ofNode("Disk"),
          { Free: history.disk_free_bytes },
          bytes,
          muted(`alarm at ${bytes(node.disk_free_limit)}`),
        ),
        draw(ofNode("Sync latency"), { Mean: history.sync_ms }, duration),
      ),
  );
}
