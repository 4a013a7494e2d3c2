"""The words and sentence patterns of the stories. They are model-written."""

from dataclasses import dataclass


def _words(listed: str) -> list[str]:
    return [word.strip() for word in listed.split(",")]


def _lines(listed: str) -> list[str]:
    return [line.strip() for line in listed.strip().splitlines()]


PRONOUNS = {
    "she": {"they": "she", "them": "her", "their": "her"},
    "he": {"they": "he", "them": "him", "their": "his"},
}
_GIRLS = _words("""
    Ada, Bea, Cleo, Dot, Ella, Fern, Gwen, Hana, Ivy, June, Kira, Lily, Mia, Nell,
    Opal, Pia, Rosa, Sue, Tess, Una, Vera, Wren, Yara, Zoe, Amy, Lola, Nina, Ruby
""")
_BOYS = _words("""
    Abe, Ben, Cal, Dan, Eli, Finn, Gus, Hugo, Ian, Jack, Kit, Leo, Max, Ned, Otto,
    Pip, Ravi, Sam, Tom, Vic, Will, Zack, Omar, Theo, Milo, Luca, Noah, Rex
""")
NAMES = dict.fromkeys(_GIRLS, "she") | dict.fromkeys(_BOYS, "he")
_HOMES = {
    "in a green wood": "fox, owl, deer, badger, squirrel, hedgehog",
    "on a small farm": "cow, pig, hen, horse, donkey, lamb",
    "by a quiet pond": "frog, duck, swan, turtle, otter, beaver",
    "near the sea": "crab, seal, gull, penguin, puffin",
    "in an old house": "cat, dog, mouse, parrot, hamster",
    "on a high hill": "goat, bear, wolf, eagle, rabbit",
    "in a warm land": "lion, zebra, monkey, elephant, camel",
    "in a big garden": "snail, bee, mole, robin",
}
ANIMALS = {animal: home for home, animals in _HOMES.items() for animal in _words(animals)}
# Each story draws one of each, and keeps it throughout.
WORDS = {
    "trait": _words(
        "little, shy, bold, sleepy, clever, young, old, kind, noisy, curious, busy, gentle, proud"
    ),
    "colour": _words("red, blue, green, yellow, white, orange, pink, brown, silver, purple"),
    "thing": _words("hat, ball, scarf, book, bell, drum, key, cup, spoon, ribbon, button, blanket, flute"),
    "food": _words("apple, plum, pear, carrot, berry, honey, lemon, cherry, pumpkin, nut"),
    "dish": _words("pie, cake, pudding, tart, loaf"),
    "plant": _words("rose, bean, tulip, daisy, poppy, sunflower, melon"),
    "craft": _words("boat, hut, tower, cart, swing, raft, bench"),
    "stuff": _words("sticks, stones, straw, planks, reeds, boxes"),
    "place": _words("river, market, mill, meadow, bridge, well, orchard, lake, village, barn, cave"),
    "spot": _words("under a bush, behind a rock, in the long grass, inside a log, beside the gate"),
    "time": _words("morning, evening, afternoon, day, Sunday"),
    "weather": _words("sunny, windy, cold, warm, misty, rainy, bright, grey"),
    "season": _words("spring, summer, autumn, winter"),
    "skill": _words("sing, dance, paint, juggle, whistle, skate, read, count"),
    "relative": _words("mother, father, sister, brother, aunt, uncle, grandmother"),
    "number": _words("two, three, four, five, six, seven"),
}
OPENINGS = _lines("""
    {name} the {animal} lived {home}.
    Once there was a {trait} {animal} called {name}.
    {name} was a {trait} {animal} who lived {home}.
    Long ago, a {animal} named {name} lived {home}.
    {name} the {animal} lived {home} with {their} {relative}.
    There was once a {trait} {animal}, and {their} name was {name}.
    Everyone at the {place} knew {name} the {animal}.
""")
HABITS = _lines("""
    Every {time} {they} went down to the {place}.
    {they} liked {food} {dish} more than anything.
    {their} best friend was {friend}.
    {they} never went out without {their} {colour} {thing}.
    In {season} {they} liked to sit {spot} and watch the clouds.
    {they} had {number} cousins, and all of them could {skill}.
""")
SCENES = _lines("""
    It was {season}, and the days were {weather}.
    That week the {place} was very quiet.
    The birds were up early, and the air smelled of {food}.
    A {colour} flag was flying over the {place}.
    The {season} had been long and {weather}.
""")
PAUSES = _lines("""
    "What shall I do now?" {they} said.
    "Keep going," said {their} {relative}.
    {they} took a deep breath and waited.
    The sun sank lower and lower.
    "One more try," said {name}.
    For a long time nothing happened.
""")
HAPPY_CLOSINGS = _lines("""
    {name} was so happy that {they} danced all the way home.
    {they} smiled, and it was the best day of the year.
    That night {name} fell asleep warm and happy.
    Everyone laughed and cheered for {name}.
    {name} was glad, and gave {their} {relative} a big hug.
    And {name} the {animal} lived happily ever after.
""")
SAD_CLOSINGS = _lines("""
    {name} was so sad that {they} cried all the way home.
    {they} sighed, and it was the worst day of the year.
    That night {name} lay awake, cold and lonely.
    Everyone went away, and {name} sat alone.
    {name} felt gloomy, and would not speak to {their} {relative}.
    And {name} the {animal} was unhappy for a long time.
""")


@dataclass(frozen=True)
class Plot:
    """Any problem may be followed by any attempt, and either by any success or failure."""

    problems: list[str]
    attempts: list[str]
    successes: list[str]
    failures: list[str]


# Four parts to a plot, with a line of dashes between parts.
_PLOTS = [
    """One {weather} {time}, {they} lost {their} {colour} {thing}.
    One {time} {they} dropped {their} {thing} somewhere near the {place}.
    --
    {they} looked for the {thing} {spot}.
    {they} asked {friend} to help {them} look.
    --
    At last {they} found the {thing}, as good as new.
    Then a kind neighbour brought the {thing} back.
    --
    But {they} never saw the {thing} again.
    But when {they} found the {thing}, it was ruined.""",
    """One {time} {they} decided to bake a {food} {dish}.
    {their} {relative} asked {them} to make a {dish} for the {season} fair.
    --
    {they} mixed and stirred for {number} hours.
    {they} ran to the {place} to borrow some flour.
    --
    The {dish} came out golden and sweet.
    Soon the {dish} was ready, and it tasted wonderful.
    --
    But the {dish} came out burnt and bitter.
    But the {dish} slipped and fell in the mud.""",
    """One {season} {they} planted a {plant} seed.
    {friend} gave {them} a tiny {plant} in a {colour} pot.
    --
    {they} watered it every {time}.
    {they} carried water from the {place} for {number} weeks.
    --
    The {plant} grew tall and beautiful.
    At last the {plant} put out lovely new leaves.
    --
    But a hard frost came, and the {plant} died.
    But the {plant} turned brown and withered.""",
    """One {time} {they} set out to build a {craft}.
    {they} had always wanted a {colour} {craft} of {their} own.
    --
    {they} gathered {stuff} and worked until dark.
    {friend} came to help with a pile of {stuff}.
    --
    Soon the {craft} was finished, strong and fine.
    In the end {they} had the best {craft} for miles.
    --
    But a storm broke the {craft} to pieces.
    But the {craft} fell apart before it was done.""",
    """One {weather} {time} there was a race to the {place}.
    {friend} dared {them} to run a race.
    --
    {they} hurried along as fast as {they} could.
    {they} had trained for {number} whole days.
    --
    {they} won the race and got a {colour} {thing}.
    {they} came first, and the crowd clapped.
    --
    But {they} tripped and lost the race.
    But {they} came last, with a sore foot.""",
    """{they} wished that {they} knew how to {skill}.
    One {time} {they} saw {friend} {skill}, and wanted to try.
    --
    {they} practised by the {place} every {time}.
    {their} {relative} gave {them} {number} lessons.
    --
    Before long {they} could {skill} beautifully.
    At last {they} got it just right.
    --
    But {they} failed every time, and gave up.
    But it was too hard, and {they} never learned.""",
    """One {weather} {time}, {they} got lost beyond the {place}.
    One {time} {they} followed a {colour} moth and lost {their} way.
    --
    {they} climbed on a rock and called for help.
    {they} walked on and on, looking for the path.
    --
    Then {friend} came and led {them} safely back.
    At last {they} saw the friendly lights of home.
    --
    But nobody came until it was dark and wet.
    But the way back was long, and {they} missed supper.""",
    """One {time} {they} had a quarrel with {friend}.
    One {time} {they} broke a {thing} that belonged to {friend}.
    --
    {they} wrote a note to say sorry.
    {they} took a {food} {dish} over as a gift.
    --
    Soon the two were good friends again.
    {their} friend smiled and forgave {them} at once.
    --
    But the two never played together again.
    But {their} friend frowned and shut the door.""",
    """One {season} {they} planned a party at the {place}.
    It was {their} birthday, and {they} invited {number} friends.
    --
    {they} hung up {colour} flags and baked a {dish}.
    {they} swept the floor and waited by the door.
    --
    All the guests came, with songs and presents.
    The party was merry and went on until bedtime.
    --
    But not one guest came.
    But heavy rain spoiled the whole party.""",
    """One {weather} {time}, {they} took {their} {colour} kite to the {place}.
    {their} {relative} made {them} a big {colour} kite.
    --
    {they} held the string and waited for the wind.
    {they} threw it up {number} times.
    --
    The kite rose high and danced in the sun.
    Then the kite flew up, bright and free.
    --
    But the string snapped, and the kite was gone.
    But the kite crashed and tore on a thorn.""",
]
PLOTS = [Plot(*map(_lines, plot.split("--"))) for plot in _PLOTS]
