// Light or dark: the system's choice, unless the person has chosen the other.

import { Watched } from "./observable.js";
import { recall, remember } from "./preferences.js";

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (prefersDark.matches ? "dark" : "light");

export const theme = new Watched("light");

export function applyTheme() {
  const name = recall("theme") ?? systemTheme();
  document.documentElement.dataset.theme = name;
  theme.set(name);
}

export function switchTheme() {
  const other = theme.value === "dark" ? "light" : "dark";
  remember("theme", other === systemTheme() ? null : other);
  applyTheme();
}

prefersDark.addEventListener("change", applyTheme);
