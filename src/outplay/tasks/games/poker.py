"""Identify the games whose skill is measured in chips."""

import re


def is_poker(game_name: str) -> bool:
    """Always betting wins most hands in these games, so a count of wins does not measure skill."""
    return re.search(r"_poker\b", game_name) is not None
