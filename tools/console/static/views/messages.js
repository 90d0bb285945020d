// The message browser, publishing a test message, and sending dead letters back.

import { ApiError, get, parseJson, path, request, send } from "../api.js";
import { form, position, toast } from "../dialog.js";
import { asText, h } from "../dom.js";
import { bytes, count, hex, hexDump, indented, plural, time } from "../format.js";
import { go, varied } from "../place.js";
import { badge, button, empty, exchangeName, facts, link, linkButton, muted, page, pairs } from "../widgets.js";

const PAGE_SIZE = 25;
const BODY_BYTES = 16_384;
const WHOLE_BODY_BYTES = 1_048_576;

export function publish(vhost, exchange, key) {
  form({
    title: key === undefined ? `Publish to ${exchangeName(exchange)}` : `Publish to ${key}`,
    fields: [
      key === undefined && { name: "routing_key", label: "Routing key" },
      { name: "payload", label: "Body", type: "textarea" },
      { name: "payload_encoding", label: "The body is", options: { string: "text", base64: "base64" } },
      { name: "headers", label: "Headers", type: "json", placeholder: '{"region": "eu"}' },
      { name: "properties", label: "Properties", type: "json", placeholder: '{"content_type": "application/json"}' },
    ],
    submit: "Publish",
    async run({ headers, properties, ...message }) {
      const body = { routing_key: key, ...message, properties: { headers, ...properties } };
      const { routed } = await send("POST", path`exchanges/${vhost}/${exchangeName(exchange)}/publish`, body);
      if (!routed) throw new Error("It was published, and reached no queue or stream.");
      return "Published.";
    },
  });
}

const deathOf = (message) => {
  const death = message.headers?.["x-death"]?.[0];
  return typeof death?.queue === "string" && typeof death.reason === "string" ? death : null;
};

/** All of a queue's dead letters, or the one given. */
export function sendBack(vhost, queue, message) {
  form({
    title: message ? `Send this message back to ${deathOf(message).queue}?` : `Send back the dead letters in ${queue}?`,
    text: `${message ? "It" : "Each"} leaves ${queue} and joins the end of the queue where it died, in one step.`,
    submit: "Send back",
    async run() {
      const chosen = message && { offsets: [message.offset], priority: message.properties?.priority ?? 0 };
      const { sent, stayed } = await send("POST", path`queues/${vhost}/${queue}/send-back`, chosen ?? {});
      for (const [reason, number] of Object.entries(stayed))
        toast(`${plural(number, "message")} stayed: ${reason}.`, "bad");
      const told = Object.entries(sent).map(([name, number]) => `Sent ${plural(number, "message")} back to ${name}.`);
      return told.join(" ") || "Nothing was sent back.";
    },
  });
}

async function read(target, query) {
  const text = await request("GET", `${target}/messages`, undefined, query);
  return text.split("\n").filter(Boolean).map(parseJson);
}

function row(message, { vhost, name, type }, isOpen, onward) {
  const binary = message.body === undefined ? atob(message.body_base64) : null;
  const size = message.truncated_from ?? binary?.length ?? new Blob([message.body]).size;
  const death = deathOf(message);
  const key = `${message.properties?.priority}:${message.offset}:${message.timestamp}`;
  return h(
    "details.message",
    { key, open: isOpen },
    h(
      "summary",
      h("strong.offset", count(message.offset)),
      h("span.when", time(message.timestamp)),
      h("span.key", asText(message.routing_key)),
      h("code.excerpt", binary === null ? message.body.slice(0, 160) : hex(binary.slice(0, 48))),
      h(
        "span.marks",
        death && badge(death.reason, "warning"),
        message.redelivered && badge("redelivered"),
        muted(bytes(size)),
      ),
    ),
    h(
      "div.opened",
      facts({
        Exchange: asText(exchangeName(message.exchange)),
        "Routing key": asText(message.routing_key),
        Stored: message.timestamp,
        "Died in": death?.queue,
        Properties: pairs(message.properties),
        Headers: pairs(message.headers),
      }),
      size
        ? h(
            "pre",
            { tabindex: 0, class: binary === null ? null : "hex" },
            binary === null ? (indented(message.body) ?? message.body) : hexDump(binary),
          )
        : muted("The body is empty."),
      h(
        "div.actions",
        death && type !== "stream" && button("Send back", () => sendBack(vhost, name, message), "primary"),
        message.truncated_from && [
          muted(`The body is cut short. It has ${bytes(size)}.`),
          onward && linkButton("Show up to 1 MB", onward),
        ],
      ),
    ),
  );
}

export async function messages({ names: [vhost, name], query }) {
  const target = path`queues/${vhost}/${name}`;
  const it = await get(target, { columns: "name,vhost,type,messages_ready" });
  const isStream = it.type === "stream";
  const { follow, alone } = query;
  const from = follow ? "next" : position(query.from ?? "first");
  const skip = follow ? -PAGE_SIZE : Number(query.skip) || 0;
  const wanted = { from, skip, limit: alone ? 1 : PAGE_SIZE + 1, truncate: alone ? WHOLE_BODY_BYTES : BODY_BYTES };
  const lines = await read(target, wanted).catch((error) => {
    if (error instanceof ApiError && error.status === 400) return [{ error: error.message }];
    throw error;
  });
  const failure = lines.at(-1)?.error && lines.pop().error;
  const shown = follow ? lines.slice(-PAGE_SIZE) : lines.slice(0, PAGE_SIZE);

  const at = (place) => varied({ follow: null, alone: null, from: null, skip: null, ...place });
  // A stream's offsets stay put. A queue's can repeat, one run for each priority, so its pages count messages.
  const moved = (by, more) =>
    at({
      ...(isStream && shown.length ? { from: shown[0].offset, skip: by || null } : { from, skip: skip + by || null }),
      ...more,
    });
  const rows = shown.map((message, index) =>
    row(
      message,
      it,
      Boolean(alone),
      !alone && (isStream ? at({ from: message.offset, alone: 1 }) : moved(index, { alone: 1 })),
    ),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    go(at({ from: event.target.elements.from.value.trim() }));
  };
  const isAtStart = (from === "first" && skip <= 0) || (shown[0]?.offset === 0 && isStream);
  const nothing = it.messages_ready
    ? empty("No messages from here on.", "Go to an earlier position, or follow live.")
    : empty(
        isStream ? "The stream is empty." : "No message is ready.",
        "Publish one, or follow live to see them as they come.",
      );
  const listing = isStream ? "streams" : "queues";
  return page(
    {
      title: `Messages in ${name}`,
      above: [link(isStream ? "Streams" : "Queues", [listing]), " / ", link(name, [listing, vhost, name])],
      badges: badge(`${count(it.messages_ready)} ${isStream ? "kept" : "ready"}`),
      actions: [
        !isStream && shown.some(deathOf) && button("Send all back", () => sendBack(vhost, name)),
        button("Publish", () => publish(vhost, "", name)),
      ],
      seconds: follow ? 2 : 10,
    },
    h(
      "section.card",
      h(
        "header",
        h(
          "form.actions.position",
          { onsubmit },
          h("input", {
            name: "from",
            "aria-label": "Position",
            placeholder: "Offset, time, or age such as 10m",
            value: query.from ?? "",
          }),
          h("button", "Go"),
        ),
        h(
          "div.actions",
          h(
            "div.switch",
            linkButton("Oldest", at({})),
            linkButton("Earlier", !isAtStart && moved(-PAGE_SIZE)),
            linkButton("Later", !follow && (alone || lines.length > PAGE_SIZE) && moved(shown.length)),
            linkButton("Newest", at({ from: "next", skip: -PAGE_SIZE })),
          ),
          follow
            ? linkButton("Stop following", moved(0), { class: "live" })
            : linkButton("Follow live", at({ follow: 1 })),
        ),
      ),
      h("div", { key: alone ? "one" : "page" }, follow ? rows.reverse() : rows),
      failure ? h("p.problem", { role: "alert" }, failure) : !rows.length && nothing,
      !isStream &&
        h("footer", muted("Browsing takes nothing off the queue. Messages out with consumers are not shown.")),
    ),
  );
}
