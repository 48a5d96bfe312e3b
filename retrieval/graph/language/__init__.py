"""The grammar of questions and of relations' names, and where a question names entities. No I/O."""
