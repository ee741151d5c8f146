"""The real controller and caches in a simulated world.

A `Scenario` comes from a file, a seed or the sweep. The `director` plays it against fakes that
write a `Log`, and the `oracle` judges that log alone.
"""
