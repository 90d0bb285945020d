// Who is looking, and where. All that a view shows follows from its URL: #/queues?vhost=%2F&sort=name.

import { get, path, queryText } from "./api.js";

export const session = { user: null, vhosts: [] };

export async function loadSession() {
  const [user, vhosts] = await Promise.all([get("whoami"), get("vhosts", { columns: "name" })]);
  Object.assign(session, { user, vhosts: vhosts.map((vhost) => vhost.name) });
}

const INCLUDED = ["management", "monitoring", "policymaker"];
export const may = (tag) =>
  tag === "management" ||
  session.user.tags.includes(tag) ||
  (INCLUDED.includes(tag) && session.user.tags.includes("administrator"));

export function here() {
  const [route, search] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/s);
  const [view, ...names] = route.split("/").map(decoded);
  return { route, view, names, query: Object.fromEntries(new URLSearchParams(search)) };
}

function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

/** The URL of a view. It stays within the chosen virtual host. */
export function url(parts, query = {}) {
  const search = queryText({ vhost: here().query.vhost, ...query });
  return `#/${parts.map(encodeURIComponent).join("/")}${search && "?"}${search}`;
}

/** The URL of this view, with these parameters changed. */
export function varied(changes) {
  const { view, names, query } = here();
  return url([view, ...names], { ...query, ...changes });
}

export const go = (target) => location.assign(target);
export const refresh = () => dispatchEvent(new Event("refresh"));

/** A listing's path, narrowed to the chosen virtual host. */
export const scoped = (listing, vhost = here().query.vhost) => (vhost ? listing + path`/${vhost}` : listing);
export const currentVhost = () => here().query.vhost ?? (session.vhosts.includes("/") ? "/" : session.vhosts[0]);
