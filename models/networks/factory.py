"""Constructing the networks that the settings ask for."""

from shapehd.config import NetworkConfig
from shapehd.models.lifting.network import LiftedShapeNet
from shapehd.models.networks.critic import WassersteinPrior
from shapehd.models.networks.interfaces import Prior, ShapeNetwork, SketchNetwork
from shapehd.models.networks.plugins import plugin_class
from shapehd.models.networks.shape import ShapeNet
from shapehd.models.networks.sketch import SketchNet


def make_sketch_net(config: NetworkConfig) -> SketchNetwork:
    return (plugin_class(config.sketch_net, SketchNetwork) or SketchNet)(config)


def make_shape_net(config: NetworkConfig) -> ShapeNetwork:
    built_in = LiftedShapeNet if config.lift else ShapeNet
    return (plugin_class(config.shape_net, ShapeNetwork) or built_in)(config)


def make_prior(config: NetworkConfig) -> Prior:
    return (plugin_class(config.prior, Prior) or WassersteinPrior)(config)
