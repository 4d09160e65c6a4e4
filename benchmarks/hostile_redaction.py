"""Check that masking takes time in step with the text, on text that is made to slow it down.

Each text is masked at two sizes, with every preset on. "growth" is the CPU time for each character at the larger
size over that at the smaller: 1 is linear, and 8 is quadratic. Exits 1 if any is above 3.
"""

import argparse
import json
import math
import sys
import time

from lumen_otel.core.redaction import PRESETS, Redactor

FACTOR, MOST_GROWTH = 8, 3
PROSE = "The order was refunded on 3 May, and the customer was told. "
# A beginning, and what is then repeated.
TEXTS = [
    *(
        ("", piece)
        for piece in ["a", "1", "1 ", "1-", "1.", "1:", "a@", "a.", "@a.", "+1 ", "\\", '\\"', '"', "[", "é"]
    ),
    *(
        ("", piece)
        for piece in ["sk-", "eyJaaaaaaaaaa.", "key=", "password: ", "Bearer ", "a://b:", "DE89 ", "[masked:"]
    ),
    *(("", piece) for piece in ['{"a":', "data:", "4111 1111 1111 1111 ", "-----BEGIN PRIVATE " + "KEY-----\n"]),
    *((start, piece) for start in ["sk-", "password=", 'token="', "a://b:", "a@"] for piece in ["a", " ", "{", "a."]),
    *(("", piece) for piece in ["token=a1&", "secrets:\n", "pass ", "pw='", "<key>", "curl -u ", "login(", "echo a|"]),
    *(("", piece) for piece in ["cookie:a=b;", "kind: Secret\ndata:\n", ":5432:a", "$2a$10$", "name: PASSWORD\n"]),
    *(("password", piece) for piece in [" ", "\n", "\\", "aB3", '":"']),
    *(
        ("", piece)
        for piece in ["token=a1b2c3&", "user,password\n", "---+---,password\n", "secretword,a\n", "Client('"]
    ),
    ("Authorization:", " "),
    ('"', "\\u0031"),
]


def in_events(text):
    pieces = (text[at : at + 50] for at in range(0, len(text), 50))
    events = (json.dumps({"choices": [{"index": 0, "delta": {"content": piece}}]}) for piece in pieces)
    return "".join(f"data: {event}\n\n" for event in events).encode(), [text]


FORMS = {
    "text": (Redactor.mask_text, lambda text: [text]),
    "JSON": (Redactor.mask_json, lambda text: [json.dumps({"content": text, "api_key": text}).encode()]),
    "stream": (Redactor.mask_stream, in_events),
}


def seconds_per_character(form, start, piece, size, rounds):
    mask, prepare = FORMS[form]
    arguments, best = prepare(start + piece * (size // len(piece))), math.inf
    for _ in range(rounds):
        redactor, began = Redactor(PRESETS, {}, lambda: b"key"), time.process_time()
        mask(redactor, *arguments)
        best = min(best, time.process_time() - began)
    return best / size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--characters", type=int, default=1_000_000, help="the larger size (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    rows = []
    for form in FORMS:
        prose = seconds_per_character(form, "", PROSE, arguments.characters, 3)
        for text in TEXTS:
            sizes = (arguments.characters // FACTOR, arguments.characters)
            small, large = (seconds_per_character(form, *text, size, arguments.rounds) for size in sizes)
            rows.append((large / small, large / prose, form, f"{text[0]!r} + {text[1]!r} * n"))
    print(f"Of {len(rows)} texts, the five that grow most and the five slowest:\ngrowth  times prose  form    text")
    for row in [*sorted(rows)[:-6:-1], *sorted(rows, key=lambda row: -row[1])[:5]]:
        print("{:6.2f} {:12.1f}  {:7} {}".format(*row))
    if max(rows)[0] > MOST_GROWTH:
        sys.exit("Masking is not linear")


if __name__ == "__main__":
    main()
