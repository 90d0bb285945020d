// Users.

import { get, path, send } from "../api.js";
import { confirmDelete, create, form, nameField } from "../dialog.js";
import { go, loadSession, session, url } from "../place.js";
import { badge, button, column, empty, link, listing, muted, page } from "../widgets.js";
import { limitsCard, permissionCards } from "./permissions.js";

const tagsField = (tags = []) => ({
  name: "tags",
  label: "Tags",
  value: tags.join(", "),
  hint: "administrator, monitoring, policymaker or management. With none, the user cannot log in here.",
});

function add() {
  form({
    title: "Add a user",
    fields: [
      nameField(),
      {
        name: "password",
        label: "Password",
        type: "password",
        hint: "Empty for a user who logs in with a certificate",
      },
      tagsField(),
    ],
    submit: "Add",
    async run({ name, ...body }) {
      await create(path`users/${name}`, body);
      go(url(["users", name]));
    },
  });
}

export async function users() {
  const columns = [
    column("Name", (it) => link(it.name, ["users", it.name]), "name"),
    column("Tags", (it) => it.tags.map((tag) => badge(tag, null))),
    column("Password", (it) => (it.password_hash ? "set" : muted("none"))),
  ];
  return page(
    { title: "Users", actions: button("Add a user", add, "primary") },
    await listing({
      title: "All users",
      target: "users",
      columns,
      nothing: empty("No stored users.", "Add one here."),
    }),
  );
}

function edit(it, target) {
  form({
    title: `Edit ${it.name}`,
    fields: [
      tagsField(it.tags),
      {
        name: "password",
        label: "New password",
        type: "password",
        hint: "Empty keeps the password. A new one logs the user out of the console.",
      },
    ],
    async run({ tags, password }) {
      await send("PUT", target, { tags, password: password || undefined });
      if (it.name === session.user.name) await loadSession().catch(() => {}); // The next view asks for a login.
    },
  });
}

export async function user({ names: [name] }) {
  const target = path`users/${name}`;
  const [it, permissions, limits] = await Promise.all([
    get(target),
    permissionCards({ user: name }),
    limitsCard(path`user-limits/${name}`, ["max-connections", "max-channels"]),
  ]);
  const loss = `Their permissions and limits are lost, and their connections end.${name === session.user.name ? " This is you: you will be logged out." : ""}`;
  return page(
    {
      title: name,
      above: link("Users", ["users"]),
      badges: it.tags.map((tag) => badge(tag, null)),
      actions: [
        button("Edit", () => edit(it, target)),
        button("Delete", () => confirmDelete(`user ${name}`, loss, target, url(["users"])), "danger"),
      ],
    },
    permissions,
    limits,
  );
}
