// Light or dark: the system's, until the button is pressed.

import { byId } from "./dom.js";

const STORED = "avgate-theme";

export function setUpTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)");
  const other = () =>
    (localStorage.getItem(STORED) ?? (system.matches ? "dark" : "light")) === "dark" ? "Light" : "Dark";
  const apply = () => {
    document.documentElement.dataset.theme = localStorage.getItem(STORED) ?? "";
    byId("theme").textContent = other();
  };
  byId("theme").onclick = () => {
    localStorage.setItem(STORED, other().toLowerCase());
    apply();
  };
  system.onchange = apply;
  apply();
}
