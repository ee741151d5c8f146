"""What callers are likely to say next, and how much may be spent on preparing for it."""
