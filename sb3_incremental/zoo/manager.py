"""The RL Zoo's experiment manager, taught about growth."""

import json
from collections import OrderedDict
from pathlib import Path
from typing import Any

from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from sb3_incremental.callbacks import ExpandAtSteps, ExpandOnSuccess
from sb3_incremental.envs import make_atari_vec_env, make_incremental_atari_env
from sb3_incremental.envs.atari_vector import FRAME_STACK
from sb3_incremental.files import replacing
from sb3_incremental.zoo.config import GROWTH_KEYS, checked, find_entry, shipped_files

ATARI_WRAPPER = "stable_baselines3.common.atari_wrappers.AtariWrapper"
STAGES_FILE = "stages.json"


class GrowthManager(ExperimentManager):
    """Adds the shipped configs, the ``expand_at`` and ``expand_on_success`` keys, and the fast Atari env."""

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        user_file = self.args.conf_file
        if user_file and not user_file.lower().endswith((".yml", ".yaml")):
            hyperparams = super().read_hyperparameters()[0]
        else:
            names = [self.env_name.gym_id, *["atari"] * self._is_atari, "default"]
            hyperparams = find_entry([Path(user_file)] if user_file else shipped_files(self.algo), names)
            hyperparams |= self.custom_hyperparams or {}
        if self.n_timesteps > 0:
            hyperparams["n_timesteps"] = self.n_timesteps
        if "n_timesteps" not in checked(self.algo, hyperparams):
            raise ValueError("The hyperparameters lack n_timesteps. Add it, or pass -n.")
        # The zoo would drop the file's env_kwargs for the flag's, and give the evaluation env neither.
        env_kwargs = (hyperparams.get("env_kwargs") or {}) | self.env_kwargs
        if env_kwargs:
            hyperparams["env_kwargs"] = env_kwargs
        self.eval_env_kwargs = env_kwargs | (self._eval_env_kwargs_args or {})
        hyperparams = checked(self.algo, hyperparams)
        self._saved = OrderedDict(sorted(hyperparams.items()))
        self._growth = {key: hyperparams.pop(key, None) for key in GROWTH_KEYS}
        return hyperparams, self._saved

    def create_log_folder(self) -> None:
        """Claim a folder of this run's own, even if another run starts at the same moment."""
        folder = Path(self.save_path)
        folder.parent.mkdir(parents=True, exist_ok=True)
        while True:
            try:
                folder.mkdir()
                break
            except FileExistsError:
                stem, _, number = folder.name.rpartition("_")
                folder = folder.with_name(f"{stem}_{int(number) + 1}")
        self.save_path, self.params_path = str(folder), str(folder / self.env_name)
        super().create_log_folder()

    def create_callbacks(self) -> None:
        super().create_callbacks()
        self._triggers: list[BaseCallback] = []
        if steps := self._growth["expand_at"]:
            self._triggers.append(
                ExpandAtSteps([round(step * self.n_timesteps) if 0 < step < 1 else step for step in steps], verbose=1)
            )
        if (options := self._growth["expand_on_success"]) not in (None, False):
            options = {} if options is True else options
            self._triggers.append(ExpandOnSuccess(self.create_envs(1, eval_env=True), **options, verbose=1))
        self.callbacks += self._triggers

    def create_envs(self, n_envs: int, eval_env: bool = False, no_log: bool = False) -> VecEnv:
        env_id, options = self.env_name.gym_id, self.eval_env_kwargs if eval_env else self.env_kwargs
        wrappers = self._saved.get("env_wrapper")
        is_standard = self.frame_stack == FRAME_STACK and not (
            self.normalize or self.vec_env_wrapper or "render_mode" in options
        )
        env: Any
        game_options: dict[str, Any] = {"game": "Boxing", "evaluation": eval_env} | options
        if is_standard and env_id == "IncrementalAtari-v0" and not wrappers:
            env = make_incremental_atari_env(n_envs=n_envs, seed=self.seed, **game_options)
        elif (
            is_standard
            and self._is_atari
            and env_id != "IncrementalAtari-v0"
            and wrappers in (ATARI_WRAPPER, [ATARI_WRAPPER])
            and not options
        ):
            env = make_atari_vec_env(env_id, n_envs, self.seed, evaluation=eval_env)
        else:
            return super().create_envs(n_envs, eval_env, no_log)
        if not (eval_env or no_log):
            env.log_games_to(str(Path(self.save_path) / "0"))
        return env

    def save_trained_model(self, model: Any) -> None:
        super().save_trained_model(model)
        passed_at = [step for trigger in self._triggers for step in getattr(trigger, "passed_at", ())]
        with replacing(Path(self.save_path) / STAGES_FILE) as draft:
            draft.write_text(
                json.dumps(
                    {"first_step": model._num_timesteps_at_start, "grown_at": model.grown_at, "passed_at": passed_at}
                )
            )
