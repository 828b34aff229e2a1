import random
from dataclasses import dataclass

import pyspiel

from outplay.tasks.games.game import Game, View, one_hot

FOLD, CALL, RAISE = range(3)
MOVES = ("Fold", "Call", "Raise")
RANKS = ("Jack", "Queen", "King")
SUIT_COUNT = 2
NO_CARD = len(RANKS)
RAISE_SIZES = (2, 4)
MAX_ROUND_LENGTH = 4


def _get_cards(state: pyspiel.State) -> list[int]:
    """Return player 0's card, player 1's, and the public card, as far as they are dealt."""
    return [entry.action for entry in state.full_history() if entry.player < 0]


def _get_actions(state: pyspiel.State) -> list[int]:
    return [entry.action for entry in state.full_history() if entry.player >= 0]


def _split_rounds(actions: View) -> tuple[View, View]:
    """The first round ends with a call that is not its first action."""
    end = actions.index(CALL, 1) + 1 if CALL in actions[1:] else len(actions)
    return actions[:end], actions[end:]


@dataclass(frozen=True)
class LeducPoker(Game):
    """A view is the player's rank, the public rank, then every action. Suits have no effect."""

    name = "leduc_poker"
    move_pattern = "fold|call|raise"
    example_action = CALL

    @property
    def rules(self) -> str:
        return (
            "Leduc poker: the deck has two each of Jack, Queen, King (highest). Each player antes "
            "1 chip and gets one hidden card. A betting round is followed by one public card and "
            "a second round. Calling matches the opponent's chips, and checks if they are equal. "
            "Raising matches them and adds 2 chips in round 1 or 4 in round 2, at most twice a "
            "round. Facing a raise you may fold, and lose your chips. At the showdown a pair with "
            "the public card takes the pot, or else the higher card; equal cards split it. "
            "The moves are <Fold>, <Call> and <Raise>."
        )

    def view(self, state: pyspiel.State) -> View:
        ranks = [card // SUIT_COUNT for card in _get_cards(state)] + [NO_CARD]
        return (ranks[state.current_player()], ranks[2], *_get_actions(state))

    def describe(self, view: View) -> str:
        rounds = _split_rounds(view[2:])[: 1 if view[1] == NO_CARD else 2]
        player_id, chips, lines = len(rounds[-1]) % 2, [1, 1], []
        for number, actions in enumerate(rounds):
            events = []
            for index, action in enumerate(actions):
                verb = (
                    "raised" if action == RAISE else "called" if chips[0] != chips[1] else "checked"
                )
                chips[index % 2] = max(chips) + RAISE_SIZES[number] * (action == RAISE)
                events.append(f"{'you' if index % 2 == player_id else 'the opponent'} {verb}")
            lines.append(f"Round {number + 1}: {', '.join(events) or 'you move first'}.")
        lines.append(f"Chips in the pot: you {chips[player_id]}, opponent {chips[1 - player_id]}.")
        public = "" if view[1] == NO_CARD else f" The public card is a {RANKS[view[1]]}."
        return "\n".join([*lines, f"You hold a {RANKS[view[0]]}.{public}"])

    def draw(self, state: pyspiel.State) -> str:
        lines, owners = [], iter(("Seat 0", "Seat 1", "Public"))
        for entry in state.full_history():
            if entry.player < 0:
                lines.append(f"{next(owners)}: {RANKS[entry.action // SUIT_COUNT]}")
            else:
                lines.append(f"Seat {entry.player}: {self.move_text(entry.action)}")
        return "\n".join(lines)

    def move_text(self, action: int) -> str:
        return f"<{MOVES[action]}>"

    def features(self, view: View) -> list[float]:
        features = one_hot(view[0], len(RANKS)) + one_hot(view[1], len(RANKS) + 1)
        features.append(float(view[0] == view[1]))
        for actions in _split_rounds(view[2:]):
            for index in range(MAX_ROUND_LENGTH):
                features += [float(actions[index : index + 1] == (a,)) for a in (CALL, RAISE)]
        return features

    def symmetry_class(self, view: View) -> View | None:
        # Most hands pass through the earlier states, so those are never held out.
        return view if len(_split_rounds(view[2:])[1]) > 1 else None

    def imagine(self, state: pyspiel.State, rng: random.Random) -> pyspiel.State:
        player_id, cards, history = state.current_player(), _get_cards(state), state.history()
        visible = (cards[player_id], *cards[2:])
        deck = range(len(RANKS) * SUIT_COUNT)
        history[1 - player_id] = rng.choice([card for card in deck if card not in visible])
        return self.replay(history)
