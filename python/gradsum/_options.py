"""Optimizers and initialisers.

Below, w is a value, g its gradient plus weight_decay * w, and t the number of steps in which its
table or parameter got a push. A rule only runs on rows that have a gradient, so momentum and weight
decay are lazy. Values are checked when a table is declared.
"""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, TypeAlias, get_args


@dataclass(frozen=True)
class Sgd:
    """b = momentum * b + g;  w -= lr * (g + momentum * b if nesterov else b)"""

    _kind: ClassVar[str] = "Sgd"
    lr: float = 1e-3
    momentum: float = 0.0
    _: KW_ONLY  # The third argument of PyTorch's SGD is another one.
    weight_decay: float = 0.0
    nesterov: bool = False


@dataclass(frozen=True)
class _AdagradSettings:
    lr: float = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10


@dataclass(frozen=True)
class Adagrad(_AdagradSettings):
    """s += g^2;  w -= lr / (1 + (t - 1) * lr_decay) * g / (sqrt(s) + eps)"""

    _kind: ClassVar[str] = "Adagrad"


@dataclass(frozen=True)
class RowwiseAdagrad(_AdagradSettings):
    """Adagrad with one s for each row, which grows by the row's mean of g^2. For tables only."""

    _kind: ClassVar[str] = "RowwiseAdagrad"


@dataclass(frozen=True)
class Adam:
    """The rule of PyTorch's SparseAdam, with weight decay, which AdamW's is if it is decoupled."""

    _kind: ClassVar[str] = "Adam"
    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    decoupled_weight_decay: bool = False


@dataclass(frozen=True)
class Ftrl:
    """FTRL-Proximal (McMahan et al., 2013). `lr` must be above 0."""

    _kind: ClassVar[str] = "Ftrl"
    lr: float = 0.1
    beta: float = 1.0
    l1: float = 0.0
    l2: float = 0.0
    initial_accumulator_value: float = 0.0


@dataclass(frozen=True)
class Zeros:
    """Every value starts at 0."""

    _kind: ClassVar[str] = "Zeros"


@dataclass(frozen=True)
class Constant:
    """Every value starts at `value`."""

    _kind: ClassVar[str] = "Constant"
    value: float = 0.0


@dataclass(frozen=True)
class Uniform:
    """First values are uniform from `low` to `high`, and follow from the seed, name and id."""

    _kind: ClassVar[str] = "Uniform"
    low: float = 0.0
    high: float = 1.0


@dataclass(frozen=True)
class Normal:
    """First values are normally distributed, and follow from the seed, name and id."""

    _kind: ClassVar[str] = "Normal"
    mean: float = 0.0
    std: float = 1.0


Optimizer: TypeAlias = Sgd | Adagrad | RowwiseAdagrad | Adam | Ftrl
Initializer: TypeAlias = Zeros | Constant | Uniform | Normal

OPTIMIZERS: dict[str, type[Optimizer]] = {each._kind: each for each in get_args(Optimizer)}
INITIALIZERS: dict[str, type[Initializer]] = {each._kind: each for each in get_args(Initializer)}
