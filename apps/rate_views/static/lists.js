// A dataset's imports, raters, sources, columns and comparisons, and its export.

import { button, count, emptyCard, h, openTab, when } from "./page.js";

const KINDS = {
  sheet: ["A sheet to rate (CSV)", "The pairs on train prompts that still need a vote, blind. Under winner, put a, b, tie or both bad, and under rater, a name. Then import the file above."],
  prompts: ["Prompts", "Each prompt with its split and columns."],
  responses: ["Responses", "Each response with its prompt and source, and no votes."],
  votes: ["Votes", "Every vote in full. It imports again with nothing lost."],
  pairs: ["Pairs, for DPO", "Chosen and rejected responses by the majority of votes, in TRL's layout."],
  unpaired: ["Good and bad examples, for KTO", "Responses with a label, in TRL's layout."],
  sft: ["Conversations, for SFT", "Demonstrations and the winners of votes, in TRL's layout."],
};

/** A list of [value, label]. An option whose value is undefined is only a remark. */
export function choice(label, options, chosen, onchoose) {
  const listed = options.map(([value, text]) => h("option", { selected: value === chosen, disabled: value === undefined }, text));
  return h("select", { ariaLabel: label, onchange: ({ target }) => onchoose(options[target.selectedIndex][0]) }, listed);
}

/** A column's commonest values. Null stands for any. */
export function valueOptions({ values, more }, chosen) {
  const all = chosen === null || values.some(([value]) => value === chosen) ? values : [[chosen], ...values];
  const label = (value, prompts) => `${value.slice(0, 60) || "Blank"}${value.length > 60 ? "…" : ""}${prompts ? ` (${prompts.toLocaleString("en")})` : ""}`;
  return [[null, "Any value"], ...all.map(([value, prompts]) => [value, label(value, prompts)]), ...(more ? [[undefined, `and ${count(more, "rarer value")}`]] : [])];
}

function list(rows, title, advice, ...actions) {
  return rows.length ? h(".card.listed", {}, rows) : emptyCard(title, advice, ...actions);
}

function entry(contents, name, about, verb, fields) {
  const act = button(verb, "", () => contents.take(verb, fields), "button.quiet.danger");
  return h(".entry", {}, h("", {}, h("b", { dir: "auto" }, name), about && h("small", {}, about)), Object.assign(act, { ariaLabel: `${verb} ${name}` }));
}

export function importsView(contents) {
  const rows = contents.overview.imports.map(({ import_id: id, source, added, created }) =>
    entry(contents, source, `Import ${id} · ${count(added, "new row")} · ${when(created)}`, "Undo", { what: "import", id }),
  );
  return list(rows, "No import to undo", "Each file that adds something to this dataset is listed here.");
}

export function votersView(contents) {
  const { raters, sources } = contents.overview;
  const voters = Object.entries(raters).map(([name, votes]) => entry(contents, name, count(votes, "vote"), "Retract", { what: "rater", name }));
  const writers = sources.map(({ key, name, responses }) => entry(contents, name, count(responses, "response"), "Remove", { what: "source", name: key }));
  return h(
    ".answers",
    {},
    h(".stack", {}, h(".label", {}, "Votes by"), list(voters, "No votes yet", "People and scorers are listed once they have voted.")),
    h(".stack", {}, h(".label", {}, "Responses from"), list(writers, "No responses yet", "Models and logs are listed once they have answered.")),
  );
}

export function comparisonsView(contents) {
  const rows = contents.overview.comparisons.map((name) => entry(contents, name, "", "Delete", { what: "comparison", name }));
  return list(rows, "No comparisons yet", "Those on this dataset's test prompts are listed here.", button("Compare models", "", () => openTab("compare")));
}

export function columnsView(contents) {
  const { columns, shown_columns: shown, rate_only: only } = contents.overview;
  // A column that an undone import took away is listed for as long as a setting names it.
  const rows = [...new Set([...columns, ...shown, ...Object.keys(only)])].map((name) => {
    const onchange = ({ target }) => contents.configure("shown_columns", target.checked ? [...shown, name] : shown.filter((other) => other !== name));
    const others = Object.entries(only).filter(([other]) => other !== name);
    const narrow = (value) => contents.configure("rate_only", Object.fromEntries(value === null ? others : [...others, [name, value]]));
    const [values, chosen] = [h("span"), Object.hasOwn(only, name) ? only[name] : null];
    contents.ask({ action: "values", name }).then((found) => found && values.append(choice(`Rate only ${name}`, valueOptions(found, chosen), chosen, narrow)));
    const show = h("input", { type: "checkbox", checked: shown.includes(name), ariaLabel: `Show ${name} to raters`, onchange });
    return h(".entry.wraps", {}, h("b", { dir: "auto" }, name), h(".row.options", {}, h("label.row", {}, show, "Show to raters"), h("label.row", {}, "Rate only", values)));
  });
  return list(rows, "No extra columns", "An imported file's other columns, such as a topic or a reference answer, are listed here. You can show them to raters, and choose prompts by them.");
}

export function exportView(contents) {
  const asked = { name: "sheet", split: "train", exclude: [] };
  const about = h("p.muted", {}, KINDS.sheet[1]);
  const splits = choice("Prompts to export", [["train", "Train prompts"], ["test", "Test prompts"], [null, "Train and test"]], "train", (split) => (asked.split = split));
  const raters = Object.keys(contents.overview.raters).map((name) => [name, `Without ${name}`]);
  const without = choice("Votes to export", [[null, "Everybody's votes"], ...raters], null, (name) => (asked.exclude = name === null ? [] : [name]));
  const choose = (name) => {
    [asked.name, about.textContent] = [name, KINDS[name][1]];
    [splits.hidden, without.hidden] = [name === "sheet", ["sheet", "prompts", "responses"].includes(name)];
  };
  choose("sheet");
  async function download({ target }) {
    target.disabled = true;
    const reply = await contents.ask({ action: "export", name: asked.name, split: splits.hidden ? null : asked.split, exclude: without.hidden ? [] : asked.exclude });
    target.disabled = false;
    if (!reply) return;
    if (!reply.rows) return contents.say("warn", "There are no such rows to export.");
    const href = URL.createObjectURL(new Blob([reply.text]));
    h("a", { href, download: reply.file }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
    contents.say("good", `Downloaded ${count(reply.rows, "row")} as ${reply.file}.`);
  }
  const kinds = choice("What to export", Object.entries(KINDS).map(([name, [label]]) => [name, label]), "sheet", choose);
  return h(".card.stack", {}, h(".row.filters", {}, kinds, splits, without, button("Download", "", download, "button.primary")), about);
}
