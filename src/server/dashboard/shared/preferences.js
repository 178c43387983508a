// What the browser remembers. Where storage is forbidden, it lasts as long as the page.

/** @typedef {"token" | "theme"} Name */

/** @type {Map<Name, string | null>} */
const unsaved = new Map();

/** @param {Name} name */
export function recall(name) {
  try {
    return localStorage.getItem(`orchestrate.${name}`);
  } catch {
    return unsaved.get(name) ?? null;
  }
}

/** @param {Name} name @param {string | null} value */
export function remember(name, value) {
  try {
    if (value === null) localStorage.removeItem(`orchestrate.${name}`);
    else localStorage.setItem(`orchestrate.${name}`, value);
  } catch {
    unsaved.set(name, value);
  }
}
