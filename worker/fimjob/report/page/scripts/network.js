// The network. Cytoscape draws the edges, and dagre arranges the nodes in columns. Nodes are HTML buttons
// above the canvas, so that their labels wrap, print and receive keyboard focus.

const FREQUENT_ITEM_COUNT = 6;
const MAX_NODE_DEGREE = 6;
const MAX_ROW_NODES = 6;
const EDGE_CLEARANCE_PIXELS = 8;
const MARGIN_PIXELS = 12;
const PRINT_AREA = { width: 660, height: 760 };

// Returns the item pairs that `row` links: each antecedent item with each consequent item, or all pairs of an itemset.
function getEdges(row) {
  const getTargets = (index) => row.consequent ?? row.items.slice(index + 1, MAX_ROW_NODES);
  return (row.antecedent ?? row.items)
    .slice(0, MAX_ROW_NODES)
    .flatMap((source, index) =>
      getTargets(index)
        .slice(0, MAX_ROW_NODES)
        .map((target) => ({ source, target, row })),
    )
    .filter(({ source, target }) => source !== target);
}

const getEdgeKey = ({ source, target }) => getItemsetKey([source, target]);

// Returns the edges of each row. Longer rows may have redundant items, so they are used only if no row has length 2.
function buildEdgeSets(rows) {
  const pairs = rows.filter((row) => row.items.length === 2);
  return (pairs.length ? pairs : rows).map(getEdges).filter((edges) => edges.length);
}

// Selects the strongest row of each frequent item, then the strongest others, up to `maxEdgeCount` edges in total and
// MAX_NODE_DEGREE per node. A row's edges are selected together, and the first row's regardless of the limits.
function selectEdges(edgeSets, selectedItems, maxEdgeCount) {
  const frequentItems = [...new Set(edgeSets.flat().flatMap((edge) => [edge.source, edge.target]))]
    .sort((a, b) => b.maxCount - a.maxCount)
    .slice(0, FREQUENT_ITEM_COUNT);
  const frequentItemSets = frequentItems.map((item) => edgeSets.find(([{ row }]) => row.items.includes(item)));
  const selected = new Map();
  for (const edges of new Set([...frequentItemSets, ...edgeSets])) {
    const newEdges = edges.filter((edge) => !selected.has(getEdgeKey(edge)));
    const endpoints = [...selected.values(), ...newEdges].flatMap((edge) => [edge.source, edge.target]);
    const exceedsDegree = (item) =>
      !selectedItems.includes(item) && endpoints.filter((other) => other === item).length > MAX_NODE_DEGREE;
    if (selected.size && (selected.size + newEdges.length > maxEdgeCount || edges[0].row.items.some(exceedsDegree)))
      continue;
    for (const edge of newEdges) selected.set(getEdgeKey(edge), edge);
    if (selected.size >= maxEdgeCount) break;
  }
  return [...selected.values()];
}

// Reserves and returns the y coordinate nearest to `preferredY` that is outside all of `column.occupiedRanges`.
function reserveLane(column, preferredY) {
  const isFree = (y) => column.occupiedRanges.every(([top, bottom]) => y <= top || y >= bottom);
  const [laneY] = [preferredY, ...column.occupiedRanges.flat()]
    .filter(isFree)
    .sort((a, b) => Math.abs(a - preferredY) - Math.abs(b - preferredY));
  column.occupiedRanges.push([laneY - EDGE_CLEARANCE_PIXELS, laneY + EDGE_CLEARANCE_PIXELS]);
  return laneY;
}

// Routes `edge` so that it passes behind no node. It leaves and enters its nodes at their sides, crosses each column
// between them horizontally in a free lane, and changes height only in the gaps between columns.
function routeEdge(edge, columns) {
  const [start, end] = [edge.source().position(), edge.target().position()];
  const [dx, dy] = [end.x - start.x, end.y - start.y];
  const direction = Math.sign(dx);
  const waypoints = columns
    .filter(({ x }) => (x - start.x) * direction > 1 && (end.x - x) * direction > 1)
    .sort((a, b) => (a.x - b.x) * direction)
    .flatMap((column) => {
      const y = reserveLane(column, start.y + (dy * (column.x - start.x)) / dx);
      return [-direction, direction].map((side) => ({
        x: column.x + side * (column.width / 2 + EDGE_CLEARANCE_PIXELS),
        y,
      }));
    });
  // The edges of one node are spread along its side, by the height of their next point.
  const formatEndpoint = (node, side, nextPoint) =>
    `${(side * node.width()) / 2}px ${0.4 * node.height() * Math.tanh((nextPoint.y - node.position().y) / 120)}px`;
  edge.style({
    "source-endpoint": formatEndpoint(edge.source(), direction, waypoints[0] ?? end),
    "target-endpoint": formatEndpoint(edge.target(), -direction, waypoints.at(-1) ?? start),
  });
  if (!waypoints.length) return;
  // Cytoscape takes a waypoint as a fraction of the line between the nodes' centers, and a distance from that line.
  const length = Math.hypot(dx, dy);
  edge.style({
    "curve-style": "round-segments",
    "edge-distances": "node-position",
    "segment-radii": EDGE_CLEARANCE_PIXELS,
    "segment-weights": waypoints.map(({ x, y }) => ((x - start.x) * dx + (y - start.y) * dy) / length ** 2),
    "segment-distances": waypoints.map(({ x, y }) => ((y - start.y) * dx - (x - start.x) * dy) / length),
  });
}

// Gives the nodes of each column of the layout one width, and routes the edges around them.
function routeEdges(graph) {
  const columns = [...Map.groupBy(graph.nodes().toArray(), (node) => Math.round(node.position().x))].map(
    ([x, nodes]) => {
      const width = Math.max(...nodes.map((node) => node.width()));
      for (const node of nodes) node.data({ width });
      const getRange = (node) =>
        [-1, 1].map((side) => node.position().y + side * (node.height() / 2 + EDGE_CLEARANCE_PIXELS));
      return { x, width, occupiedRanges: nodes.map(getRange) };
    },
  );
  graph.edges().forEach((edge) => routeEdge(edge, columns));
}

// Returns a function that draws the network of `rows`.
function createNetwork() {
  const stage = getElement("stage");
  const graph = cytoscape({
    container: getElement("graph"),
    // Disable panning and zooming, so that wheel and touch events scroll the page.
    userZoomingEnabled: false,
    userPanningEnabled: false,
    boxSelectionEnabled: false,
    autoungrabify: true,
    autounselectify: true,
    pixelRatio: 2,
    style: [
      { selector: "core", style: { "active-bg-opacity": 0 } },
      {
        selector: "node",
        style: { shape: "rectangle", width: "data(width)", height: "data(height)", "background-opacity": 0 },
      },
      {
        selector: "edge",
        style: {
          width: "data(width)",
          "line-color": "data(color)",
          "target-arrow-color": "data(color)",
          "target-arrow-shape": "data(arrow)",
          "line-style": "data(lineStyle)",
          "curve-style": "straight",
        },
      },
      {
        selector: ".highlighted",
        style: { "underlay-color": "#f5c518", "underlay-opacity": 0.6, "underlay-padding": 7 },
      },
    ],
  });
  let [visibleEdges, activeIndex] = [[], -1];

  function highlightEdge(index) {
    activeIndex = index;
    graph.edges().removeClass("highlighted");
    graph.$id(`edge${index}`).addClass("highlighted");
    getElement("link").replaceChildren(renderFindingInline([visibleEdges[index].row]));
  }

  graph.on("mouseover tap", "edge", (event) => highlightEdge(event.target.data("index")));
  // Cytoscape caches its container's position, which a reflow invalidates.
  getElement("graph").onpointerenter = () => graph.resize();
  getElement("graph").onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    highlightEdge((activeIndex + step + visibleEdges.length) % visibleEdges.length);
  };

  function layOutGraph(selectedItems) {
    stage.style.cssText = "";
    const endpoints = [...new Set(visibleEdges.flatMap((edge) => [edge.source, edge.target]))];
    const buttons = endpoints.map((item) =>
      renderItemButton(item, selectedItems.includes(item) ? "node picked" : "node"),
    );
    getElement("nodes").replaceChildren(...buttons);
    const maxCount = Math.max(1, ...visibleEdges.map((edge) => edge.row.count));
    graph.elements().remove();
    const nodes = graph.add(
      endpoints.map(({ id }, index) => ({
        data: { id: `item${id}`, width: buttons[index].offsetWidth + 1, height: buttons[index].offsetHeight },
      })),
    );
    graph.add(
      visibleEdges.map(({ source, target, row }, index) => {
        const style = {
          width: 1.5 + 4 * Math.sqrt(row.count / maxCount),
          color: getColorBin(row).color,
          lineStyle: isNegative(row) ? "dashed" : "solid",
          arrow: row.antecedentCount ? "triangle" : "none",
        };
        return {
          data: { id: `edge${index}`, index, source: `item${source.id}`, target: `item${target.id}`, ...style },
        };
      }),
    );
    const spacing = { nodeSep: 18, edgeSep: 14, rankSep: narrowScreen.matches ? 40 : 80 };
    graph.layout({ name: "dagre", rankDir: "LR", fit: false, ...spacing }).run();
    routeEdges(graph);
    const boundingBox = graph.elements().boundingBox();
    const [width, height] = [boundingBox.w + 2 * MARGIN_PIXELS, boundingBox.h + 2 * MARGIN_PIXELS];
    graph.pan({ x: MARGIN_PIXELS - boundingBox.x1, y: MARGIN_PIXELS - boundingBox.y1 });
    nodes.forEach((node, index) => {
      const { x, y } = node.renderedPosition();
      Object.assign(buttons[index].style, { left: `${x}px`, top: `${y}px`, width: `${node.width()}px` });
    });
    const printScale = Math.min(1, PRINT_AREA.width / width, PRINT_AREA.height / height);
    stage.style.cssText = `width: ${width}px; height: ${height}px; --on-paper: ${printScale}`;
    return fitToWidth();
  }

  // Scales the graph down to the panel's width, and returns the scale factor.
  function fitToWidth() {
    const scale = Math.min(1, getElement("link").offsetWidth / parseFloat(stage.style.width));
    stage.style.setProperty("--on-screen", scale || 1);
    graph.resize();
    return scale;
  }

  addEventListener("resize", fitToWidth);

  return (rows, selectedItems) => {
    const edgeSets = buildEdgeSets(rows);
    const edgeCount = new Set(edgeSets.flat().map(getEdgeKey)).size;
    getElement("network").hidden = !edgeCount;
    if (!edgeCount) return;
    // Drop edges until the graph fits at a scale at which its labels are legible.
    let maxEdgeCount = narrowScreen.matches ? 10 : selectedItems.length ? 14 : 24;
    do {
      visibleEdges = selectEdges(edgeSets, selectedItems, maxEdgeCount);
      maxEdgeCount = Math.min(maxEdgeCount, visibleEdges.length) - 2;
    } while (layOutGraph(selectedItems) < 0.8 && maxEdgeCount > 0);
    const scopeText =
      visibleEdges.length < edgeCount
        ? `${visibleEdges.length} of the selection's ${formatInteger(edgeCount)} links: the strongest, and those of the best sellers.`
        : `The selection's ${formatCount(edgeCount, "link")}.`;
    const lengthText =
      visibleEdges[0].row.items.length === 2 && rows.some((row) => row.items.length > 2)
        ? " Rows of more than two products are not drawn."
        : visibleEdges.some(({ row }) => row.sides.some((side) => side.length > MAX_ROW_NODES))
          ? ` A long row is drawn with its first ${MAX_ROW_NODES} products.`
          : "";
    const arrowText = visibleEdges[0].row.antecedentCount
      ? ` An arrow leads from a product to one that ${hasWindow ? "followed it" : "its baskets also had"}.`
      : "";
    const dashText = visibleEdges.some(({ row }) => isNegative(row))
      ? " A dashed line means less often, not more."
      : "";
    getElement("network-scope").textContent =
      `${scopeText}${lengthText}${arrowText}${dashText} A thicker line stands for more baskets. Point at a line to read it.`;
    getElement("network-legend").replaceChildren(renderLegend(visibleEdges.map((edge) => edge.row)));
    highlightEdge(0);
  };
}
