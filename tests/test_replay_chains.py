"""What goes into replay comes back out: a buffer against a plain list, through random chains of changes."""

import io
import itertools
import warnings
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer

from sb3_incremental.growth.interface import Interface, Layout
from sb3_incremental.growth.matching import find_growth
from sb3_incremental.replay import IncrementalReplayBuffer, as_replay
from sb3_incremental.replay.files import read_buffer, write_buffer

GAMMA = 0.5
#: The shape of one unit, the axis along which units and stacked frames lie, the type and the highest value.
ARRAYS = {
    "vector": ((), 0, np.float32, 9),
    "grid": ((2,), -1, np.float32, 9),
    "image": ((4, 5), 0, np.uint8, 255),
    "channels last": ((7, 7), -1, bool, 1),
}


class OwnBuffer(ReplayBuffer):
    pass


class OwnDictBuffer(DictReplayBuffer):
    pass


class OwnNStepBuffer(NStepReplayBuffer):
    pass


@dataclass(frozen=True)
class Entry:
    """An observation entry. Its units (features, channels or Discrete values) are known by their labels."""

    label: int
    kind: str
    units: tuple[int, ...]

    def space(self, stack):
        if self.kind == "discrete":
            return spaces.Discrete(len(self.units))
        blank = self.array([{}] * stack)
        return spaces.Box(0, ARRAYS[self.kind][3], blank.shape, blank.dtype.type)

    def array(self, frames):
        """The stored form of some frames, each of which maps labels to values."""
        shape, axis, dtype, _ = ARRAYS[self.kind]
        values = [frame.get(unit, 0) for frame in frames for unit in self.units]
        return np.stack([np.broadcast_to(value, shape) for value in values], axis).astype(dtype)


@dataclass(frozen=True)
class World:
    """One release of an env. An action is a label, or for MultiDiscrete a value for each labelled component."""

    entries: dict[str, Entry]
    stack: int
    actions: tuple[int, ...]
    start: int
    sizes: dict[int, int] | None
    n_envs: int

    @property
    def observation_space(self):
        parts = {key: entry.space(self.stack) for key, entry in self.entries.items()}
        return parts.get("") or spaces.Dict(parts)

    @property
    def action_space(self):
        if self.sizes is None:
            return spaces.Discrete(len(self.actions), start=self.start)
        return spaces.MultiDiscrete([self.sizes[label] for label in self.actions])

    @property
    def interface(self):
        layouts = {}
        for key, entry in self.entries.items():
            is_last = entry.kind != "discrete" and ARRAYS[entry.kind][1] == -1
            layouts[key] = Layout(len(ARRAYS[entry.kind][0]) if is_last else 0)
        return Interface(self.observation_space, self.action_space, frame_stack=self.stack, layouts=layouts)

    def env_action(self, action):
        if self.sizes is None:
            return [self.actions.index(action) + self.start]
        return [action.get(label, 0) for label in self.actions]

    def action_index(self, action):
        if self.sizes is None:
            return self.actions.index(action)
        return np.ravel_multi_index(self.env_action(action), self.action_space.nvec)

    def observation(self, frames):
        """What the buffer should hold for frames from this or any earlier release."""
        frames = [{}] * (self.stack - len(frames)) + frames
        parts = {}
        for key, entry in self.entries.items():
            if entry.kind == "discrete":
                parts[key] = np.array([entry.units.index(frames[-1][entry.label])])
            else:
                parts[key] = entry.array(frames)
        return parts

    def allows(self, transition):
        if self.sizes is None and transition.action not in self.actions:
            return False
        if self.sizes and any(value and label not in self.actions for label, value in transition.action.items()):
            return False
        shown = itertools.product(self.entries.values(), (transition.frames[-1], transition.next_frames[-1]))
        return all(frame[entry.label] in entry.units for entry, frame in shown if entry.label in frame)


@dataclass
class Transition:
    frames: list
    next_frames: list
    action: object
    terminated: bool
    #: The number of the transition that followed in the same episode.
    follower: int | None = None
    is_old: bool = False


class Chain:
    """Does the same to a buffer and to a list. Each transition's reward is its place in the list."""

    def __init__(self, seed, folder):
        self.rng = rng = np.random.default_rng(seed)
        self.folder = folder
        self.labels = itertools.count()
        keys = [""] if rng.random() < 0.6 else ["a", "b"]
        actions = tuple(next(self.labels) for _ in range(rng.integers(2, 4)))
        sizes = dict.fromkeys(actions, 2) if rng.random() < 0.3 else None
        self.world = World({key: self.new_entry() for key in keys}, self.draw(1, 3), actions, 0, sizes, self.draw(1, 3))
        self.size = self.draw(6, 40)
        self.is_ours = rng.random() < 0.75
        self.n_steps = self.draw(1, 4) if self.is_ours or keys == [""] else 1
        self.exponent = 0.5 if rng.random() < 0.5 else None
        self.buffer = self.make_buffer()
        self.transitions, self.kept, self.episodes = [], set(), {}
        #: Whether transitions have changed their env, after which returns may end early.
        self.was_dealt = False

    def draw(self, lowest, highest):
        return int(self.rng.integers(lowest, highest + 1))

    def new_entry(self):
        kind = str(self.rng.choice([*ARRAYS, "image", "discrete"]))
        return Entry(next(self.labels), kind, tuple(next(self.labels) for _ in range(self.draw(2, 3))))

    def make_buffer(self):
        world = self.world
        arguments = self.size, world.observation_space, world.action_space, "cpu", world.n_envs
        if self.is_ours:
            options = dict(n_steps=self.n_steps, priority_exponent=self.exponent, frame_stack=world.stack)
            return IncrementalReplayBuffer(*arguments, **options)
        if self.n_steps > 1:
            return OwnNStepBuffer(*arguments, n_steps=self.n_steps, gamma=GAMMA)
        return OwnBuffer(*arguments) if "" in world.entries else OwnDictBuffer(*arguments)

    def frame(self):
        frame = {}
        for entry in self.world.entries.values():
            if entry.kind == "discrete":
                frame[entry.label] = self.rng.choice(entry.units)
            else:
                shape, _, _, highest = ARRAYS[entry.kind]
                frame |= {unit: self.rng.integers(highest + 1, size=shape) for unit in entry.units}
        return frame

    def step(self, env):
        """Take a step in one env. Returns the transition, and whether it ends the episode."""
        world, number = self.world, len(self.transitions)
        if env in self.episodes:
            self.episodes[env].follower = number
            frames = self.episodes[env].next_frames
        else:
            first = self.frame()
            frames = [first] * world.stack if self.rng.random() < 0.5 else [{}] * (world.stack - 1) + [first]
        if world.sizes is None:
            action = self.rng.choice(world.actions)
        else:
            action = {label: self.draw(0, world.sizes[label] - 1) for label in world.actions}
        done = self.rng.random() < 0.2
        transition = Transition(frames, [*frames[1:], self.frame()], action, done and self.rng.random() < 0.5)
        self.transitions.append(transition)
        self.kept.add(number)
        self.episodes[env] = transition
        if done:
            del self.episodes[env]
        return transition, done

    def add(self):
        world = self.world
        for _ in range(self.draw(1, 12)):
            if self.buffer.full:
                self.forget_oldest_row()
            numbers = len(self.transitions) + np.arange(world.n_envs)
            steps, dones = zip(*map(self.step, range(world.n_envs)), strict=True)
            self.buffer.add(
                self.batched([world.observation(step.frames) for step in steps]),
                self.batched([world.observation(step.next_frames) for step in steps]),
                np.array([world.env_action(step.action) for step in steps]),
                numbers,
                np.array(dones),
                [
                    {"TimeLimit.truncated": done and not step.terminated}
                    for step, done in zip(steps, dones, strict=True)
                ],
            )
            # As an agent does in every step. It is how another buffer's old rows are counted.
            as_replay(self.buffer)

    def forget_oldest_row(self):
        oldest = self.buffer.rewards[self.buffer.pos]
        if not self.was_dealt:
            assert oldest.tolist() == sorted(self.kept)[: len(oldest)]
        self.kept -= set(oldest) - set(np.delete(self.buffer.rewards, self.buffer.pos, axis=0).ravel())

    @staticmethod
    def batched(observations):
        parts = {key: np.stack([one[key] for one in observations]) for key in observations[0]}
        return parts.get("", parts)

    def changed(self, labels):
        """Some labels after a random change, and the new index of each old one."""
        new = list(labels)
        if len(new) > 1 and self.rng.random() < 0.3:
            new.pop(self.draw(0, len(new) - 1))
        if len(new) < 4 and self.rng.random() < 0.5:
            new.append(next(self.labels))
        if self.rng.random() < 0.5:
            self.rng.shuffle(new)
        return tuple(new), [new.index(label) if label in new else None for label in labels]

    def grow(self):
        old, rng = self.world, self.rng
        entries, maps, renamed, retired = {}, {}, {}, []
        for key, entry in old.entries.items():
            if key and entries and rng.random() < 0.2:
                retired.append(key)
                continue
            new_key = f"{key}'" if key and rng.random() < 0.2 else key
            if new_key != key:
                renamed[key] = new_key
            units, index = self.changed(entry.units)
            entries[new_key] = replace(entry, units=units)
            maps[key] = self.element_map(entry, entries[new_key], index)
        if "" not in entries and rng.random() < 0.3:
            entries[f"key {next(self.labels)}"] = added = self.new_entry()
            for transition in self.transitions if added.kind == "discrete" else ():
                transition.frames[-1][added.label] = transition.next_frames[-1][added.label] = added.units[0]
        actions, action_map = self.changed(old.actions)
        sizes = old.sizes and {label: min(old.sizes.get(label, 2) + self.draw(0, 1), 3) for label in actions}
        stack = min(old.stack + (rng.random() < 0.3), 4)
        self.world = world = World(entries, stack, actions, self.draw(-2, 2), sizes, old.n_envs)
        self.resize()

        growth = find_growth(
            old.interface,
            self.world.interface,
            action_map=action_map,
            observation_map=maps.get("", maps),
            renamed=renamed,
            retired=retired,
        )
        env = SimpleNamespace(
            observation_space=world.observation_space, action_space=world.action_space, num_envs=self.world.n_envs
        )
        before, old_buffer = self.saved(), self.buffer
        allowed = {number for number in self.kept if world.allows(self.transitions[number])}
        self.was_dealt |= allowed != self.kept
        self.kept = allowed
        self.replace_buffer(lambda: as_replay(old_buffer).grown(growth, env, buffer_size=self.size, frame_stack=stack))
        assert self.saved(old_buffer) == before
        self.episodes.clear()
        for transition in self.transitions:
            transition.is_old = True

    @staticmethod
    def element_map(old, new, index):
        """A map for one frame, with an index for each of its elements."""
        if old.kind == "discrete":
            return index
        shape, axis, _, _ = ARRAYS[old.kind]
        places = np.arange(new.array([{}]).size).reshape(new.array([{}]).shape)
        slices = [np.full(shape, None) if place is None else places.take(place, axis) for place in index]
        return np.stack(slices, axis).ravel().tolist()

    def resize(self):
        if self.rng.random() < 0.3:
            self.size = self.draw(6, 40)
        n_envs = self.draw(1, 3) if self.rng.random() < 0.3 else self.world.n_envs
        if n_envs != self.world.n_envs:
            self.world = replace(self.world, n_envs=n_envs)
            self.was_dealt = True
            self.episodes.clear()

    def replace_buffer(self, make):
        """Transitions may be lost only for want of room, the oldest first, and with a warning."""
        ages = {}
        for age, row in enumerate(np.roll(self.buffer.rewards[: self.buffer.size()], -self.buffer.pos, axis=0)):
            ages |= dict.fromkeys(row, age)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            self.buffer = make()
        assert self.buffer.rewards.shape == (self.size // self.world.n_envs, self.world.n_envs)
        left = {int(number) for number in self.buffer.rewards[: self.buffer.size()].ravel()}
        if lost := self.kept - left:
            assert self.buffer.full
            assert "buffer_size" in str(caught[0].message)
            assert max(ages[number] for number in lost) <= min(ages[number] for number in left)
        self.kept -= lost

    def saved(self, buffer=None):
        file = io.BytesIO()
        write_buffer(self.buffer if buffer is None else buffer, file)
        return file.getvalue()

    def save_and_load(self):
        path = self.folder / "replay"
        path.write_bytes(self.saved())
        self.resize()
        world = self.world
        options = dict(n_envs=world.n_envs, buffer_size=self.size, make_empty=self.make_buffer)
        with path.open("rb") if self.rng.random() < 0.5 else io.BytesIO(path.read_bytes()) as file:
            self.replace_buffer(lambda: read_buffer(file, world.observation_space, world.action_space, **options))

    def drop_old(self):
        as_replay(self.buffer).drop_old()
        self.kept = {number for number in self.kept if not self.transitions[number].is_old}

    def check_arrays(self):
        buffer, world = self.buffer, self.world
        numbers = buffer.rewards[: buffer.size()].astype(int)
        assert set(numbers.ravel()) == self.kept
        if not self.was_dealt:
            assert numbers.size == len(self.kept)
        if not self.kept:
            return
        stored = [self.transitions[number] for number in numbers.ravel()]
        assert as_replay(buffer).n_old == sum(transition.is_old for transition in stored)
        assert buffer.actions[: buffer.size()].reshape(len(stored), -1).tolist() == [
            world.env_action(transition.action) for transition in stored
        ]
        for arrays, name in ((buffer.observations, "frames"), (buffer.next_observations, "next_frames")):
            expected = [world.observation(getattr(transition, name)) for transition in stored]
            for key in world.entries:
                found = (arrays[key] if key else arrays)[: buffer.size()]
                np.testing.assert_array_equal(np.concatenate(found), [one[key] for one in expected])

    def naive_returns(self, number):
        """The sum, the discount and the last transition of each return that may start here, the longest last."""
        total, discount, returns = 0.0, 1.0, []
        while number in self.kept and len(returns) < self.n_steps:
            transition = self.transitions[number]
            total, discount = total + discount * number, discount * GAMMA
            returns.append((total, 0.0 if transition.terminated else discount, transition))
            number = transition.follower
        return returns if self.was_dealt else returns[-1:]

    def check_batch(self):
        """Every sampled return is one that really happened."""
        world, share = self.world, self.rng.choice([None, 0.0, 1.0])
        replay = as_replay(self.buffer)
        batch, slots = replay.batch(12, gamma=GAMMA, old_share=share)
        replay.update_priorities(slots, self.rng.random(12))
        candidates = self.kept
        if share is not None and replay.n_old and replay.n_new:
            candidates = {number for number in self.kept if self.transitions[number].is_old == share}
        possible = [(self.transitions[number], *one) for number in candidates for one in self.naive_returns(number)]

        def shows(observations, row, frames):
            expected = world.observation(frames)
            parts = observations if isinstance(observations, dict) else {"": observations}
            return all(np.array_equal(parts[key][row], expected[key]) for key in expected)

        for row in range(12):
            assert any(
                (batch.rewards[row], batch.discounts[row]) == (total, discount)
                and batch.actions[row] == world.action_index(first.action)
                and shows(batch.observations, row, first.frames)
                and shows(batch.next_observations, row, last.next_frames)
                for first, total, discount, last in possible
            )


@pytest.mark.parametrize("first_seed", range(0, 100, 20))
def test_every_transition_comes_back_through_any_chain(first_seed, tmp_path):
    for seed in range(first_seed, first_seed + 20):
        np.random.seed(seed)
        chain = Chain(seed, tmp_path)
        links = [chain.add, chain.grow, chain.save_and_load, chain.drop_old]
        for link in chain.rng.choice(links, 10, p=[0.45, 0.25, 0.25, 0.05]):
            link()
            chain.check_arrays()
            if chain.kept:
                chain.check_batch()
