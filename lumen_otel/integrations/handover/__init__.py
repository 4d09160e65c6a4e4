"""Make a server or a worker ready to be handed a recorded request or task."""
