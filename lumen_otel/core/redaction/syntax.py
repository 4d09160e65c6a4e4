"""Parts of patterns, for text that may be escaped and may have something before each line."""

QUOTE = r"""\\{0,7}["'`]"""
# What a viewer, grep or a diff puts before a line.
MARGIN = r"(?:[\w./-]{1,200}?[:-](?=\d+[:-]))?[ \t]{0,12}(?:\d{1,7}(?: ?[:|?\t-]| ))?(?:[+<>-](?! \S))?"
# The scanner shows an escaped line break as \v.
NEXT_LINE = rf"[ \t]{{0,9}}[\r\n\v]{{1,16}}{MARGIN}[ \t]{{0,60}}"
