"""Parsing a column's heading: which of time, speed and grade it names, and in which unit."""

import re
from dataclasses import dataclass

BRACKETED = r"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}"
# "Engine speed" and "time gap" name a quantity, but not the one that a trace records.
_OTHER_QUANTITY = "engine|motor|fan|wind|vertical|angular|limit|accuracy|error|gap|headway|zone"
_OTHER_UNIT = "rpm|1 min|rev min|rad s|deg s|m s ?2|mps2|ms2|ms 2|m s s|km h s|mph s"
_PER_SECOND, _PER_HOUR = "(per )?s(ec(ond)?)?( 1)?", "(per )?h(r|our)?( 1)?"


def split_words(text: str) -> str:
    """Return lower-case words separated by spaces, as in "cycSpeed (km/h)" → "cyc speed km h"."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z]{2})(?=[A-Z][a-z])", " ", text).lower()
    for symbol, word in {"%": " pct ", "‰": " permille ", "°": " deg ", "²": "2"}.items():
        text = text.replace(symbol, word)
    return re.sub(r"[\W_]+", " ", text).strip()


def _contains(words: str, pattern: str) -> bool:
    return bool(re.search(rf"\b({pattern})\d*\b", words))


@dataclass(frozen=True)
class Quantity:
    name: str
    synonyms: str  # name the quantity anywhere in a heading
    symbol: str  # names it only as the first word, since V is also volts
    units: dict[str, tuple[str, float]]  # each unit's spellings, and its factor to SI

    def is_named_by(self, heading: str) -> bool:
        name = split_words(re.sub(BRACKETED, " ", heading)) or split_words(heading)
        if _contains(name, _OTHER_QUANTITY) or _contains(split_words(heading), _OTHER_UNIT):
            return False
        return _contains(name, self.synonyms) or bool(re.match(rf"{self.symbol}\d*\b", name))

    def find_units(self, text: str) -> list[str]:
        """Return the units that `text` states. Of two that overlap, the earlier in `units` wins."""
        words, found = split_words(text), []
        for unit, (spellings, _) in self.units.items():
            words, count = re.subn(rf"\b({spellings})\b", " ", words)
            found += [unit] * bool(count)
        return found

    def normalize_unit(self, value: object) -> object:
        """Map another spelling of a unit, such as kph, to its key in `units`."""
        words = split_words(str(value))
        return next((u for u, (text, _) in self.units.items() if re.fullmatch(text, words)), value)


TIME = Quantity(
    "time",
    "time|times|timestamps?|datetime|timestep|elapsed|utc|epoch|secs?|seconds|millis",
    "t",
    {
        "ns": ("ns|nanos(econds?)?", 1e-9),
        "us": ("[uµμ]s|u?usecs?|micros(econds?)?", 1e-6),
        "ms": ("ms|msecs?|millis(ec(ond)?s?)?", 1e-3),
        "s": ("s|secs?|seconds?", 1.0),
        "min": ("mins?|minutes?", 60.0),
        "h": ("h|hrs?|hours?", 3600.0),
        "d": ("d|days?", 86400.0),
    },
)
SPEED = Quantity(
    "speed",
    "(ground|vehicle|gps)?speed|velocity|vel|spd",
    "v",
    {
        "km/h": (f"kph|kmph|kmhr?|(km|kilomet(er|re)s?) {_PER_HOUR}", 1 / 3.6),
        "mph": (f"mph|(mi|miles?) {_PER_HOUR}", 0.44704),
        "knots": ("kn|kts?|knots?", 1852 / 3600),
        "ft/s": (f"fps|ftps|(ft|feet) {_PER_SECOND}", 0.3048),
        "cm/s": (f"cmps|cm {_PER_SECOND}", 0.01),
        "mm/s": (f"mmps|mm {_PER_SECOND}", 0.001),
        "m/min": ("m (per )?min", 1 / 60),
        "m/s": (f"mps|ms( 1)?|(m|met(er|re)s?) {_PER_SECOND}", 1.0),
    },
)
GRADE = Quantity(
    "grade",
    "(road)?(grade|slope)|grad|gradient|incline|inclination",
    "grade",
    {
        "ratio": ("ratio|fraction|m m|rise (over )?run", 1.0),
        "percent": ("percent(age)?|per cent|pct|perc", 0.01),
        "permille": ("permille|per mille|m km", 0.001),
        "deg": ("deg|degrees?", 0.017453292519943295),
        "rad": ("rad|radians?", 1.0),
    },
)
QUANTITIES = TIME, SPEED, GRADE


def is_candidate(quantity: Quantity, heading: str) -> bool:
    """A speed may also be named by its unit alone, as in "cycMps"."""
    if any(named := [q.is_named_by(heading) for q in QUANTITIES]):
        return named[QUANTITIES.index(quantity)]
    # A bare "ms" is milliseconds, and "kn" kilonewtons, unless the heading names a speed.
    units = SPEED.find_units(re.sub(r"\b(ms|kn|fps)\b", "", split_words(heading)))
    return quantity is SPEED and bool(units) and SPEED.is_named_by(f"speed {heading}")


def drop_weak_candidates(quantity: Quantity, headings: dict[int, str]) -> list[int]:
    """Return the candidates' indices. Beside one with a name and a unit, such as "speed_kmh",
    exclude those with only a symbol ("V_batt") or only a unit ("climb rate (m/s)").
    """
    complete = [
        i for i, h in headings.items() if quantity.is_named_by(h) and quantity.find_units(h)
    ]
    return [
        i
        for i, text in headings.items()
        if not complete or i in complete or _contains(split_words(text), quantity.synonyms)
    ]


def find_unknown_unit(quantity: Quantity, heading: str) -> str | None:
    """Return text that has the form of a unit, and is not exactly one of `quantity.units`."""
    brackets = re.findall(BRACKETED, heading)
    for text in [*brackets, re.sub(BRACKETED, " ", heading)]:
        if quantity.find_units(text):
            is_scaled = re.search(r"\d[.,]\d|\bx? ?10+\b(?! ?hz)", text, re.I)  # as in "0.1 km/h"
            if is_scaled and text in brackets:
                return str(text)
        elif re.search(r"/|\bper\b", text) and not quantity.find_units(heading):
            return str(text).strip()
    return None
