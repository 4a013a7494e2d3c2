// Tool calls, their results, a prompt's tools and reasoning: to read, and a call's arguments to edit.

import { button, count, h } from "./page.js";

/** Names beside their values. */
export function fieldRows(fields) {
  const rows = fields.flatMap(([name, value]) => [h("dt", {}, name), h("dd.exact", {}, value)]);
  return rows.length > 0 && h("dl.fields", {}, rows);
}

export function callCard({ name, fields, written, problem }) {
  const title = name ? [h("span.muted", {}, "Calls "), h("code", {}, name)] : "A call that cannot be read";
  const body = written ? h("code.exact", {}, written) : fieldRows(fields) || h("small", {}, "No arguments");
  return h(".call", {}, h("b", {}, title), body, problem && h("small.misfit", {}, problem));
}

export function reasoningFold(reasoning) {
  const summary = h("summary", {}, "Reasoning, which is not rated");
  return Boolean(reasoning) && h("details.fold", {}, summary, h(".exact", { dir: "auto" }, reasoning));
}

const hint = ({ kind, required, choices }) => [choices.join(", ") || kind, required && "required"].filter(Boolean).join(" · ");

export function toolsFold(tools) {
  const described = ({ name, about, parameters }) =>
    h(".call", {}, h("b", {}, h("code", {}, name)), about && h(".exact", {}, about), fieldRows(parameters.map((one) => [one.name, [one.about, hint(one)].filter(Boolean).join("\n")])));
  return tools.length > 0 && h("details.fold", {}, h("summary", {}, `${count(tools.length, "tool")} that the model can call`), tools.map(described));
}

/** A form for each call. `onchange` gets all the calls, and whether the form has to be drawn again. */
export function callForms(calls, tools, onchange) {
  const forms = calls.map((call, at) => {
    const type = (name, text) => {
      const fields = [...new Map(calls[at].fields).set(name, text)];
      onchange((calls = calls.with(at, { name: call.name, fields })), false);
    };
    const choose = ({ target }) => onchange(calls.with(at, { name: target.value, fields: [] }), true);
    const names = [...new Set([call.name, ...tools.map(({ name }) => name)])];
    const picker = h("select", { ariaLabel: "Tool", onchange: choose }, names.map((name) => h("option", { value: name, selected: name === call.name }, name || "Choose a tool")));
    const remove = button("Remove call", "", () => onchange(calls.toSpliced(at, 1), true), "button.quiet");
    const listed = tools.find(({ name }) => name === call.name)?.parameters ?? [];
    const unlisted = call.fields.filter(([name]) => listed.every((one) => one.name !== name)).map(([name]) => ({ name, choices: [] }));
    const inputs = [...listed, ...unlisted].map((one) => argumentInput(one, new Map(call.fields).get(one.name) ?? "", type));
    return h(".call", {}, h(".head", {}, h("span.muted", {}, "Calls"), picker, remove), inputs);
  });
  const add = () => onchange([...calls, { name: tools[0].name, fields: [] }], true);
  return [...forms, tools.length > 0 && h("", {}, button("Add a call", "", add, "button.quiet"))];
}

/** An argument that is left empty is not passed. */
function argumentInput(parameter, value, type) {
  const { name, about, kind, required, choices } = parameter;
  const shared = { ariaLabel: name, oninput: ({ target }) => type(name, target.value) };
  const options = [...new Set(["", ...choices, value])].map((choice) => h("option", { value: choice, selected: choice === value }, choice));
  const input = choices.length ? h("select", shared, options) : h("textarea", { ...shared, value, rows: 1, dir: "auto" });
  const notes = [about, kind, required && "required"].filter(Boolean).join(" · ");
  return h("label.argument", {}, h("span", {}, h("code", {}, name), " ", h("small", {}, notes)), input);
}
