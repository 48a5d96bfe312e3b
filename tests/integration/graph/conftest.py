"""A small graph, written in plain SQL."""

import pytest

from retrieval.graph import KnowledgeGraph

FACTS = """
Ada_Moss reports_to Ben_Okafor; Ben_Okafor reports_to Cleo_Park; Dev_Rao reports_to Ben_Okafor
Ada_Moss works_for Acme; Ben_Okafor works_for Acme; Dev_Rao works_for Globex; Acme headquarters Lyon
Globex headquarters Oslo; Lyon country France; Oslo country Norway; Paris capital_of France
Ada_Moss born_in Oslo; Ben_Okafor born_in Lyon; Dev_Rao born_in Paris; Dev_Rao died_in Oslo
Ada_Moss spouse Eli_Moss; Eli_Moss spouse Ada_Moss; Eli_Moss religion Quaker; Ada_Moss gender female
Eli_Moss gender male; Ada_Moss children Fay_Moss; Ada_Moss children Gus_Moss; Eli_Moss children Gus_Moss
Fay_Moss gender female; Gus_Moss gender male; Fay_Moss profession pilot; Gus_Moss profession baker
Night_Train directed_by Cleo_Park; Night_Train_II directed_by Dev_Rao; Low_Tide directed_by Cleo_Park
Night_Train genre thriller; Low_Tide genre comedy; Cleo_Park manages Hal_Ito; Hal_Ito manages Ivy_Ng
"""


@pytest.fixture
def facts(sql):
    triples = [fact.split() for fact in FACTS.strip().replace("\n", ";").split(";")]
    sql.cursor().executemany("INSERT INTO kb_triple (subject, relation, object) VALUES (%s, %s, %s)", triples)
    return triples


@pytest.fixture
async def graph(make_kb, facts):
    return KnowledgeGraph(make_kb(embedding=None))
