"""One env step in training: the strategy chooses, and then learns what came of it."""

from functools import partial
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.acting.predictor import Predictor
from sb3_incremental.acting.step import Step
from sb3_incremental.exploration import Exploration, Outcome
from sb3_incremental.exploration.base import best_actions, random_actions
from sb3_incremental.fast import Captured
from sb3_incremental.growth.vec_envs import envs_have
from sb3_incremental.learning.learner import Learner
from sb3_incremental.learning.networks import takes_features
from sb3_incremental.learning.settling import Settling
from sb3_incremental.masks import both
from sb3_incremental.replay import Replay
from sb3_incremental.spaces import MASK_KEY, action_indices, count_actions, env_actions


class Actor:
    """Holds the state of the episodes under way. It numbers actions as the network's outputs do, except to the env.

    :param episode_steps: How far each env's episode has come.
    """

    def __init__(self, learner: Learner, episode_steps: np.ndarray) -> None:
        self.episode_steps = episode_steps
        self.predictor = Predictor(learner)
        #: The choice for the step under way. None between steps and during warm-up.
        self.choice: Choice | None = None
        #: The legal actions in each env's current state, or None if all are.
        self.masks: np.ndarray | None = None
        #: The strategy's mean ε at its last choice.
        self.epsilon: float | None = None
        self._learner = learner
        self._action_space = learner.policy.action_space
        self._masking_env: VecEnv | None = None
        device = learner.policy.device
        self._look = Captured(self._values_and_features, [learner.online], device, learner.records)
        self._extract = Captured(self._features, [learner.online], device, learner.records)

    def start(self, env: VecEnv, observations: Any) -> None:
        """Get ready to act on these observations, which the env has just given."""
        self.choice = None
        self._masking_env = env if envs_have(env, "action_masks") else None
        self.masks = self._learner.masks.legal(observations, self._read_env_masks())

    def warm_up(self, strategy: Exploration) -> np.ndarray:
        """A random legal action for each env."""
        n_actions = len(self._learner.view.actions)
        return self._for_env(random_actions(strategy.rng, len(self.episode_steps), n_actions, self.masks))

    def choose(
        self,
        strategy: Exploration,
        observations: Any,
        epsilon: float,
        advantage_learning: float,
        settling: Settling | None,
    ) -> np.ndarray:
        """The strategy's action for each env. ``epsilon`` is what the agent's schedule gives now."""
        choice = Choice(self, observations, epsilon, advantage_learning)
        rows = strategy.act(choice)
        if self.predictor.policy_decides:
            is_greedy = (rows == best_actions(choice.q_values, self.masks)) & ~strategy.explored
            rows = np.where(is_greedy, self.predictor.policys_choice(observations, rows, self.masks), rows)
        if settling is not None:
            rows = self._with_tries(rows, settling, strategy.rng)
        choice.actions = self._for_env(rows)
        self.choice = choice
        self.epsilon = strategy.mean_epsilon
        return choice.actions

    def _with_tries(self, rows: np.ndarray, settling: Settling, rng: np.random.Generator) -> np.ndarray:
        """A new action starts no higher than the best old one, so it has to be tried on purpose."""
        n_actions = len(self._learner.view.actions)
        chance = settling.try_chance(n_actions)
        if chance == 0:
            return rows
        candidates = np.zeros((len(rows), n_actions), bool)
        candidates[:, settling.new_actions] = True
        if self.masks is not None:
            candidates &= self.masks
        tries = (rng.random(len(rows)) < chance) & candidates.any(axis=1)
        return np.where(tries, random_actions(rng, len(rows), n_actions, candidates), rows)

    def observe(
        self, step: Step, strategy: Exploration, replay: Replay, gamma: float, advantage_learning: float
    ) -> None:
        """Move on by a step that replay has just stored."""
        env_masks = self._read_env_masks()
        self.masks = self._learner.masks.legal(step.observations, env_masks)
        if advantage_learning and self.masks is not None:
            raise ValueError(
                "advantage_learning would measure gaps to illegal actions in an env that masks them by state. "
                "Leave it at 0."
            )
        next_masks = None
        if env_masks is not None and (self.masks is not None or replay.has_masks):
            next_masks = self._store_next_masks(step, env_masks, replay)
        choice = self.choice
        if choice is not None:
            self.choice = None
            rows = self._learner.view.rows[action_indices(self._action_space, step.actions)]
            td_targets = partial(self._td_targets, step, next_masks, gamma)
            outcome = Outcome(rows, step.rewards, step.dones, td_targets, partial(self.features, step.reached))
            strategy.observe(choice, outcome)
            bonus = strategy.bonus(outcome)
            if bonus is not None:
                replay.add_bonus(bonus)
        self.episode_steps = self.episode_steps + 1
        if len(step.ended):
            self.episode_steps[step.ended] = 0

    def _store_next_masks(self, step: Step, env_masks: list[Any], replay: Replay) -> np.ndarray:
        """Replay keeps what ``action_masks()`` allows after each transition. All False means unknown."""
        learner = self._learner
        masks = learner.masks.given(env_masks)
        for env in step.ended:
            # The env has been reset, so only its info can still tell the last state's mask.
            last = step.infos[env].get(MASK_KEY)
            masks[env] = False if last is None else learner.masks.given(last)[0]
        of_all_actions = np.zeros((len(masks), count_actions(self._action_space)), bool)
        of_all_actions[:, learner.view.actions] = masks
        replay.add_next_masks(of_all_actions, earlier=learner.view.rows >= 0)
        return masks

    def _td_targets(
        self,
        step: Step,
        next_masks: np.ndarray | None,
        gamma: float,
        envs: np.ndarray,
    ) -> np.ndarray:
        """The one-step TD targets of some envs' last actions. NaN where they are unknown."""
        values = self._learner.target_values(step.reached, envs)
        masks = both(next_masks, self._learner.masks.observed(step.reached))
        if masks is not None:
            values = np.where(masks[envs], values, np.nan)
        following = np.where(step.terminated(envs), 0, np.fmax.reduce(values, axis=1))
        return step.rewards[envs] + gamma * following

    def _read_env_masks(self) -> list[Any] | None:
        return None if self._masking_env is None else self._masking_env.env_method("action_masks")

    def _for_env(self, rows: np.ndarray) -> np.ndarray:
        return env_actions(self._action_space, self._learner.view.actions[rows])

    def look(self, observations: Any) -> list[np.ndarray]:
        """The noisy action values, and the features if that same pass shows them. Valid until the next call."""
        return list(self._look.views(observations))

    def features(self, observations: Any) -> np.ndarray:
        return self._extract.arrays(observations)[0]

    def _values_and_features(self, observations: Any) -> tuple[th.Tensor, ...]:
        learner = self._learner
        if not takes_features(learner.online):
            return (learner.values(learner.online, observations, **learner.noise),)
        (features,) = self._features(observations)
        return learner.values(learner.online, observations, features=features, **learner.noise), features

    @th.no_grad()
    def _features(self, observations: Any) -> tuple[th.Tensor]:
        network = self._learner.online
        if network.training:
            network.eval()
        return (network.extract_features(observations, network.features_extractor),)


class Choice:
    """The :class:`Situation` that a strategy is shown. It runs the network at most once, and only on demand."""

    actions: np.ndarray

    def __init__(self, actor: Actor, observations: Any, epsilon: float, advantage_learning: float) -> None:
        self.observations = observations
        self.episode_steps = actor.episode_steps
        self.masks = actor.masks
        self.scheduled_epsilon = epsilon
        self._actor = actor
        self._advantage_learning = advantage_learning
        self._outputs: list[np.ndarray] = []

    @property
    def q_values(self) -> np.ndarray:
        if not self._outputs:
            self._outputs = self._actor.look(self.observations)
        values = self._outputs[0]
        if not self._advantage_learning:
            return values
        # Advantage learning widens each gap by 1 / (1 - its share). Strategies get the true ones.
        return values + self._advantage_learning * (values.max(axis=1, keepdims=True) - values)

    @property
    def features(self) -> np.ndarray:
        if not self._outputs:
            self._outputs = self._actor.look(self.observations)
        if len(self._outputs) == 1:
            self._outputs.append(self._actor.features(self.observations))
        return self._outputs[1]
