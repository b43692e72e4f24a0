"""What can be compiled."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from layergen.common.dtypes import DType
from layergen.graph.builder import Builder
from layergen.graph.core import Graph
from layergen.ops import Shape

DeclaredShape = tuple[int | None, ...] | None  # None stands for an unknown size, or an unknown rank
Translate = Callable[[Mapping[str, Shape], Builder], Graph]  # takes a file literally, whatever sizes it fixes


class Source(ABC):
    """A layer or a model: a picklable description that becomes a graph once its input shapes are known."""

    has_weights: bool = True  # if not, its graph holds seeded random ones: good for checking and timing only
    is_network: bool = False  # and so usually given whole images, where a layer is given a feature map
    precision: str = "float32"  # what it is compiled at, unless the caller says

    @abstractmethod
    def declared_shapes(self) -> dict[str, DeclaredShape]:
        """Each input's name, in argument order, with what is known of its shape. Images are NCHW."""

    def axis_names(self) -> dict[str, tuple[str, ...]]:
        """What its file calls the axes of inputs. An empty name is none."""
        return {}

    def input_dtypes(self) -> dict[str, DType]:
        return dict.fromkeys(self.declared_shapes(), DType.FLOAT32)

    def fixed_shapes(self) -> dict[str, DeclaredShape]:
        """The sizes that its layers were written for, by input. None marks one that they follow.

        A `Model` with a fixed first axis is only translated for that batch, and a larger one is so many calls of it.
        """
        return {}

    @abstractmethod
    def graph(self, shapes: Mapping[str, Shape]) -> Graph:
        """The graph for inputs of these shapes, whose sizes may be open."""
