"""Connection classes that put a query cache under an application with no ORM. Each driver has one file."""
