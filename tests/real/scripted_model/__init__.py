"""The parts of `model_server.py`, whose help text describes what they do together."""
