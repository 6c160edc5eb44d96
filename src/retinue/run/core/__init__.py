"""The loop and the gate, and the state that they work on. Nothing here knows who started a run."""
