// Virtual hosts.

import { countOf, get, path, send } from "../api.js";
import { confirmDelete, create, form, nameField } from "../dialog.js";
import { h } from "../dom.js";
import { count, plural, rate } from "../format.js";
import { go, loadSession, may, url } from "../place.js";
import { badge, button, card, column, empty, facts, link, listing, number, page } from "../widgets.js";
import { limitsCard, permissionCards } from "./permissions.js";

function edit(it = {}) {
  form({
    title: it.name ? `Edit ${it.name}` : "Add a virtual host",
    fields: [
      !it.name && nameField(),
      { name: "description", label: "Description", value: it.description },
      { name: "tags", label: "Tags", value: it.tags?.join(", ") },
      {
        name: "default_queue_type",
        label: "Default queue type",
        value: it.default_queue_type,
        options: { "": "the broker's default", classic: "classic", quorum: "quorum", stream: "stream" },
      },
    ],
    async run({ name = it.name, ...body }) {
      // A virtual host shows the broker's default as its own, and sending that back would pin it.
      if (body.default_queue_type === it.default_queue_type) delete body.default_queue_type;
      await (it.name ? send("PUT", path`vhosts/${name}`, body) : create(path`vhosts/${name}`, body));
      await loadSession();
      go(url(["vhosts", name]));
    },
  });
}

export async function vhosts() {
  const columns = [
    column("Name", (it) => [link(it.name, ["vhosts", it.name]), it.description && h("small", it.description)], "name"),
    column("Tags", (it) => it.tags.map((tag) => badge(tag, null))),
    number("Messages", (it) => count(it.messages), "messages"),
    number("In", (it) => rate(it.message_stats.publish_details.rate), "message_stats.publish_details.rate"),
    number("Out", (it) => rate(it.message_stats.deliver_get_details.rate), "message_stats.deliver_get_details.rate"),
  ];
  const nothing = empty("No virtual hosts.", "An administrator can add one, or give you permissions in one.");
  const [all] = await Promise.all([
    listing({ title: "All virtual hosts", target: "vhosts", columns, nothing }),
    loadSession(),
  ]);
  return page(
    {
      title: "Virtual hosts",
      actions: may("administrator") && button("Add a virtual host", () => edit(), "primary"),
      seconds: 15,
    },
    all,
  );
}

async function remove(it, target) {
  const queues = await countOf(path`queues/${it.name}`);
  const loss = `Its queues and streams (${count(queues)}) and their ${plural(it.messages, "message")} are lost for good, with its exchanges, links, policies and permissions.`;
  confirmDelete(`virtual host ${it.name}`, loss, target, url(["vhosts"], { vhost: null }));
}

export async function vhost({ names: [name] }) {
  const target = path`vhosts/${name}`;
  const [it, permissions, limits] = await Promise.all([
    get(target),
    permissionCards({ vhost: name }),
    limitsCard(path`vhost-limits/${name}`, ["max-connections", "max-queues"]),
  ]);
  return page(
    {
      title: name,
      above: link("Virtual hosts", ["vhosts"]),
      badges: it.tags.map((tag) => badge(tag, null)),
      actions: may("administrator") && [
        button("Edit", () => edit(it)),
        button("Delete", () => remove(it, target), "danger"),
      ],
      seconds: 15,
    },
    card(
      "Details",
      null,
      facts({ Description: it.description, "Default queue type": it.default_queue_type, Messages: count(it.messages) }),
    ),
    permissions,
    limits,
  );
}
