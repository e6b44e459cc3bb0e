"""``sb3-incremental export``."""

from argparse import BooleanOptionalAction
from pathlib import Path

from sb3_incremental.agents import load_agent
from sb3_incremental.export.formats import format_of
from sb3_incremental.export.writing import ONLY_OUR_AGENTS, export_policy
from sb3_incremental.zoo.algorithms import ALGORITHMS
from sb3_incremental.zoo.flags import Parser
from sb3_incremental.zoo.trained import SavedAgent


def main(arguments: list[str]) -> None:
    parser = Parser("sb3-incremental export", description="Write a trained agent as one file that runs on its own.")
    add = parser.add_argument
    add("-i", "--trained-agent", required=True, metavar="MODEL", help="a saved agent's zip, or the folder of its run")
    add("-o", "--output", required=True, type=Path, metavar="FILE", help="ends in .onnx, or in .pt2 for torch.export")
    add("--masks", action=BooleanOptionalAction, help="take action masks (default: if the env had action_masks())")
    add(
        "--joint-masks",
        dest="masks",
        action="store_const",
        const="joint",
        help="take MultiDiscrete masks with an entry for each combination",
    )
    flags = parser.parse_args(arguments)
    # A wrong suffix or a missing package is reported before a large model is read.
    format_of(flags.output)
    saved = SavedAgent(flags.trained_agent)
    if saved.algo not in ALGORITHMS:
        raise ValueError(f"{saved.path} holds a {saved.algo} model. {ONLY_OUR_AGENTS}")
    model = load_agent(saved.path, device="cpu", buffer_size=1)
    signature = export_policy(model, flags.output, masks=flags.masks)
    print(f"Wrote {flags.output}: {signature}")
