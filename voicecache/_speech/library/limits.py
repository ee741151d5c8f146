"""How much the library takes."""

#: In characters, for a phrase and for its respelling.
MAX_PHRASE = 1000
#: For each tenant. Every process holds the table in memory.
MAX_PINS, MAX_TABLE_BYTES = 10_000, 4 * 2**20
MAX_RECORDING_SECONDS, MAX_RECORDING_BYTES = 120, 64 * 2**20
