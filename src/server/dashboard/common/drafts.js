// Keeps what has been typed and not yet sent. It outlasts a reload, and ends with the browser's tab.

const STORAGE_KEY = "orchestrate.drafts";
const MAX_DRAFTS = 100;
/** A checkbox is left out, since one such as "Interrupt" should be chosen anew each time. */
const FIELDS = "textarea, input:not([type]), input[type=radio]";

/** The oldest first.
 * @type {Map<string, unknown>} */
const drafts = readStorage();

function readStorage() {
  try {
    return new Map(JSON.parse(sessionStorage.getItem(STORAGE_KEY) ?? "[]"));
  } catch {
    return new Map();
  }
}

function writeStorage() {
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify([...drafts]));
  } catch {
    // Where storage is forbidden or full, the drafts still last as long as the page.
  }
}

/** @param {string} key */
export function loadDraft(key) {
  return drafts.get(key);
}

/** @param {string} key @param {unknown} draft `null` removes it. */
export function saveDraft(key, draft) {
  drafts.delete(key);
  if (draft !== null) drafts.set(key, draft);
  for (const old of [...drafts.keys()].slice(0, -MAX_DRAFTS)) drafts.delete(old);
  writeStorage();
}

export function forgetDrafts() {
  drafts.clear();
  writeStorage();
}

/**
 * Fills a form with the draft of that name, and keeps what is typed in it until it is reset.
 * @param {unknown[]} name What the form is for, such as its run and its task.
 * @param {HTMLFormElement} form
 */
export function withDraft(name, form) {
  const key = JSON.stringify(name);
  const draft = /** @type {Record<string, string>} */ (loadDraft(key) ?? {});
  for (const field of /** @type {NodeListOf<HTMLInputElement>} */ (form.querySelectorAll(FIELDS))) {
    if (!Object.hasOwn(draft, field.name)) continue;
    if (field.type !== "radio") field.value = draft[field.name];
    else if (field.value === draft[field.name]) {
      field.checked = true;
      field.dispatchEvent(new Event("change"));
    }
  }
  form.dataset.key = key;
  form.addEventListener("input", () => {
    const values = Object.fromEntries(new FormData(form));
    saveDraft(key, Object.assign(draft, values));
  });
  form.addEventListener("reset", () => {
    for (const field of Object.keys(draft)) delete draft[field];
    saveDraft(key, null);
  });
  return form;
}
