"""One LangChain chain that answers each tenant from its own documents.

    python langchain_chain.py acme "How long do refunds take?" [--model openai:MODEL]

With no model, it prints the prompt that one would be sent.
"""

import argparse

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableBranch, RunnablePassthrough

from retrieval import Document, SyncKnowledgeBase
from retrieval.langchain import PgfreshRetriever

POLICIES = {
    "acme": "Refunds take five working days, and go back to the card that paid.",
    "globex": "Refunds take a month, and are paid as store credit.",
}
PROMPT = ChatPromptTemplate(
    [
        ("system", "Answer from these documents alone, and name the one that you used.\n\n{context}"),
        ("human", "{question}"),
    ]
)


def make_chain(kb, model):
    def retrieve(inputs, config):
        # In a server, the tenant comes from the user who is logged in.
        view = kb.pinned({"tenant": config["configurable"]["tenant"]})
        documents = PgfreshRetriever(kb=view, top_k=3).invoke(inputs["question"], config)
        return "\n\n".join(
            f"[{d.metadata['key']}]\n{d.page_content}" for d in documents if not d.metadata["weak"]
        )

    return RunnablePassthrough.assign(context=retrieve) | RunnableBranch(
        (lambda inputs: inputs["context"], PROMPT | model | StrOutputParser()),
        lambda _: "The documents do not say.",
    )


def load_model(name):
    if name is None:
        return lambda prompt: prompt.to_string()
    from langchain.chat_models import init_chat_model  # pip install langchain, and the model's own package

    return init_chat_model(name)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("tenant", choices=POLICIES)
    parser.add_argument("question")
    parser.add_argument("--model")
    arguments = parser.parse_args()

    with SyncKnowledgeBase() as kb:
        documents = [
            Document(f"{tenant}/refunds", "Refunds", text, attributes={"tenant": tenant})
            for tenant, text in POLICIES.items()
        ]
        kb.ingest(documents, source="example", publish=True)  # which costs nothing the second time
        chain = make_chain(kb, load_model(arguments.model))
        print(chain.invoke({"question": arguments.question}, {"configurable": {"tenant": arguments.tenant}}))


if __name__ == "__main__":
    main()
