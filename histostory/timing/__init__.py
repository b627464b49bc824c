"""From counted events and a chip to a predicted profile."""
