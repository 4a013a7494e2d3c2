// A prompt and its responses, as a rater sees them.

import { button, h } from "./page.js";

export const LETTERS = "ABCDEFGH";

/** The exact text, or the Markdown that the server has made safe. */
function body({ text, html }, markdown) {
  if (!text.trim()) return h(".text.muted", {}, h("i", {}, "Empty"));
  return markdown ? h(".text.markdown", { innerHTML: html }) : h(".text.exact", { dir: "auto" }, text);
}

export function promptCard(turns, markdown) {
  const label = (turn) => (turns.length > 1 || turn.role !== "user" ? turn.role : "Prompt");
  const rows = turns.map((turn) => h(".turn", {}, h(".label", {}, label(turn)), body(turn, markdown)));
  return h("section.card.prompt", {}, rows);
}

export function cutOff(answer) {
  const title = "The model reached the token limit. Judge the text as far as it goes.";
  return !answer.ended && h("span.pill.warn", { title }, "Cut off");
}

/** `onedit` is absent where editing is not offered. `footer` holds the controls for this response. */
export function answerCard(answer, index, { markdown, onedit, footer }) {
  const letter = LETTERS[index];
  const edit = onedit && button("Edit", "", onedit, "button.quiet");
  if (edit) edit.ariaLabel = `Edit ${letter}`;
  const head = h(".head", {}, h(".letter", {}, letter), cutOff(answer), edit);
  return h("article.card.answer", { ariaLabel: `Response ${letter}` }, head, body(answer, markdown), footer);
}

export function editorCard(index, draft, { onsave, oncancel }) {
  const oninput = ({ target }) => (draft.text = target.value);
  const onkeydown = (event) => {
    if (event.key === "Escape") oncancel();
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onsave();
  };
  return h(
    "article.card.answer.editing",
    {},
    h(".head", {}, h(".letter", {}, LETTERS[index]), h("span.muted", {}, "Your version wins, and becomes a demonstration.")),
    h("textarea", { value: draft.text, rows: 7, ariaLabel: "Your version", oninput, onkeydown }),
    h(".row", {}, button("Save my version", "Ctrl ↵", onsave, "button.primary"), button("Cancel", "Esc", oncancel)),
  );
}

/** One button for each place. Two responses with the same place are tied. */
export function places(ranks, index, onplace) {
  const choices = ranks.map((_, at) => {
    const choice = button(String(at + 1), "", () => onplace(at + 1));
    choice.ariaPressed = ranks[index] === at + 1;
    choice.ariaLabel = `Place ${at + 1} for ${LETTERS[index]}`;
    return choice;
  });
  return h(".places", {}, h("span.muted", {}, "Place"), h(".switch", {}, choices));
}
