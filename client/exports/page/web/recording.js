// The samples of a report, and their sums. The rules are those of client/query/selection.h:
// a range excludes its end, a duration weighs its overlap with the range and counts where it ends,
// retained memory counts if it was allocated in the range and is still held at its end,
// a function matches anywhere on the stack, and a binary or a line only at its innermost frame.
import { kernelSlot } from "./colours.js";
import { CallTree } from "./tree.js";

/**
 * @typedef {"program" | "thread" | "binary" | "function" | "line" | "call" | "caller" | "waker" | "path"} Dimension
 * @typedef {Record<Dimension, Set<number>>} Ticks
 * @typedef {{from: number, to: number}} TimeRange
 * @typedef {{from: number, step: number, count: number}} Steps
 * @typedef {{name: string, label: string, context: string, binary?: number, kernel?: boolean,
 *   comesLast?: boolean}} Group
 * @typedef {EventKind & Samples} Track
 * @typedef {{weights: Float64Array, counts: Float64Array}} Amounts by shape
 * @typedef {{self: Float64Array, total?: Float64Array, whole: number}} Costs by group
 *
 * @typedef {object} Samples
 * @property {Float64Array} times
 * @property {Float64Array} weights
 * @property {Uint32Array} shapes
 * @property {Float64Array} lengths of the whole durations
 * @property {Float64Array} frees when retained memory was freed, or Infinity
 * @property {Float64Array} bytes that the calls moved
 * @property {Map<number, {first: number, end: number}>} parts the samples that are only a part of their duration
 *
 * @typedef {object} EventKind
 * @property {string} name
 * @property {import("./format.js").Unit} unit
 * @property {string} weightTitle
 * @property {string} noun for one of its samples, such as "wait"
 * @property {boolean} isDuration
 * @property {boolean} isRetained
 * @property {boolean} hasCalls
 * @property {boolean} hasWakers
 * @property {boolean} hasPaths
 * @property {boolean} canFail
 * @property {"running" | "runnable" | "blocked" | ""} state of a thread during the event
 * @property {number} partCount
 * @property {number} stacks
 * @property {number} wholeStacks
 * @property {number} size
 *
 * @typedef {object} ReportDescription
 * @property {string} target
 * @property {string} origin
 * @property {string} notes
 * @property {boolean} complete
 * @property {string} selection the options that the page was exported with
 * @property {number} noticeCount
 * @property {{samples: number, frames: number, namedFrames: number, lost: number}} totals
 * @property {TimeRange} range
 * @property {number} clock of a history, the local time at time 0 in milliseconds; otherwise 0
 * @property {number} idleWait a thread with a wait of this length is idle
 * @property {(TimeRange & {cause: string, count: number})[]} gaps
 * @property {EventKind[]} events
 * @property {number} event
 * @property {Record<Dimension, Group[]>} groups
 * @property {number} nodeCount
 * @property {number} shapeCount
 */

/** @type {Dimension[]} */
export const DIMENSIONS = ["program", "thread", "binary", "function", "line", "call", "caller", "waker", "path"];

/**
 * @template Value
 * @param {(dimension: Dimension) => Value} make
 */
export function byDimension(make) {
  const entries = DIMENSIONS.map((dimension) => [dimension, make(dimension)]);
  return /** @type {Record<Dimension, Value>} */ (Object.fromEntries(entries));
}

/** @param {Dimension} dimension */
export function dimensionBit(dimension) {
  return 1 << DIMENSIONS.indexOf(dimension);
}

/**
 * The indices of the weights that are not zero, heaviest first.
 * @param {Float64Array} weights
 */
export function heaviestFirst(weights) {
  const indices = [];
  for (let i = 0; i < weights.length; i++) if (weights[i]) indices.push(i);
  return indices.sort((a, b) => weights[b] - weights[a]);
}

/**
 * @param {EventKind} event
 * @param {import("./payload.js").Numbers} numbers
 * @param {Uint32Array} shapeSamples
 * @returns {Track}
 */
function readTrack(event, numbers, shapeSamples) {
  /** @param {boolean} isPresent */
  const column = (isPresent = true) => numbers.columns(isPresent ? event.size : 0, 1)[0];
  const times = column();
  for (let i = 1; i < times.length; i++) times[i] += times[i - 1];
  const shapes = new Uint32Array(column());
  const weights = column();
  const frees = column(event.isRetained).map((held, i) => times[i] + (held || Infinity) - 1);
  const bytes = column(event.hasPaths);
  const lengths = event.isDuration
    ? weights.map((weight, i) => Math.floor(weight / (shapeSamples[shapes[i]] || 1)))
    : new Float64Array(0);
  const parts = new Map();
  const [indices, firsts, ends, wholeLengths] = numbers.columns(event.partCount, 4);
  indices.forEach((index, i) => {
    parts.set(index, { first: firsts[i], end: ends[i] });
    lengths[index] = wholeLengths[i];
  });
  return { ...event, times, weights, shapes, lengths, frees, bytes, parts };
}

/** Samples that differ only in time and weight share a "shape", and most sums run over shapes. */
export class Recording {
  /**
   * @param {ReportDescription} description
   * @param {import("./payload.js").Numbers} numbers
   */
  constructor(description, numbers) {
    this.groups = description.groups;
    const [stepsToParent, functions] = numbers.columns(description.nodeCount, 2);
    this.tree = new CallTree(stepsToParent, functions);
    this.idleWait = description.idleWait;
    const binaries = Uint32Array.from(this.groups.function, ({ binary = 0 }) => binary);
    /** @type {(keys: Uint32Array, groups: Group[]) => {keys: Uint32Array, outermost: Uint8Array}} */
    const ofNodes = (keys, groups) => ({ keys, outermost: this.tree.outermostOf(keys, groups.length) });
    /** @type {Partial<Record<Dimension, ReturnType<typeof ofNodes>>>} the dimensions that have totals */
    this.nodeGroups = {
      function: ofNodes(this.tree.functions, this.groups.function),
      binary: ofNodes(this.tree.functions.map((id) => binaries[id]), this.groups.binary),
    };

    this.shapeCount = description.shapeCount;
    const [nodes, thread, line, call, counts, program, caller, failed, waker, path] =
      numbers.columns(this.shapeCount, 10).map((column) => new Uint32Array(column));
    const innermost = nodes.map((node) => this.tree.functions[node]);
    const binary = innermost.map((id) => binaries[id]);
    this.shapeNodes = nodes;
    this.shapeSamples = counts;
    this.shapeFailed = failed;
    this.shapeGroups = { program, thread, binary, function: innermost, line, call, caller, waker, path };
    this.tracks = description.events.map((event) => readTrack(event, numbers, counts));

    /** @type {Map<Track, (TimeRange & Amounts)[]>} the latest two */
    this.recentAmounts = new Map();
    const { weights } = this.amounts(this.tracks[description.event], description.range);
    const noMisses = new Uint16Array(this.shapeCount);
    /** The weight of each group in the whole of the first event. */
    this.overall = byDimension((dimension) =>
      this.sumBy(weights, this.shapeGroups[dimension], this.groups[dimension].length, noMisses, 0));
    /** @type {Partial<Record<Dimension, Uint32Array>>} */
    this.knownSlots = {};
  }

  /** @param {Dimension} dimension */
  colourSlots(dimension) {
    return (this.knownSlots[dimension] ??= this.rankForColours(dimension));
  }

  /**
   * Colours go by rank in the whole recording, so that no selection changes them.
   * @param {Dimension} dimension
   */
  rankForColours(dimension) {
    const groups = this.groups[dimension];
    const slots = new Uint32Array(groups.length);
    let next = 0;
    let kernelRound = 0;
    for (const id of heaviestFirst(this.overall[dimension].map((weight) => weight + 1))) {
      if (dimension === "binary" && next === kernelSlot(0)) next++;
      slots[id] = groups[id].kernel ? kernelSlot(kernelRound++) : next++;
    }
    return slots;
  }

  /**
   * The chart, the lanes and the colours ask for the same range, and every tick asks again.
   * @param {Track} track
   * @param {TimeRange} range
   * @returns {Amounts}
   */
  amounts(track, { from, to }) {
    const recent = this.recentAmounts.get(track) ?? [];
    const entry = recent.find((each) => each.from === from && each.to === to) ??
      { from, to, ...this.sumAmounts(track, { from, to }) };
    this.recentAmounts.set(track, [entry, ...recent.filter((each) => each !== entry).slice(0, 1)]);
    return entry;
  }

  /**
   * @param {Track} track
   * @param {TimeRange} range
   * @returns {Amounts}
   */
  sumAmounts({ times, weights, shapes, frees, isDuration, isRetained }, { from, to }) {
    const sums = new Float64Array(this.shapeCount);
    const counts = new Float64Array(this.shapeCount);
    for (let i = 0; i < times.length; i++) {
      const time = times[i];
      if (time < from || (isRetained && frees[i] < to)) continue;
      const shape = shapes[i];
      if (time < to) counts[shape] += this.shapeSamples[shape];
      // Durations that were merged count as a point.
      if (isDuration && this.shapeSamples[shape] <= 1) {
        sums[shape] += Math.max(0, Math.min(time, to) - Math.max(time - weights[i], from));
      } else if (time < to) {
        sums[shape] += weights[i];
      }
    }
    return { weights: sums, counts };
  }

  /**
   * For each shape, a bit for each dimension whose ticks leave it out.
   * @param {Ticks} ticks
   */
  misses(ticks) {
    const misses = new Uint16Array(this.shapeCount);
    for (const dimension of DIMENSIONS.filter((each) => ticks[each].size)) {
      const ticked = new Uint8Array(this.groups[dimension].length);
      for (const id of ticks[dimension]) ticked[id] = 1;
      const [passes, keys] = dimension === "function"
        ? [this.tree.within(ticked), this.shapeNodes]
        : [ticked, this.shapeGroups[dimension]];
      const bit = dimensionBit(dimension);
      for (let shape = 0; shape < keys.length; shape++) if (!passes[keys[shape]]) misses[shape] |= bit;
    }
    return misses;
  }

  /**
   * Sums `values` by key, over the shapes that miss in no dimension but the `ignored` ones.
   * @param {Float64Array} values
   * @param {Uint32Array} keys
   * @param {number} keyCount
   * @param {Uint16Array} misses
   * @param {number} ignored
   */
  sumBy(values, keys, keyCount, misses, ignored) {
    const sums = new Float64Array(keyCount);
    for (let shape = 0; shape < keys.length; shape++) {
      if (!(misses[shape] & ~ignored)) sums[keys[shape]] += values[shape];
    }
    return sums;
  }

  /**
   * @param {Float64Array} values by shape
   * @param {Uint16Array} misses
   */
  nodeTotals(values, misses, ignored = 0) {
    return this.tree.accumulate(this.sumBy(values, this.shapeNodes, this.tree.size, misses, ignored));
  }

  /**
   * A table ignores its own ticks, so that more of its rows can be ticked. That of the functions
   * does not: it shows what is hottest under them.
   * @param {Dimension} dimension
   * @param {Amounts} amounts
   * @param {Uint16Array} misses
   * @returns {Costs}
   */
  costs(dimension, { weights }, misses) {
    const size = this.groups[dimension].length;
    const own = dimension === "function" ? 0 : dimensionBit(dimension);
    const self = this.sumBy(weights, this.shapeGroups[dimension], size, misses, own);
    const whole = self.reduce((sum, weight) => sum + weight, 0);
    const ofNodes = this.nodeGroups[dimension];
    if (!ofNodes) return { self, whole };

    const { keys, outermost } = ofNodes;
    const total = new Float64Array(size);
    const nodeTotals = this.nodeTotals(weights, misses, own);
    for (let node = 1; node < nodeTotals.length; node++) {
      if (outermost[node]) total[keys[node]] += nodeTotals[node];
    }
    return { self, total, whole };
  }

  /**
   * The weight in each step of time, for each series. For retained memory, what is held at its end.
   * @param {Track} track
   * @param {Steps} steps
   * @param {Int8Array} seriesOfShape negative to leave a shape out
   * @param {number} seriesCount
   */
  load({ times, weights, shapes, frees, isDuration, isRetained }, { from, step, count }, seriesOfShape, seriesCount) {
    const blank = () => Array.from({ length: seriesCount }, () => new Float64Array(count + 1));
    const loads = blank();
    // Long waits would cost a pass over the chart each, so only their edges are noted.
    const edges = blank();
    const span = step * count;
    for (let i = 0; i < times.length; i++) {
      const series = seriesOfShape[shapes[i]];
      const end = times[i] - from;
      if (series < 0 || end < 0) continue;
      if (isRetained) {
        edges[series][Math.min(Math.floor(end / step), count)] += weights[i];
        edges[series][Math.min(Math.floor((frees[i] - from) / step), count)] -= weights[i];
        continue;
      }
      if (!isDuration) {
        if (end < span) loads[series][Math.floor(end / step)] += weights[i];
        continue;
      }
      const start = Math.min(Math.max(end - weights[i], 0), span);
      const stop = Math.min(end, span);
      const first = Math.floor(start / step);
      const last = Math.floor(stop / step);
      edges[series][first] += step;
      edges[series][last] -= step;
      loads[series][first] -= start - first * step;
      loads[series][last] += stop - last * step;
    }
    return loads.map((partial, series) => {
      let covered = 0;
      return partial.subarray(0, count).map((weight, i) => weight + (covered += edges[series][i]));
    });
  }
}
