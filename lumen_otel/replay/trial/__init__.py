"""One re-run of changed code on one recorded run, in which nothing may have a side effect."""
