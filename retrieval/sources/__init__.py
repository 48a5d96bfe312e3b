"""Sources: tables of the user's own, mirrored into the knowledge base.

A trigger only appends to a queue. Search hides each entity that has a queued row, and a worker removes only
the queued rows that it saw before it read the table. So nothing withdrawn shows, even with no worker.
For changes that no trigger sees, search withholds the whole source until it is compared with its table again.
"""
