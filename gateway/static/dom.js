// Builds elements. Strings only ever become text nodes, so nothing that a model or a file says is markup.

export const byId = (id) => document.getElementById(id);

/** `tag` may carry classes, as in "p.muted". Children that are null, false or empty are left out. */
export function el(tag, { style, dataset, ...properties } = {}, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = Object.assign(document.createElement(name), properties);
  element.classList.add(...classes);
  Object.assign(element.style, style);
  Object.assign(element.dataset, dataset);
  element.append(...children.flat().filter(Boolean));
  return element;
}

/** Shows a problem above the message box, or with no argument hides it. */
export function showProblem(message = "") {
  Object.assign(byId("problem"), { textContent: message, hidden: !message });
}
