// The bindings at either end of a queue, stream or exchange. `kind` is `q` or `e`, as in the API's paths.

import { path, send } from "../api.js";
import { argumentsField, confirmDelete, form } from "../dialog.js";
import { h } from "../dom.js";
import { actions, button, column, empty, exchangeLink, exchangeName, listing, pairs, queueLink } from "../widgets.js";

function bind(vhost, fixed) {
  form({
    title: "Add a binding",
    fields: [
      !fixed.source && { name: "source", label: "From exchange", required: true },
      !fixed.kind && { name: "kind", label: "To a", options: { q: "queue or stream", e: "exchange" } },
      !fixed.kind && { name: "destination", label: "Named", required: true },
      { name: "routing_key", label: "Routing key" },
      argumentsField('{"x-match": "all"}'),
    ],
    submit: "Bind",
    run(values) {
      const { source, kind, destination, ...body } = { ...fixed, ...values };
      return send("POST", path`bindings/${vhost}/e/${source}/${kind}/${destination}`, body);
    },
  });
}

function unbind({ vhost, source, destination, destination_type, routing_key, properties_key }) {
  const loss = `Messages that reach ${destination} only by this binding from ${source}, with the key "${routing_key}", will no longer get there.`;
  const target = path`bindings/${vhost}/e/${source}/${destination_type[0]}/${destination}/${properties_key}`;
  confirmDelete("this binding", loss, target, null, "Remove");
}

const columns = (end) => [
  end,
  column("Routing key", (it) => it.routing_key && h("code", it.routing_key)),
  column("Arguments", (it) => pairs(it.arguments)),
  actions((it) => it.source && button("Remove", () => unbind(it), "danger")),
];

export const bindingsTo = (vhost, kind, name) =>
  listing({
    title: kind === "q" ? "Bindings" : "Bound from",
    id: "in_",
    named: false,
    target:
      kind === "q"
        ? path`queues/${vhost}/${name}/bindings`
        : path`exchanges/${vhost}/${exchangeName(name)}/bindings/destination`,
    columns: columns(column("From", (it) => exchangeLink(vhost, it.source))),
    tools: button("Add a binding", () => bind(vhost, { kind, destination: name })),
    nothing: empty("No exchange leads here."),
  });

export const bindingsFrom = (vhost, name) =>
  listing({
    title: "Bound to",
    id: "out_",
    named: false,
    target: path`exchanges/${vhost}/${exchangeName(name)}/bindings/source`,
    columns: columns(
      column("To", (it) => (it.destination_type === "queue" ? queueLink : exchangeLink)(vhost, it.destination)),
    ),
    tools: name && button("Add a binding", () => bind(vhost, { source: name })),
    nothing: empty("Nothing is bound.", "Messages published here reach no queue until one is bound."),
  });
