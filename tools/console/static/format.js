// Numbers, times and bodies as people read them.

const NONE = "–";
const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (value) => (value == null ? NONE : whole.format(value.rawJSON ?? value));
export const compact = (value) => (value == null ? NONE : short.format(value));
export const rate = (value) => (value ? `${compact(value)}/s` : NONE);
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const time = (moment) =>
  moment ? new Date(moment).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" }) : NONE;

export function bytes(value) {
  if (value == null) return NONE;
  value = Number(value.rawJSON ?? value);
  const power = Math.max(0, Math.min(5, Math.floor(Math.log10(value) / 3)));
  return `${Number((value / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export function duration(ms) {
  if (ms == null) return NONE;
  const units = [
    [86_400_000, "d"],
    [3_600_000, "h"],
    [60_000, "min"],
    [1000, "s"],
  ];
  const [size, unit] = units.find(([each]) => ms >= 2 * each) ?? [1, "ms"];
  return `${ms < 10 ? Number(ms.toPrecision(2)) : Math.round(ms / size)} ${unit}`;
}

/** Indents JSON without parsing it into values, which would round long numbers and drop repeated keys. */
export function indented(text) {
  try {
    if (typeof JSON.parse(text) !== "object") return null;
  } catch {
    return null;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if ("{[,".includes(token) && token.length === 1) return token + line();
    if (token === "}" || token === "]") return line() + token;
    return token === ":" ? ": " : token.trim();
  });
}

export const hex = (binary) => [...binary].map((byte) => byte.charCodeAt().toString(16).padStart(2, "0")).join(" ");

/** `binary` has a character for each byte, as `atob` gives it. */
export function hexDump(binary) {
  const lines = [];
  for (let at = 0; at < binary.length; at += 16) {
    const part = binary.slice(at, at + 16);
    lines.push(`${at.toString(16).padStart(8, "0")}  ${hex(part).padEnd(47)}  ${part.replace(/[^ -~]/g, ".")}`);
  }
  return lines.join("\n");
}
