import sys
import threading
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from katafleet.worker.games import BadSave, GameMaker
from katafleet.worker.games.journal import MAX_BYTES, Journal, read_entries, read_seed
from katafleet.worker.search.requests import SearchRequest
from tests.support import DATA
from tests.worker.games.fake_search import fake_result, finish, shards_of, small_config

CONFIG = small_config(maxMovesPerGame=12, sidePositionProb=0.3, estimateLeadProb=0.2, forkGameProb=0.5)
VERSION_1 = (DATA / "saved-games" / "version-1.bin").read_bytes()


def restore(saved, config=CONFIG):
    return GameMaker(config).restore(saved)


def play_and_save(game):
    """Play a game to its end. Returns the finished game, and what `save` gave at each search."""
    saves = []

    def respond(request):
        if isinstance(request, SearchRequest):
            saves.append(game.save())
        return fake_result(request)

    return finish(game, respond=respond), saves


def rewritten(saved, change):
    """Return the save with `change` applied to its list of entries, and with valid checksums."""
    entries = list(read_entries(saved))
    change(entries)
    journal = Journal(read_seed(saved))
    journal.append(*entries)
    return journal.to_bytes() or b""


def test_a_game_resumed_at_any_search_repeats_only_that_one_and_ends_the_same():
    maker = GameMaker(CONFIG)
    phases, forks = set(), []
    for seed in range(8):
        whole, saves = play_and_save(maker.new(seed, forks.pop() if forks else None))
        forks += whole.forks
        files = shards_of([whole], CONFIG)
        for made, saved in enumerate(saves):
            if saved is not None and (made == 0 or saved != saves[made - 1]):
                resumed, later_saves = play_and_save(restore(saved))
                assert later_saves == saves[made:]
                assert shards_of([resumed], CONFIG) == files
                phases.add(list(read_entries(saved))[-1][0])
        stalled = {before for before, after in pairwise(saves) if before == after and before is not None}
        assert all(len(list(read_entries(saved))) == 1 for saved in stalled), "only a fork's set-up may start over"
    assert phases == {1, 3, 4, 5, 6, 7}


def test_a_game_saved_after_its_last_search_still_ends_the_same():
    config = small_config()
    maker = GameMaker(config)
    for seed in range(40):
        game = maker.new(seed)
        whole = finish(game)
        assert shards_of([finish(restore(game.save(), config))], config) == shards_of([whole], config)


def test_a_resumed_game_does_not_reuse_a_tree_that_is_gone():
    config = small_config(cheapSearchProb=1, normalAsymmetricPlayoutProb=0, handicapProb=0)
    _, saves = play_and_save(GameMaker(config).new(1))
    game, kept = restore([saved for saved in saves if saved][3], config), []

    def respond(request):
        if game.may_switch_net:
            kept.append(request.keep_tree)
        return fake_result(request)

    finish(game, respond=respond)
    assert kept[:3] == [False, True, True]


def test_resuming_under_another_net_counts_as_a_change_of_net():
    assert [net.name for net in finish(restore(VERSION_1), net="third").record.nets] == ["net", "second", "third"]


def test_a_save_of_format_1_still_plays_on():
    game = restore(VERSION_1)
    finished = finish(game, net="second")
    assert game.save().startswith(VERSION_1)
    assert {tag for tag, _ in read_entries(VERSION_1)} == {1, 2, 3, 4, 5, 6, 7}
    assert shards_of([finished], CONFIG)[0].sgfs == (DATA / "saved-games" / "version-1.sgf").read_bytes()


def test_saves_taken_from_another_thread_are_whole():
    game, saves, done = GameMaker(CONFIG).new(3), set(), threading.Event()

    def keep_saving():
        while not done.is_set():
            saves.add(game.save())

    def respond(request):
        done.wait(0.0001)
        return fake_result(request)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    saver = threading.Thread(target=keep_saving)
    saver.start()
    try:
        finish(game, respond=respond)
    finally:
        done.set()
        saver.join()
        sys.setswitchinterval(interval)
    assert len({restore(saved).moves_played for saved in saves - {None}}) > 3


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"", "not a saved game"),
        (b"\x80\x04\x95" + bytes(100), "not a saved game"),
        (VERSION_1[:6] + b"\2\0" + VERSION_1[8:], "format 2.*upgrade"),
        (VERSION_1[:24], "cut short"),
        (VERSION_1[:-1], "damaged"),
        (VERSION_1 + b"\0", "cut short"),
        (rewritten(VERSION_1, lambda entries: entries.append((99, b""))), "tag 99"),
        (rewritten(VERSION_1, lambda entries: entries.insert(4, entries[3])), "illegal"),
        (rewritten(VERSION_1, lambda entries: entries.__setitem__(1, (2, b"[" * 100_000))), "cannot be resumed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_save_is_refused_with_its_reason(saved, message):
    with pytest.raises(BadSave, match=message):
        restore(saved)


def test_an_oversized_save_is_refused_unread():
    with pytest.raises(BadSave, match="limit"):
        restore(bytes(MAX_BYTES + 1))


@pytest.mark.parametrize("sizes", ["2,3", "7"], ids=["too small a frame", "a frame with no mask"])
def test_a_board_that_the_config_cannot_hold_is_refused(sizes):
    with pytest.raises(BadSave, match="no room"):
        restore(VERSION_1, small_config(bSizes=sizes))


def test_an_asymmetric_game_is_refused_where_trees_have_no_room_for_it():
    game = GameMaker(small_config(normalAsymmetricPlayoutProb=1, handicapProb=0)).new(0)
    finish(game)
    with pytest.raises(BadSave, match="uneven"):
        restore(game.save(), small_config(normalAsymmetricPlayoutProb=0, handicapAsymmetricPlayoutProb=0))


@pytest.mark.parametrize(
    ("gumbel_moves", "top_target", "white_score", "is_sound"),
    [(4, 30_000, 0, True), (0, 30_000, 0, False), (4, 100, 0, False), (4, 30_000, 3, False)],
    ids=["sound", "no Gumbel search", "a target that counts visits", "a value"],
)
def test_only_a_gumbel_search_may_list_an_unvisited_move(gumbel_moves, top_target, white_score, is_sound):
    def respond(request):
        result = fake_result(request)
        if isinstance(request, SearchRequest) and len(moves := result.moves) > 1:
            moves["policy_target"][1] = top_target
            moves["child_visits"][0], moves["white_win_loss"][0], moves["white_score"][0] = 0, 0, white_score
        return result

    config = small_config(rootGumbelMoves=gumbel_moves, rootNoiseEnabled=False, rootDesiredPerChildVisitsCoeff=0)
    game = GameMaker(config).new(0)
    whole = finish(game, respond=respond)
    if is_sound:
        assert shards_of([finish(restore(game.save(), config))], config) == shards_of([whole], config)
    else:
        with pytest.raises(BadSave, match="no visits"):
            restore(game.save(), config)


@given(st.integers(0, len(VERSION_1) - 1), st.integers(1, 255))
def test_any_changed_byte_is_noticed(offset, flip):
    damaged = bytearray(VERSION_1)
    damaged[offset] ^= flip
    with pytest.raises(BadSave):
        restore(bytes(damaged))


@settings(max_examples=500)
@given(st.randoms(use_true_random=True))
def test_nonsense_under_a_good_checksum_is_refused_or_gives_valid_rows(random):
    def mutate(entries):
        index = random.randrange(len(entries))
        tag, payload = entries[index]
        at = random.randrange(len(payload))
        byte = random.choice([random.randbytes(1), b"%d" % random.randrange(10)])
        entries[index : random.choice([index + 1, index + 1, len(entries)])] = random.choice(
            [
                *[[(tag, payload[:at] + byte + payload[at + 1 :])]] * 6,
                [(tag, payload[:at])],
                [(random.randrange(9), payload)],
                [entries[index], random.choice(entries)],
                [],
            ]
        )

    try:
        game = restore(rewritten(VERSION_1, mutate))
    except BadSave:
        return
    finished = finish(game)
    assert shards_of([finished], CONFIG)[0].rows == finished.row_count
