/**
 * Turns a title into the last part of a URL.
 * @param {string} title
 * @returns {string}
 */
export function slug(title) {
  return (title.toLowerCase().match(/[a-z0-9]+/g) ?? []).join("-");
}
