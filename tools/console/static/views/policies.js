// Policies and operator policies.

import { path, send } from "../api.js";
import { confirmDelete, create, form, nameField, vhostField } from "../dialog.js";
import { h } from "../dom.js";
import { may, scoped } from "../place.js";
import { actions, button, column, empty, listing, number, page, pairs, vhostColumn } from "../widgets.js";

const TARGETS = ["all", "queues", "classic_queues", "quorum_queues", "streams", "exchanges"];
const KEYS =
  "max-length, max-length-bytes, overflow, message-ttl, expires, delivery-limit, dead-letter-exchange, dead-letter-routing-key, max-age, alternate-exchange, federation-upstream";

function edit(kind, it = {}) {
  form({
    title: it.name ? `Edit ${it.name}` : "Add a policy",
    text: "It takes effect at once. A limit on length or age deletes the messages that are past it.",
    fields: [
      !it.name && vhostField(),
      !it.name && nameField(),
      {
        name: "pattern",
        label: "Pattern",
        value: it.pattern,
        placeholder: "^orders\\.",
        hint: "A regular expression for names. Empty matches all.",
      },
      { name: "apply-to", label: "Applies to", options: TARGETS, value: it["apply-to"] ?? "queues" },
      { name: "priority", label: "Priority", type: "number", value: it.priority ?? 0 },
      {
        name: "definition",
        label: "Definition",
        type: "json",
        value: it.definition,
        required: true,
        placeholder: '{"max-length": 100000}',
        hint: KEYS,
      },
    ],
    run({ vhost = it.vhost, name = it.name, ...body }) {
      const target = path`${kind}/${vhost}/${name}`;
      return it.name ? send("PUT", target, body) : create(target, body);
    },
  });
}

function show(kind, title, tag, advice) {
  const loss =
    "The queues, streams and exchanges that it matches lose its settings, and the next matching policy applies.";
  const columns = [
    column("Name", (it) => h("strong", it.name), "name"),
    vhostColumn(),
    column("Pattern", (it) => h("code", it.pattern)),
    column("Applies to", (it) => it["apply-to"]),
    number("Priority", (it) => JSON.stringify(it.priority), "priority"),
    column("Definition", (it) => pairs(it.definition)),
    may(tag) &&
      actions((it) => [
        button("Edit", () => edit(kind, it)),
        button(
          "Delete",
          () => confirmDelete(`policy ${it.name}`, loss, path`${kind}/${it.vhost}/${it.name}`),
          "danger",
        ),
      ]),
  ];
  const tools = may(tag) && button("Add a policy", () => edit(kind));
  return listing({ title, id: `${kind}_`, target: scoped(kind), columns, tools, nothing: empty("None yet.", advice) });
}

export const policies = async () =>
  page(
    { title: "Policies" },
    await Promise.all([
      show(
        "policies",
        "User policies",
        "policymaker",
        "A policy gives settings to every queue, stream or exchange whose name matches.",
      ),
      show(
        "operator-policies",
        "Operator policies",
        "administrator",
        "An operator policy sets limits that users cannot lift.",
      ),
    ]),
  );
