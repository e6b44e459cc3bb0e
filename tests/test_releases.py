"""Following an env from release to release: names, retirements, wider layers and other kinds of action space."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch as th
from gymnasium import spaces, wrappers
from named import Spaces, columns, named
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from toys import FAMILIES, Noise, box, image, samples, small

from sb3_incremental import (
    DAEDQN,
    ExpandingActions,
    ExpandingObservations,
    Exploration,
    GrowthError,
    IncrementalDQN,
    IncrementalQRDQN,
    IncrementalRainbow,
)
from sb3_incremental.growth.placement import Placement
from sb3_incremental.networks.norms import WideningLayerNorm


@th.no_grad()
def trained(agent, env, steps=14, **options):
    """A model whose actions have clearly different values."""
    if agent is IncrementalRainbow:
        options |= {"v_min": -5, "v_max": 5}
    with th.enable_grad():
        model = small(agent, env, **options).learn(steps)
    for parameter in model.policy.parameters():
        parameter += 0.2 * th.randn_like(parameter)
    return model


def next_release(rng, names, unused):
    """Retire one name, rename another, add some, and shuffle. Returns the names, the renaming and the retired one."""
    retired, renamed, *others = rng.permutation(names).tolist()
    renaming = {renamed: next(unused)}
    added = [next(unused) for _ in range(rng.integers(1, 3))]
    return rng.permutation([renaming[renamed], *others, *added]).tolist(), renaming, retired


@pytest.mark.parametrize(
    ("seed", "agent", "options"),
    [
        (0, IncrementalDQN, {}),
        (1, IncrementalDQN, {"preset": "steady"}),
        (2, IncrementalQRDQN, {"dueling": True}),
        (3, IncrementalRainbow, {}),
        (4, IncrementalRainbow, {"preset": "steady"}),
    ],
)
def test_values_and_replay_follow_their_names_through_a_chain_of_releases(seed, agent, options):
    rng = np.random.default_rng(seed)
    unused = (f"name {number}" for number in range(100))
    actions, features, widths = list("abcd"), list("wxyz"), np.array([16, 16])
    model = trained(agent, named(actions, features), 30, exploration="dae", n_steps=1, old_replay="keep", **options)
    for _ in range(4):
        new_actions, action_renaming, retired_action = next_release(rng, actions, unused)
        new_features, feature_renaming, retired_feature = next_release(rng, features, unused)
        renamed = action_renaming | feature_renaming
        kept_actions = [name for name in actions if name != retired_action]
        kept_features = [name for name in features if name != retired_feature]
        old_rows = columns(kept_actions, actions)
        new_rows = columns([renamed.get(name, name) for name in kept_actions], new_actions)
        old_columns = columns(kept_features, features)
        new_columns = columns([renamed.get(name, name) for name in kept_features], new_features)

        # Values can stay exactly only where the retired feature is at its mean.
        buffer = model.replay_buffer
        buffer.observations[:, :, features.index(retired_feature)] = 0.7
        observations = samples(box(len(new_features)))
        as_old = np.full((16, len(features)), 0.7, np.float32)
        as_old[:, old_columns] = observations[:, new_columns]
        before = model.q_values(as_old)[:, old_rows]
        stored = zip(
            buffer.actions[: buffer.size()].ravel(),
            buffer.observations[: buffer.size()].reshape(-1, len(features)),
            strict=True,
        )
        expected = {
            (*row[old_columns], new_rows[old_rows.index(action)]) for action, row in stored if action in old_rows
        }

        widths += rng.integers(0, 5, 2)
        n_envs = int(rng.integers(1, 3))
        env = make_vec_env(named, n_envs, env_kwargs={"actions": new_actions, "features": new_features})
        model.expand(env, renamed=renamed, retired=[retired_action, retired_feature], net_arch=widths.tolist())

        after = model.q_values(observations)
        np.testing.assert_allclose(after[:, new_rows], before, atol=1e-5 * max(1, np.abs(before).max()))
        assert (after.max(axis=1) <= before.max(axis=1) + 1e-5).all()
        buffer = model.replay_buffer
        rows = buffer.observations[: buffer.size()].reshape(-1, len(new_features))[:, new_columns]
        found = {(*row, action) for row, action in zip(rows, buffer.actions[: buffer.size()].ravel(), strict=True)}
        assert found <= expected
        assert len(found) > len(expected) - n_envs
        model.learn(10, reset_num_timesteps=False)
        actions, features = new_actions, new_features


@pytest.mark.parametrize("means_from", ["replay", "zip", "statistics"])
def test_a_retired_feature_is_held_at_its_mean(means_from, tmp_path):
    def make(features):
        env = named("ab", features, 40, 60)
        return VecNormalize(make_vec_env(lambda: env)) if means_from == "statistics" else env

    model = trained(IncrementalDQN, make("xy"), 60)
    stored = model.replay_buffer.observations[:60, 0].copy()
    held = np.c_[stored[:, 0], np.full(60, stored[:, 1].mean())]
    if means_from == "statistics":
        held = model.env.normalize_obs(held) * [1, 0]
    expected = model.q_values(held)
    moved = np.abs(model.q_values(stored) - expected).max()
    if means_from != "replay":
        model.save(tmp_path / "model")
        model = IncrementalDQN.load(tmp_path / "model")
    model.expand(make("x"), retired="y")
    np.testing.assert_allclose(model.q_values(held[:, :1]), expected, atol=1e-4)
    if means_from == "replay":
        # The record's figure covers the target network too.
        assert moved - 1e-4 <= model.last_growth.values_moved < 20 * moved


@pytest.mark.parametrize("agent", FAMILIES)
def test_new_units_learn_and_the_wider_model_loads(agent, tmp_path):
    model = trained(agent, Noise()).expand(Noise(), net_arch=[24, 20])
    first = next(model.learner.online.parameters())
    before = first[16:].clone()
    model.learn(20, reset_num_timesteps=False).save(tmp_path / "model")
    assert (first[16:] != before).any(dim=1).float().mean() > 0.5
    loaded = agent.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.q_values(samples(box(3))), model.q_values(samples(box(3))))


def test_a_widened_layer_norm_keeps_old_units_and_is_restored_from_its_state():
    wide, values = WideningLayerNorm(5), th.randn(4, 5)
    wide.load_state_dict(wide.state_dict() | {"born_with": th.tensor(3)})
    th.testing.assert_close(wide(values)[:, :3], th.nn.LayerNorm(3)(values[:, :3]))


@pytest.mark.parametrize(
    ("old", "new", "action_map", "as_new"),
    [
        (spaces.Discrete(3, start=1), spaces.Discrete(6, start=-1), None, lambda old: old),
        (spaces.MultiDiscrete([2, 3]), spaces.MultiDiscrete([3, 5], start=[0, -1]), None, lambda old: old),
        (
            spaces.MultiDiscrete([2, 3], start=[5, 0]),
            spaces.MultiDiscrete([3, 3, 2], start=[0, -1, 5]),
            [2, 0],
            lambda old: np.stack([old[:, 1], 0 * old[:, 0], old[:, 0]], axis=1),
        ),
    ],
)
def test_an_action_keeps_its_number(old, new, action_map, as_new):
    model = trained(DAEDQN, Spaces(box(3), old))
    observations = 5 * samples(box(3), 50)
    chosen = model.predict(observations, deterministic=True)[0]
    stored = model.replay_buffer.actions[:14, 0].copy()
    model.expand(Spaces(box(3), new), action_map=action_map)
    assert len(np.unique(chosen, axis=0)) > 1
    np.testing.assert_array_equal(model.predict(observations, deterministic=True)[0], as_new(chosen))
    np.testing.assert_array_equal(model.replay_buffer.actions[:14, 0], as_new(stored))
    model.learn(20, reset_num_timesteps=False)


def test_a_retired_component_takes_the_actions_that_used_it():
    model = trained(IncrementalDQN, Spaces(box(3), spaces.MultiDiscrete([2, 3]), ["fire", "move"]))
    before = model.q_values(np.ones(3))
    model.expand(Spaces(box(3), spaces.MultiDiscrete([4]), ["move"]), retired=["fire"])
    np.testing.assert_allclose(model.q_values(np.ones(3))[:, :3], before[:, :3], atol=1e-5)
    assert model.last_growth.added_actions == [("move=3", 0, 3)]


@pytest.mark.parametrize(
    ("old", "new", "observations"),
    [
        (spaces.Discrete(3, start=2), spaces.Discrete(7, start=-1), [2, 3, 4]),
        (spaces.MultiDiscrete([2, 2], start=[1, -1]), spaces.MultiDiscrete([3, 4], start=[0, -2]), [[1, -1], [2, 0]]),
    ],
)
def test_a_discrete_observation_keeps_its_number(old, new, observations):
    model = trained(IncrementalDQN, Noise(old))
    before = model.q_values(np.array(observations))
    np.testing.assert_allclose(model.expand(Noise(new)).q_values(np.array(observations)), before, atol=1e-5)


def test_retiring_a_discrete_value_leaves_the_others_exact():
    model = trained(IncrementalDQN, Noise(spaces.Discrete(3)))
    before = model.q_values(np.array([0, 2]))
    model.expand(Noise(spaces.Discrete(2)), observation_map=[1, None, 0])
    np.testing.assert_allclose(model.q_values(np.array([1, 0])), before, atol=1e-5)


def stacked(space, depth, how):
    if how == "gymnasium":
        return make_vec_env(lambda: wrappers.FrameStackObservation(Noise(space), depth))
    return VecFrameStack(make_vec_env(lambda: Noise(space)), depth, how)


@pytest.mark.parametrize("how", ["first", "last", "gymnasium"])
@pytest.mark.parametrize(
    ("old", "new"), [((2,), (3,)), ((4, 4), (4, 5)), ((3, 4), (4, 6)), ((2, 5, 5), (4, 5, 5)), ((5, 5, 2), (5, 5, 3))]
)
def test_each_frame_of_a_deeper_stack_keeps_its_corner(old, new, how):
    def joined(frames):
        return np.stack(frames) if how == "gymnasium" else np.concatenate(frames, 0 if how == "first" else -1)

    model = small(IncrementalDQN, stacked(box(*old), 2, how))
    frames = samples(box(*new), 4)
    before = model.q_values(joined([frame[tuple(map(slice, old))] for frame in frames[2:]]))
    model.expand(stacked(box(*new), 4, how))
    np.testing.assert_allclose(model.q_values(joined(frames)), before, atol=1e-5)


def test_a_stack_of_small_images_grows_past_where_sb3_stops_transposing_it():
    space = spaces.Box(0, 255, (7, 7, 3), np.uint8)
    model = IncrementalDQN("MlpPolicy", stacked(space, 2, "last"), buffer_size=10)
    observations = samples(spaces.Box(0, 255, (7, 7, 12), np.uint8))
    before = model.q_values(observations[..., 6:])
    np.testing.assert_allclose(model.expand(stacked(space, 4, "last")).q_values(observations), before, atol=1e-5)


@pytest.mark.parametrize("was_last", [True, False])
def test_images_may_move_their_channels(was_last):
    model = small(IncrementalDQN, stacked(image(2, was_last), 2, None), buffer_size=10)
    observations = samples(image(6), 2)
    before = model.q_values(observations[:, [0, 1, 3, 4]])
    model.expand(stacked(image(3, not was_last), 2, None))
    np.testing.assert_allclose(model.q_values(observations), before, atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "as_old"),
    [
        (box(3, 2), box(4, 3), lambda new: new[:, :3, [2, 0]]),
        (image(2, channels_last=True), image(3, channels_last=True), lambda new: new[..., [2, 0]]),
    ],
)
def test_names_may_stand_for_columns_or_channels(old, new, as_old):
    model = small(IncrementalDQN, Spaces(old, spaces.Discrete(2), feature_names=["x", "y"]), buffer_size=10)
    observations = samples(new, 4)
    before = model.q_values(as_old(observations))
    model.expand(Spaces(new, spaces.Discrete(2), feature_names=["y", "new", "x"]))
    np.testing.assert_allclose(model.q_values(observations), before, atol=1e-5)
    assert model.last_growth.features.added[0] == "new"


def test_a_mask_in_the_observation_follows_the_actions():
    class AllLegal(Spaces):
        def __init__(self, actions):
            mask = spaces.Box(1, 1, (len(actions),), np.int8)
            super().__init__(spaces.Dict(action_mask=mask, x=box(1)), spaces.Discrete(len(actions)), list(actions))

    model = small(IncrementalDQN, AllLegal("ab")).learn(5).expand(AllLegal("bna"))
    assert model.replay_buffer.observations["action_mask"][0, 0].tolist() == [1, 0, 1]


@pytest.mark.parametrize("was", [{"norm_obs_keys": ["a"]}, {"norm_obs": False}, {"clip_obs": 0.5}])
def test_the_models_way_of_normalising_wins(was):
    def make(size, **settings):
        space = spaces.Dict(a=spaces.Box(40, 60, (size,)), b=spaces.Box(40, 60, (2,)))
        return VecNormalize(make_vec_env(lambda: Noise(space)), **settings)

    def values(model, size):
        return model.q_values(model.env.normalize_obs({"a": np.full(size, 58.0), "b": np.full(2, 58.0)}))

    model = trained(IncrementalDQN, make(2, **was))
    before = values(model, 2)
    np.testing.assert_allclose(values(model.expand(make(3)), 3), before, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (named("ab", "xz"), {}, "lacks the action 'c', the feature 'y'. List each in retired"),
        (named("ab", "xy"), {"retired": ["C"]}, "Did you mean 'c'"),
        (named("abc", "xy"), {"retired": ["c"]}, "'c' is retired, but the new env still has it"),
        (named("abd", "xy"), {"renamed": {"c": "e"}}, "renamed to 'e', which the new env lacks"),
        (named("ab", "xy"), {"renamed": {"c": "b"}}, "lacks the action 'b'"),
        (named("abd", "xy"), {"renamed": {"c": "d"}, "retired": ["c"]}, "both renamed and retired"),
        (named("ab", "xy"), {"retired": [2]}, "put None in action_map"),
        (named("abcc", "xy"), {}, "action_names lists 'c' more than once"),
        (Spaces(box(3), spaces.Discrete(3), list("abc"), list("xy")), {}, "feature_names lists 2 names"),
        (named("de", "xy"), {"retired": list("abc")}, "No old action is kept"),
        (named("abcd", "xy"), {"copy_actions": {"d": "e"}}, "copy_actions has 'e'"),
    ],
)
def test_a_change_that_is_not_announced_rightly_is_refused(env, options, message):
    model = small(IncrementalDQN, named("abc", "xy"))
    with pytest.raises(GrowthError, match=message):
        model.expand(env, **options)
    assert model.last_growth is None


def test_a_strategy_that_does_not_expect_retirement_is_stopped():
    @dataclass
    class Counting(Exploration, is_base=True):
        def grow(self, actions, features):
            np.zeros(actions.size)[actions.index] = 1

    model = small(IncrementalDQN, named("abc", "x"))
    model.exploration = Counting()
    with pytest.raises(GrowthError, match=r"actions\.carry"):
        model.expand(named("ac", "x"), retired=["b"])


def test_a_placement_carries_values_past_a_retired_item():
    placement = Placement.of(3, 4, kept=[0, 2], places=[3, 1])
    assert placement.carry([[1, 2, 3]], axis=1, fill=[6, 7, 8, 9]).tolist() == [[6, 3, 8, 1]]
    assert placement.tiled(2).index.tolist() == [3, 8, 1, 7, 8, 5]


def test_the_record_names_what_happened_and_is_saved(tmp_path):
    model = small(IncrementalDQN, named(["stay", "go", "jump"], ["temp", "speed"]), learning_starts=100).learn(12)
    n_kept = np.count_nonzero(model.replay_buffer.actions[:12] != 2)
    env = named(["go", "stay", "fly"], ["temp_c", "wind", "speed"])
    model.expand(env, renamed={"temp": "temp_c"}, retired=["jump"], copy_actions={"fly": "go"}, net_arch=[16, 32])
    model.save(tmp_path / "model")
    lines = [" ".join(line.split()) for line in str(IncrementalDQN.load(tmp_path / "model").last_growth).splitlines()]
    assert lines == [
        "Growth at step 12",
        "actions kept 2: stay, go",
        "actions moved 2: stay, go",
        "actions added 1: fly",
        "actions retired 1: jump",
        "features kept 2: temp_c, speed",
        "features moved 1: speed",
        "features renamed 1: temp -> temp_c",
        "features added 1: wind",
        f"old values moved by at most {model.last_growth.values_moved:.2g}",
        "hidden layers [16, 16] -> [16, 32]",
        f"replay kept {n_kept} of 12 transitions",
    ]


def test_staged_actions_keep_the_envs_numbers():
    env = ExpandingActions(Spaces(box(2), spaces.Discrete(3, start=-1)), [[1], [-1, 0]])
    model = small(IncrementalDQN, env).learn(12)
    assert set(model.replay_buffer.actions[:12].ravel()) == {1}
    model.next_stage()
    assert model.last_growth.actions.added == ["action -1", "action 0"]


@pytest.mark.parametrize(
    ("space", "groups", "options", "wrap"),
    [
        (spaces.Box(1, 2, (4, 4, 3)), [[0, 2], [1]], {}, lambda env: env),
        (spaces.Box(1, 2, (3, 3, 3)), [[0, 2], [1]], {"channels": "last"}, lambda env: env),
        (spaces.Box(1, 2, (2, 3)), [[0, 2, 3, 5], [1, 4]], {}, lambda env: wrappers.FrameStackObservation(env, 2)),
    ],
)
def test_a_stage_unlocks_along_the_last_axis(space, groups, options, wrap):
    env = wrap(ExpandingObservations(Noise(space), groups, **options))
    shown = env.reset()[0]
    assert shown[..., [0, 2]].all()
    assert not shown[..., 1].any()
    model = trained(IncrementalDQN, env)
    before = model.q_values(shown)
    model.next_stage()
    np.testing.assert_allclose(model.q_values(np.where(shown == 0, 5, shown)), before, atol=1e-5)


def test_channels_that_could_be_first_or_last_must_be_declared():
    with pytest.raises(ValueError, match='channels="last"'):
        ExpandingObservations(Noise(box(3, 3, 3)), [[0], [1, 2]])


def test_an_env_that_hides_what_the_model_has_unlocked_is_not_scored():
    def make():
        return ExpandingObservations(Noise(), [[0], [1, 2]])

    model = small(IncrementalDQN, make())
    assert evaluate_policy(model, make(), 1, warn=False)[0] == -7
    model.next_stage()
    env = make()
    with pytest.raises(ValueError, match="sync_stage"):
        evaluate_policy(model, env, 1, warn=False)
    model.sync_stage(env)
    assert evaluate_policy(model, env, 1, warn=False)[0] == -7
