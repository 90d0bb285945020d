// The readers of streams: groups, and the positions of queues and links.

import { path, send } from "../api.js";
import { act, confirmDelete, form, position, positionField } from "../dialog.js";
import { h } from "../dom.js";
import { count, duration, plural, rate } from "../format.js";
import { may, scoped } from "../place.js";
import {
  actions,
  badge,
  button,
  column,
  empty,
  listing,
  muted,
  number,
  page,
  queueLink,
  streamLink,
  vhostColumn,
} from "../widgets.js";

const target = (group) => path`groups/${group.vhost}/${group.stream}/${group.name}`;

export function progress({ lag, lag_details, paused, ahead }) {
  const change = lag_details.rate;
  if (paused) return { text: "paused" };
  if (ahead) return { text: "past the end", tone: "warning" };
  if (!lag) return { text: "caught up", tone: "good" };
  if (change > 0) return { text: "falling behind", tone: "bad", detail: `by ${rate(change)}` };
  if (change < 0) return { text: "catching up", tone: "good", detail: `in about ${duration((1000 * lag) / -change)}` };
  return { text: "behind", tone: "warning" };
}

const forceField = (group) =>
  group.members > 0 && { name: "force", type: "checkbox", label: `Disconnect its ${plural(group.members, "member")}` };

function reset(group) {
  form({
    title: `Reset ${group.name}?`,
    text: `It is at offset ${count(group.next_offset)}, with ${plural(group.lag, "message")} unread. Moving it ahead skips messages, and moving it back delivers them again.`,
    fields: [positionField("New position"), forceField(group)],
    submit: "Reset",
    danger: true,
    async run({ to, force }) {
      const [moved] = await send("POST", `${target(group)}/reset`, { to: position(to), force });
      return `${group.name} is now at offset ${count(moved.next_offset)}.`;
    },
  });
}

const isLink = (group) => group.kind !== "group" && group.kind !== "queue";

function remove(group) {
  if (group.kind === "queue") {
    const loss = `Its position and its bindings are lost, and its consumers cancelled. The stream keeps its messages.`;
    return confirmDelete(`queue ${group.name}`, loss, path`queues/${group.vhost}/${group.name}`);
  }
  const advice = isLink(group)
    ? ` To end the ${group.kind} itself, delete it under Links on the broker that runs it.`
    : "";
  form({
    title: `Delete ${group.name}?`,
    text: `Its position, offset ${count(group.next_offset)}, is lost. The stream keeps its messages.${advice}`,
    fields: [
      isLink(group)
        ? { name: "force", type: "checkbox", label: `The ${group.kind} no longer exists` }
        : forceField(group),
    ],
    submit: "Delete",
    danger: true,
    run: ({ force }) => send("DELETE", target(group), undefined, { force }),
  });
}

const controls = (group) => [
  button("Reset", () => reset(group)),
  group.paused
    ? button("Resume", () => act("POST", `${target(group)}/resume`, `${group.name} goes on.`), null, "Pause")
    : button("Pause", () => act("POST", `${target(group)}/pause`, `${group.name} is paused.`)),
  button("Delete", () => remove(group), "danger"),
];

export const nameColumn = column(
  "Name",
  (group) => [
    h("strong", group.kind === "queue" ? queueLink(group.vhost, group.name) : group.name),
    h(
      "small",
      [
        group.kind,
        group.members && plural(group.members, "member"),
        group.holds && "holds retention",
        group.missed && `missed ${count(group.missed)}`,
      ]
        .filter(Boolean)
        .join(" · "),
    ),
  ],
  "name",
);

export const stateColumns = [
  number("Lag", (group) => [count(group.lag), group.lag > 0 && h("small", `${duration(group.lag_ms)} old`)], "lag"),
  column(
    "State",
    (group) => {
      const { text, tone, detail } = progress(group);
      return [badge(text, tone), detail && h("small", detail)];
    },
    "lag_details.rate",
  ),
  actions((group) => (!isLink(group) || may("policymaker")) && controls(group)),
];

export const noGroups = () =>
  empty(
    "No groups yet.",
    "One appears when a consumer stores its offset, or reads with `tailrace replay STREAM --group NAME`.",
  );

export async function groups() {
  const columns = [
    nameColumn,
    vhostColumn(),
    column("Stream", (group) => streamLink(group.vhost, group.stream)),
    number("Offset", (group) => muted(count(group.next_offset))),
    ...stateColumns,
  ];
  const all = await listing({
    title: "Every reader of every stream",
    target: scoped("groups"),
    order: "-lag",
    columns,
    nothing: noGroups(),
  });
  return page({ title: "Groups" }, all);
}
