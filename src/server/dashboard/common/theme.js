// Light or dark: the system's choice, unless the person has chosen the other.

import { Observable } from "./observable.js";
import { loadPreference, onChangeInOtherTab, savePreference } from "./preferences.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (prefersDark.matches ? "dark" : "light");

export const theme = new Observable("light");

export function applyTheme() {
  const name = loadPreference("theme") ?? systemTheme();
  document.documentElement.dataset.theme = name;
  theme.set(name);
}

export function switchTheme() {
  const other = theme.value === "dark" ? "light" : "dark";
  savePreference("theme", other === systemTheme() ? null : other);
  applyTheme();
}

prefersDark.addEventListener("change", applyTheme);
onChangeInOtherTab("theme", applyTheme);
