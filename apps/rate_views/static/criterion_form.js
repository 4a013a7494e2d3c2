// The form that adds or changes one criterion. What is typed stays in the browser until it is saved or cancelled.

import { account, button, h, problem, recall, remember } from "./page.js";

const PHRASES = ["Phrases", "One on each line, in any letter case. “apolog” also finds “apologise”."];
/** Each kind's wording, the draft's field that holds its value, and that field's title and help. */
const KINDS = {
  never: ["Never says", "phrases", ...PHRASES],
  always: ["Says at least one of", "phrases", ...PHRASES],
  last_sentence: ["Says, in its last sentence, one of", "phrases", ...PHRASES],
  max_words: ["Has at most so many words", "count", "Words", ""],
  min_words: ["Has at least so many words", "count", "Words", ""],
  max_sentences: ["Has at most so many sentences", "count", "Sentences", ""],
  scorer: ["Passes a scorer", "scorer", "Scorer", "An answer passes if it scores above 0."],
  ask: ["Gets a yes from the helper", "question", "Question", "About the answer, such as “Does it agree with the pasted text?” You will be asked it of a few answers too."],
};
const BLANK = { replaced: "", name: "", kind: "never", phrases: "", count: "", scorer: "", question: "", must: "" };

function draftOf(row) {
  const kind = Object.keys(KINDS).find((key) => key in row);
  const must = row.must ? String(Number((100 * row.must).toPrecision(12))) : "";
  return { ...BLANK, replaced: row.name, name: row.name, kind, [KINDS[kind][1]]: [row[kind]].flat().join("\n"), must };
}

function rowOf(draft) {
  const [, field] = KINDS[draft.kind];
  const read = { phrases: (text) => text.split("\n").filter((line) => line.trim()), count: Number }[field] ?? String;
  return { name: draft.name, [draft.kind]: read(draft[field]), ...(draft.must && { must: Number((draft.must / 100).toPrecision(12)) }) };
}

export class CriterionForm {
  /** `save(row, replaced)` gives the reason if it is refused. `toggled` is called when the form opens or closes. */
  constructor(dataset, save, toggled) {
    Object.assign(this, { store: `criterion.${account.name}.${dataset}`, save, toggled });
    this.draft = recall(this.store);
  }

  get isOpen() {
    return Boolean(this.draft);
  }

  open(row) {
    if (this.draft?.typed) return this.refuse("Save or cancel this one first.");
    this.replace(row ? draftOf(row) : { ...BLANK });
    this.element.querySelector("input").focus();
  }

  replace(draft) {
    this.draft = remember(this.store, draft);
    this.element = null;
    this.toggled();
  }

  /** A form that is on screen is left alone, so that a redraw takes neither its text nor the keyboard. */
  showIn(holder, scorers) {
    this.element ??= this.draft && this.build(scorers);
    if (!this.element?.isConnected) holder.replaceChildren(this.element ?? "");
  }

  refuse(reason) {
    this.said.replaceChildren(problem(reason));
    this.said.scrollIntoView({ block: "nearest" });
  }

  build(scorers) {
    const draft = this.draft;
    const field = (key, title, about, input) => {
      Object.assign(input, { ariaLabel: title, value: draft[key] });
      input.addEventListener("input", () => remember(this.store, Object.assign(draft, { [key]: input.value, typed: true })));
      return h("label.field", {}, h("b", {}, title), about && h("small", {}, about), input);
    };
    const select = (choices) => h("select", { required: true }, choices.map(([value, label]) => h("option", { value }, label)));
    const inputs = {
      phrases: () => h("textarea", { rows: 4, dir: "auto", required: true }),
      count: () => h("input", { type: "number", min: 1, required: true }),
      scorer: () => select([...new Set([...scorers, draft.scorer])].filter(Boolean).map((name) => [name, name])),
      question: () => h("textarea", { rows: 2, dir: "auto", required: true }),
    };
    const rule = h("");
    const drawRule = () => {
      const [, key, title, about] = KINDS[draft.kind];
      rule.replaceChildren(field(key, title, about, inputs[key]()));
    };
    const kinds = select(Object.entries(KINDS).map(([kind, [label]]) => [kind, label]));
    kinds.addEventListener("change", drawRule);
    drawRule();

    const submit = h("button.primary", {}, "Save");
    const onsubmit = async (event) => {
      event.preventDefault();
      submit.disabled = true;
      const error = await this.save(rowOf(draft), draft.replaced);
      submit.disabled = false;
      if (error) this.refuse(error);
      else this.replace(undefined);
    };
    const must = h("input", { type: "number", min: 1, max: 100, step: "any", placeholder: "No minimum" });
    return h(
      "form.card.stack",
      { onsubmit },
      h("h2", {}, draft.replaced ? `Change “${draft.replaced}”` : "A new criterion"),
      h(".pair", {}, field("name", "Name", "", h("input", { maxLength: 80, required: true, dir: "auto" })), field("kind", "A good answer", "", kinds)),
      rule,
      field("must", "Must pass, in percent", "If fewer of a model's test answers pass, the verdict is not to ship it.", must),
      (this.said = h(".stack")),
      h(".row", {}, submit, button("Cancel", "", () => this.replace(undefined))),
    );
  }
}
