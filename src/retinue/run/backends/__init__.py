"""Where runs are worked on: in this process, or by workers that take them from a queue."""
