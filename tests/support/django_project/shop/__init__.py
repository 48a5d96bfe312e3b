"""Models with no migrations, and the views that read them."""
