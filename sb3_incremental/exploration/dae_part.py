"""What DAE's two halves have in common."""

from dataclasses import dataclass

from sb3_incremental.bounds import check_flags
from sb3_incremental.exploration.online_model import WithModels


@dataclass(eq=False, kw_only=True)
class PartOfDAE(WithModels, is_base=True):
    """The options of both the Explorer and the Meta Policy.

    :param paper_rule: Follow the paper exactly. Each half says what that changes.
    """

    # Ψ learns only from exploring steps. At the paper's 1e-3, ε stays at its cap for most of a short run.
    learning_rate: float = 5e-3
    paper_rule: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_flags(paper_rule=self.paper_rule)
