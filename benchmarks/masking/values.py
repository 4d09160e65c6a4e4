"""Make up secrets from a seed. The prefixes, lengths and alphabets are those that gitleaks and detect-secrets know."""

import base64
import re
import string
import uuid

ALPHABETS = {
    "a": string.ascii_letters + string.digits,
    "b": string.ascii_letters + string.digits + "+/",
    "u": string.ascii_letters + string.digits + "_-",
    "h": "0123456789abcdef",
    "l": string.ascii_lowercase + string.digits,
    "U": string.ascii_uppercase + string.digits,
    "c": string.ascii_letters,
    "d": string.digits,
    "p": string.ascii_letters + string.digits + "!@#$%^&*",  # a password manager's
    "j": string.ascii_lowercase + string.digits + "!@#$%^&*(-_=+)",  # Django's
}
WORDS = ["summer", "dragon", "falcon", "orange", "winter", "marble", "tiger", "copper", "harbor", "velvet"]


def filled(shape, rng):
    """`<h32>` becomes 32 characters of the alphabet `h`."""
    return re.sub(r"<(\w)(\d+)>", lambda part: "".join(rng.choices(ALPHABETS[part[1]], k=int(part[2]))), shape)


def chosen_by_a_person(rng):
    word, other, number = rng.choice(WORDS), rng.choice(WORDS), rng.randrange(10, 2030)
    leet = word.title().translate(str.maketrans("aeoi", "@301"))
    return rng.choice([f"{word}{number}", f"{word.title()}{number}!", f"{leet}#{number}", f"{word}-{other}-{number}"])


def private_key(rng):
    kind = rng.choice(["RSA ", "EC ", "OPENSSH ", ""]) + "PRIVATE " + "KEY"
    return "\n".join([f"-----BEGIN {kind}-----", *(filled("<b64>", rng) for _ in range(4)), f"-----END {kind}-----"])


def one_of(*shapes):
    return lambda rng: filled(rng.choice(shapes), rng)


generated_key = one_of("<a32>", "<a40>", "<h32>", "<h40>", "<h64>", "<u43>", "<l24>", "<a20>")
# What a form asks for, between « and ».
KINDS = {
    "key": lambda rng: rng.choice([generated_key] * 4 + [one_of("<b40>", "<b43>=", "<b86>==")])(rng),
    "urlkey": generated_key,
    "password": lambda rng: rng.choice([one_of("<a16>", "<a24>"), one_of("<p16>", "<p20>"), chosen_by_a_person])(rng),
    "plain": lambda rng: rng.choice([one_of("<a12>", "<a16>", "<u22>"), lambda rng: rng.choice(WORDS) + "2024"])(rng),
    "django": one_of("<j50>", "django-insecure-<j50>"),
    "uuid": lambda rng: str(uuid.UUID(int=rng.getrandbits(128), version=4)),
    "base64": lambda rng: base64.b64encode(filled("deploy:<a18>", rng).encode()).decode(),
    "long": one_of("<b600>=="),
    "pem": private_key,
}

# Keys that need no name beside them.
SHAPES = """
sk-proj-<u156> sk-<a48> sk-ant-api03-<u93>AA sk-or-v1-<h64> AKIA<U16> ASIA<U16> ABSK<b120> AIza<u35> GOCSPX-<u28>
ghp_<a36> gho_<a36> ghs_<a36> github_pat_<a22>_<a59> glpat-<u20> gldt-<u20> glrt-<u20> glptt-<h40> GR1348941<u20>
xoxb-<d12>-<d12>-<a24> xoxp-<d12>-<d12>-<d12>-<h32> xapp-1-<U11>-<d13>-<h64> sk_live_<a24> rk_live_<a99> whsec_<a32>
SG.<u22>.<u43> hf_<c34> api_org_<c34> npm_<a36> pypi-AgEIcHlwaS5vcmc<u90> rubygems_<h48> dop_v1_<h64> doo_v1_<h64>
dapi<h32> dp.pt.<a43> dt0c01.<U24>.<U64> EZAK<a54> fo1_<u43> glsa_<a32>_<h8> glc_<b60> <a14>.atlasv1.<a67> HRKU-AA<u58>
lin_api_<a40> <h32>-us<d2> key-<h32> NRAK-<U27> ntn_<d11><a35> sha256~<u43> pplx-<a48> pscale_tkn_<u43> pscale_pw_<u43>
PMAK-<h24>-<h34> pnu_<a36> pul-<h40> rdme_<l70> xkeysib-<h64>-<a16> sntryu_<h64> shpat_<h32> shpss_<h32> squ_<h40>
sgp_<h16>_<h40> sq0atp-<u22> sq0csp-<u43> <d10>:A<u34> SK<h32> hvs.<u95> hvb.<u140> AGE-SECRET-KEY-1<U58> AKCp<a69>
ATATT3<u186> LTAI<a20> p8e-<a32> pat<a14>.<h64> <a3>8Q~<u34> CLOJARS_<h60> duffel_live_<u43> shippo_live_<h40>
M<a23>.<u6>.<u27> eyJ<u33>.eyJ<u60>.<u43> ops_eyJ<b260> EAAM<a120> gsk_<a52> xai-<a80> r8_<a37> tvly-<a32>
"""
