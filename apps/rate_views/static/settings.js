// The form with a dataset's guidelines, system prompt, overlap, waived checks and reasoning.

import { autosave, draftOf, isRefused, notices, read, saveNow, typed } from "./autosave.js";
import { h, onShown, problem } from "./page.js";

const HINT = "Changes are saved as you type.";
const SAVING = "Saving…";

export function mount(element) {
  const holder = element.appendChild(h(".dataset-form"));
  let [form, chosen] = [null, null];

  /** Nothing can be typed until the settings are there, so that a late reply has nothing to overwrite. */
  async function load(name) {
    if (form) form.element.disabled = name !== form.dataset.name;
    chosen = name;
    const reply = await read(name);
    if (name !== chosen) return;
    if (form && reply.key === form.dataset.key) {
      form.element.disabled = false; // It may have been renamed.
      return form.show(reply);
    }
    form = reply.key && new Form(reply);
    holder.replaceChildren(form?.element ?? problem(reply.error) ?? h("p.muted", {}, "Choose a dataset to see its settings."));
  }

  document.addEventListener("lab-dataset", ({ detail }) => load(detail));
  onShown(element, () => load(document.querySelector("#settings-dataset input").value));
  autosave.addEventListener("change", ({ detail }) => form?.show(detail?.key === form.dataset.key ? detail : form.dataset));
  // What is not saved is said beside the form, and on every other tab, at the top of the page.
  new ResizeObserver(() => {
    const place = element.offsetParent ? element : document.querySelector("header.top").parentNode;
    if (notices.parentNode !== place) place.append(notices);
  }).observe(element);
}

class Form {
  constructor(dataset) {
    this.fields = {
      guidelines: text("Guidelines", "Shown above every pair. Markdown works.", 6),
      system: text("System prompt", "Used in generating, training, chat and comparisons, and saved with the model.", 3),
      overlap: number("Overlap", "People who judge each pair. 2 or more shows agreement."),
      reasoning: toggle("Reasoning", "Models think before they answer, and are trained on it. Only answers are rated."),
      waived: boxes("Waived checks", "Checks for harm that your taste is meant to fail.", dataset.checks),
    };
    for (const [setting, field] of Object.entries(this.fields)) {
      field.element.oninput = () => typed(this.dataset, setting, field.read());
    }
    this.status = h("small", { role: "status" }, HINT);
    const { guidelines, system, overlap, reasoning, waived } = this.fields;
    this.element = h("fieldset.card.stack", {}, guidelines.element, system.element, h(".pair", {}, overlap.element, waived.element), reasoning.element, this.status);
    this.element.addEventListener("focusout", saveNow);
    this.show(dataset);
  }

  /** Each field holds its draft if there is one, and otherwise what is stored. */
  show(dataset) {
    this.dataset = dataset;
    let waiting = false;
    for (const [setting, field] of Object.entries(this.fields)) {
      const draft = draftOf(dataset.key, setting);
      const value = draft ? draft.value : dataset.values[setting];
      if (comparable(field.read()) !== comparable(value)) field.write(value);
      waiting ||= Boolean(draft);
    }
    if (isRefused(dataset.key)) this.status.textContent = HINT;
    else if (waiting) this.status.textContent = SAVING;
    else if (this.status.textContent === SAVING) this.status.textContent = "Saved. Raters see it with their next pair.";
  }
}

/** A system prompt is stored without its last space, which the admin has only just typed. */
const comparable = (value) => JSON.stringify(typeof value === "string" ? value.trim() : value);

function titled(selector, title, about, ...inputs) {
  return h(`${selector}.field`, {}, h("b", {}, title), h("small", {}, about), ...inputs);
}

function text(title, about, rows) {
  const input = h("textarea", { rows, dir: "auto", ariaLabel: title });
  return { element: titled("label", title, about, input), read: () => input.value, write: (value) => (input.value = value) };
}

function number(title, about) {
  const input = h("input", { type: "number", min: 1, max: 1000, ariaLabel: title });
  return { element: titled("label", title, about, input), read: () => input.valueAsNumber, write: (value) => (input.value = value) };
}

function toggle(title, about) {
  const input = h("input", { type: "checkbox", ariaLabel: title });
  const element = titled("div", title, about, h(".row.options", {}, h("label.row", {}, input, "On")));
  return { element, read: () => input.checked, write: (value) => (input.checked = value) };
}

function boxes(title, about, choices) {
  const inputs = Object.keys(choices).map((value) => h("input", { type: "checkbox", value }));
  const labels = inputs.map((input) => h("label.row", {}, input, choices[input.value]));
  return {
    element: titled("div", title, about, h(".row.options", {}, labels)),
    read: () => inputs.filter((input) => input.checked).map((input) => input.value),
    write: (values) => inputs.forEach((input) => (input.checked = values.includes(input.value))),
  };
}
