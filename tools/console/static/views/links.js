// Shovels, mirrors and federation. Seeing their state takes the monitoring tag, and changing them policymaker.

import { get, path, send } from "../api.js";
import { act, confirmDelete, form, nameField, position, vhostField } from "../dialog.js";
import { h } from "../dom.js";
import { count } from "../format.js";
import { may, scoped } from "../place.js";
import { actions, badge, button, card, column, empty, long, number, page, spansVhosts, table } from "../widgets.js";

const URI_HINT = "amqp://user:password@host/vhost, or rabbitmq-stream://… for Tailrace";
const KINDS = ["stream", "queue", "exchange"];

const moreField = (placeholder) => ({ name: "more", label: "Other settings", type: "json", placeholder });
const setUp = (kind, vhost, name, body) =>
  send("POST", path`${kind}/vhost/${vhost}/${name}`, body).then(() => `${name} is set up.`);

function addShovel() {
  form({
    title: "Add a shovel",
    fields: [
      vhostField(),
      nameField(),
      { name: "kind", label: "Source kind", options: KINDS },
      { name: "source", label: "Source name", required: true },
      { name: "key", label: "Binding key", placeholder: "everything", when: ({ kind }) => kind === "exchange" },
      { name: "start", label: "Start at", placeholder: "first", when: ({ kind }) => kind === "stream" },
      { name: "from", label: "Source broker", placeholder: "this one", hint: URI_HINT },
      {
        name: "asKind",
        label: "Destination kind",
        options: { "": "as the source", stream: "stream", queue: "queue", exchange: "exchange" },
      },
      { name: "destination", label: "Destination name", required: true },
      { name: "to", label: "Destination broker", placeholder: "this one" },
      moreField('{"rate": 1000}'),
    ],
    submit: "Add",
    run({ vhost, name, kind, source, key, start, from, asKind, destination, to, more }) {
      const local = `rabbitmq-stream:///${encodeURIComponent(vhost)}`;
      const value = {
        "src-uri": from || local,
        [`src-${kind}`]: source,
        ...(kind === "exchange" && (key ? { "src-exchange-key": key } : { "src-exchange-all": true })),
        ...(start && { "src-start": position(start) }),
        "dest-uri": to || local,
        [`dest-${asKind || kind}`]: destination,
        ...more,
      };
      return setUp("shovels", vhost, name, { value });
    },
  });
}

function addMirror() {
  form({
    title: "Add a mirror",
    fields: [
      vhostField(),
      { ...nameField(), label: "Stream" },
      { name: "uri", label: "Source broker", required: true, hint: "rabbitmq-stream://user:password@host/vhost" },
      { name: "stream", label: "Its name there", placeholder: "the same" },
      { name: "hold", label: "Keep the source's retention from passing the mirror", type: "checkbox", value: true },
    ],
    submit: "Add",
    run: ({ vhost, name, stream, ...value }) =>
      setUp("mirrors", vhost, name, { value: { ...value, stream: stream || undefined } }),
  });
}

function addFederation() {
  form({
    title: "Add an upstream",
    text: "This also sets a policy for what is federated.",
    fields: [
      vhostField(),
      nameField(),
      { name: "uri", label: "Upstream broker", required: true, hint: URI_HINT },
      { name: "kind", label: "Federate", options: ["exchanges", "queues"] },
      { name: "pattern", label: "Whose names match", required: true, placeholder: "^orders" },
      moreField('{"max-hops": 2}'),
    ],
    submit: "Add",
    run: ({ vhost, name, uri, kind, pattern, more }) =>
      setUp("federation", vhost, name, { value: { uri, ...more }, [kind]: pattern }),
  });
}

const broker = (uri) => uri?.replace(/^[^:]+:\/\/(?=\/|$)/, "this broker ");
const end = (name, uri) => [name, h("small", broker([uri].flat()[0]))];
const shovelEnd = (side) => (it) =>
  end(
    [...KINDS, "name"].map((kind) => it[`${side}_${kind}`]).find((name) => name != null),
    it[`${side}_uri`],
  );

const SECTIONS = [
  {
    title: "Shovels",
    noun: "shovel",
    kind: "shovels",
    states: "shovels",
    component: "shovel",
    add: addShovel,
    advice: "A shovel moves messages from a stream, queue or exchange to another, on this broker or elsewhere.",
    loss: "Its position is lost, and so are any messages that it has buffered from an exchange.",
    ends: [long("From", shovelEnd("src")), long("To", shovelEnd("dest"))],
  },
  {
    title: "Mirrors",
    noun: "mirror",
    kind: "mirrors",
    states: "mirrors",
    component: "mirror",
    add: addMirror,
    advice: "A mirror keeps a copy of another broker's stream, with the same offsets, ready to take over.",
    loss: "The copy stops following its source. It keeps the messages that it has.",
    ends: [long("From", (it) => end(it.source_stream ?? it.stream ?? it.name, it.uri))],
  },
  {
    title: "Federation",
    noun: "upstream",
    kind: "federation",
    states: "federation-links",
    component: "federation-upstream",
    add: addFederation,
    advice:
      "Federation brings in what is published to exchanges or queues on another broker, as far as it is wanted here.",
    loss: "Its links end, and messages that wait for them on the other broker are deleted.",
    ends: [
      long("From", (it) => end(it[`upstream_${it.type}`], it.uri)),
      long("To", (it) => (it.id ? `${it.type} ${it[it.type]}` : "nothing matches yet")),
    ],
  },
];

async function edit(section, it) {
  const target = path`parameters/${section.component}/${it.vhost}/${it.name}`;
  form({
    title: `Edit ${it.name}`,
    text: "Passwords show as ***, and have to be typed again. A new source or destination starts afresh.",
    fields: [{ name: "value", label: "Settings", type: "json", value: (await get(target)).value }],
    run: (body) => send("PUT", target, body),
  });
}

function promote(it, target) {
  form({
    title: `Promote ${it.name}?`,
    text: "It stops following its source for good, and takes publishers.",
    fields: [{ name: "force", label: "Even if it lacks messages that the source has", type: "checkbox" }],
    submit: "Promote",
    danger: true,
    run: (body) => send("POST", `${target}/promote`, body),
  });
}

function controls(section, it) {
  const target = () => path`${section.kind}/vhost/${it.vhost}/${it.name}`;
  const control = (text, method, told, key) =>
    button(text, () => act(method, `${target()}/${text.toLowerCase()}`, `${it.name} ${told}.`), null, key);
  return [
    it.state !== "paused" && control("Pause", "POST", "is paused"),
    (!it.state || it.state === "paused") && control("Resume", "POST", "goes on", it.state && "Pause"),
    it.state !== "paused" && control("Restart", "DELETE", "starts again"),
    section.kind === "mirrors" && button("Promote", () => promote(it, target())),
    button("Edit", () => edit(section, it)),
    button("Delete", () => confirmDelete(`${section.noun} ${it.name}`, section.loss, target()), "danger"),
  ];
}

async function show(section) {
  const [running, defined] = await Promise.all([
    may("monitoring") ? get(scoped(section.states)) : [],
    may("policymaker") ? get(scoped(`parameters/${section.component}`)) : [],
  ]);
  const idle = defined
    .filter(({ vhost, name }) => !running.some((it) => it.vhost === vhost && it.name === name))
    .map(({ vhost, name, value }) => ({
      ...Object.fromEntries(Object.entries(value).map(([key, each]) => [key.replaceAll("-", "_"), each])),
      vhost,
      name,
    }));
  const columns = [
    column("Name", (it) => [h("strong", it.name), spansVhosts() && h("small", `in ${it.vhost}`)]),
    ...section.ends,
    ...(may("monitoring")
      ? [
          long("State", (it) => [badge(it.state ?? "idle"), it.error && h("small", it.error)]),
          number("Moved", (it) => count(it.moved)),
          number("Lag", (it) => count(it.lag)),
        ]
      : []),
    may("policymaker") && actions((it) => controls(section, it)),
  ];
  const add =
    may("policymaker") && button(`Add ${section.noun === "upstream" ? "an" : "a"} ${section.noun}`, section.add);
  return card(section.title, add, table([...running, ...idle], columns, empty(`No ${section.noun}s.`, section.advice)));
}

export const links = async () => page({ title: "Links" }, await Promise.all(SECTIONS.map(show)));
