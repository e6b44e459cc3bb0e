"""Growing an agent, to a new env or to the next stage of a staged one."""

import copy
import gc
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import gymnasium as gym
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import get_parameters_by_name, obs_as_tensor
from stable_baselines3.common.vec_env import VecEnv, unwrap_vec_normalize

from sb3_incremental.agents.rollout import CollectingAgent
from sb3_incremental.envs.stages import check_spaces_unchanged, count_stacked_frames, envs_have, read_plan
from sb3_incremental.growth.change import Growth, GrowthError, IndexMap, ObservationMap, Placement, find_growth
from sb3_incremental.growth.extractors import trace_extractor
from sb3_incremental.growth.layers import NewRows, transplant
from sb3_incremental.growth.observations import carry_statistics, pad_entry, probe_observations, read_statistics
from sb3_incremental.growth.optimizers import grow_optimizer
from sb3_incremental.growth.view import View
from sb3_incremental.networks.noisy import noisy_layers
from sb3_incremental.replay.any_buffer import grown_buffer
from sb3_incremental.spaces import entries, from_entries

SelfAgent = TypeVar("SelfAgent", bound="GrowingAgent")


class GrowingAgent(CollectingAgent):
    #: VecNormalize's statistics when the model was saved, for growing it without its old env.
    _statistics: dict[str, Any] | None = None

    @property
    def stages_left(self) -> int:
        """How many more stages the env can unlock."""
        return 0 if self.env is None else max(read_plan(self.env).n_stages - 1 - self.env_stage, 0)

    def expand(
        self: SelfAgent,
        env: GymEnv | str,
        *,
        action_map: IndexMap | None = None,
        observation_map: ObservationMap | None = None,
        copy_actions: Mapping[int, int] | None = None,
    ) -> SelfAgent:
        """Grow to a larger env, and switch to it. If that fails, the model is as it was.

        :param action_map: The new index of each old action. By default they keep theirs.
        :param observation_map: The same for features (elements, image channels or Discrete values).
            For a Dict, a dict of such lists. For stacked frames, the list for one frame will do.
        :param copy_actions: ``{new action: old action}``, in the new numbering, to start as a copy.
        """
        new_env = self._wrap_env(gym.make(env) if isinstance(env, str) else env, self.verbose)
        check_spaces_unchanged(new_env)
        new_stack = count_stacked_frames(new_env)
        maps: dict[str, Any] = dict(action_map=action_map, observation_map=observation_map, copy_actions=copy_actions)
        growth = find_growth(self, new_env, stacks=(self._frame_stack or new_stack, new_stack), **maps)
        if new_env.num_envs != self.n_envs and self.replay_buffer is not None and self.replay_buffer.size() > 0:
            raise GrowthError(
                f"Replay holds {self.n_envs} parallel envs, and the new env has {new_env.num_envs}. "
                "Use as many as before, or give up replay with model.replay_buffer.reset()."
            )
        if (self._old_statistics() is None) != (unwrap_vec_normalize(new_env) is None):
            raise GrowthError(
                "Only one of the old and the new env is under VecNormalize. Wrap them alike, "
                "and load a zip of SB3's with env=VecNormalize.load(path, old_env)."
            )
        plan = read_plan(new_env)
        for env_stage in range(plan.n_stages):
            view = View(
                new_env.observation_space, new_env.action_space, plan.unlocked(env_stage, new_env.observation_space)
            )
            if growth.fits(self._view, view):
                break
        self._grow(new_env, growth, env_stage)
        return self

    def _old_statistics(self) -> dict[str, Any] | None:
        return self._statistics if self.env is None else read_statistics(self._vec_normalize_env)

    def next_stage(self) -> None:
        """Grow to the next stage of a staged env. Episodes under way are cut short."""
        if self.env is None or not self.stages_left:
            raise GrowthError(
                "The env has no further stage. Stage it with ExpandingActions or ExpandingObservations, "
                "or call expand(env)."
            )
        self._grow(self.env, find_growth(self, self), self.env_stage + 1)

    def sync_stage(self, env: GymEnv) -> None:
        """Put a staged env at the model's stage, as evaluation needs. Other envs are left alone."""
        vec_env = self._wrap_env(env, monitor_wrapper=False)
        if not envs_have(vec_env, "set_stage"):
            return
        plan = read_plan(vec_env)
        stage = min(self.env_stage, plan.n_stages - 1)
        if (
            vec_env.action_space != self.action_space
            or plan.unlocked(stage, vec_env.observation_space) != self._unlocked
        ):
            raise ValueError(
                f"Stage {stage} of this env does not unlock what the model holds. Give it the training env's groups, "
                "or call expand(env)."
            )
        vec_env.env_method("set_stage", stage)

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        self._finish_step()
        env = self._wrap_env(env, self.verbose)
        check_same_spaces(env, self.observation_space, self.action_space)
        self.sync_stage(env)
        super().set_env(env, force_reset)
        if force_reset:
            self._restart_episodes()

    def _setup_model(self) -> None:
        super()._setup_model()
        if self.env is not None:
            self.sync_stage(self.env)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self.env is not None:
            self.sync_stage(self.env)
        return super()._setup_learn(*args, **kwargs)

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        self._callback = super()._init_callback(callback, progress_bar)
        self._sync_evaluation_envs()
        return self._callback

    def _sync_evaluation_envs(self) -> None:
        for callback in _walk(self._callback):
            if isinstance(getattr(callback, "eval_env", None), gym.Env | VecEnv):
                self.sync_stage(callback.eval_env)

    def _grow(self, env: VecEnv, growth: Growth, env_stage: int) -> None:
        self._finish_step()
        # Everything that can fail builds new objects, and touches nothing of the model's.
        unlocked = read_plan(env).unlocked(env_stage, env.observation_space)
        inner = growth.seen_through(self._view, View(env.observation_space, env.action_space, unlocked))
        with th.random.fork_rng(devices=[]):
            th.default_generator.manual_seed((th.initial_seed() + self.stage + 1) % 2**63)
            kwargs = self._policy_kwargs(unlocked)
            policy = self.policy_class(env.observation_space, env.action_space, self.lr_schedule, **kwargs).to(
                self.device
            )
            features = self._transplant_into(policy, inner, self._new_rows(inner.copies), self.new_weights)
            exploration = copy.copy(self.exploration)
            exploration.grow(inner.actions, features)
        wanted_noise = exploration.network_noise()
        if wanted_noise and wanted_noise.resets_at_growth:
            for layer in noisy_layers(policy):
                layer.reset_noise()
        self._check_values_kept(policy, growth, inner)
        frame_stack, buffer = count_stacked_frames(env), self.replay_buffer
        if buffer is not None and env is not self.env:
            buffer = grown_buffer(buffer, growth, env, frame_stack) if env.num_envs == self.n_envs else None

        normalizer = unwrap_vec_normalize(env)
        if normalizer is not None and (statistics := self._old_statistics()):
            carry_statistics(statistics, normalizer, growth, self._view)
        self.policy, self.replay_buffer, self.exploration = policy, buffer, exploration
        self.grown_at, self.env_stage, self._unlocked = [*self.grown_at, self.num_timesteps], env_stage, unlocked
        self._vec_normalize_env, self._frame_stack = normalizer, frame_stack
        self._carry_on_in(env)
        # The old networks and their recordings refer to one another, so they would linger for many growths.
        gc.collect()

    def _carry_on_in(self, env: VecEnv) -> None:
        """Bring all that depends on the policy or the env up to date, and start new episodes."""
        is_new_env, self.env = env is not self.env, env
        self.observation_space, self.action_space = env.observation_space, env.action_space  # type: ignore[assignment]
        self._create_aliases()  # type: ignore[attr-defined]
        self.batch_norm_stats = get_parameters_by_name(self._online, ["running_"])
        self.batch_norm_stats_target = get_parameters_by_name(self._target, ["running_"])
        self._policy_changed()
        if env.num_envs != self.n_envs:
            self.n_envs = env.num_envs
            self.set_exploration(self.exploration, keep_state=True)
        if self.replay_buffer is None:
            self._setup_buffer()
        if is_new_env and self.seed is not None:
            env.seed(self.seed + self.stage * self.n_envs)
        self.sync_stage(env)
        if self._is_learning and not is_new_env:
            self._sync_evaluation_envs()
        self._restart_episodes()

    def _transplant_into(self, policy: BasePolicy, growth: Growth, rows: NewRows, new_weights: str) -> Placement:
        """Fill a fresh policy with this one's weights and optimiser state.

        Returns the placement of the extracted features.
        """
        online, target = getattr(policy, self.network_name), getattr(policy, f"{self.network_name}_target")
        for old, new in ((self._online, online), (self._target, target)):
            readers, features = trace_extractor(old.features_extractor, new.features_extractor, growth)
            head = getattr(new, self.network_name)
            moves = transplant(old, new, head, features, growth.actions, rows, readers=readers, new_weights=new_weights)
        if new_weights != "authors":
            policy.optimizer = grow_optimizer(self.policy.optimizer, self._online, online, moves)
        return features

    @th.no_grad()
    def _check_values_kept(self, policy: BasePolicy, growth: Growth, inner: Growth) -> None:
        """Custom networks may not work as growth assumes, so try them on a few observations."""
        if self.new_weights != "safe":
            return
        count = 4
        old = probe_observations(self.observation_space, self._view, count)
        new = {key: pad_entry(growth, key, old.get(key), (count,), count) for key in entries(growth.new_space)}
        before = self._evaluate(self._online, obs_as_tensor(from_entries(old), self.device))
        after = self._evaluate(getattr(policy, self.network_name), obs_as_tensor(from_entries(new), self.device))[
            :, inner.actions.index
        ]
        if not th.allclose(before, after, atol=1e-2 * float(before.abs().max()) + 1e-6, equal_nan=True):
            name = type(self._online.features_extractor).__name__
            raise GrowthError(
                f"Growing a network with {name} would change the values of old actions. Check its input_layers()."
            )


def check_same_spaces(env: VecEnv, observation_space: gym.Space, action_space: gym.Space) -> None:
    for name, wanted, found in (
        ("Observation", observation_space, env.observation_space),
        ("Action", action_space, env.action_space),
    ):
        if wanted != found:
            raise ValueError(
                f"{name} spaces do not match: the model has {wanted} and the env {found}. "
                "If the env has grown, load the model without it and call model.expand(env)."
            )


def _walk(callback: Any) -> Iterator[Any]:
    if callback is not None:
        yield callback
        for child in (*getattr(callback, "callbacks", ()), getattr(callback, "callback", None)):
            yield from _walk(child)
