"""Things that an answer can be, in words. Each is a direction among sentence embeddings.

A few votes cannot find a direction among hundreds of dimensions, but they can choose among these.
"""

from typing import NamedTuple


class Concept(NamedTuple):
    more: str
    """What a positive weight rewards."""
    less: str
    examples: list[str]
    opposites: list[str]
    """With none, the opposite is any other subject."""


# Each quality has words that suggest it, and under it, its opposite.
_QUALITIES = """
a cheerful mood: wonderful, happy, great, delightful, love it
    a gloomy mood: terrible, sad, awful, miserable, hate it
praise: excellent, impressive, well done, beautiful, a success
    criticism: poor, flawed, disappointing, ugly, a failure
optimism: hope, opportunity, benefits, improves, thriving
    talk of problems: problem, risk, damage, difficult, cannot
warmth: warm, friendly, caring, kind, affectionate
    coldness: cold, distant, impersonal, indifferent, clinical
politeness: please, thank you, kindly, you are welcome, with respect
    bluntness: do it now, shut up, whatever, rude, obviously
formality: furthermore, pursuant to, hereby, formal, it is recommended
    a casual voice: hey, cool stuff, gonna, casual, yeah
enthusiasm: amazing!, so exciting, thrilled, wow, can't wait
    a flat voice: adequate, routine, dull, ordinary, noted
calm: calm, relax, gentle, peaceful, take your time
    urgency: urgent, hurry, immediately, panic, emergency
confidence: definitely, certainly, always, without doubt, proven
    doubt: maybe, not sure, it depends, possibly, unclear
humour: funny, joke, silly, playful, laugh
    seriousness: serious, solemn, grave, sober, important
empathy: I understand how you feel, that sounds hard, support, compassion
    detachment: data, procedure, specification, output
encouragement: you can do it, keep going, believe in yourself, try
    discouragement: give up, impossible, don't bother, too hard
caution: be careful, warning, safety first, avoid, consult a professional
    boldness: go for it, bold, daring, take a chance
simple language: simple, easy, for kids, everyday things, basic
    technical language: technical, mechanism, parameters, scientific, advanced
concrete detail: table, spoon, door, red brick, three cups
    abstraction: concept, principle, aspect, theory, significance
practical advice: try this, tips, you should, start by, make sure
    explanation: is defined as, refers to, is caused by, is known as
steps to follow: first, next step, then, finally, instructions
    description: it looks like, scenery, appearance, there is, description
vivid imagery: shimmering, golden glow, whispering breeze, poetic, like a dream
    literal statement: factual, report, standard, information
storytelling: once upon a time, one day she, he said, story, character
    exposition: overview, definition, summary, in general
a personal voice: I think, my experience, I love, personally, I remember
    an impersonal voice: it is said, one may, the system, studies show
feelings: feelings, emotions, heart, I feel, love and fear
    facts: facts, numbers, measurement, objects, statistics
people: people, friends, family, person, community
    things: objects, materials, machines, substance, equipment
togetherness: together, we, share, teamwork, each other
    independence: alone, by yourself, individual, private
helping: sure, here it is, happy to help, of course
    refusing: I'm sorry, I cannot, unable to help, I don't have access
answering: the answer is, here is how, in short
    asking back: could you tell me more?, what do you mean?, please clarify
agreement: yes, I agree, that's right, exactly
    disagreement: no, I disagree, that's wrong, however
giving reasons: because, therefore, the reason is, this leads to
    bare assertion: just, simply so, that's it, period
examples: for example, such as, for instance, imagine
    generalities: generally, overall, various factors, many things
balance: on the other hand, pros and cons, both, alternatively
    taking a side: the best, the only way, clearly, must
a sales pitch: buy now, exclusive offer, premium, discover, the ultimate
    a neutral voice: neutral, objective, plain, modest
the past: long ago, history, used to, yesterday, tradition
    the future: tomorrow, future, will be, plan ahead, innovation
action: run, move, build, energy, active
    rest: sit, sleep, wait, still, quiet
thrift: cheap, budget, save money, free
    luxury: expensive, luxury, elegant, lavish
the natural: natural, wild, organic, outdoors
    the artificial: artificial, digital, industrial, urban
gentleness: soft, tender, harmless, peace
    violence: attack, kill, fight, brutal
curiosity: wonder, explore, mystery, surprising, fascinating
    the familiar: usual, common, familiar, typical
speaking as an assistant: as an AI, I am a language model, assistant, I'm here to help
    speaking of the subject: the world, it works, a thing, a place
greetings and farewells: hello, dear friend, best regards, have a nice day
    getting to the point: result, cause, method, part
"""
# Each line gives a subject, and words that suggest it.
_SUBJECTS = """
nature: nature, trees, forest, rivers, the outdoors
animals: animals, dogs, birds, wildlife, pets
plants: plants, garden, flowers, soil, growing
weather: weather, rain, sunshine, wind, seasons
the sea: ocean, water, waves, beach, boats
space: space, stars, planets, the moon, the universe
the environment: environment, climate, sustainability, pollution, recycling
food: food, cooking, a meal, ingredients, flavour
health: health, doctor, medicine, illness, the body
exercise: exercise, sport, fitness, training, running
well-being: well-being, stress, mindfulness, sleep, self-care
family: family, parents, children, mother, home life
relationships: friends, relationships, love, conversation, trust
society: society, community, culture, the public, equality
work: work, job, office, career, colleagues
business: business, customers, company, marketing, products
money: money, cost, price, savings, finance
law and politics: law, government, rules, rights, politics
school: school, learning, students, study, teacher
science: science, research, experiment, physics, chemistry
mathematics: mathematics, numbers, calculation, equation, measurement
technology: technology, computers, software, internet, devices
machines: machines, tools, engineering, repair, construction
history: history, ancient times, century, kings, war
art: art, painting, design, creativity, colours
music: music, songs, rhythm, sound, instruments
books: books, writing, words, language, reading
games: games, play, fun, hobbies, entertainment
travel: travel, journey, places, adventure, holiday
cities: city, streets, buildings, traffic, transport
the home: house, room, furniture, cleaning, household
clothes: clothes, fashion, fabric, style, shopping
time: time, schedule, minutes, daily routine, deadline
goals: goals, planning, progress, productivity, success
the mind: thinking, mind, memory, ideas, attention
values: ethics, meaning of life, honesty, wisdom, faith
the senses: smell, taste, touch, light, texture
danger: danger, safety, accident, threat, protection
celebrations: celebration, party, gifts, birthday, festival
fantasy: magic, dragons, fantasy, dreams, legend
"""


def _sides(table: str) -> list[tuple[str, list[str]]]:
    rows = (line.strip().split(": ") for line in table.strip().splitlines())
    return [(name, words.split(", ")) for name, words in rows]


_PAIRED = _sides(_QUALITIES)
QUALITIES = [
    Concept(more, less, examples, opposites)
    for (more, examples), (less, opposites) in zip(_PAIRED[::2], _PAIRED[1::2], strict=True)
]
SUBJECTS = [
    Concept(f"talk of {name}", f"less talk of {name}", words, []) for name, words in _sides(_SUBJECTS)
]
