"use strict";
// A box is a floated div: its first child is the bar, and the rest are its callees' boxes.
(() => {
  const add = (parent, tag, style, text = "") => {
    const element = parent.appendChild(document.createElement(tag));
    element.style.cssText = style;
    element.textContent = text;
    return element;
  };
  const callees = (box) => [...box.children].slice(1);

  function equip(graph) {
    const root = graph.firstElementChild.firstElementChild;
    const bars = [...root.querySelectorAll("[title]")];
    const widths = new Map(bars.map((bar) => [bar.parentElement, bar.parentElement.style.width]));
    const tools = add(graph, "div", "display:flex;flex-wrap:wrap;gap:4px 8px;align-items:center;margin:4px 0 6px;font-size:12px");
    graph.prepend(tools);
    const control = "font:inherit;color:inherit;background:none;border:1px solid rgba(128,128,128,.5);border-radius:4px;padding:2px 8px";
    const search = add(tools, "input", `${control};width:200px`);
    search.type = "search";
    search.ariaLabel = "Search frames";
    search.placeholder = "Search, or click to zoom";
    const reset = add(tools, "button", control, "Reset zoom");
    const status = add(tools, "span", "opacity:.7");
    status.role = "status";
    let focus = root;

    function zoom(target) {
      focus = target;
      for (const [box, width] of widths) {
        const above = box.contains(target);
        box.style.display = above || target.contains(box) ? "" : "none";
        box.style.width = above ? "100%" : width;
      }
      reset.hidden = target === root;
      paint();
    }

    function paint() {
      const wanted = search.value.trim().toLowerCase();
      const matches = (box) => box.firstElementChild.title.split("\n")[0].toLowerCase().includes(wanted);
      for (const bar of bars) {
        const box = bar.parentElement;
        const faded = wanted && box !== root && !matches(box);
        bar.style.opacity = faded ? ".4" : box !== focus && box.contains(focus) ? ".7" : "";
      }
      const share = (box) => callees(box).reduce(
        (sum, callee) => sum + parseFloat(widths.get(callee)) / 100 * (matches(callee) ? 1 : share(callee)), 0);
      const found = wanted && share(root);
      status.textContent = !wanted ? "" : found ? `${(100 * found).toFixed(1)}% of the whole graph` : "No frame matches";
    }

    for (const bar of bars) {
      bar.style.cursor = "pointer";
      bar.role = "button";
      bar.tabIndex = bar.parentElement === root ? 0 : -1;
    }
    search.addEventListener("input", paint);
    reset.addEventListener("click", () => zoom(root));
    root.addEventListener("click", (event) => {
      const bar = event.target.closest("[title]");
      if (bar) zoom(bar.parentElement);
    });
    root.addEventListener("keydown", (event) => {
      const box = event.target.parentElement;
      const moves = {
        ArrowDown: callees(box).find((callee) => !callee.style.display),
        ArrowUp: box.parentElement,
        ArrowLeft: box.previousElementSibling,
        ArrowRight: box.nextElementSibling,
      };
      if (event.key === "Enter" || event.key === " ") zoom(box);
      else if (event.key === "Escape") zoom(root);
      else if (widths.has(moves[event.key])) moves[event.key].firstElementChild.focus();
      else return;
      event.preventDefault();
    });
    reset.hidden = true;
  }

  const start = () => document.querySelectorAll(".perfnb-flame").forEach(equip);
  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", start);
  else start();
})();
