"""Makes examples for an empty plan cache: random walks through the graph, worded from relations' names."""

import random
from collections import defaultdict
from contextlib import suppress
from itertools import chain, zip_longest

from db_triggers.errors import InputError
from retrieval.graph.language import linking
from retrieval.graph.language.relations import name_of
from retrieval.graph.language.words import PREPOSITIONS
from retrieval.graph.plan import MAX_HOPS, Hop, Plan, Triple, extend
from retrieval.graph.storage.store import Verified
from retrieval.graph.storage.walker import Walker
from retrieval.graph.teaching import verifying

TRIES_PER_EXAMPLE = 3


async def generate(walker: Walker, count: int) -> list[Verified]:
    """The same graph gives the same examples, so that warming twice adds nothing."""
    chance, relations = random.Random(0), sorted(await walker.relations())
    by_relation: dict[str, list[Triple]] = defaultdict(list)
    tries = TRIES_PER_EXAMPLE * count
    for triple in sorted(await walker.sample(relations, tries // max(len(relations), 1) + 1)):
        by_relation[triple.relation].append(triple)
    made: dict[tuple[object, ...], Verified] = {}
    # The relations take turns, so that each has an example before any has two.
    for seed in filter(None, chain.from_iterable(zip_longest(*by_relation.values()))):
        if len(made) >= count:
            break
        plan, possessive = await _walk(walker, seed, chance), chance.random() < 0.5
        if (plan.hops, possessive) not in made and all(name_of(hop.relation).content for hop in plan.hops):
            with suppress(InputError):  # the entity's name is a whole paragraph, say
                question = linking.clean(wording(plan, possessive=possessive))
                made[plan.hops, possessive] = await verifying.check_plan(
                    walker, question, plan, (), "generated"
                )
    return list(made.values())


async def _walk(walker: Walker, seed: Triple, chance: random.Random) -> Plan:
    length = chance.randint(0, MAX_HOPS)
    if not length:
        return Plan(seed.object, (Hop(seed.relation, inverse=True),))
    plan = Plan(seed.subject, (Hop(seed.relation),))
    # A relation like "works for" can be worded only as a question's last hop, so the walk ends there.
    while len(plan.hops) < length and _is_noun(plan.hops[-1]):
        reached = sorted((await walker.run(plan)).paths)
        if not (onward := [hop for hop in await walker.leaving([chance.choice(reached)]) if not hop.inverse]):
            break
        plan = extend(plan, chance.choice(onward))
    return plan


def _is_noun(hop: Hop) -> bool:
    return PREPOSITIONS.isdisjoint(name_of(hop.relation).words[-1:])


def wording(plan: Plan, *, possessive: bool) -> str:
    phrase = plan.topic
    for hop in plan.hops:
        label = name_of(hop.relation).label
        if not _is_noun(hop):
            return f"What is {label} {phrase}?" if hop.inverse else f"What is {phrase} {label}?"
        if hop.inverse:
            return f"Whose {label} is {phrase}?"
        phrase = f"{phrase}'s {label}" if possessive else f"the {label} of {phrase}"
    return f"What is {phrase}?"
