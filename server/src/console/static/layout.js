// Lays out a DAG in rows, top to bottom (a layered, or Sugiyama, layout). An edge takes a slot in
// each row that it passes, and labels have rows between those of nodes, so nothing overlaps.

const GAP = 22;
const ROW_GAP = 22;
const SWEEPS = 8;
const MAX_SLOTS = 5000;

/** @typedef {{width: number, height: number}} Size */
/** @typedef {Size & {x: number, y: number, rowHeight: number, up: Slot[], down: Slot[]}} Slot */

/**
 * Gives the centre of each node, and the slots of each edge, of which the first is its label's.
 * Null if that would take too many.
 * @param {(Size & {sinks: boolean})[]} nodes One that `sinks` goes just above its first use.
 * @param {(Size & {from: number, to: number})[]} edges Each has `from < to`.
 */
export function layOut(nodes, edges) {
  if (nodes.length + edges.length > MAX_SLOTS) return null;
  const ranks = nodes.map(() => 0);
  for (const { from, to } of [...edges].sort((a, b) => a.to - b.to)) {
    ranks[to] = Math.max(ranks[to], ranks[from] + 2);
  }
  nodes.forEach(({ sinks }, at) => {
    const uses = edges.filter(({ from }) => from === at).map(({ to }) => ranks[to]);
    if (sinks && uses.length > 0) ranks[at] = Math.min(...uses) - 2;
  });
  const passed = edges.reduce((sum, { from, to }) => sum + ranks[to] - ranks[from] - 1, 0);
  if (nodes.length + passed > MAX_SLOTS) return null;

  /** @type {Slot[][]} */
  const rows = Array.from({ length: Math.max(0, ...ranks) + 1 }, () => []);
  const add = (/** @type {number} */ rank, /** @type {Size} */ { width, height }) => {
    /** @type {Slot} */
    const slot = { width, height, x: rows[rank].length, y: 0, rowHeight: 0, up: [], down: [] };
    rows[rank].push(slot);
    return slot;
  };
  const boxes = nodes.map((node, at) => add(ranks[at], node));
  const routes = edges.map((edge) => {
    const route = Array.from({ length: ranks[edge.to] - ranks[edge.from] - 1 }, (_, at) =>
      add(ranks[edge.from] + 1 + at, at === 0 ? edge : { width: 0, height: 0 }),
    );
    [boxes[edge.from], ...route, boxes[edge.to]].reduce((above, below) => {
      above.down.push(below);
      below.up.push(above);
      return below;
    });
    return route;
  });
  arrange(rows);
  return { boxes, routes, ...frame(rows) };
}

/**
 * Moves each slot to the barycentre of its neighbours, sweeping down and up, to reduce crossings.
 * @param {Slot[][]} rows
 */
function arrange(rows) {
  for (let sweep = 0; sweep <= SWEEPS; sweep++) {
    const isDown = sweep % 2 === 0;
    for (const row of isDown ? rows : [...rows].reverse()) {
      for (const slot of row) {
        const near = isDown ? slot.up : slot.down;
        if (near.length > 0) slot.x = near.reduce((sum, { x }) => sum + x, 0) / near.length;
      }
      spread(row.sort((a, b) => a.x - b.x));
    }
  }
}

/**
 * Separates slots that overlap. Those that touch form a block, centred on where they want to be.
 * @param {Slot[]} row
 */
function spread(row) {
  /** @type {{sum: number, count: number}[]} */
  const blocks = [];
  let edge = 0;
  const offsets = row.map(({ width }) => (edge += width + GAP) - width / 2);
  row.forEach(({ x }, at) => {
    const block = { sum: x - offsets[at], count: 1 };
    for (let last; (last = blocks.at(-1)) && last.sum / last.count > block.sum / block.count;) {
      block.sum += last.sum;
      block.count += last.count;
      blocks.pop();
    }
    blocks.push(block);
  });
  const shifts = blocks.flatMap(({ sum, count }) => Array(count).fill(sum / count));
  row.forEach((slot, at) => (slot.x = shifts[at] + offsets[at]));
}

/**
 * Stacks the rows, moves them to the origin, and gives the size of it all.
 * @param {Slot[][]} rows
 */
function frame(rows) {
  const slots = rows.flat();
  const left = Math.min(...slots.map(({ x, width }) => x - width / 2)) - ROW_GAP;
  let top = ROW_GAP;
  for (const row of rows) {
    const rowHeight = Math.max(0, ...row.map(({ height }) => height));
    for (const slot of row)
      Object.assign(slot, { x: slot.x - left, y: top + rowHeight / 2, rowHeight });
    top += rowHeight + ROW_GAP;
  }
  return {
    width: Math.max(0, ...slots.map(({ x, width }) => x + width / 2)) + ROW_GAP,
    height: top,
  };
}
