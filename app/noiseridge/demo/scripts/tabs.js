// The tab list that selects a view, with the keyboard navigation that ARIA specifies.

import { createElement, getElement } from "./dom.js";

/** Creates a tab for each of `views`. `onSelect` is called with the name of the selected view. */
export function createTabs(views, onSelect) {
  const names = Object.keys(views);
  names.forEach((name, index) => {
    const onkeydown = ({ key }) => {
      const nextIndex = { ArrowRight: index + 1, ArrowLeft: index - 1, Home: 0, End: -1 }[key];
      if (nextIndex === undefined) return;
      const nextName = names.at(nextIndex % names.length);
      onSelect(nextName);
      getElement(`tab-${nextName}`).focus();
    };
    const properties = { id: `tab-${name}`, role: "tab", onclick: () => onSelect(name), onkeydown };
    getElement("tabs").append(createElement("button", properties, views[name].title));
  });
}

export function markSelectedTab(viewName) {
  const selectedId = `tab-${viewName}`;
  for (const tab of getElement("tabs").children) {
    tab.ariaSelected = String(tab.id === selectedId);
    tab.tabIndex = tab.id === selectedId ? 0 : -1;
  }
  getElement("panel").setAttribute("aria-labelledby", selectedId);
}
