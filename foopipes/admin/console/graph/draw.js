import { h } from "../lib/dom.js";
import { compact, rate } from "../lib/format.js";
import { link } from "../lib/route.js";
import { icon } from "../parts/icon.js";
import { layOut } from "./layout.js";

// These sizes must match graph.css.
const PIPELINE = { font: "600 13px", height: 52, padding: 28, least: 172, most: 240 };
const OTHER = { font: "12.5px", height: 30, padding: 50, least: 80, most: 220 };
const BACKWARD_DROP = 9;

const px = (number) => `${number}px`;

export function arrange({ nodes, edges }) {
  const ruler = document.createElement("canvas").getContext("2d");
  const { fontFamily } = getComputedStyle(document.body);
  const sized = nodes.map((node) => {
    const { font, height, padding, least, most } = node.pipeline ? PIPELINE : OTHER;
    ruler.font = `${font} ${fontFamily}`;
    const width = Math.ceil(ruler.measureText(node.name).width) + padding;
    return { ...node, height, width: Math.min(most, Math.max(least, width)) };
  });
  return layOut(sized, edges);
}

/** `lit` holds the ids that stay bright while one is pointed at, and `point` is told which one that is. */
export function drawGraph(layout, daemon, { zoom, matched, lit, point }) {
  const live = new Map(layout.nodes.map((node) => [node.id, daemon.pipelines.get(node.pipeline)]));
  const fade = (...ids) => lit && !ids.every((id) => lit.has(id)) && "faded";

  const edges = layout.edges.map((edge) => {
    const { rate, running } = live.get(edge.from) ?? live.get(edge.to) ?? {};
    const looks = [edge.kind, edge.backward && "backward", (rate || running) && "busy", fade(edge.from, edge.to)];
    return h("g.edge", { class: looks }, h("path", { d: line(edge) }), h("path", { d: arrow(edge) }));
  });

  const nodes = layout.nodes.map((node) => {
    const { id, x, y, width, height } = node;
    const looks = [
      node.kind,
      node.pipeline && health(live.get(id)),
      matched?.includes(node.origin) && "matched",
      fade(id),
    ];
    const [enter, leave] = [() => point(id), () => point(null)];
    const attributes = {
      key: id,
      class: looks,
      style: { left: px(x), top: px(y - height / 2), width: px(width), height: px(height) },
      href: node.pipeline ? link("pipelines", node.pipeline) : link("flow", "", { focus: node.origin }),
      title: `${node.name} (${node.type ?? node.kind})`,
      onpointerenter: enter,
      onpointerleave: leave,
      onfocus: enter,
      onblur: leave,
    };
    const name = h("span", !node.pipeline && icon(node.kind), h("span.clipped", node.name));
    return h("a.node", attributes, name, node.pipeline && numbers(live.get(id)));
  });

  const style = { width: px(layout.width), height: px(layout.height), zoom };
  return h("div.graph", { style }, h("svg", { "aria-hidden": true }, edges), nodes);
}

function health(pipeline) {
  if (!pipeline) return "off";
  if (pipeline.paused) return "held";
  return pipeline.deadLetters > 0 && "failing";
}

function numbers(pipeline) {
  if (!pipeline) return h("span.numbers.muted", "disabled");
  const { paused, queue, deadLetters, ended: runs } = pipeline;
  const failures = deadLetters ? `${compact(deadLetters)} dead` : runs.failed > 0 && `${compact(runs.failed)} failed`;
  return h(
    "span.numbers.muted",
    paused ? h("span.warn", "paused") : h("span", rate(pipeline.rate)),
    failures && h("span.bad", failures),
    queue?.backlog > 0 && h("span.clipped", `${compact(queue.backlog)} queued`),
    queue?.deferred > 0 && h("span.clipped", `${compact(queue.deferred)} deferred`),
    queue?.groups > 0 && h("span.clipped", `${compact(queue.groups)} open`),
  );
}

/** A backward edge runs a little lower, so that it does not hide the one that it answers. */
const course = ({ points, backward }) => points.map(([x, y]) => [x, backward ? y + BACKWARD_DROP : y]);

function line(edge) {
  const [first, ...rest] = course(edge);
  const curves = rest.map(([x, y], at) => {
    const [fromX, fromY] = rest[at - 1] ?? first;
    const middle = (fromX + x) / 2;
    return `C${middle},${fromY} ${middle},${y} ${x},${y}`;
  });
  return `M${first} ${curves.join(" ")}`;
}

function arrow(edge) {
  const [x, y] = course(edge).at(edge.backward ? 0 : -1);
  const tail = edge.backward ? x + 5 : x - 5;
  return `M${tail},${y - 3.5} L${x},${y} L${tail},${y + 3.5}`;
}
