// Keeps the token and the settings in local storage, or in memory where storage is forbidden.

/** @typedef {"token" | "theme" | "notify"} Name */

/** @type {Map<Name, string | null>} */
const unsaved = new Map();

/** @param {Name} name */
export function loadPreference(name) {
  try {
    return localStorage.getItem(`orchestrate.${name}`);
  } catch {
    return unsaved.get(name) ?? null;
  }
}

/** @param {Name} name @param {string | null} value */
export function savePreference(name, value) {
  try {
    if (value === null) localStorage.removeItem(`orchestrate.${name}`);
    else localStorage.setItem(`orchestrate.${name}`, value);
  } catch {
    unsaved.set(name, value);
  }
}

/** @param {Name} name @param {(value: string | null) => unknown} react */
export function onChangeInOtherTab(name, react) {
  addEventListener("storage", ({ key }) => {
    // There is no key when the whole storage has been cleared.
    if (key === null || key === `orchestrate.${name}`) react(loadPreference(name));
  });
}
