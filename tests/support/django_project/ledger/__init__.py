"""An app whose migrations add, alter, rename and drop."""
