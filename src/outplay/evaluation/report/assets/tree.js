// A search tree, drawn from left to right. It opens along the path that was played.

const NODE = { width: 204, height: 38, column: 232, row: 46, margin: 10, letters: 26 };

const byVisits = (node) =>
  [...(node.children ?? [])].sort((a, b) => b.visits - a.visits || (b.value ?? 0) - (a.value ?? 0));

const allNodes = (node) => [node, ...(node.children ?? []).flatMap(allNodes)];

function mostVisitedPath(root) {
  const path = new Set([root]);
  for (let node = byVisits(root)[0]; node?.visits; node = byVisits(node)[0]) path.add(node);
  return path;
}

/** Returns the root and the nodes of `actions`, or null if the tree has no such path. */
function findPath(root, actions) {
  const path = [root];
  for (const action of actions) path.push(byVisits(path.at(-1) ?? {}).find((child) => child.action === action));
  return actions.length > 0 && path.every(Boolean) ? new Set(path) : null;
}

/** A node stands level with its first child, so the `main` path runs along the top. */
function placeNodes(root, open, main) {
  const placed = [];
  let rows = 0;
  (function place(node, depth, parent) {
    const spot = { node, parent, x: NODE.margin + depth * NODE.column, y: NODE.margin + rows * NODE.row };
    placed.push(spot);
    const children = open.has(node) ? byVisits(node).sort((a, b) => main.has(b) - main.has(a)) : [];
    if (!children.length) rows += 1;
    for (const child of children) place(child, depth + 1, spot);
  })(root, 0, null);
  return placed;
}

function edgeShape({ node, parent, x, y }, main) {
  const [left, top, bottom] = [parent.x + NODE.width, parent.y + NODE.height / 2, y + NODE.height / 2];
  const middle = (left + x) / 2;
  return svg("path", {
    class: main.has(node) ? "main" : null,
    d: `M${left},${top} H${middle} V${bottom} H${x}`,
    "stroke-width": 1 + 3 * Math.min(node.visits / parent.node.visits || 0, 1),
  });
}

function nodeDetails(node) {
  const { action, visits, value, reward, details } = node;
  const pairs = Object.entries({ visits, value, reward, ...details }).filter(([, v]) => v != null);
  return [
    action != null && html("p", { class: "mono" }, html("b", {}, asText(action))),
    facts(pairs.map(([name, number]) => [name.replaceAll("_", " "), figure(number)])),
    node.state != null && textBlock(node.state),
  ];
}

/** `actions` are the texts of the steps played. Only their path is highlighted. */
function treePart(root, actions) {
  if (!root) return null;
  const played = findPath(root, actions);
  const main = played ?? new Set();
  const nodes = allNodes(root);
  const canvas = html("div", { class: "tree" });
  const details = html("div", { class: "node" });
  let open = new Set(played ?? mostVisitedPath(root));
  let chosen = root;

  function choose(node) {
    // The first click on an open node only shows it.
    if (open.has(node) && chosen === node) open.delete(node);
    else open.add(node);
    chosen = node;
    draw();
  }

  function nodeShape({ node, x, y }) {
    const hidden = open.has(node) ? 0 : (node.children ?? []).length;
    const value = node.value == null || node === root ? "" : ` Q ${figure(node.value)}`;
    const name = node === root ? "start" : asText(node.action ?? "");
    return svg(
      "g",
      {
        class: `${main.has(node) ? "main" : ""} ${node === chosen ? "chosen" : ""}`,
        transform: `translate(${x},${y})`,
        click: () => choose(node),
      },
      svg("title", {}, shortened(name, 300)),
      svg("rect", { width: NODE.width, height: NODE.height, rx: 6 }),
      svg("text", { x: 8, y: 16 }, shortened(name, NODE.letters)),
      svg("text", { x: 8, y: 31 }, `N ${figure(node.visits)}${value}`),
      hidden > 0 && svg("text", { x: NODE.width - 6, y: 31, "text-anchor": "end" }, `+${hidden}`),
    );
  }

  function draw() {
    const placed = placeNodes(root, open, main);
    const reach = (axis) => placed.reduce((most, spot) => Math.max(most, spot[axis]), 0) + NODE.margin;
    const size = { width: reach("x") + NODE.width, height: reach("y") + NODE.height };
    const edges = placed.slice(1).reverse().map((spot) => edgeShape(spot, main));
    const { scrollLeft, scrollTop } = canvas;
    replace(canvas, svg("svg", size, edges, placed.map(nodeShape))).scrollTo(scrollLeft, scrollTop);
    replace(details, nodeDetails(chosen));
  }

  const opener = (title, opened) =>
    html("button", { click: () => ((open = new Set(opened)), draw()) }, title);
  draw();
  return titled(
    `Search tree, ${plural(nodes.length, "node")}`,
    html(
      "p",
      { class: "row" },
      played && opener("Played path", played),
      opener("Most visited path", mostVisitedPath(root)),
      opener("Open all", nodes),
      quiet(
        played ? "The played path is highlighted. " : "The transcript records no played path. ",
        "N is visits, Q is value. Click a node to read and open it.",
      ),
    ),
    canvas,
    details,
  );
}
