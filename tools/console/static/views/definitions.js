// Exporting and importing definitions.

import { request, send } from "../api.js";
import { form, toast } from "../dialog.js";
import { h } from "../dom.js";
import { loadSession, scoped } from "../place.js";
import { button, card, page } from "../widgets.js";

async function download() {
  const href = URL.createObjectURL(
    new Blob([await request("GET", scoped("definitions"))], { type: "application/json" }),
  );
  h("a", { href, download: "definitions.json" }).click();
  URL.revokeObjectURL(href);
}

function upload(scope) {
  form({
    title: `Import into ${scope}?`,
    text: "Users, permissions, policies and links of the same name are replaced, passwords included. Nothing is imported if any part is invalid.",
    fields: [{ name: "file", label: "File", type: "file", required: true }],
    submit: "Import",
    danger: true,
    async run({ file }) {
      const { notices } = await send("POST", scoped("definitions"), file, { notices: true });
      if (notices.length) toast(notices.slice(0, 10).join(" "), "warning");
      await loadSession().catch(() => {}); // If the import replaced this user, the next view asks for a login.
      return "Imported.";
    },
  });
}

export function definitions({ query }) {
  const scope = query.vhost ? `the virtual host ${query.vhost}` : "the whole broker";
  return page(
    { title: "Definitions", seconds: 30 },
    card(
      "Export",
      button("Download", download, "primary"),
      h(
        "p.text",
        `One JSON file with the queues, streams, exchanges, bindings, policies and links of ${scope}, and no messages. It can hold password hashes and the passwords of links, so keep it safe.`,
      ),
    ),
    card(
      "Import",
      button("Import a file", () => upload(scope)),
      h("p.text", `Takes a file from Tailrace or from RabbitMQ, and adds what it defines to ${scope}.`),
    ),
  );
}
