"""The loops that all agents share. They know an agent only through a small protocol."""
