// The browser's half of charts.py.
const CONFIG = {
  displaylogo: false,
  doubleClick: "autosize",
  modeBarButtons: [["toImage", "zoom2d", "pan2d", "autoScale2d"]],
  showTips: false,
};

// Under a finger, a swipe scrolls the page. With no dragging, the toolbar has nothing to offer.
const isTouched = () => matchMedia("(pointer: coarse)").matches;

function loadPlotly() {
  globalThis.plotlyLoading ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: "assets/plotly.js", onload: resolve });
    script.onerror = () => {
      globalThis.plotlyLoading = null;
      reject(new Error("Plotly did not load."));
    };
    document.head.append(script);
  });
  return globalThis.plotlyLoading;
}

function element(parent, name, className) {
  return parent.appendChild(Object.assign(document.createElement(name), { className }));
}

function addCard(grid, title) {
  const card = element(grid, "div", "card chart");
  card.label = element(element(card, "h3", ""), "span", "explained");
  card.dataset.title = card.label.textContent = title;
  card.label.tabIndex = 0;
  card.plot = element(card, "div", "plot");
  return card;
}

function removeCard(card) {
  globalThis.Plotly?.purge(card.plot);
  card.remove();
}

function reportZoom(grid, change) {
  if (!grid.data.linked || grid.resetting) return;
  if (change["xaxis.autorange"]) grid.report("zoom", []);
  else if ("xaxis.range[0]" in change && "xaxis.range[1]" in change)
    grid.report("zoom", [change["xaxis.range[0]"], change["xaxis.range[1]"]]);
}

async function drawCard(grid, card, { help, figure }) {
  const { revision, height, zoom } = grid.data;
  const style = getComputedStyle(card);
  card.label.dataset.help = help;
  card.plot.style.height = `${height}px`;
  const width = card.plot.clientWidth;
  const drawn = [figure, revision, width, style.color].join();
  if (card.drawn === drawn || !width) return;

  const { data, layout } = JSON.parse(figure);
  Object.assign(layout, { width, height, uirevision: `view ${revision}` });
  layout.font.family = style.fontFamily;
  layout.legend.font = { color: style.color };
  layout.hoverlabel = { bgcolor: style.backgroundColor, font: { color: style.color }, namelength: -1 };
  layout.modebar = { bgcolor: "transparent", color: layout.font.color, activecolor: style.color };
  if (isTouched()) layout.dragmode = false;
  await Plotly.react(card.plot, data, layout, { ...CONFIG, displayModeBar: !isTouched() && "hover" });
  if (!card.drawn) card.plot.on("plotly_relayout", (change) => reportZoom(grid, change));
  card.drawn = drawn;
  if (card.zoomed && !zoom) {
    // The zoom was undone elsewhere, and Plotly would keep the part of it that was made on this chart.
    grid.resetting = true;
    await Plotly.relayout(card.plot, { "xaxis.autorange": true, "yaxis.autorange": true });
    grid.resetting = false;
  }
  card.zoomed = Boolean(zoom);
}

async function draw(grid) {
  await loadPlotly();
  // Redrawing under a held mouse button would end the drag.
  if (!grid.isConnected || grid.querySelector(".plot:active") || document.querySelector(".dragcover")) return;
  const { cards, columns } = grid.data;
  grid.style.setProperty("--columns", columns);
  // A chart is known by its title, so it keeps its zoom and hidden lines when another is put before it.
  for (const [index, { title }] of cards.entries()) {
    const card = [...grid.children].slice(index).find((old) => old.dataset.title === title) ?? addCard(grid, title);
    if (card !== grid.children[index]) grid.insertBefore(card, grid.children[index]);
  }
  [...grid.children].slice(cards.length).forEach(removeCard);
  for (const [index, card] of cards.entries()) await drawCard(grid, grid.children[index], card);
}

function redraw(grid) {
  if (grid.waiting) return;
  grid.waiting = true;
  grid.drawing = (grid.drawing ?? Promise.resolve())
    .then(() => ((grid.waiting = false), draw(grid)))
    .catch(console.error);
}

export default function ({ data, parentElement, setTriggerValue }) {
  const grid = parentElement.querySelector(".charts") ?? element(parentElement, "div", "lab charts");
  Object.assign(grid, { data, report: setTriggerValue });
  if (!grid.watcher) {
    grid.watcher = new ResizeObserver(() => redraw(grid));
    grid.watcher.observe(grid);
    grid.released = () => setTimeout(redraw, 500, grid);
    document.addEventListener("mouseup", grid.released);
  }
  redraw(grid);
  return () => {
    grid.watcher.disconnect();
    document.removeEventListener("mouseup", grid.released);
    [...grid.children].forEach(removeCard);
    grid.remove();
  };
}
