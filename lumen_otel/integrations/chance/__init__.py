"""The seams at which a program takes chances, and starts the tasks and threads that take them."""
