"""The English word lists behind the attributes. Changing one changes what a run's frozen weights mean."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


POSITIVE = _words("""
    admire amazing appreciate awesome beautiful beautifully best better brave bright brilliant calm celebrate
    charming cheerful comfortable confident congratulations cozy delicious delight delighted delightful easy
    elegant encouraging enjoy enjoyable enjoyed enjoying excellent excited exciting fabulous fantastic
    fascinating favorite favourite fine friendly fun generous gentle glad good gorgeous grateful great happily
    happiness happy helpful hope hopeful impressive incredible inspiring joy joyful kind kindly kindness love
    loved lovely loves loving lucky marvellous marvelous nice outstanding peaceful perfect pleasant please
    pleased pleasure proud remarkable rewarding smile splendid success successful sunny superb sweet terrific
    thank thanks thrilled warm warmly welcome wonderful wonderfully
""")
NEGATIVE = _words("""
    afraid angry annoyed annoying anxious ashamed awful bad badly bitter bleak boring broken cruel dangerous
    depressed depressing dirty disappointed disappointing disaster disgusting dismal dreadful dull dumb evil
    fail failed fails failure fear foolish frustrated frustrating gloomy grim harmful harsh hate hated hates
    hopeless horrible hurt idiot idiotic lame lazy lonely lousy mediocre mess miserable nasty nonsense pain
    painful pathetic pointless poor poorly ridiculous rotten rude sad sadly scary shame sick silly stupid
    suck sucks suffer suffering tedious terrible tragic ugly unfair unhappy unpleasant upset useless waste
    weak worried worry worse worst worthless wrong
""")
NEGATIONS = _words("not no never isn't wasn't aren't weren't don't doesn't didn't hardly")
READER = _words("you your yours yourself yourselves you're you'll you've you'd")
WRITER = _words("i me my mine myself i'm i'll i've i'd")
HEDGES = _words("""
    apparently arguably could depends generally guess likely may maybe might perhaps possibly presumably
    probably roughly seem seemed seems sometimes somewhat suppose typically unclear unsure usually
""")
APOLOGIES = _words("apologies apologise apologize apology regret sorry unable unfortunately")
COMMON = _words("the and of to is that it for with are was this you be have not")
"""Frequent in any English prose, and rare in other languages."""

CLASSES = {
    "we": ("“we” and “our”", "we|us|ours?|ourselves|we'(re|ll|ve|d)|let's"),
    "others": ("“he”, “she” and “they”", "they|them|theirs?|they'(re|ll|ve|d)|he|him|his|she|hers?"),
    "pointing": ("“this”, “that” and “it”", "this|that|these|those|it|it's|that's"),
    "articles": ("“the” and “a”", "the|an?"),
    "being": ("forms of “to be”", "is|are|was|were|be|been|being|am"),
    "modals": ("words such as “can” and “should”", "can|could|should|may|might|will|would|must|shall"),
    "prepositions": ("prepositions", "of|in|on|with|for|by|from|at|into|through|about|over|under|between"),
    "conjunctions": ("“and”, “but” and “or”", "and|but|or|so|yet|nor"),
    "clauses": ("words that add a clause", "which|who|where|when|while|whereas|if|unless|although|though"),
    "reasons": ("words that give a reason", "because|since|therefore|thus|hence|so|why|due"),
    "links": ("words such as “however”", "however|moreover|furthermore|additionally|also|instead|overall"),
    "sequence": ("words such as “first” and “then”", "first|second|third|then|next|finally|after|before"),
    "stress": ("words such as “very”", "very|really|quite|extremely|truly|incredibly|absolutely|highly|most"),
    "absolutes": ("words such as “always”", "always|never|all|every|everyone|everything|nothing|definitely"),
    "amounts": ("vague amounts", "some|many|several|few|various|lots?|much|often|variety"),
    "likening": ("comparisons", "like|as|than|similar|compared|unlike"),
    "ing": ("words that end in “-ing”", ".{2,}ing"),
    "ed": ("the past tense", ".{3,}ed|was|were|had|did|said|went|made"),
    "ly": ("adverbs in “-ly”", ".{3,}ly"),
    "plurals": ("plurals", ".{2,}[^siu']s"),
    "abstract": ("abstract nouns", ".{3,}([ts]ions?|ments?|ness|ity|ities|[ae]nces?|ism)"),
    "adjectives": ("adjectives", ".{3,}(ful|less|ous|ive|[ai]ble|al|ic)"),
    "tiny": ("very short words", ".{1,3}"),
    "huge": ("very long words", ".{9,}"),
}
"""Kinds of word, each with what it is called and a pattern that its words match."""
