"""KataGo's rules: https://lightvector.github.io/KataGo/rules.html."""

import re
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

KoRule = Literal["SIMPLE", "POSITIONAL", "SITUATIONAL", "SPIGHT"]
ScoringRule = Literal["AREA", "TERRITORY"]
TaxRule = Literal["NONE", "SEKI", "ALL"]

KO_RULES: tuple[KoRule, ...] = get_args(KoRule)
SCORING_RULES: tuple[ScoringRule, ...] = get_args(ScoringRule)
TAX_RULES: tuple[TaxRule, ...] = get_args(TaxRule)

# Kernels identify a rule by its index in the tuples above.
SIMPLE_KO, POSITIONAL_KO, SITUATIONAL_KO, SPIGHT_KO = range(len(KO_RULES))
NO_TAX, SEKI_TAX, GROUP_TAX = range(len(TAX_RULES))

MAX_KOMI = 400

_RULE_STRING = re.compile(r"KO([A-Z]+?)SCORE([A-Z]+?)TAX([A-Z]+?)SUI([01])(?:BUTTON([01]))?")


@dataclass(frozen=True)
class Rules:
    """A game's rules, without komi. The defaults are the Tromp-Taylor rules."""

    ko: KoRule = "POSITIONAL"
    scoring: ScoringRule = "AREA"
    tax: TaxRule = "NONE"
    suicide: bool = True
    """Whether a chain of several stones may kill itself. A lone stone never may."""
    has_button: bool = False
    """Whether the first pass earns half a point, and does not count towards ending the game."""

    def __post_init__(self) -> None:
        for name, choices in (("ko", KO_RULES), ("scoring", SCORING_RULES), ("tax", TAX_RULES)):
            if getattr(self, name) not in choices:
                raise ValueError(f"the {name} rule must be one of {', '.join(choices)}, not {getattr(self, name)!r}")
        if self.has_button and self.scoring != "AREA":
            raise ValueError("a button needs AREA scoring")

    def __str__(self) -> str:
        """Format the rules as in KataGo's SGF files."""
        return f"ko{self.ko}score{self.scoring}tax{self.tax}sui{self.suicide:d}" + "button1" * self.has_button

    @classmethod
    def parse(cls, text: str) -> "Rules":
        """Parse the format that `str` writes, in any letter case."""
        match = _RULE_STRING.fullmatch(text.strip().upper()[:100])
        if not match:
            raise ValueError(f"{text[:100]!r} is not a rule string such as {cls()}")
        parts: tuple[Any, ...] = match.groups()
        return cls(parts[0], parts[1], parts[2], suicide=parts[3] == "1", has_button=parts[4] == "1")


class AreaModes(NamedTuple):
    """Two options for computing areas. They depend on how a net was trained, and not on a game's rules."""

    pass_alive_under_suicide_rules: bool = False
    """Pass-alive areas are computed as if suicide were legal."""
    exclude_territory_adjacent_to_atari: bool = False
    """Under territory scoring with no tax, the last liberty of a chain is not its owner's territory."""
