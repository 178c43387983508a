// Numbers and times, as people read them. An unknown amount is a dash, never zero.

const UNKNOWN = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const grouped = new Intl.NumberFormat("en");
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const calendar = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

/** @param {number} amount */
export function number(amount) {
  return grouped.format(amount);
}

/** @param {number} amount @param {string} noun */
export function count(amount, noun) {
  return `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;
}

/** @param {number | null} amount */
export function tokens(amount) {
  return amount === null ? UNKNOWN : compact.format(amount);
}

/**
 * A cost, with a tilde if it is an estimate.
 * @param {Pick<Api.Usage, "cost_usd" | "cost_is_estimate">} usage
 */
export function cost({ cost_usd: usd, cost_is_estimate }) {
  if (usd === null) return UNKNOWN;
  const amount = usd > 0 && usd < 0.005 ? "<$0.01" : `$${usd.toFixed(2)}`;
  return cost_is_estimate ? `~${amount}` : amount;
}

/** @param {number} usd */
export function dollars(usd) {
  return cost({ cost_usd: usd, cost_is_estimate: false });
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 9.95) return `${Number(seconds.toFixed(seconds < 1 ? 2 : 1))}s`;
  const whole = Math.round(seconds);
  const [large, small, units] =
    whole < 3600
      ? [Math.floor(whole / 60), whole % 60, "ms"]
      : [Math.floor(whole / 3600), Math.floor(whole / 60) % 60, "hm"];
  return [large && large + units[0], small && small + units[1]].filter(Boolean).join(" ");
}

/** The time of day, with the date unless it is today's. Other tools' mail may hold anything.
 * @param {string} iso */
export function moment(iso) {
  const date = new Date(iso);
  if (Number.isNaN(date.getTime())) return UNKNOWN;
  return (date.toDateString() === new Date().toDateString() ? clock : calendar).format(date);
}

/** @param {string} text */
export function capitalized(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
