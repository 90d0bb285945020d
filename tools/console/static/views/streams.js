// Streams, and one stream as a timeline.

import { get, path, send } from "../api.js";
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
import { h } from "../dom.js";
import { bytes, count, duration, plural, rate, time } from "../format.js";
import { go, scoped, url } from "../place.js";
import {
  badge,
  button,
  card,
  column,
  empty,
  facts,
  linkButton,
  listing,
  number,
  page,
  pairs,
  streamLink,
  tiles,
  vhostColumn,
  within,
} from "../widgets.js";
import { bindingsTo } from "./bindings.js";
import { consumersCard } from "./clients.js";
import { nameColumn, noGroups, progress, stateColumns } from "./groups.js";
import { publish } from "./messages.js";

const HOUR_MS = 3_600_000;

const retention = (it) =>
  [it.max_age_ms && duration(it.max_age_ms), it.max_bytes && bytes(it.max_bytes)].filter(Boolean).join(" or ") ||
  "everything";

function add() {
  form({
    title: "Add a stream",
    fields: [
      vhostField(),
      nameField(),
      { name: "age", label: "Keep for", placeholder: "ever", hint: "Such as 12h or 7D" },
      { name: "partitions", label: "Partitions", type: "number", hint: "Makes it a super stream" },
      argumentsField('{"x-max-length-bytes": 20000000000}'),
    ],
    submit: "Add",
    async run({ vhost, name, age, partitions, arguments: given }) {
      const body = { arguments: { ...(age && { "x-max-age": age }), ...given } };
      if (partitions) return send("PUT", path`stream/super-streams/${vhost}/${name}`, { ...body, partitions });
      await create(path`streams/${vhost}/${name}`, body);
      go(url(["streams", vhost, name]));
    },
  });
}

export async function streams() {
  const columns = [
    column(
      "Name",
      (it) => [
        streamLink(it.vhost, it.name),
        it.blocked_by && badge("blocked"),
        it.super_stream && h("small", `partition of ${it.super_stream}`),
      ],
      "name",
    ),
    vhostColumn(),
    column("Keeps", retention),
    number("Messages", (it) => count(it.messages), "messages"),
    number("Size", (it) => bytes(it.bytes), "bytes"),
    number("Groups", (it) => count(it.groups), "groups"),
    number("In", (it) => rate(it.message_stats.publish_details.rate), "message_stats.publish_details.rate"),
    number("Out", (it) => rate(it.message_stats.deliver_get_details.rate), "message_stats.deliver_get_details.rate"),
  ];
  const nothing = empty(
    "No streams yet.",
    "A stream keeps its messages for any number of readers. Add one here, or run `tailrace streams create events`.",
  );
  return page(
    { title: "Streams", actions: button("Add a stream", add, "primary") },
    await listing({ title: "All streams", target: scoped("streams"), columns, nothing }),
  );
}

function setRetention(it, target) {
  const [hours, megabytes] = [it.max_age_ms / HOUR_MS || undefined, it.max_bytes / 1e6 || undefined];
  const limit = (value, before, unit) =>
    value === before ? undefined : value === undefined ? null : Math.round(value * unit);
  form({
    title: `Retention of ${it.name}`,
    text: "Messages past a lower limit are deleted for good. An empty field sets no limit.",
    fields: [
      { name: "age", label: "Hours to keep", type: "number", value: hours },
      { name: "size", label: "Megabytes to keep", type: "number", value: megabytes },
    ],
    run: ({ age, size }) =>
      send("PUT", `${target}/retention`, {
        max_age_ms: limit(age, hours, HOUR_MS),
        max_bytes: limit(size, megabytes, 1e6),
      }),
  });
}

function truncate(it, target) {
  form({
    title: `Truncate ${it.name}?`,
    text: "The messages before this position are deleted for good, even if a group has not read them.",
    fields: [positionField("Keep from")],
    submit: "Truncate",
    danger: true,
    run: async ({ to }) =>
      `Removed ${plural((await send("POST", `${target}/truncate`, { before: position(to) })).removed, "message")}.`,
  });
}

async function removeSuper({ vhost, super_stream: name }) {
  const whole = await get(path`streams/${vhost}/${name}`);
  const loss = `Its ${plural(whole.partitions.length, "partition")} go with it: ${plural(whole.messages, "message")}, every group's position, and the queues that read them.`;
  confirmDelete(`super stream ${name}`, loss, path`stream/super-streams/${vhost}/${name}`, url(["streams"]));
}

/** The readers are fetched after the stream, which grows meanwhile. This moves its end to where they saw it. */
function catchUp(it, groups) {
  const end = Math.max(it.next_offset, ...groups.map((group) => (group.ahead ? 0 : group.next_offset + group.lag)));
  if (it.spans.length) it.spans.at(-1).next_offset = end;
  return Object.assign(it, { messages: it.messages + end - it.next_offset, next_offset: end });
}

/** The column in which the segments and every reader share one scale of offsets. */
function trackColumn(it) {
  const share = (offset) =>
    it.messages ? Math.min(1, Math.max(0, (offset - it.first_offset) / (it.next_offset - it.first_offset))) : 1;
  const between = (from, to) => ({ left: `${100 * share(from)}%`, width: `${100 * (share(to) - share(from))}%` });
  const browse = (from) => url(["messages", it.vhost, it.name], { from });
  const segment = (span) =>
    h("a.segment", {
      class: span.compressed ? "compressed" : null,
      style: between(span.first_offset, span.next_offset),
      href: browse(span.first_offset),
      tabindex: -1,
      title: `${plural(span.segments, "segment")}, ${bytes(span.bytes)}${span.compressed ? ", compressed" : ""}\nOffsets ${count(span.first_offset)} to ${count(span.next_offset - 1)}\n${time(span.first_timestamp)} to ${time(span.last_timestamp)}`,
    });
  const end = (offset, moment) => h("span", h("strong", count(offset)), h("small", time(moment)));
  const scale = [
    h("div.ends", end(it.first_offset, it.spans[0]?.first_timestamp), end(it.next_offset, it.last_timestamp)),
    h(
      "div.segments",
      it.spans.map(segment),
      it.gaps.map((gap) => h("span.gap", { style: between(...gap), title: "Lost to damage" })),
    ),
  ];
  const show = (group) => {
    const at = share(group.next_offset);
    return h(
      "div.track",
      { class: progress(group).tone },
      h("span.unread", { style: { left: `${100 * at}%` } }),
      h(
        "a.marker",
        {
          class: at > 0.5 ? "late" : null,
          style: { left: `${100 * at}%` },
          href: browse(Math.min(group.next_offset, it.next_offset)),
          title: "Browse from here",
        },
        h("span", count(group.next_offset)),
      ),
    );
  };
  return { title: scale, show, class: "timeline" };
}

export async function stream({ names: [vhost, name] }) {
  const target = path`streams/${vhost}/${name}`;
  const it = await get(`${target}/timeline`);
  const [readers, bindings, asQueue] = await Promise.all([
    listing({
      title: "Timeline",
      target: path`groups/${vhost}/${name}`,
      order: "-lag",
      columns: (groups) => [nameColumn, trackColumn(catchUp(it, groups)), ...stateColumns],
      nothing: [it.messages > 0 && h("div.timeline.alone", trackColumn(it).title), noGroups()],
    }),
    bindingsTo(vhost, "q", name),
    get(path`queues/${vhost}/${name}`),
  ]);
  const loss = `Its ${plural(it.messages, "message")}, its bindings and the positions of its ${plural(it.groups, "reader")} are lost for good. Queues that read it go too.`;
  return page(
    {
      title: name,
      above: within("Streams", vhost),
      badges: it.blocked_by && badge("blocked"),
      actions: [
        linkButton("Browse", url(["messages", vhost, name]), { class: "primary" }),
        button("Publish", () => publish(vhost, "", name)),
        button("Retention", () => setRetention(it, target)),
        button("Truncate", () => truncate(it, target), "danger"),
        button("Delete", () => confirmDelete(`stream ${name}`, loss, target, url(["streams"])), "danger"),
      ],
    },
    tiles({
      Messages: count(it.messages),
      Size: bytes(it.bytes),
      Segments: count(it.segments),
      Publish: rate(it.message_stats.publish_details.rate),
      Deliver: rate(it.message_stats.deliver_get_details.rate),
    }),
    readers,
    card(
      "Details",
      it.super_stream && button("Delete the super stream", () => removeSuper(it), "danger"),
      facts({
        Blocked: it.blocked_by,
        Keeps: retention(it),
        "Held by": it.held_by.join(", "),
        "Segment size": bytes(it.segment_bytes),
        "Partition of": it.super_stream,
        Policy: it.policy,
        Leader: asQueue.leader,
        Arguments: pairs(it.arguments),
      }),
    ),
    consumersCard(asQueue.consumer_details),
    bindings,
  );
}
