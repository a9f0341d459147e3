import { arrange, drawGraph } from "../graph/draw.js";
import { graphOf, lineage } from "../graph/model.js";
import { h } from "../lib/dom.js";
import { redraw } from "../lib/live.js";
import { setFilters } from "../lib/route.js";
import { button, empty, iconButton, notice } from "../parts/basics.js";
import { figures } from "../parts/figures.js";
import { icon } from "../parts/icon.js";
import { choice, searchBox } from "../parts/table.js";

const AROUND_THE_GRAPH = 116;
const CANVAS_PADDING = 48;
const SMALLEST_READABLE = 0.75;
const ZOOM = { least: 0.02, most: 2, step: 1.25 };
const TROUBLES = new Map([
  ["failures", { title: "With failures", test: (pipeline) => pipeline.deadLetters || pipeline.runs.failed }],
  ["paused", { title: "Paused", test: (pipeline) => pipeline.paused }],
]);

export function flowView() {
  let arranged = {};
  let chosenZoom = null;
  let pointed = null;

  /** Laid out again only when the nodes change, so that nothing moves with the numbers. */
  function layoutOf(flow, matched) {
    const key = JSON.stringify(matched);
    if (arranged.flow !== flow || arranged.key !== key) {
      arranged = { flow, key, layout: arrange(graphOf(flow, matched)) };
      pointed = chosenZoom = null;
      if (matched) requestAnimationFrame(showFirstMatch);
    }
    return arranged.layout;
  }

  function point(id) {
    pointed = id;
    requestAnimationFrame(redraw); // a node that is removed loses focus in the middle of a drawing
  }

  function zoomTo(zoom) {
    chosenZoom = Math.min(ZOOM.most, Math.max(ZOOM.least, zoom));
    redraw();
  }

  function fit({ width, height }) {
    const { offsetWidth, offsetHeight } = document.querySelector(".canvas");
    zoomTo(Math.min(1, (offsetWidth - CANVAS_PADDING - 2) / width, (offsetHeight - CANVAS_PADDING - 2) / height));
  }

  return (daemon, filters) => {
    const matched = matching(daemon, filters);
    const layout = layoutOf(daemon.flow, matched);
    const room = (document.querySelector("main")?.clientWidth ?? innerWidth) - AROUND_THE_GRAPH;
    const zoom = chosenZoom ?? Math.min(1, Math.max(SMALLEST_READABLE, room / layout.width));
    const lit = pointed && lineage([pointed], layout.edges);
    const toolbar = h(
      "header.row",
      h("h1.small", "Flow"),
      searchBox("Find a pipeline, topic or store", filters),
      choice(
        "show",
        "Everything",
        [...TROUBLES].map(([name, { title }]) => [name, title]),
        filters,
      ),
      matched && button("Show all", () => setFilters({ q: null, focus: null, show: null })),
      legend(),
      iconButton("minus", "Zoom out", () => zoomTo(zoom / ZOOM.step)),
      button("Fit", () => fit(layout), { kind: "quiet" }),
      iconButton("plus", "Zoom in", () => zoomTo(zoom * ZOOM.step)),
    );
    const graph = layout.nodes.length ? drawGraph(layout, daemon, { zoom, matched, lit, point }) : nothing(matched);
    const { warnings } = daemon.status;
    return [
      figures(daemon),
      h("section.card", toolbar, h("div.canvas", graph)),
      warnings.length > 0 && notice("warn", "Warnings about the config", h("pre", warnings.join("\n"))),
    ];
  };
}

/** The ids of the nodes that the filters ask for, or null where there is no filter. */
function matching(daemon, { q, focus, show }) {
  const [text, trouble] = [q?.trim().toLowerCase(), TROUBLES.get(show)];
  if (!text && !focus && !trouble) return null;
  const fits = ({ id, name, pipeline }) =>
    (!focus || text || id === focus) &&
    (!text || `${name}\n${pipeline ?? ""}`.toLowerCase().includes(text)) &&
    (!trouble || (daemon.pipelines.has(pipeline) && trouble.test(daemon.pipelines.get(pipeline))));
  return daemon.flow.nodes.filter(fits).map((node) => node.id);
}

function showFirstMatch() {
  const [canvas, node] = [".canvas", ".node.matched"].map((selector) => document.querySelector(selector));
  if (!node) return;
  const [around, box] = [canvas, node].map((element) => element.getBoundingClientRect());
  canvas.scrollBy(box.x - around.x - (around.width - box.width) / 2, box.y - around.y - (around.height - box.height) / 2);
}

function nothing(filtered) {
  if (filtered) return empty("search", "Nothing matches", "Change the filter to see more of the flow.");
  return empty("pipeline", "No pipelines yet", "Add one to the config and save it. It appears here at once.");
}

function legend() {
  const entry = (kind) => h("span.row", { class: kind }, icon(kind), kind);
  return h("div.row.legend.muted.push", ["trigger", "topic", "store", "service"].map(entry));
}
