// Places the tasks of a graph in layers from top to bottom. Pure, and close to linear in its size.
//
// Many tasks with the same needs and the same dependants share one frame, which has their edges.
// That is exact, and turns a `for_each` of thousands into a grid with two edges.

const NODE = { width: 196, height: 54 };
export const GAP = { x: 20, y: 44, inFrame: 10, betweenParts: 48 };
const FRAME = { padding: 12, heading: 22, minTasks: 7 };
const LANE_WIDTH = 4;
/** Beyond this many, long edges run straight, behind the tasks. */
const MAX_LANES = 5000;
const SWEEPS = 4;

/** @typedef {{id: string, needs: string[], group?: string | null}} Vertex */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */
/**
 * A task, a frame of tasks, or, with none, a lane that leads long edges through a layer.
 * @typedef {Box & {tasks: Vertex[], layer: number, above: Unit[], below: Unit[]}} Unit
 */
/** @typedef {{from: Unit, to: Unit, via: Unit[]}} Edge */
/** @typedef {Box & {id: string, unit: Unit}} Placed */
/** @typedef {ReturnType<typeof computeLayout>} Layout */

/** @param {Vertex[]} tasks */
export function computeLayout(tasks) {
  const units = unitsOf(tasks);
  const edges = connect(units);
  const size = pack(partsOf(units));
  const frames = units.filter((unit) => unit.tasks.length > 1);
  return { ...size, nodes: units.flatMap(nodesOf), frames, edges };
}

/** @template K, V @param {Map<K, V[]>} map @param {K} key @param {V} value */
function add(map, key, value) {
  map.get(key)?.push(value) ?? map.set(key, [value]);
}

/** @param {Vertex[]} tasks */
function unitsOf(tasks) {
  /** @type {Map<string, number[]>} */
  const dependants = new Map();
  tasks.forEach((task, index) => {
    for (const need of task.needs) add(dependants, need, index);
  });
  /** @type {Map<string, Vertex[]>} */
  const alike = new Map();
  for (const task of tasks) {
    add(alike, JSON.stringify([task.group, task.needs.toSorted(), dependants.get(task.id)]), task);
  }
  return [...alike.values()].flatMap((all) =>
    all.length >= FRAME.minTasks ? [unitOf(all)] : all.map((task) => unitOf([task])),
  );
}

/** @param {number} tasks */
function columnsFor(tasks) {
  return Math.max(3, Math.round(Math.sqrt(tasks * 0.45)));
}

/** @param {Vertex[]} tasks @returns {Unit} */
function unitOf(tasks) {
  const unit = { ...NODE, x: 0, y: 0, tasks, layer: 0, above: [], below: [] };
  if (tasks.length === 0) return { ...unit, width: LANE_WIDTH, height: 0 };
  if (tasks.length === 1) return unit;
  const columns = columnsFor(tasks.length);
  const margin = 2 * FRAME.padding - GAP.inFrame;
  const width = columns * (NODE.width + GAP.inFrame) + margin;
  const height = Math.ceil(tasks.length / columns) * (NODE.height + GAP.inFrame) + margin;
  return { ...unit, width, height: height + FRAME.heading };
}

/** @param {Unit} unit @returns {Placed[]} */
function nodesOf(unit) {
  const { tasks, x, y } = unit;
  if (tasks.length === 1) return [{ ...NODE, id: tasks[0].id, unit, x, y }];
  const columns = columnsFor(tasks.length);
  return tasks.map(({ id }, index) => ({
    ...NODE,
    id,
    unit,
    x: x + FRAME.padding + (index % columns) * (NODE.width + GAP.inFrame),
    y:
      y + FRAME.padding + FRAME.heading + Math.floor(index / columns) * (NODE.height + GAP.inFrame),
  }));
}

/** Gives each unit its layer and its neighbours.
 * @param {Unit[]} units */
function connect(units) {
  const home = new Map(units.flatMap((unit) => unit.tasks.map(({ id }) => [id, unit])));
  /** @type {Map<Unit, Unit[]>} */
  const followers = new Map();
  /** @type {Map<Unit, number>} */
  const unmet = new Map();
  for (const unit of units) {
    const needs = new Set(unit.tasks[0].needs.flatMap((id) => home.get(id) ?? []));
    for (const need of needs) add(followers, need, unit);
    unmet.set(unit, needs.size);
  }
  const ready = units.filter((unit) => !unmet.get(unit));
  for (const unit of ready) {
    for (const follower of followers.get(unit) ?? []) {
      follower.layer = Math.max(follower.layer, unit.layer + 1);
      unmet.set(follower, (unmet.get(follower) ?? 0) - 1);
      if (!unmet.get(follower)) ready.push(follower);
    }
  }

  /** @type {Edge[]} */
  const edges = [];
  let lanesLeft = MAX_LANES;
  /** @param {Unit} upper @param {Unit} lower */
  const join = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
  };
  for (const [from, all] of followers) {
    // The edges from one unit share their lanes.
    /** @type {Unit[]} */
    const lanes = [];
    for (const to of all) {
      const skipped = to.layer - from.layer - 1;
      for (; lanes.length < skipped && lanesLeft > 0; lanesLeft--) {
        const lane = { ...unitOf([]), layer: from.layer + lanes.length + 1 };
        join(lanes.at(-1) ?? from, lane);
        lanes.push(lane);
      }
      const via = lanes.slice(0, skipped);
      join(via.at(-1) ?? from, to);
      edges.push({ from, to, via });
    }
  }
  return edges;
}

/** The connected parts of the graph, each arranged by itself.
 * @param {Unit[]} units */
function partsOf(units) {
  const seen = new Set();
  const position = new Map(units.map((unit, index) => [unit, index]));
  const rank = (/** @type {Unit} */ unit) => position.get(unit) ?? units.length;
  return units.flatMap((first) => {
    if (seen.has(first)) return [];
    const part = new Set([first]);
    for (const unit of part) {
      seen.add(unit);
      for (const other of [...unit.above, ...unit.below]) part.add(other);
    }
    return [arrange([...part].sort((one, other) => rank(one) - rank(other)))];
  });
}

/** @param {Unit[]} units */
function arrange(units) {
  /** @type {Unit[][]} */
  const layers = [];
  for (const unit of units) {
    layers[unit.layer] ??= [];
    layers[unit.layer].push(unit);
  }
  for (const layer of layers) align(layer, "above");
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const side = sweep % 2 ? "above" : "below";
    for (const layer of side === "above" ? layers : layers.toReversed()) align(layer, side);
  }
  let y = 0;
  for (const layer of layers) {
    const height = layer.reduce((most, unit) => Math.max(most, unit.height), 0);
    for (const unit of layer) Object.assign(unit, { y, height: unit.height || height });
    y += height + GAP.y;
  }
  const left = units.reduce((least, unit) => Math.min(least, unit.x), Infinity);
  for (const unit of units) unit.x -= left;
  const width = units.reduce((most, unit) => Math.max(most, unit.x + unit.width), 0);
  return { units, width, height: y - GAP.y };
}

/** @param {Box} one @param {Box} other */
export function overlaps(one, other) {
  return (
    one.x < other.x + other.width &&
    other.x < one.x + one.width &&
    one.y < other.y + other.height &&
    other.y < one.y + one.height
  );
}

/** @param {Box} box */
export function middleOf(box) {
  return box.x + box.width / 2;
}

/**
 * Moves each unit as near to the middle of its neighbours as the others allow. Units that would
 * overlap join a cluster, which sits where its members want it on average.
 * @param {Unit[]} layer
 * @param {"above" | "below"} side
 */
function align(layer, side) {
  const wishes = layer.map((unit) => {
    const neighbours = unit[side].length ? unit[side] : [unit];
    return {
      unit,
      middle: neighbours.reduce((sum, it) => sum + middleOf(it), 0) / neighbours.length,
    };
  });
  wishes.sort((one, other) => one.middle - other.middle);
  /** @type {{size: number, width: number, left: number}[]} */
  const clusters = [];
  for (const { unit, middle } of wishes) {
    let cluster = { size: 1, width: unit.width + GAP.x, left: middle - unit.width / 2 };
    for (
      let last = clusters.at(-1);
      last && last.left + last.width > cluster.left;
      last = clusters.at(-1)
    ) {
      const size = last.size + cluster.size;
      const left = (last.left * last.size + (cluster.left - last.width) * cluster.size) / size;
      cluster = { size, width: last.width + cluster.width, left };
      clusters.pop();
    }
    clusters.push(cluster);
  }
  let next = 0;
  for (const { size, left } of clusters) {
    let x = left;
    for (const { unit } of wishes.slice(next, next + size)) {
      unit.x = x;
      x += unit.width + GAP.x;
    }
    next += size;
  }
}

/** Sets the parts side by side, in rows that give the whole about the shape of a screen.
 * @param {ReturnType<typeof arrange>[]} parts */
function pack(parts) {
  const gap = GAP.betweenParts;
  const area = parts.reduce((sum, part) => sum + (part.width + gap) * (part.height + gap), 0);
  const limit = Math.max(4 * (NODE.width + gap), Math.sqrt(area * 1.6));
  let [x, y, width, height] = [0, 0, 0, 0];
  for (const part of parts) {
    if (x > 0 && x + part.width > limit) [x, y] = [0, height + gap];
    for (const unit of part.units) Object.assign(unit, { x: unit.x + x, y: unit.y + y });
    [width, height] = [Math.max(width, x + part.width), Math.max(height, y + part.height)];
    x += part.width + gap;
  }
  return { width, height };
}
