# For a support team whose guidelines ask for a short answer, with no apology, that ends with a next step.
- {name: no apology, never: [sorry, apolog, entschuldig, leid, lo siento, disculp]}
- {name: few sentences, max_sentences: 3}
- {name: short, max_words: 55}
- {name: says something, min_words: 6}
- {name: next step, last_sentence: [app, help@pedalo.example]}
