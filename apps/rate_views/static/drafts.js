// What a rater has typed about a prompt. It stays in the browser until their vote is stored.

import { rater, recall, remember } from "./page.js";

const KEPT = 20;

/** FNV-1a. Responses are known by their text, since their places are shuffled. */
function hash(text) {
  let value = 0x811c9dc5;
  for (const character of text) value = Math.imul(value ^ character.codePointAt(0), 0x01000193);
  return `k${value >>> 0}`;
}

export class Draft {
  constructor(queue, item) {
    this.key = hash(JSON.stringify([rater.name, queue, item.prompt.map((turn) => turn.text)]));
    this.answers = item.answers.map((answer) => hash(answer.text));
    this.state = recall("drafts", {})[this.key] ?? this.from(item);
  }

  /** A vote that is being changed, or was undone, comes back with its note, places and edit. */
  from({ answers, earlier }) {
    const places = Object.fromEntries(this.answers.map((key, index) => [key, earlier?.ranks[index] ?? 0]));
    const state = { note: earlier?.note ?? "", places, edits: {}, editing: null };
    if (earlier?.edit) {
      const words = new Set(earlier.edit.split(/\s+/));
      const shared = answers.map(({ text }) => text.split(/\s+/).filter((word) => words.has(word)).length);
      state.editing = this.answers[shared.indexOf(Math.max(...shared))];
      state.edits[state.editing] = earlier.edit;
    }
    return state;
  }

  get note() {
    return this.state.note;
  }

  get ranks() {
    return this.answers.map((key) => Math.min(this.state.places[key] ?? 0, this.answers.length));
  }

  /** The index of the response whose editor is open, or -1. */
  get editing() {
    return this.answers.indexOf(this.state.editing);
  }

  edit(index) {
    return this.state.edits[this.answers[index]];
  }

  setNote(note) {
    this.save({ note });
  }

  setRanks(ranks) {
    this.save({ places: Object.fromEntries(this.answers.map((key, index) => [key, ranks[index]])) });
  }

  setEdit(index, text) {
    this.save({ edits: { ...this.state.edits, [this.answers[index]]: text } });
  }

  openEditor(index) {
    this.save({ editing: this.answers[index] ?? null });
  }

  save(changes) {
    this.store(Object.assign(this.state, changes));
  }

  discard() {
    this.store(undefined);
  }

  store(replacement) {
    const others = Object.entries(recall("drafts", {})).filter(([key]) => key !== this.key);
    remember("drafts", { ...Object.fromEntries(others.slice(-KEPT)), [this.key]: replacement });
  }
}
