// The frame around the views: logging in, navigation, and drawing the current view again as time passes.

import { ApiError, get, send } from "./api.js";
import { h, update } from "./dom.js";
import { go, here, loadSession, may, refresh, scoped, session, url } from "./place.js";
import { channel, channels, connection, connections, consumers } from "./views/clients.js";
import { cluster } from "./views/cluster.js";
import { definitions } from "./views/definitions.js";
import { exchange, exchanges } from "./views/exchanges.js";
import { groups } from "./views/groups.js";
import { links } from "./views/links.js";
import { messages } from "./views/messages.js";
import { overview } from "./views/overview.js";
import { policies } from "./views/policies.js";
import { queue, queues } from "./views/queues.js";
import { routing } from "./views/routing.js";
import { stream, streams } from "./views/streams.js";
import { user, users } from "./views/users.js";
import { vhost, vhosts } from "./views/vhosts.js";
import { button, empty, page } from "./widgets.js";

// By the first word of the URL. `one` is the view of a single object, and `tags` are those of which one is needed.
const VIEWS = {
  "": { title: "Overview", all: overview },
  streams: { title: "Streams", section: "Messages", all: streams, one: stream },
  groups: { title: "Groups", all: groups },
  queues: { title: "Queues", all: queues, one: queue },
  messages: { one: messages },
  exchanges: { title: "Exchanges", all: exchanges, one: exchange },
  routing: { title: "Routing", all: routing },
  links: { title: "Links", all: links, tags: ["monitoring", "policymaker"] },
  connections: { title: "Connections", section: "Clients", all: connections, one: connection },
  channels: { title: "Channels", all: channels, one: channel },
  consumers: { title: "Consumers", all: consumers },
  vhosts: { title: "Virtual hosts", section: "Broker", all: vhosts, one: vhost },
  users: { title: "Users", all: users, one: user, tags: ["administrator"] },
  policies: { title: "Policies", all: policies, tags: ["policymaker"] },
  definitions: { title: "Definitions", all: definitions, tags: ["administrator"] },
  cluster: { title: "Cluster", all: cluster, tags: ["monitoring"] },
};
const RETRY_MS = 2000;
const PAUSE_MS_MAX = 30_000;
// A view waits this many times as long as it took to load, so that a large one does not keep the broker busy.
const PAUSE_FACTOR = 50;

const app = document.getElementById("app");
let timer;
let turn = 0;
let shown = { route: null, attention: [] };

const allowed = (view) => view.tags?.some(may) ?? true;

async function draw() {
  clearTimeout(timer);
  const mine = ++turn;
  const began = performance.now();
  let pause = RETRY_MS;
  document.body.classList.add("loading");
  try {
    const place = here();
    if (!session.user || (place.query.vhost && !session.vhosts.includes(place.query.vhost))) await loadSession();
    const attention = get(scoped("attention")).catch(() => []);
    const view = await load(place, attention);
    const next = { route: place.route, attention: await attention };
    if (mine !== turn) return;
    pause = Math.max(view.seconds * 1000, Math.min(PAUSE_MS_MAX, (performance.now() - began) * PAUSE_FACTOR));
    show(place, view, next);
  } catch (error) {
    if (mine !== turn) return;
    if (!(error instanceof ApiError)) throw error;
    if (error.status === 401) return showLogin();
    showOutage(error);
  } finally {
    if (mine === turn) document.body.classList.remove("loading");
  }
  timer = setTimeout(() => document.hidden || draw(), pause);
}

async function load({ view: name, names, query }, attention) {
  const view = Object.hasOwn(VIEWS, name) ? VIEWS[name] : {};
  const make = names.length ? view.one : view.all;
  const refusal = (title, reason) => page({ title }, empty(reason, "Choose a view from the menu."));
  if (!make) return refusal("Not found", "The console has no such view.");
  if (!allowed(view)) return refusal("Not allowed", `This view needs the tag ${view.tags.join(" or ")}.`);
  try {
    return await make({ names, query, attention });
  } catch (error) {
    if (!(error instanceof ApiError)) {
      reportError(error);
      return refusal("That did not work", `The console cannot show this: ${error.message}`);
    }
    if (error.needsLogin || !error.status || error.status >= 500) throw error;
    await get("whoami"); // Fails if it is the user who is gone.
    return refusal({ 401: "Not allowed", 404: "Not found" }[error.status] ?? "That did not work", error.message);
  }
}

function show(place, view, next) {
  const hasMoved = shown.route !== null && shown.route !== next.route;
  shown = next;
  document.title = `${view.title} · Tailrace`;
  document.querySelector(".outage")?.remove();
  const focusHeading = () => app.querySelector("h1").focus({ preventScroll: true });
  update(
    app,
    h("button.skip", { key: "skip", onclick: focusHeading }, "Skip to the content"),
    sidebar(place),
    h("main", { key: `view:${place.route}` }, view.content),
  );
  if (hasMoved) {
    document.body.classList.remove("menu-open");
    scrollTo(0, 0);
    focusHeading();
  }
}

function sidebar({ view: current, query }) {
  const { attention } = shown;
  const tone = attention.some((item) => item.severity === "error") ? "bad" : "warning";
  const entries = Object.entries(VIEWS)
    .filter(([, view]) => view.title && allowed(view))
    .map(([name, view]) => [
      view.section && h("span.section", view.section),
      h(
        "a",
        { href: url([name]), "aria-current": name === current && "page" },
        view.title,
        !name && attention.length > 0 && h("span.badge", { class: tone, title: "Needs attention" }, attention.length),
      ),
    ]);
  const choose = ({ target }) => go(url([VIEWS[current]?.all ? current : ""], { vhost: target.value }));
  const options = session.vhosts.map((name) => h("option", { value: name, selected: name === query.vhost }, name));
  return h(
    "aside",
    { key: "sidebar" },
    h(
      "div.top",
      brand(),
      button("Menu", () => document.body.classList.toggle("menu-open"), "menu"),
    ),
    (options.length > 1 || query.vhost) &&
      h(
        "select",
        { key: "vhost", "aria-label": "Virtual host", onchange: choose },
        h("option", { value: "" }, "All virtual hosts"),
        options,
      ),
    h("nav", { key: "nav" }, entries),
    h(
      "div.account",
      { key: "account" },
      h("span", session.user.name),
      button("Theme", switchTheme),
      button("Log out", logOut),
    ),
  );
}

const brand = () => h("span.brand", h("img", { src: import.meta.resolve("./icon.svg"), alt: "" }), "Tailrace");

function showLogin() {
  const problem = h("p.problem", { role: "alert" }, session.user && "Your session has ended.");
  session.user = shown.route = null;
  document.querySelectorAll(".outage, dialog").forEach((element) => element.remove());
  if (app.querySelector(".login")) return;
  const onsubmit = async (event) => {
    event.preventDefault();
    const login = Object.fromEntries(new FormData(event.target));
    event.target.elements.password.value = "";
    await send("POST", "session", login).then(draw, (error) => update(problem, error.message));
  };
  const field = (label, attributes) =>
    h("div.field", h("label", h("span", label), h("input", { required: true, ...attributes })));
  document.title = "Log in · Tailrace";
  update(
    app,
    h(
      "main.login",
      { key: "login" },
      h(
        "form.card",
        { onsubmit },
        h("h1", brand()),
        field("User", { name: "username", autocomplete: "username", autocapitalize: "off" }),
        field("Password", { name: "password", type: "password", autocomplete: "current-password" }),
        problem,
        h("button.primary", "Log in"),
      ),
    ),
  );
  app.querySelector("input").focus();
}

function showOutage(error) {
  if (document.querySelector(".outage")) return;
  const age = shown.route === null ? "" : ` What you see is from before ${new Date().toLocaleTimeString()}.`;
  document.body.prepend(h("div.outage", { role: "alert" }, h("strong", error.message), `${age} Trying again…`));
}

async function logOut() {
  await send("DELETE", "session");
  location.reload(); // Which also drops what the views remember.
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (dataset.theme || system) === "dark" ? "light" : "dark";
  dataset.theme = localStorage.theme = wanted === system ? "" : wanted;
  refresh();
}

document.documentElement.dataset.theme = localStorage.theme ?? "";
addEventListener("hashchange", draw);
addEventListener("refresh", draw);
addEventListener("visibilitychange", () => document.hidden || draw());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
addEventListener("keydown", (event) => {
  const filter = app.querySelector("input[type=search]");
  if (event.key === "/" && filter && !event.target.closest("input, textarea, select, dialog")) {
    event.preventDefault();
    filter.focus();
  }
});
draw();
