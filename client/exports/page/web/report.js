// The report: one selection, which the chart, the tables and the flame graph all follow.
import { Address, GroupNames } from "./address.js";
import { TimeAxis } from "./axis.js";
import { frameColour, neutralColour, seriesColour } from "./colours.js";
import { element, fillHeader, fillLegend, fillSwitch, find, part, stamp } from "./dom.js";
import { DurationTables } from "./durations.js";
import { FlameGraph } from "./flame.js";
import { formatCount, formatDuration, formatSeconds, formatShare, formatWeight } from "./format.js";
import { STATE_SLOTS, ThreadLanes } from "./lanes.js";
import { RangeFields, parseRange, spellRange } from "./range.js";
import { DIMENSIONS, Recording, byDimension, dimensionBit, heaviestFirst } from "./recording.js";
import { GroupTable } from "./table.js";
import { Timeline } from "./timeline.js";

/**
 * @typedef {import("./recording.js").Dimension} Dimension
 * @typedef {import("./recording.js").TimeRange} TimeRange
 * @typedef {import("./recording.js").ReportDescription} ReportDescription
 */

const MAX_SERIES = 10;
const MAX_LEGEND_BINARIES = 8;
const FIRST_LANE_SLOT = 6;
/** @type {Dimension[]} */
const STACKINGS = ["program", "thread", "binary", "function"];
/** @type {[Dimension, string, string][]} */
const TABLES = [
  ["program", "Programs", "#left-tables"],
  ["thread", "Threads", "#left-tables"],
  ["function", "Functions", "#middle-tables"],
  ["call", "Calls and interrupts", "#middle-tables"],
  ["binary", "Binaries", "#right-tables"],
  ["line", "Source lines", "#right-tables"],
];
/** @type {Dimension[]} Their groups belong to one event. */
const EVENT_DIMENSIONS = ["call", "caller", "waker", "path"];

/**
 * @param {ReportDescription} description
 * @param {import("./recording.js").EventKind} event the one that is shown
 */
function showHeader({ target, origin, complete, selection, totals, range, clock, gaps }, event) {
  const hasGaps = clock && gaps.some(({ cause }) => cause === "not recorded");
  const fault = !complete ? "Cut short" : hasGaps ? "With gaps" : "";
  /** @type {(some: number, whole: number, label: string) => {value: string, label: string, tone: string}} */
  const quality = (some, whole, label) =>
    ({ value: formatShare(some, whole), label, tone: some < 0.9 * whole ? "bad" : "" });
  fillHeader(target || "Profile", origin, selection, [
    { value: formatDuration(range.to - range.from), label: "duration" },
    { value: formatCount(totals.samples), label: selection ? "samples selected; not all exported" : "samples" },
    quality(event.wholeStacks, event.stacks, "whole stacks"),
    quality(totals.namedFrames, totals.frames, "named frames"),
    { value: formatCount(totals.lost), label: "samples lost", tone: totals.lost ? "bad" : "" },
    { value: fault || "Complete", label: "recording", tone: fault ? "bad" : "good" },
  ]);
}

/** @param {ReportDescription} description */
function showNotes({ notes, noticeCount, complete }) {
  part("#notes-text").textContent = notes;
  if (noticeCount) part("#notes summary").append(` (${noticeCount} to note)`);
  find("#notes", HTMLDetailsElement).open = !complete;
}

export class Report {
  /**
   * @param {ReportDescription} description
   * @param {import("./payload.js").Numbers} numbers
   */
  constructor(description, numbers) {
    stamp("#report-view", part("main"));
    showNotes(description);
    this.description = description;
    this.recording = new Recording(description, numbers);
    this.track = this.recording.tracks[description.event];
    this.view = description.range;
    this.ticks = byDimension(() => /** @type {Set<number>} */ (new Set()));
    this.names = byDimension((dimension) => new GroupNames(description.groups[dimension]));
    this.misses = this.recording.misses(this.ticks);
    this.stackBy = this.firstStacking();
    this.pendingFrame = 0;
    this.hottest = 0;
    /** @type {(() => void)[] | null} the sums that wait until the page has first been drawn */
    this.postponed = [];

    this.timeline = new Timeline(find("#timeline", HTMLCanvasElement), new TimeAxis(description.clock),
      (range) => this.select(range));
    this.rangeFields = new RangeFields(description.range, (range) => this.selectTyped(range));
    this.lanes = new ThreadLanes(this.recording, this.timeline);
    this.tables = TABLES.map(([dimension, title, parent]) => this.createTable(dimension, title, parent));
    this.durations = new DurationTables({
      recording: this.recording,
      ticks: this.ticks,
      onTick: (dimension, id) => this.tick(dimension, id),
      onRegroup: () => this.change(),
      onPick: (range, thread) => this.selectDuration(range, thread),
    });
    /** @type {FlameGraph} */
    this.flame = new FlameGraph({
      tree: this.recording.tree,
      functions: this.recording.groups.function,
      colourOf: (node) => this.nodeColour(node),
      describe: (node) => this.describeNode(node),
      onChange: (gesture) => this.save(gesture),
      usualFocus: () => [...this.ticks.function].pop() ?? this.hottest,
    });
    this.address = new Address(() => {
      this.restore();
      this.refresh();
    });
    this.restore();
    this.listen();
  }

  /**
   * By program or thread, unless one thread would fill the chart.
   * @returns {Dimension}
   */
  firstStacking() {
    const { program, thread } = this.recording.overall;
    const whole = thread.reduce((sum, weight) => sum + weight, 0);
    if (thread.some((weight) => weight > 0.9 * whole)) return "binary";
    return program.length > 1 ? "program" : "thread";
  }

  /**
   * @param {Dimension} dimension
   * @param {string} title
   * @param {string} parent
   */
  createTable(dimension, title, parent) {
    return new GroupTable(part(parent), {
      title,
      dimension,
      groups: this.recording.groups[dimension],
      ticked: this.ticks[dimension],
      colourOf: (id) => (dimension === this.stackBy ? seriesColour(this.recording.colourSlots(dimension)[id]) : ""),
      onTick: (id) => this.tick(dimension, id),
    });
  }

  /** Takes the view from the address. What the page does not hold is passed over. */
  restore() {
    const fields = this.address.read();
    const { tracks } = this.recording;
    const whole = this.description.range;
    /** @param {string} prefix */
    const readRange = (prefix) => {
      const texts = ["from", "to"].map((limit) => fields.get(prefix + limit) ?? "");
      const range = parseRange(texts, whole);
      return texts.some(Boolean) && typeof range !== "string" ? range : null;
    };
    const range = readRange("");
    const view = readRange("zoom-");
    this.view = view ?? whole;
    this.timeline.range = view && (!range || (range.from === view.from && range.to === view.to)) ? view : range;
    this.setTrack(tracks.find(({ name }) => name === fields.get("event")) ?? tracks[this.description.event],
      fields.get("durations"));
    this.stackBy = STACKINGS.find((each) => each === fields.get("by")) ?? this.firstStacking();
    for (const dimension of DIMENSIONS) {
      const ids = fields.getAll(dimension).map((name) => this.names[dimension].idOf(name));
      this.ticks[dimension].clear();
      for (const id of ids) if (id >= 0) this.ticks[dimension].add(id);
    }
    for (const table of this.tables) table.pinned = null;
    this.flame.restore(fields);

    fillSwitch(part("#events"), tracks.map(({ name }) => name), tracks.indexOf(this.track), (index) => {
      this.setTrack(tracks[index], this.durations.by);
      for (const dimension of EVENT_DIMENSIONS) this.ticks[dimension].clear();
      this.change();
    });
    fillSwitch(part("#stack-by"), STACKINGS, STACKINGS.indexOf(this.stackBy), (index) => {
      this.stackBy = STACKINGS[index];
      this.change();
    });
  }

  /**
   * Puts the view in the address, but for what is as the page opens.
   * @param {string} gesture
   */
  save(gesture) {
    const fields = new URLSearchParams();
    const whole = this.description.range;
    if (this.track !== this.recording.tracks[this.description.event]) fields.set("event", this.track.name);
    for (const [prefix, range] of Object.entries({ "": this.timeline.range ?? whole, "zoom-": this.view })) {
      const [from, to] = spellRange(range, whole);
      if (from) fields.set(`${prefix}from`, from);
      if (to) fields.set(`${prefix}to`, to);
    }
    if (this.stackBy !== this.firstStacking()) fields.set("by", this.stackBy);
    if (this.durations.by !== "caller") fields.set("durations", this.durations.by);
    for (const dimension of DIMENSIONS) {
      for (const id of this.ticks[dimension]) fields.append(dimension, this.names[dimension].nameOf(id));
    }
    this.flame.save(fields);
    this.address.write(fields, gesture);
    this.showClear();
  }

  /** Shows and keeps what the user has changed. */
  change() {
    this.refresh();
    this.save("");
  }

  /**
   * @param {import("./recording.js").Track} track
   * @param {string | null} durationsBy
   */
  setTrack(track, durationsBy) {
    this.track = track;
    showHeader(this.description, track);
    this.durations.setTrack(track, durationsBy);
    part("#call-table").hidden = !track.hasCalls;
    part("#program-table").hidden = this.recording.groups.program.length < 2;
  }

  listen() {
    part("#zoom").addEventListener("click", () => {
      this.view = this.zoomTarget() ?? this.description.range;
      this.change();
    });
    part("#clear").addEventListener("click", () => {
      for (const dimension of DIMENSIONS) this.ticks[dimension].clear();
      this.flame.restore(new URLSearchParams());
      this.clearRange();
    });
  }

  clearRange() {
    this.timeline.range = null;
    this.view = this.description.range;
    this.change();
  }

  /** The range, unless the chart already shows just that. */
  zoomTarget() {
    return this.timeline.range === this.view ? null : this.timeline.range;
  }

  /**
   * A drag may select faster than a large profile can be summed.
   * @param {TimeRange | null} range
   */
  select(range) {
    this.timeline.range = range ?? (this.view === this.description.range ? null : this.view);
    cancelAnimationFrame(this.pendingFrame);
    this.pendingFrame = requestAnimationFrame(() => {
      this.showSelection();
      if (!this.timeline.drag) this.save(this.timeline.canvas.matches(":focus-visible") ? "range" : "");
    });
  }

  /** @param {TimeRange | null} range */
  selectTyped(range) {
    this.timeline.range = range;
    if (!range || range.from < this.view.from || range.to > this.view.to) this.view = this.description.range;
    this.change();
  }

  /**
   * Leaves one wait or call selected, with its surroundings in the chart.
   * @param {TimeRange} extent
   * @param {number} thread
   */
  selectDuration({ from, to }, thread) {
    const whole = this.description.range;
    // It counts where it ends, and a range excludes its end.
    /** @param {number} margin */
    const around = (margin) => ({ from: Math.max(from - margin, whole.from), to: Math.min(to + 1 + margin, whole.to) });
    this.ticks.thread.clear();
    this.ticks.thread.add(thread);
    this.timeline.range = around(0);
    this.view = around(2 * (to - from));
    this.change();
  }

  /**
   * @param {Dimension} dimension
   * @param {number} id
   */
  tick(dimension, id) {
    if (!this.ticks[dimension].delete(id)) {
      this.ticks[dimension].add(id);
      if (dimension === "function" && this.flame.isMerged) this.flame.refocus(id);
    }
    this.change();
  }

  /** @param {() => void} task */
  onceOpen(task) {
    if (this.postponed) this.postponed.push(task);
    else task();
  }

  finishOpening() {
    for (const task of this.postponed ?? []) task();
    this.postponed = null;
  }

  refresh() {
    this.misses = this.recording.misses(this.ticks);
    this.buildChart();
    this.showSelection();
  }

  buildChart() {
    const { recording, track, view, misses } = this;
    // The chart also shows the memory that was freed before its end.
    const inView = track.isRetained ? recording.sumAmounts({ ...track, isRetained: false }, view)
      : recording.amounts(track, view);
    const sampleCount = track.isDuration || track.isRetained ? Infinity
      : inView.counts.reduce((sum, count) => sum + count, 0);
    const periodNs = track.unit === "ns" && !track.isDuration ? track.weights[0] ?? 0 : 0;
    const steps = this.timeline.stepsFor(view, sampleCount, periodNs);
    const groups = recording.groups[this.stackBy];
    const keys = recording.shapeGroups[this.stackBy];
    const slots = recording.colourSlots(this.stackBy);
    const weights = recording.sumBy(inView.weights, keys, groups.length, misses, 0);
    const present = heaviestFirst(weights);
    const shown = present.slice(0, MAX_SERIES);
    const looks = shown.map((id) => ({ name: groups[id].label, colour: seriesColour(slots[id]) }));
    if (present.length > shown.length) looks.push({ name: "others", colour: neutralColour() });

    const seriesOfGroup = new Int8Array(groups.length).fill(MAX_SERIES);
    shown.forEach((id, series) => { seriesOfGroup[id] = series; });
    const seriesOfShape = Int8Array.from(misses, (miss, shape) => (miss ? -1 : seriesOfGroup[keys[shape]]));
    const loads = recording.load(track, steps, seriesOfShape, MAX_SERIES + 1);

    // A call belongs to one event, so ticking it must not empty the lanes of the others.
    const eventBits = EVENT_DIMENSIONS.reduce((bits, dimension) => bits | dimensionBit(dimension), 0);
    const laneMisses = misses.map((miss) => miss & ~eventBits);
    const inLanes = Int8Array.from(laneMisses, (miss) => (miss ? -1 : 0));
    this.timeline.chart = {
      view,
      steps,
      unit: track.unit,
      isLevel: track.isRetained,
      series: looks.map((look, series) => ({ ...look, weights: loads[series] })),
      lanes: recording.tracks.filter(({ isDuration }) => isDuration).map((lane, index) => ({
        name: lane.name,
        colour: seriesColour(STATE_SLOTS.get(lane.state) ?? FIRST_LANE_SLOT + index),
        weights: recording.load(lane, steps, inLanes, 1)[0],
      })),
      gaps: this.description.gaps,
    };
    fillLegend(part("#legend"), looks);
    this.onceOpen(() => this.lanes.show(laneMisses));
  }

  showSelection() {
    const { recording, track, misses } = this;
    const range = this.timeline.range ?? this.description.range;
    // As in profctl, a range without one of its limits has all that lies beyond.
    const whole = this.description.range;
    const limits = {
      from: range.from > whole.from ? range.from : -Infinity,
      to: range.to < whole.to ? range.to : Infinity,
    };
    const amounts = recording.amounts(track, limits);
    const costs = new Map(TABLES.map(([dimension]) => [dimension, recording.costs(dimension, amounts, misses)]));
    [...costs.values()].forEach((cost, index) => this.tables[index].show(cost, track));
    this.onceOpen(() => this.durations.show(track, limits, misses));
    const none = new Float64Array();
    const binaryTotals = costs.get("binary")?.total ?? none;
    this.hottest = (costs.get("function")?.self ?? none)
      .reduce((best, weight, id, all) => (weight > all[best] ? id : best), 0);

    const totals = recording.nodeTotals(amounts.weights, misses);
    const count = amounts.counts.reduce((sum, samples, shape) => sum + (misses[shape] ? 0 : samples), 0);
    const noun = count === 1 ? track.noun : `${track.noun}s`;
    const selected = part("#selected");
    selected.textContent = totals[0] || count
      ? `${formatWeight(totals[0], track.unit)} of ${track.name} in ${formatCount(count)} ${noun}`
      : `No ${noun} of ${track.name} are selected`;
    Object.assign(selected.dataset, { weight: totals[0], count });

    this.timeline.draw();
    this.lanes.draw();
    this.flame.show(totals);
    this.showControls(range);
    fillLegend(part("#flame-legend"), heaviestFirst(binaryTotals).slice(0, MAX_LEGEND_BINARIES).map(
      (id) => ({
        name: recording.groups.binary[id].label,
        colour: frameColour(recording.colourSlots("binary")[id], 0),
      })));
  }

  /** @param {TimeRange} range */
  showControls({ from, to }) {
    /** @type {(text: string, remove: () => void) => HTMLElement} */
    const chip = (text, remove) => {
      const button = element("button", "chip", `× ${text}`);
      button.ariaLabel = `Remove ${text}`;
      button.addEventListener("click", remove);
      return button;
    };
    const chips = DIMENSIONS.flatMap((dimension) => [...this.ticks[dimension]].map((id) =>
      chip(`${dimension} ${this.recording.groups[dimension][id].label}`, () => this.tick(dimension, id))));
    if (this.timeline.range) {
      chips.unshift(chip(`${formatSeconds(from)} s to ${formatSeconds(to)} s`, () => this.clearRange()));
    }
    part("#chips").replaceChildren(...chips);
    this.showClear();
    this.rangeFields.show({ from, to });
    const zoom = find("#zoom", HTMLButtonElement);
    zoom.disabled = !this.timeline.range;
    zoom.textContent = this.timeline.range && !this.zoomTarget() ? "Zoom out" : "Zoom in";
  }

  showClear() {
    const flameFields = new URLSearchParams();
    this.flame.save(flameFields);
    const isClear = !part("#chips").childElementCount && !String(flameFields);
    part("#hint").hidden = !isClear;
    part("#clear").hidden = isClear;
  }

  /** @param {number} node */
  nodeColour(node) {
    const { recording } = this;
    const id = this.flame.tree.functions[node];
    return frameColour(recording.colourSlots("binary")[recording.groups.function[id].binary ?? 0], id);
  }

  /**
   * @param {number} node
   * @returns {string[]}
   */
  describeNode(node) {
    const { tree, totals: [whole], arrangement } = this.flame;
    const { totals } = tree;
    /** @param {number} weight */
    const cost = (weight) => `${formatShare(weight, whole)} (${formatWeight(weight, this.track.unit)})`;
    if (arrangement === "inverted" || arrangement === "callers") return [cost(totals[node])];
    const self = tree.children(node).reduce((left, child) => left - totals[child], totals[node]);
    return [`total ${cost(totals[node])}`, self ? `self ${cost(self)}` : ""];
  }
}
