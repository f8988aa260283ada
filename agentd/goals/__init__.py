"""Work that goes on, turn after turn, until the evidence says that it is done."""
