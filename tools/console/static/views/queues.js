// Queues.

import { get, path, send } from "../api.js";
import { liveCharts } from "../chart.js";
import {
  argumentsField,
  confirmDelete,
  create,
  form,
  nameField,
  position,
  positionField,
  vhostField,
} from "../dialog.js";
import { bytes, count, plural, rate } from "../format.js";
import { go, scoped, url } from "../place.js";
import {
  badge,
  button,
  card,
  column,
  empty,
  facts,
  features,
  linkButton,
  listing,
  number,
  page,
  pairs,
  queueLink,
  streamLink,
  tiles,
  vhostColumn,
  within,
} from "../widgets.js";
import { bindingsTo } from "./bindings.js";
import { consumersCard } from "./clients.js";
import { publish, sendBack } from "./messages.js";
import { stream } from "./streams.js";

function add() {
  form({
    title: "Add a queue",
    fields: [
      vhostField(),
      nameField(),
      {
        name: "type",
        label: "Type",
        options: { "": "the virtual host's default", classic: "classic", quorum: "quorum" },
      },
      { name: "durable", label: "Durable", type: "checkbox", value: true },
      { name: "auto_delete", label: "Delete it when its last consumer leaves", type: "checkbox" },
      argumentsField('{"x-dead-letter-exchange": "failed", "x-message-ttl": 60000}'),
    ],
    submit: "Add",
    async run({ vhost, name, type, ...body }) {
      if (type) body.arguments["x-queue-type"] = type;
      await create(path`queues/${vhost}/${name}`, body);
      go(url(["queues", vhost, name]));
    },
  });
}

export async function queues() {
  const columns = [
    column(
      "Name",
      (it) => [
        queueLink(it.vhost, it.name),
        it.state !== "running" && badge(it.state),
        it.exclusive && badge("exclusive"),
      ],
      "name",
    ),
    vhostColumn(),
    column("Type", (it) => it.type, "type"),
    number("Ready", (it) => count(it.messages_ready), "messages_ready"),
    number("Unacked", (it) => count(it.messages_unacknowledged), "messages_unacknowledged"),
    number("Consumers", (it) => count(it.consumers), "consumers"),
    number("In", (it) => rate(it.message_stats.publish_details.rate), "message_stats.publish_details.rate"),
    number("Out", (it) => rate(it.message_stats.deliver_get_details.rate), "message_stats.deliver_get_details.rate"),
    column("Policy", (it) => it.policy),
  ];
  const nothing = empty("No queues yet.", "Clients declare the queues that they need. You can also add one here.");
  return page(
    { title: "Queues", actions: button("Add a queue", add, "primary") },
    await listing({ title: "All queues", target: scoped("queues"), query: { streams: false }, columns, nothing }),
  );
}

function rewind(name, target) {
  form({
    title: `Rewind ${name}?`,
    text: "The acknowledged messages from this position on are delivered again.",
    fields: [positionField("Position")],
    submit: "Rewind",
    danger: true,
    async run({ to }) {
      const { rewound } = await send("POST", `${target}/rewind`, { to: position(to) });
      return `Ready messages: ${count(Math.abs(rewound))} ${rewound < 0 ? "fewer" : "more"}.`;
    },
  });
}

export async function queue({ names: [vhost, name] }) {
  const target = path`queues/${vhost}/${name}`;
  const [it, bindings] = await Promise.all([get(target), bindingsTo(vhost, "q", name)]);
  if (it.type === "stream") return stream({ names: [vhost, name] });
  const source = it.arguments["x-source-stream"];
  const stats = it.message_stats;
  const purged = `Its ${plural(it.messages_ready, "ready message")} will be lost for good. Those out with consumers stay.`;
  const deleted = `Its ${plural(it.messages, "message")} and its bindings will be lost for good, and ${plural(it.consumers, "consumer")} cancelled.`;
  return page(
    {
      title: name,
      above: within("Queues", vhost),
      badges: [badge(it.type), it.state !== "running" && badge(it.state)],
      actions: [
        linkButton("Browse", url(["messages", vhost, name]), { class: "primary" }),
        button("Publish", () => publish(vhost, "", name)),
        name.endsWith(".parked") && button("Send back", () => sendBack(vhost, name)),
        (source || it.arguments["x-retain"]) && button("Rewind", () => rewind(name, target)),
        button("Purge", () => confirmDelete(`queue ${name}`, purged, `${target}/contents`, null, "Purge"), "danger"),
        button("Delete", () => confirmDelete(`queue ${name}`, deleted, target, url(["queues"])), "danger"),
      ],
    },
    tiles({
      Ready: count(it.messages_ready),
      Unacknowledged: count(it.messages_unacknowledged),
      Consumers: count(it.consumers),
      // A stream's messages are not copied into its queues, and would count as no bytes.
      Bodies: !source && bytes(it.message_bytes),
      "On disk": !source && bytes(it.disk_bytes),
    }),
    liveCharts(
      target,
      {
        Publish: stats.publish_details.rate,
        Deliver: stats.deliver_get_details.rate,
        Acknowledge: stats.ack_details.rate,
      },
      { Ready: it.messages_ready, Unacknowledged: it.messages_unacknowledged },
    ),
    card(
      "Details",
      null,
      facts({
        Features: features(it),
        "Reads the stream": source && streamLink(vhost, source),
        Leader: it.leader,
        Policy: it.policy,
        "Operator policy": it.operator_policy,
        "Set by policy": pairs(it.effective_policy_definition),
        Arguments: pairs(it.arguments),
      }),
    ),
    consumersCard(it.consumer_details),
    bindings,
  );
}
