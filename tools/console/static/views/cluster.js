// The nodes, and the stores that they replicate.

import { get, path, send } from "../api.js";
import { act, confirmDelete, form } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, count, duration } from "../format.js";
import { may } from "../place.js";
import { actions, badge, button, card, column, empty, number, page, pairs, table } from "../widgets.js";

function controls(node) {
  const target = path`cluster/nodes/${node.name}`;
  const drain = () =>
    form({
      title: `Drain ${node.name}?`,
      text: "Other nodes take over the stores that it leads, and their clients have to connect again. No message is lost.",
      submit: "Drain",
      run: () => send("PUT", `${target}/drain`),
    });
  const loss = "It leaves the cluster, and its copies of the stores no longer count.";
  return [
    node.drained
      ? button("Put back", () => act("DELETE", `${target}/drain`, `${node.name} may lead again.`))
      : button("Drain", drain),
    button("Remove", () => confirmDelete(`node ${node.name}`, loss, target, null, "Remove"), "danger"),
  ];
}

export async function cluster() {
  const it = await get("cluster");
  const maySteer = it.clustered && may("administrator");
  const nodes = [
    column("Name", (node) => [
      h("strong", node.name),
      h("small", [node.address, node.release].filter(Boolean).join(" · ")),
    ]),
    column("State", (node) => [
      badge(node.up ? "up" : "down"),
      node.drained && badge("drained"),
      node.alarms?.map((alarm) => badge(`${alarm} alarm`, "bad")),
    ]),
    number("Up for", (node) => duration(node.uptime)),
    number("Memory", (node) => [bytes(node.mem_used), node.up && h("small", `of ${bytes(node.mem_limit)}`)]),
    number("Disk free", (node) => bytes(node.disk_free)),
    column("Listens on", (node) => pairs(node.listeners)),
    maySteer && actions(controls),
  ];
  const role = (store, { name, up }) => {
    if (!store.replicas.includes(name)) return null;
    if (!up) return badge("down");
    if (store.leader === name) return badge("leader", "accent");
    return store.in_sync.includes(name) ? badge("in sync", "good") : badge("behind", "warning");
  };
  const stores = [
    column("Store", (store) => [h("strong", store.store), h("small", `epoch ${store.epoch}`)]),
    column("State", (store) => badge(store.state)),
    ...it.nodes.map((node) => column(node.name, (store) => role(store, node))),
    number("Streams", (store) => count(store.streams)),
    number("Queues", (store) => count(store.queues)),
    number("Size", (store) => bytes(store.bytes)),
  ];
  return page(
    {
      title: "Cluster",
      above: it.clustered && `${it.replicas} copies of each store, of which ${it.in_sync_min} must be in sync`,
      actions:
        maySteer &&
        button("Rebalance", () => act("POST", "cluster/rebalance", "Leaders are being spread over the nodes.")),
    },
    card("Nodes", null, table(it.nodes, nodes)),
    card(
      "Stores",
      null,
      it.clustered
        ? table(it.stores, stores)
        : empty(
            "This broker runs alone.",
            "Its data has one copy. With three nodes, it goes on when one fails: see `tailrace cluster --help`.",
          ),
    ),
  );
}
