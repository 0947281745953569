"""The built-in control and grid tasks. Vehicles have a package of their own."""
