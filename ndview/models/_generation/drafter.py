"""Guesses the next tokens of replies with a small model, which has a cache of its own."""

from __future__ import annotations

import math
from collections.abc import Mapping

import ndview as nd

from .chunks import Chunk
from .costs import MOST_TOKENS, StepCosts
from .leases import Lease
from .ngrams import Guess, Rate
from .replies import Reply
from .runner import Runner

#: Guesses are told apart by the small model's own probability, in so many equal bands.
_BANDS = 5
#: When drafting does not pay, it is still tried now and then, as the text may change. Each try that
#: does not revive it doubles the wait, from the first of these numbers of steps up to the second.
_FIRST_WAIT, _LONGEST_WAIT = 32, 128
#: Until the small model has been timed, its step is taken to cost this share of the large one's.
_USUAL_SHARE = 0.1
#: Drafting is expected to save this share of a step for each token, over at least so many tokens.
_USUAL_SAVING, _USUAL_TOKENS = 0.3, 32


class _Follower:
    """The small model's state for one reply."""

    def __init__(self, reply: Reply) -> None:
        self.lease = Lease(reply.tokens, reply.lease.salt)
        self.rates = [Rate((band + 1) / (_BANDS + 0.5)) for band in range(_BANDS)]
        self.overall = Rate(0.65, trials=2.5)  # soon gives up on a text that it cannot guess
        self.guessed: list[tuple[int, Rate]] = []  # after the first `guessed_at` tokens
        self.guessed_at = self.idle_steps = 0
        self.wait = _FIRST_WAIT
        self.room = 0  # for guesses, in the small model's cache


class Drafter:
    """`costs` and `vocabulary` are the large model's."""

    def __init__(self, runner: Runner, costs: StepCosts, vocabulary: int) -> None:
        self._runner, self._costs = runner, costs
        self._vocabulary = min(vocabulary, runner.decoder.vocabulary)
        self._followers: dict[object, _Follower] = {}

    def guess(self, most: Mapping[Reply, int], batch: int) -> dict[Reply, Guess]:
        """Up to `most` tokens for each reply that it pays to draft for, in a step of `batch`."""
        guesses = {reply: Guess([], []) for reply in most}
        chunks = {x: chunk for x in most if (chunk := self._first_chunk(x, most, batch))}
        while chunks:
            logits = self._runner.run([*chunks.values()])[:, : self._vocabulary]
            best, totals = nd.argmax(logits, 1).tolist(), nd.logsumexp(logits, 1).tolist()
            previous, chunks = chunks, {}
            for (reply, chunk), row, token, total in zip(
                previous.items(), logits, best, totals, strict=True
            ):
                follower, guess = self._followers[reply], guesses[reply]
                belief = math.exp(row[token] - total) if math.isfinite(total) else 0
                rate = follower.rates[min(int(belief * _BANDS), _BANDS - 1)]
                follower.guessed.append((token, rate))
                guess.add(token, rate.value)
                if len(guess.tokens) < follower.room and self._pays(follower, guess, most, batch):
                    chunks[reply] = Chunk([token], chunk.end, chunk.lease, 1)
        return guesses

    def release(self, reply: object) -> None:
        if follower := self._followers.pop(reply, None):
            self._runner.table.release(follower.lease)

    def close(self) -> None:
        self._runner.close()

    def _first_chunk(self, reply: Reply, most: Mapping[Reply, int], batch: int) -> Chunk | None:
        """The tokens that the small model has yet to read, if it should draft and has the room."""
        table, tokens = self._runner.table, reply.tokens
        if reply not in self._followers:
            self._followers[reply] = _Follower(reply)
            table.reuse(self._followers[reply].lease, len(tokens) - 1)
        follower = self._followers[reply]
        lease = self._settle(follower)
        follower.idle_steps += 1
        pays = self._pays(follower, Guess([], []), most, batch)
        is_due = pays or follower.idle_steps > follower.wait
        if not (is_due and self._repays_reading(reply, len(tokens) - lease.computed, batch)):
            return None
        while len(tokens) - lease.computed > (share := MOST_TOKENS // len(most)):
            if not table.try_extend(lease, len(tokens)):
                return None
            chunk = self._chunk(
                lease, min(MOST_TOKENS, len(tokens) - lease.computed - 1), outputs=0
            )
            self._runner.run([chunk])
            table.commit(lease, chunk.end)
        follower.room = table.reserve_guesses(lease, most[reply])
        if not follower.room:
            return None
        follower.guessed_at, follower.idle_steps = len(tokens), 0
        follower.wait = _FIRST_WAIT if pays else min(2 * follower.wait, _LONGEST_WAIT)
        return self._chunk(lease, share, outputs=1)

    def _chunk(self, lease: Lease, most: int, outputs: int) -> Chunk:
        tokens = lease.tokens[lease.computed : lease.computed + most]
        known = [min(token, self._vocabulary - 1) for token in tokens]
        return Chunk(known, lease.computed, lease, outputs)

    def _settle(self, follower: _Follower) -> Lease:
        """Marks the last guesses, and keeps the keys and values of those that were right."""
        lease, guessed, follower.guessed = follower.lease, follower.guessed, []
        if guessed:
            right = 0
            for (token, rate), actual in zip(
                guessed, lease.tokens[follower.guessed_at :], strict=False
            ):
                rate.count(token == actual)
                follower.overall.count(token == actual)
                if token != actual:
                    break
                right += 1
            computed = follower.guessed_at + min(right, len(guessed) - 1)
            self._runner.table.commit(lease, min(computed, len(lease.tokens) - 1))
        return lease

    def _pays(
        self, follower: _Follower, guess: Guess, most: Mapping[Reply, int], batch: int
    ) -> bool:
        """Whether one more guess adds a greater share to the step's tokens than to its time."""
        drafting, depth = len(most), len(guess.tokens)
        rows, own = batch + drafting * depth, self._seconds(drafting)
        step = self._costs.seconds(rows) + depth * own
        wider = (self._costs.seconds(2 * rows + 2) - self._costs.seconds(rows)) / (rows + 2)
        gain = guess.reach * follower.overall.value / (1 + sum(guess.chances))
        return gain * drafting / batch > (own + max(wider, 0) * drafting) / step

    def _repays_reading(self, reply: Reply, backlog: int, batch: int) -> bool:
        """A reply is taken to go on as long again, so only a long one repays a long prompt."""
        to_come = min(reply.room, max(reply.written, _USUAL_TOKENS))
        saving = _USUAL_SAVING * to_come * self._costs.seconds(batch) / batch
        return self._seconds(backlog) * max(backlog / MOST_TOKENS, 1) < saving

    def _seconds(self, rows: int) -> float:
        own = self._runner.costs
        is_timed = own.is_measured and self._costs.is_measured
        return own.seconds(rows) if is_timed else _USUAL_SHARE * self._costs.seconds(rows)
