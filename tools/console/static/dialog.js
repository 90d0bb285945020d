// Forms, confirmations and notices.

import { parseJson, send } from "./api.js";
import { h, update } from "./dom.js";
import { currentVhost, go, refresh, session } from "./place.js";

export function toast(text, tone) {
  const notice = h("div.toast", { class: tone, onclick: () => notice.remove() }, text);
  document.getElementById("toasts").append(notice);
  setTimeout(() => notice.remove(), tone ? 15_000 : 5000);
}

/**
 * Fields are `{name, label, type, value, hint, required, options, when(values)}`, where `type` is an input's, `select`,
 * `textarea` or `json`. `run` gets their values, and returns what to tell; if it throws, the form stays, with the reason.
 */
export function form({ title, text, fields = [], submit = "Save", danger, run }) {
  fields = fields.filter(Boolean).map((field) => ({ ...field, input: input(field) }));
  const problem = h("p.problem", { role: "alert" });
  const accept = h("button", { class: danger ? "danger-filled" : "primary" }, submit);
  const labels = fields.map(({ label, hint, type, input }) =>
    h("div.field", h("label", { class: type }, h("span", label), input), hint && h("small", hint)),
  );
  const oninput = () => {
    const texts = Object.fromEntries(fields.map(({ name, input }) => [name, input.value]));
    fields.forEach(({ when, input }, index) => (input.disabled = labels[index].hidden = when ? !when(texts) : false));
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    accept.disabled = true;
    update(problem);
    try {
      const active = fields.filter(({ input }) => !input.disabled);
      const told = await run(Object.fromEntries(active.map((field) => [field.name, valueOf(field)])));
      dialog.close();
      if (typeof told === "string") toast(told);
    } catch (error) {
      update(problem, error.message);
    }
    accept.disabled = false;
    refresh();
  };
  const cancel = h("button", { type: "button", autofocus: !fields.length, onclick: () => dialog.close() }, "Cancel");
  const dialog = h(
    "dialog",
    { "aria-label": title, onclose: () => dialog.remove() },
    h(
      "form",
      { oninput, onsubmit },
      h("h2", title),
      text && h("p", text),
      labels,
      problem,
      h("div.actions", cancel, accept),
    ),
  );
  oninput();
  document.body.append(dialog);
  dialog.showModal();
}

function input({ type = "text", value, options, required, placeholder }) {
  if (options) {
    const choices = Array.isArray(options) ? options.map((each) => [each, each]) : Object.entries(options);
    return h(
      "select",
      choices.map(([each, text]) => h("option", { value: each, selected: each === value }, text)),
    );
  }
  if (type === "checkbox") return h("input", { type, checked: value });
  const common = { required, placeholder, spellcheck: "false", autocapitalize: "off" };
  if (type === "json") value = Object.keys(value ?? {}).length ? JSON.stringify(value, null, 2) : "";
  if (type === "json" || type === "textarea") {
    return h("textarea", { ...common, rows: Math.min(12, Math.max(3, value?.split("\n").length ?? 0)) }, value);
  }
  const autocomplete = type === "password" ? "new-password" : "off";
  return h("input", { ...common, type, value, autocomplete, step: type === "number" && "any" });
}

function valueOf({ type, label, input }) {
  if (type === "checkbox") return input.checked;
  if (type === "file") return input.files[0];
  if (type === "number") return input.value === "" ? undefined : input.valueAsNumber;
  if (type !== "json") return input.value;
  try {
    const value = parseJson(input.value.trim() || "{}");
    if (value?.constructor === Object) return value;
  } catch (error) {
    throw new Error(`${label}: ${error.message}`);
  }
  throw new Error(`${label} must be a JSON object, such as {"key": "value"}.`);
}

export const nameField = () => ({ name: "name", label: "Name", required: true });
export const vhostField = (value = currentVhost()) => ({
  name: "vhost",
  label: "Virtual host",
  options: session.vhosts.includes(value) ? session.vhosts : [value ?? "", ...session.vhosts],
  value,
});
export const argumentsField = (placeholder) => ({ name: "arguments", label: "Arguments", type: "json", placeholder });
export const positionField = (label, value) => ({
  name: "to",
  label,
  value,
  required: true,
  hint: "first, last, next, an offset, an age such as 10m, or a time such as 2027-05-01 09:30",
});

/** A time without a zone is meant as the viewer's, and the broker would read it as its own. */
export function position(text) {
  const [, date, clock = "00:00"] = text.trim().match(/^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:[\d:.]+))?$/) ?? [];
  return (date && new Date(`${date}T${clock}`).toJSON()) || text;
}

/** Asks before deleting. `loss` says what goes with it, and `then` is the view to go to. */
export function confirmDelete(what, loss, target, then, submit = "Delete") {
  form({
    title: `${submit} ${what}?`,
    text: loss,
    submit,
    danger: true,
    async run() {
      await send("DELETE", target);
      if (then) go(then);
      return "Done.";
    },
  });
}

/** Makes a change that needs no question. */
export async function act(method, target, told) {
  await send(method, target);
  toast(told);
  refresh();
}

/** A PUT that adds an object must not quietly replace one of the same name. */
export async function create(target, body) {
  const exists = await send("GET", target).then(
    () => true,
    (error) => error.status !== 404 && Promise.reject(error),
  );
  if (exists) throw new Error("There is already one of that name.");
  await send("PUT", target, body);
}
