"""Programs built on the library. Nothing else imports them."""
