"use strict";
(() => {
  const source = document.getElementById("perfnb-evidence").textContent;
  const UNITS = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"], [1, "ns"]];

  function time(nanoseconds) {
    const [size, unit] = UNITS.find(([size]) => nanoseconds >= size) ?? UNITS.at(-1);
    return `${(nanoseconds / size).toPrecision(4)} ${unit}`;
  }

  function addRow(parent, tag, texts) {
    const row = parent.appendChild(document.createElement("tr"));
    for (const text of texts) row.appendChild(document.createElement(tag)).textContent = text;
  }

  function listSamples(fold) {
    const { samples, variants } = JSON.parse(source).checks[fold.dataset.check].measurement;
    const table = document.createElement("table");
    addRow(table.createTHead(), "th", ["sample", "round", "variant", "runs", "time per run", "CPU", "waiting for a core"]);
    const body = table.createTBody();
    samples.runs.forEach((runs, i) => {
      const delay = samples.delay_ns[i] === null ? "not measured" : time(samples.delay_ns[i] / runs);
      const times = [time(samples.wall_ns[i] / runs), time(samples.cpu_ns[i] / runs), delay];
      addRow(body, "td", [i + 1, samples.round[i], variants[samples.variant[i]].name, runs, ...times]);
    });
    fold.appendChild(document.createElement("div")).appendChild(table);
  }

  for (const fold of document.querySelectorAll(".samples")) {
    fold.addEventListener("toggle", () => listSamples(fold), { once: true });
  }

  // These notices show unless a script removes them, which covers every way of blocking scripts.
  for (const notice of document.querySelectorAll(".needs-scripts")) notice.remove();

  const download = document.getElementById("download");
  download.hidden = false;
  download.addEventListener("click", () => {
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([source], { type: "application/json" }));
    link.download = "evidence.json";
    link.click();
  });

  // Paper cannot be unfolded.
  let folded = [];
  addEventListener("beforeprint", () => {
    folded = [...document.querySelectorAll("details:not([open]):not(.samples)")];
    for (const fold of folded) fold.open = true;
  });
  addEventListener("afterprint", () => folded.forEach((fold) => { fold.open = false; }));
})();
