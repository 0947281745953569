"""Pass-or-fail test drives of a cruise controller."""
