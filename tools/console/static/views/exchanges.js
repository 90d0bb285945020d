// Exchanges.

import { countOf, get, path } from "../api.js";
import { liveCharts } from "../chart.js";
import { argumentsField, confirmDelete, create, form, nameField, vhostField } from "../dialog.js";
import { plural, rate } from "../format.js";
import { go, scoped, url } from "../place.js";
import {
  badge,
  button,
  card,
  column,
  empty,
  exchangeLink,
  facts,
  features,
  linkButton,
  listing,
  number,
  page,
  pairs,
  vhostColumn,
  within,
} from "../widgets.js";
import { bindingsFrom, bindingsTo } from "./bindings.js";
import { publish } from "./messages.js";

function add() {
  form({
    title: "Add an exchange",
    fields: [
      vhostField(),
      nameField(),
      { name: "type", label: "Type", options: ["direct", "topic", "fanout", "headers", "x-consistent-hash"] },
      { name: "durable", label: "Durable", type: "checkbox", value: true },
      { name: "auto_delete", label: "Delete it when its last binding goes", type: "checkbox" },
      { name: "internal", label: "Only other exchanges may publish to it", type: "checkbox" },
      argumentsField('{"alternate-exchange": "unrouted"}'),
    ],
    submit: "Add",
    async run({ vhost, name, ...body }) {
      await create(path`exchanges/${vhost}/${name}`, body);
      go(url(["exchanges", vhost, name]));
    },
  });
}

export async function exchanges() {
  const columns = [
    column("Name", (it) => exchangeLink(it.vhost, it.name), "name"),
    vhostColumn(),
    column("Type", (it) => it.type, "type"),
    column("Features", features),
    number("In", (it) => rate(it.message_stats.publish_in_details.rate), "message_stats.publish_in_details.rate"),
    number("Out", (it) => rate(it.message_stats.publish_out_details.rate), "message_stats.publish_out_details.rate"),
    column("Policy", (it) => it.policy),
  ];
  const nothing = empty("No exchanges.", "Ask an administrator for permissions in a virtual host.");
  return page(
    { title: "Exchanges", actions: button("Add an exchange", add, "primary") },
    await listing({ title: "All exchanges", target: scoped("exchanges"), columns, nothing }),
  );
}

async function remove(name, target) {
  const [from, to] = await Promise.all(["source", "destination"].map((end) => countOf(`${target}/bindings/${end}`)));
  const loss = `Its ${plural(from + to, "binding")} will be lost, and publishing to it will fail. Queues keep their messages.`;
  confirmDelete(`exchange ${name}`, loss, target, url(["exchanges"]));
}

export async function exchange({ names: [vhost, name] }) {
  const target = path`exchanges/${vhost}/${name}`;
  const it = await get(target);
  const stats = it.message_stats;
  return page(
    {
      title: name,
      above: within("Exchanges", vhost),
      badges: badge(it.type),
      actions: [
        button("Publish", () => publish(vhost, it.name), "primary"),
        linkButton("Try a routing key", url(["routing"], { vhost, exchange: name })),
        !name.startsWith("amq.") && button("Delete", () => remove(name, target), "danger"),
      ],
    },
    liveCharts(target, { In: stats.publish_in_details.rate, Out: stats.publish_out_details.rate }),
    card(
      "Details",
      null,
      facts({ Features: features(it) || "none", Policy: it.policy, Arguments: pairs(it.arguments) }),
    ),
    await Promise.all([bindingsFrom(vhost, it.name), it.name && bindingsTo(vhost, "e", it.name)]),
  );
}
