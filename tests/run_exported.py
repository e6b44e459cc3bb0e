"""Runs the exported files of a folder on the inputs beside them, unable to import the package or SB3."""

import json
import pickle
import sys
from pathlib import Path

for package in ("sb3_incremental", "stable_baselines3", "sb3_contrib", "gymnasium"):
    sys.modules[package] = None


def load_onnx(path):
    import onnxruntime

    session = onnxruntime.InferenceSession(path)
    properties = session.get_modelmeta().custom_metadata_map

    def run(observation, mask):
        feed = dict(observation) if isinstance(observation, dict) else {"observation": observation}
        if mask is not None:
            feed["action_mask"] = mask
        return session.run(None, feed)[0]

    return run, {name: json.loads(text) for name, text in properties.items()}


def load_program(path):
    import torch

    files = {"metadata.json": ""}
    module = torch.export.load(path, extra_files=files).module()

    def run(observation, mask):
        if isinstance(observation, dict):
            # The order of the keys must not matter.
            tensors = {key: torch.tensor(observation[key]) for key in reversed(observation)}
        else:
            tensors = torch.tensor(observation)
        actions = module(tensors) if mask is None else module(tensors, torch.tensor(mask))
        return actions.numpy()

    return run, json.loads(files["metadata.json"])


def first(batch):
    if isinstance(batch, dict):
        return {key: part[:1] for key, part in batch.items()}
    return None if batch is None else batch[:1]


results = {}
folder = Path(sys.argv[1])
for pattern, load in [("*.onnx", load_onnx), ("*.pt2", load_program)]:
    for path in folder.glob(pattern):
        run, metadata = load(path)
        observation, mask = pickle.loads(path.with_suffix(".inputs").read_bytes())
        results[path.name] = (run(observation, mask), run(first(observation), first(mask)), metadata)
(folder / "results").write_bytes(pickle.dumps(results))
