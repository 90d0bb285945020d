// Permissions and limits, as a user's view and a virtual host's both show them. `owner` is `{user}` or `{vhost}`.

import { get, path, send } from "../api.js";
import { confirmDelete, form, vhostField } from "../dialog.js";
import { h } from "../dom.js";
import { may } from "../place.js";
import { actions, button, card, column, empty, facts, link, listing, muted } from "../widgets.js";

const capital = (word) => word[0].toUpperCase() + word.slice(1);

function edit(kind, rights, it) {
  const isTopic = kind === "topic-permissions";
  form({
    title: `Set ${kind.replace("-", " ")}`,
    text: `Each is a regular expression for ${isTopic ? "routing keys" : "the names of queues, streams and exchanges"}. Empty allows none.`,
    fields: [
      !it.user && { name: "user", label: "User", required: true },
      !it.vhost && vhostField(),
      isTopic && !it.exchange && { name: "exchange", label: "Exchange", required: true },
      ...rights.map((name) => ({ name, label: capital(name), value: it[name] ?? ".*" })),
    ],
    run(values) {
      const { user, vhost, ...body } = { ...it, ...values };
      return send("PUT", path`${kind}/${vhost}/${user}`, body);
    },
  });
}

function remove(kind, { user, vhost, exchange }) {
  const target = path`${kind}/${vhost}/${user}` + (exchange ? path`/${exchange}` : "");
  const loss = exchange
    ? `${user} may then use any key on ${exchange}.`
    : `${user} loses all access to ${vhost}, on open connections too.`;
  confirmDelete("these permissions", loss, target, null, "Remove");
}

function show(owner, kind, rights, advice) {
  const columns = [
    owner.user
      ? column("Virtual host", (it) => link(it.vhost, ["vhosts", it.vhost]))
      : column("User", (it) => link(it.user, ["users", it.user])),
    kind === "topic-permissions" && column("Exchange", (it) => it.exchange),
    ...rights.map((right) => column(capital(right), (it) => (it[right] ? h("code", it[right]) : muted("none")))),
    actions((it) => [button("Edit", () => edit(kind, rights, it)), button("Remove", () => remove(kind, it), "danger")]),
  ];
  return listing({
    title: capital(kind.replace("-", " ")),
    id: `${kind}_`,
    named: false,
    columns,
    target: owner.user ? path`users/${owner.user}/${kind}` : path`vhosts/${owner.vhost}/${kind}`,
    tools: button("Set", () => edit(kind, rights, owner)),
    nothing: empty("None.", advice),
  });
}

export const permissionCards = (owner) =>
  may("administrator") &&
  Promise.all([
    show(
      owner,
      "permissions",
      ["configure", "write", "read"],
      "A user can connect only to a virtual host in which they have permissions.",
    ),
    show(
      owner,
      "topic-permissions",
      ["write", "read"],
      "Without them, any routing key may be used on a topic exchange.",
    ),
  ]);

export async function limitsCard(target, keys) {
  const limits = (await get(target))[0]?.value ?? {};
  const label = (key) => capital(key.replace("max-", ""));
  const change = () =>
    form({
      title: "Set limits",
      text: "An empty field sets no limit.",
      fields: keys.map((name) => ({ name, label: label(name), type: "number", value: limits[name] })),
      async run(values) {
        for (const key of keys.filter((each) => values[each] !== limits[each])) {
          await (values[key] === undefined
            ? send("DELETE", `${target}/${key}`)
            : send("PUT", `${target}/${key}`, { value: values[key] }));
        }
      },
    });
  return card(
    "Limits",
    may("administrator") && button("Set", change),
    facts(Object.fromEntries(keys.map((key) => [label(key), limits[key] ?? "no limit"]))),
  );
}
