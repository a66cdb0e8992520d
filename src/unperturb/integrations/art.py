"""Any defense as a preprocessor of the Adversarial Robustness Toolbox."""

from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from unperturb import defaults
from unperturb.attacks import BPDA
from unperturb.defenses import Defense, Purifier, purifier
from unperturb.errors import extra

if TYPE_CHECKING:
    Base = Any
else:
    Base = extra("art.defences.preprocessor.preprocessor", "art").PreprocessorPyTorch


class Preprocessor(Base):  # type: ignore[misc]
    """For `preprocessing_defences`, on pixels in [0, 1].

    ART takes its gradients through `forward`. Built-in defenses pass them; a step of your own gets
    the identity's, unless you say that it is `differentiable`.
    """

    params = ("channels_first",)

    def __init__(
        self,
        defense: Defense = defaults.DEFENSE,
        model: nn.Module | None = None,
        *,
        channels_first: bool = True,
        differentiable: bool = False,
    ) -> None:
        super().__init__(is_fitted=True, apply_fit=False, apply_predict=True)
        self.channels_first, self.purifier = channels_first, purifier(defense, model)
        if not differentiable:
            steps = self.purifier.steps
            self.purifier = Purifier([s if s.method else s.using(BPDA(s.transform)) for s in steps])

    def forward(self, x: Tensor, y: Any = None) -> tuple[Tensor, Any]:
        if self.channels_first:
            return self.purifier(x), y
        return self.purifier(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1), y
