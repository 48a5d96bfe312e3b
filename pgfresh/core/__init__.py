"""What every cache shares: the store, the rule for a hit, and loads. It knows no driver."""
