// Connections, channels and consumers, of every protocol.

import { get, path } from "../api.js";
import { confirmDelete } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, count, duration, rate, time } from "../format.js";
import { may, scoped, session, url } from "../place.js";
import {
  actions,
  badge,
  button,
  card,
  column,
  empty,
  facts,
  link,
  listing,
  long,
  number,
  page,
  pairs,
  queueLink,
  table,
  tiles,
  vhostColumn,
  within,
} from "../widgets.js";

const CONSUMERS_SHOWN = 100;

const inVhost = (vhost, listed) => (vhost ? path`vhosts/${vhost}/` + listed : listed);
const flow = (details) => (details.rate ? `${bytes(details.rate)}/s` : "–");
const connectionLink = (name) => link(name, ["connections", name]);
const channelLink = (name) => link(name, ["channels", name]);
const activity = (it) => badge(it.activity_status.replace("_", " "));
const clientName = ({ user_provided_name: name }) => (typeof name === "string" ? name : null);

function close(it, then) {
  const loss =
    "Its unacknowledged messages go back to their queues. Its exclusive queues are deleted with their messages. The client may connect again.";
  confirmDelete(`the connection ${clientName(it) ?? it.name}`, loss, path`connections/${it.name}`, then, "Close");
}

const closeButton = (it, then) =>
  (it.user === session.user.name || may("administrator")) && button("Close", () => close(it, then), "danger");

export async function connections({ query }) {
  const columns = [
    column("Name", (it) => [connectionLink(it.name), clientName(it) && h("small", clientName(it))], "name"),
    vhostColumn(),
    column("User", (it) => it.user, "user"),
    column("Protocol", (it) => [it.protocol, it.ssl && badge("TLS", "good")], "protocol"),
    column("State", (it) => badge(it.state), "state"),
    number("From client", (it) => flow(it.recv_oct_details), "recv_oct_details.rate"),
    number("To client", (it) => flow(it.send_oct_details), "send_oct_details.rate"),
    actions((it) => closeButton(it)),
  ];
  const nothing = empty(
    "Nobody is connected.",
    "Clients show here once they have opened a virtual host. Without the monitoring tag you see only your own.",
  );
  return page(
    { title: "Connections" },
    await listing({ title: "All connections", target: inVhost(query.vhost, "connections"), columns, nothing }),
  );
}

function streamCards({ vhost, name }) {
  const target = path`stream/connections/${vhost}/${name}`;
  const onStream = column("Stream", ({ queue }) => queueLink(queue.vhost, queue.name));
  return [
    listing({
      title: "Publishers",
      id: "publishers_",
      named: false,
      target: `${target}/publishers`,
      nothing: empty("It has no publishers."),
      columns: [
        onStream,
        column("Name", (it) => it.reference),
        number("Published", (it) => count(it.published)),
        number("Confirmed", (it) => count(it.confirmed)),
      ],
    }),
    listing({
      title: "Subscriptions",
      id: "subscriptions_",
      named: false,
      target: `${target}/consumers`,
      nothing: empty("It has no subscriptions."),
      columns: [
        onStream,
        column("State", activity),
        long("Properties", (it) => pairs(it.properties)),
        number("Offset", (it) => count(it.offset)),
        number("Lag", (it) => count(it.offset_lag)),
        number("Credit", (it) => count(it.credits)),
      ],
    }),
  ];
}

async function linksCard(target) {
  const links = (await get(`${target}/sessions`)).flatMap((each) => [...each.incoming_links, ...each.outgoing_links]);
  const columns = [
    column("Name", (it) => it.link_name),
    column("The client", (it) => ("target_address" in it ? "sends to" : "receives from")),
    long("Address", (it) => it.target_address ?? it.source_address),
    number("Deliveries", (it) => count(it.delivery_count)),
    number("Credit", (it) => count(it.credit)),
  ];
  return card("Senders and receivers", null, table(links, columns, empty("It has attached none.")));
}

function amqpCards({ protocol }, target) {
  const title = protocol === "AMQP 1-0" ? "Sessions" : "Channels";
  return [
    listing({ title, target: `${target}/channels`, columns: channelColumns(), nothing: empty("None is open.") }),
    protocol === "AMQP 1-0" && linksCard(target),
  ];
}

export async function connection({ names: [name] }) {
  const target = path`connections/${name}`;
  const it = await get(target);
  const { capabilities: _, ...properties } = it.client_properties;
  return page(
    {
      title: clientName(it) ?? name,
      above: within("Connections", it.vhost),
      badges: [badge(it.protocol), badge(it.state)],
      actions: closeButton(it, url(["connections"])),
    },
    tiles({
      "From client": flow(it.recv_oct_details),
      "To client": flow(it.send_oct_details),
      Received: bytes(it.recv_oct),
      Sent: bytes(it.send_oct),
      "Waiting to be sent": bytes(it.send_pend),
    }),
    card(
      "Details",
      null,
      facts({
        Name: name,
        User: it.user,
        Login: it.auth_mechanism,
        Connected: time(it.connected_at),
        TLS: it.ssl && `${it.ssl_protocol}, ${it.ssl_cipher}`,
        Heartbeat: it.timeout ? duration(it.timeout * 1000) : "none",
        Client: pairs(properties),
      }),
    ),
    await Promise.all(it.protocol === "stream" ? streamCards(it) : amqpCards(it, target)),
  );
}

const mode = (it) => (it.confirm ? "confirms" : it.transactional ? "transactions" : "–");
const channelColumns = () => [
  column("Name", (it) => [channelLink(it.name), it.state !== "running" && badge(it.state)], "name"),
  vhostColumn(),
  column("User", (it) => it.user, "user"),
  column("Mode", mode),
  number("Prefetch", (it) => count(it.prefetch_count || null), "prefetch_count"),
  number("Unacked", (it) => count(it.messages_unacknowledged), "messages_unacknowledged"),
  ...Object.entries({ Publish: "publish", Deliver: "deliver_get", Ack: "ack" }).map(([title, key]) =>
    number(title, (it) => rate(it.message_stats[`${key}_details`].rate), `message_stats.${key}_details.rate`),
  ),
];

export async function channels({ query }) {
  const nothing = empty(
    "No open channels.",
    "AMQP clients open them, or sessions in AMQP 1.0. Stream clients have none.",
  );
  return page(
    { title: "Channels" },
    await listing({
      title: "All channels",
      target: inVhost(query.vhost, "channels"),
      columns: channelColumns(),
      nothing,
    }),
  );
}

export async function channel({ names: [name] }) {
  const it = await get(path`channels/${name}`);
  const stats = it.message_stats;
  return page(
    { title: name, above: within("Channels", it.vhost), badges: badge(it.state) },
    tiles({
      Publish: rate(stats.publish_details.rate),
      Deliver: rate(stats.deliver_get_details.rate),
      Acknowledge: rate(stats.ack_details.rate),
      Unacknowledged: count(it.messages_unacknowledged),
    }),
    card(
      "Details",
      null,
      facts({
        Connection: connectionLink(it.connection_details.name),
        User: it.user,
        Mode: mode(it),
        Prefetch: it.prefetch_count || "no limit",
        "Channel prefetch": it.global_prefetch_count || null,
        Uncommitted: it.transactional && count(it.messages_uncommitted + it.acks_uncommitted),
      }),
    ),
    consumersCard(it.consumer_details),
  );
}

const consumerColumns = () => [
  column("Reads", ({ queue }) => queueLink(queue.vhost, queue.name), "queue.name"),
  vhostColumn(),
  long("Client", ({ channel_details: { name, connection_name }, consumer_tag }) => [
    name ? channelLink(name) : connectionLink(connection_name),
    h("small", [consumer_tag]),
  ]),
  column("State", (it) => [activity(it), it.exclusive && badge("exclusive")]),
  number("Prefetch", (it) => count(it.prefetch_count || null), "prefetch_count"),
  long("Arguments", (it) => pairs(it.arguments)),
];

export const consumersCard = (all) =>
  card(
    "Consumers",
    all.length > CONSUMERS_SHOWN && link(`See all ${count(all.length)}`, ["consumers"]),
    table(all.slice(0, CONSUMERS_SHOWN), consumerColumns(), empty("No consumer is attached.")),
  );

export async function consumers() {
  const nothing = empty("No consumers.", "They show here while clients are subscribed to a queue or stream.");
  return page(
    { title: "Consumers" },
    await listing({
      title: "All consumers",
      target: scoped("consumers"),
      named: false,
      columns: consumerColumns(),
      nothing,
    }),
  );
}
