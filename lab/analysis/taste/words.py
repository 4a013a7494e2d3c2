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
HEDGES = _words("""
    apparently arguably could depends generally guess likely may maybe might perhaps possibly presumably
    probably roughly seem seemed seems sometimes somewhat suppose typically unclear unsure usually
""")
APOLOGIES = _words("apologies apologise apologize apology regret sorry unable unfortunately")
COMMON = _words("the and of to is that it for with are was this you be have not")
"""Frequent in any English prose, and rare in other languages."""
