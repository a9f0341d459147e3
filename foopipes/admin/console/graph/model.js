// Which nodes and edges to draw.

import { connectedParts, ranks, reach } from "./layout.js";

const isResource = (node) => node.kind === "store" || node.kind === "service";

/** The nodes with these ids, all that leads to them, and all that follows from them. Only their own stores count. */
export function lineage(ids, edges) {
  const own = new Set(ids);
  const onward = Map.groupBy(
    edges.filter((edge) => edge.kind !== "reads" || own.has(edge.from)),
    (edge) => edge.from,
  );
  const back = Map.groupBy(
    edges.filter((edge) => edge.kind !== "uses" || own.has(edge.to)),
    (edge) => edge.to,
  );
  const after = reach(ids, (id) => (onward.get(id) ?? []).map((edge) => edge.to));
  const before = reach(ids, (id) => (back.get(id) ?? []).map((edge) => edge.from));
  return new Set([...before, ...after]);
}

/** The daemon's flow, or only the lineage of the `wanted` ids. A node's `origin` is its id in that flow. */
export function graphOf(flow, wanted) {
  const every = flow.edges.map(({ source, target, kind }) => ({ from: source, to: target, kind }));
  const kept = wanted && lineage(wanted, every);
  const isKept = (id) => !kept || kept.has(id);
  const nodes = flow.nodes.filter((node) => isKept(node.id)).map((node) => ({ ...node, origin: node.id }));
  return repeatResources(
    nodes,
    every.filter((edge) => isKept(edge.from) && isKept(edge.to)),
    wanted ?? [],
  );
}

/** A store is drawn again beside each group of its users. Drawn once, it would tie the whole graph in a knot. */
function repeatResources(nodes, edges, single) {
  const isRepeated = (node) => isResource(node) && !single.includes(node.id);
  const resources = new Map(nodes.filter(isRepeated).map((node) => [node.id, node]));
  const flowing = nodes.filter((node) => !isRepeated(node));
  const links = edges.filter((edge) => !resources.has(edge.to) && !resources.has(edge.from));
  const group = new Map();
  connectedParts(flowing, links).forEach((part, number) => {
    for (const [id, column] of ranks(part.nodes, part.edges)) group.set(id, `${number}.${column}`);
  });
  const copies = new Map();
  for (const [store, user] of [
    ["to", "from"],
    ["from", "to"],
  ]) {
    for (const edge of edges.filter((edge) => resources.has(edge[store]))) {
      const id = `${edge[store]} ${store} ${group.get(edge[user])}`;
      copies.set(id, { ...resources.get(edge[store]), id });
      links.push({ ...edge, [store]: id });
    }
  }
  return { nodes: [...flowing, ...copies.values()], edges: links };
}
