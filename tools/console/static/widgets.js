// The parts that views are made of.

import { ApiError, get } from "./api.js";
import { toast } from "./dialog.js";
import { asText, h } from "./dom.js";
import { count } from "./format.js";
import { here, session, url, varied } from "./place.js";

const PAGE_SIZE = 50;
const TONES = {
  running: "good",
  up: "good",
  "single active": "good",
  blocked: "warning",
  retrying: "warning",
  degraded: "warning",
  drained: "warning",
  damaged: "bad",
  error: "bad",
  down: "bad",
  unavailable: "bad",
};

/** What a view returns. `above` is the listing that it belongs to, and `seconds` how often it is drawn again. */
export function page({ title, above, badges, actions, seconds = 5 }, ...content) {
  const heading = h("div.title", above && h("div.above", above), h("h1", { tabindex: -1 }, title), badges);
  return { title, seconds, content: [h("header.page", heading, h("div.actions", actions)), content] };
}

export const card = (title, tools, ...content) =>
  h("section.card", { "aria-label": title, key: title }, h("header", h("h2", title), h("div.actions", tools)), content);

export const badge = (text, tone = TONES[text]) => h("span.badge", { class: tone }, text);
export const muted = (...content) => h("span.muted", content);
export const link = (text, parts, query) => h("a", { href: url(parts, query) }, text);
export const linkButton = (text, href, attributes) => h("a.button", { href, ...attributes }, text);

/**
 * `style` is `primary` or `danger`. A failure of `action` is shown. Its `key` keeps a refresh from turning it into
 * another button while it has the focus; the two faces of a switch share one.
 */
export function button(text, action, style, key = text) {
  const onclick = () =>
    Promise.resolve()
      .then(action)
      .catch((error) => toast(error.message, "bad"));
  return h("button", { type: "button", class: style, onclick, key }, text);
}

/** Explains text with `commands` in it. */
export const prose = (text) => text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
export const empty = (title, advice = "") => h("div.empty", h("strong", title), h("p", prose(advice)));

export const exchangeName = (name) => name || "amq.default";
export const exchangeLink = (vhost, name) => link(exchangeName(name), ["exchanges", vhost, exchangeName(name)]);
export const queueLink = (vhost, name) => link(name, ["queues", vhost, name]);
export const streamLink = (vhost, name) => link(name, ["streams", vhost, name]);

/** A table of arguments or a policy's definition, as small labels. */
export const pairs = (table) =>
  Object.entries(table ?? {}).map(([key, value]) => h("span.pair", muted(key, " "), asText(value)));

export const features = (it) =>
  ["durable", "auto_delete", "exclusive", "internal"]
    .filter((key) => it[key])
    .join(", ")
    .replace("_", "-");

/** What stands above the name of an object: its listing and its virtual host. */
export const within = (title, vhost) => [link(title, [title.toLowerCase()]), ` · virtual host ${vhost}`];

/** Leaves out the facts that have no value. */
export const facts = (values) =>
  h(
    "dl.facts",
    Object.entries(values)
      .filter(([, value]) => value != null && value !== false && value.length !== 0)
      .map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

export const tiles = (values) =>
  h(
    "dl.tiles",
    Object.entries(values)
      .filter(([, value]) => value)
      .map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );

/** Columns are `{title, show(item), sort, class}`; `sort` names the field that the broker orders by. */
export const column = (title, show, sort) => ({ title, show, sort });
export const long = (title, show, sort) => ({ title, show, sort, class: "long" });
export const number = (title, show, sort) => ({ title, show, sort, class: "number" });
export const actions = (show) => ({ title: h("span.unseen", "Actions"), show, class: "row-actions" });
export const spansVhosts = () => session.vhosts.length > 1 && !here().query.vhost && !here().names.length;
export const vhostColumn = () => spansVhosts() && column("Virtual host", (item) => item.vhost ?? item.queue.vhost);

export function table(items, columns, nothing, heading = (each) => h("th", { class: each.class }, each.title)) {
  if (!items.length) return nothing;
  columns = columns.filter(Boolean);
  const row = (item) =>
    h(
      "tr",
      { key: item.name && JSON.stringify([item.vhost, item.stream, item.name, item.id]) },
      columns.map((each) =>
        h("td", { class: each.class, "data-title": typeof each.title === "string" && each.title }, each.show(item)),
      ),
    );
  return h("div.scroll", h("table", h("thead", h("tr", columns.map(heading))), h("tbody", items.map(row))));
}

export function search(parameter, label, reset = {}, attributes = {}) {
  const oninput = ({ target }) => {
    clearTimeout(target.timer);
    const { route } = here();
    const apply = () => here().route === route && location.replace(varied({ ...reset, [parameter]: target.value }));
    target.timer = setTimeout(apply, 200);
  };
  return h("input", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    value: here().query[parameter] ?? "",
    oninput,
    ...attributes,
  });
}

/**
 * A card with one page of a listing, which the broker filters, sorts and pages. `id` sets its URL parameters apart from
 * those of other listings in the view, and `order` is the default: a field, after a minus sign if descending.
 * `columns` may be a function of the page's items.
 */
export async function listing({ title, target, columns, nothing, tools, id = "", order = "", query, named = true }) {
  const [name, sort, number] = ["name", "sort", "page"].map((key) => here().query[id + key]);
  order = sort ?? order;
  const wanted = {
    ...query,
    name,
    sort: order.replace(/^-/, ""),
    sort_reverse: order.startsWith("-"),
    page_size: PAGE_SIZE,
  };
  const found = await get(target, { ...wanted, page: number ?? 1 }).catch((error) => {
    if (number && error instanceof ApiError && error.status === 400) return get(target, { ...wanted, page: 1 });
    throw error;
  });
  const heading = (each) => {
    if (!each.sort) return h("th", { class: each.class }, each.title);
    const direction = { [each.sort]: "ascending", [`-${each.sort}`]: "descending" }[order];
    const descend = direction ? direction === "ascending" : each.class === "number";
    const href = varied({ [`${id}sort`]: (descend ? "-" : "") + each.sort, [`${id}page`]: null });
    return h("th", { class: each.class, "aria-sort": direction }, h("a", { href }, each.title));
  };
  const turn = (text, to) => linkButton(text, to >= 1 && to <= found.page_count && varied({ [`${id}page`]: to }));
  const first = (found.page - 1) * PAGE_SIZE;
  return card(
    title,
    [named && found.total_count > 0 && search(`${id}name`, "Filter by name", { [`${id}page`]: null }), tools],
    table(
      found.items,
      columns instanceof Function ? columns(found.items) : columns,
      found.total_count ? empty("No name matches.", "Shorten the filter.") : nothing,
      heading,
    ),
    found.page_count > 1 &&
      h(
        "footer",
        muted(`${count(first + 1)} to ${count(first + found.item_count)} of ${count(found.filtered_count)}`),
        h("div.actions", turn("Previous", found.page - 1), turn("Next", found.page + 1)),
      ),
  );
}
