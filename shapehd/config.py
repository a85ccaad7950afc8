"""Every setting, and the presets. Defaults are the `paper` preset's."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from shapehd.errors import ShapeHDError
from shapehd.geometry.cameras import FOV, FOV_LIMITS
from shapehd.geometry.frames import GRID_SIZE, Axis, check_axes, parse_axis
from shapehd.settings.nested import Settings, flatten, merge

Preset = Literal["demo", "cpu", "gpu", "paper"]
StageName = Literal["recognition", "sketch", "shape", "prior", "finetune", "denoiser"]
STAGES: tuple[StageName, ...] = get_args(StageName)
PAPER_STAGES = STAGES[1:-1]
MOST_VIEWS = 1000

Folder = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]
TypedAxis = Annotated[Axis, BeforeValidator(lambda text: _validated(parse_axis, str(text)))]
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(
        lambda names: (
            re.findall(r"[^,;\s](?:[^,;]*[^,;\s])?", names) if isinstance(names, str) else names
        )
    ),
]
Weights = Annotated[str, AfterValidator(lambda name: _absolute_if_local(name.strip()))]
Widths = Annotated[
    tuple[PositiveInt, ...],
    Field(min_length=2, max_length=5),
    BeforeValidator(lambda text: text.strip("[] ").split(",") if isinstance(text, str) else text),
]
ImportPath = Annotated[str, Field(pattern=r"^\w+(\.\w+)*:\w+$")]
"""A class or a function of the user's own, as `my_module:MyNet`."""
Share = Annotated[float, Field(ge=0, le=1)]
InputKind = Literal["image", "depth"]


def _left_out_if_empty(default: Any = None) -> Any:
    """Declare a setting that is absent from dumps while unused, so that it changes no id."""
    return Field(default=default, exclude_if=lambda value: not value)


def _validated(check: Callable[..., Any], *arguments: Any) -> Any:
    """Pydantic names the setting at fault only for a ValueError."""
    try:
        return check(*arguments)
    except ShapeHDError as error:
        raise ValueError(error) from error


def _absolute_if_local(name: str) -> str:
    path = Path(name).expanduser()
    return str(path.resolve()) if name and path.exists() else name


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


class Axes(Section):
    """The axes of a category or a shape. What is left out stays as the layout has it."""

    up: TypedAxis | None = None
    front: TypedAxis | None = None


class SourceConfig(Section):
    up: TypedAxis = "y"
    """The meshes' up axis. ShapeNet has its own, and so has ModelNet unless this is set."""
    front: TypedAxis = "-z"
    """The axis that they face."""
    has_axes: bool = _left_out_if_empty(False)
    """It follows from `up` or `front` being set, even to its default."""
    axes: dict[str, Axes] = {}
    """For single categories, or single shapes by their ids, in any layout."""
    align: Literal["auto", "always", "never"] = Field(
        default="auto", exclude_if=lambda how: how == "auto"
    )
    """Whether to turn a category's meshes to agree. `auto` leaves a consistent category alone."""
    reference: Names = _left_out_if_empty(())
    """The ids of shapes whose axes are right, and to which their categories are turned."""
    categories: Names = Field(default=("all",), min_length=1)
    """Names, synset ids, or the sets `paper3`, `paper13` and `all`."""
    limit: NonNegativeInt = 0
    """The most shapes to take of each category. 0 takes them all."""
    split: Literal["random", "source"] | Folder = Field(
        default="random", union_mode="left_to_right"
    )
    """`source` keeps the source's own split, and a CSV file such as ShapeNet's gives one."""
    samples: int = Field(default=1000, ge=1, le=100_000)
    """Built-in shapes to generate for each category, when no meshes are given."""
    varied: bool = _left_out_if_empty(False)
    """Generate the bundled model's seven categories instead. `samples` then counts the chairs."""
    seconds: float = Field(default=900, gt=0, le=1e6)
    """A shape that takes longer than this to read, render and voxelize is skipped."""

    @model_validator(mode="after")
    def _axes_differ(self) -> Self:
        _validated(check_axes, self.up, self.front)
        return self


def _degrees(low: float, high: float) -> Any:
    """Declare a range of angles. Dumps omit its default, so older datasets keep their recipe."""
    return Field(default=(low, high), exclude_if=lambda given: given == (low, high))


class RenderConfig(Section):
    views: int = Field(default=20, ge=1, le=MOST_VIEWS)
    """Views of each shape (ShapeHD, section 4.1)."""
    elevation: tuple[float, float] = _degrees(-90.0, 90.0)
    """Cameras are spread uniformly over this band of the sphere. The paper uses all of it."""
    fov: tuple[float, float] = _degrees(FOV, FOV)
    """The range of the field of view. The camera's distance follows it. The paper has one lens."""
    roll: tuple[float, float] = _degrees(0.0, 0.0)
    """The range of the rotation about the optical axis. The paper's cameras are upright."""
    front_share: Share = _left_out_if_empty(0)
    """Ours: this fraction of the views is from the front half, and the others from all round."""
    sphere_share: Share = _left_out_if_empty(0)
    """Ours: this fraction of the views ignores `elevation`, and has no room."""
    rooms: bool = _left_out_if_empty(False)
    """Ours: stand the object on a floor among furniture, and vary its materials in each view."""
    props_share: Share = _left_out_if_empty(0)
    """Ours: in this fraction of the rooms, things stand on the object and fill its shelves."""
    samples: int = Field(default=8, ge=1, le=4096)
    """Ours: camera rays for each pixel. The wavefront tracer follows one in four as a path."""
    bounces: int = Field(default=3, ge=1, le=16)
    """Ours: the maximum path depth. With 1 there is direct light only."""
    hdri: Folder | None = None
    """A folder of HDR environment maps. Without it the built-in skies are used."""
    photos: Folder | None = None
    """A folder of background photos. Without it the built-in backdrops are used."""
    seed: NonNegativeInt = 0
    """Seeds the cameras, lights and backgrounds."""
    device: Literal["auto", "cpu"] = "auto"
    """`auto` renders on a GPU where Mitsuba can use one."""

    @field_validator("elevation", "fov", "roll", mode="before")
    @classmethod
    def _read_range(cls, given: object, info: ValidationInfo) -> tuple[float, float]:
        """Accept two numbers or one, in a list or as text such as `[0,45]`."""
        ends = given if isinstance(given, list | tuple) else str(given).strip(" []()").split(",")
        try:
            low, high = (float(str(end)) for end in (ends * 2 if len(ends) == 1 else ends))
        except ValueError:
            raise ValueError("give degrees as a range such as [20,45], or as one number") from None
        limits = {"elevation": (-90, 90), "fov": FOV_LIMITS, "roll": (-180, 180)}
        least, most = limits[str(info.field_name)]
        if not (least <= low <= most and least <= high <= most):
            raise ValueError(f"it must lie between {least} and {most} degrees")
        if low > high:
            raise ValueError(f"the range is reversed: write [{high:g},{low:g}]")
        return low, high


class NetworkConfig(Section):
    image_size: int = Field(default=256, ge=64, le=512, multiple_of=32)
    """Side of the images and sketches that the networks see (section 3)."""
    encoder_width: int = Field(default=64, ge=8, multiple_of=4)
    """Channels of the ResNet encoders' first level. ResNet-18 has 64..."""
    encoder_blocks: PositiveInt = 2
    """...and two blocks at each of its four levels."""
    backbone: bool | Literal["dinov2"] = False
    """Ours: frozen features. With true, `imagenet`'s ResNet-18 adds its own to the image encoder's.

    With "dinov2", both encoders get DINOv2's, and a `recognition` stage is trained on them.
    """
    sketch_decoder: Literal["shapehd", "marrnet", "skip"] = "shapehd"
    """5x5 transposed convolutions; those and then 1x1 ones; or, as released, skip connections."""
    direct: bool = False
    """MarrNet's ablation: the shape network reads the image itself, and there are no sketches."""
    frame: Literal["world", "viewer"] = "world"
    """The frame of the predicted grid: ShapeHD's, or MarrNet's."""
    lift: bool = False
    """Ours: estimate the pose, and unproject the sketch into the grid, as input to a 3D U-Net."""
    code_size: PositiveInt = 200
    """Length of the shape code (section 3)."""
    decoder_widths: Widths = (512, 256, 128, 64, 32)
    """Channels at 4^3, 8^3 and so on, as in the released code."""
    logit_gain: PositiveFloat = 1
    """Ours: scales the logits. A short run cannot reach confident logits without it."""
    critic_widths: Widths = (64, 64, 128, 256, 512)
    """Channels down to 4^3, as in the released code."""
    denoiser_width: Annotated[int, Field(ge=0, le=512, multiple_of=8)] = _left_out_if_empty(0)
    """Ours: the channels of the denoiser, a prior for lifted models. With 0 there is none."""
    exemplars: Annotated[int, Field(ge=0, le=50_000)] = _left_out_if_empty(0)
    """Ours: the most training shapes that a model with a denoiser keeps, to guide its shapes."""
    sketch_net: ImportPath | None = _left_out_if_empty()
    """A subclass of `SketchNetwork` to use in place of the built-in one."""
    shape_net: ImportPath | None = _left_out_if_empty()
    """A subclass of `ShapeNetwork` to use in place of the built-in ones."""
    prior: ImportPath | None = _left_out_if_empty()
    """A subclass of `Prior` to use in place of the paper's WGAN."""
    options: dict[str, JsonValue] = _left_out_if_empty({})
    """Any settings that those classes read."""

    @property
    def inputs(self) -> tuple[InputKind, ...]:
        """What a model can reconstruct from. Only through sketches can it take depth maps."""
        return ("image",) if self.direct else ("image", "depth")

    @property
    def shape_channels(self) -> int:
        """The channels that the shape encoder reads: RGB, or depth and normals."""
        return 3 if self.direct else 4

    @property
    def uses_dinov2(self) -> bool:
        return self.backbone == "dinov2"

    @property
    def has_resnet18(self) -> bool:
        return (self.encoder_width, self.encoder_blocks) == (64, 2)

    @property
    def can_lift(self) -> bool:
        """Lifting needs sketches, is for the world frame, and is a shape network of its own."""
        return not self.direct and self.frame == "world" and not self.shape_net

    @property
    def stride(self) -> int:
        """Grid cells between the decoder's own outputs: 1 when it has all five widths."""
        return GRID_SIZE // (4 << len(self.decoder_widths))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.lift and not self.can_lift:
            raise ValueError(
                "lift = true goes with none of direct = true, frame = viewer and shape_net"
            )
        if self.denoiser_width and not self.lift:
            raise ValueError("a denoiser needs lift = true")
        if self.direct and self.sketch_net:
            raise ValueError("a direct model has no sketch_net")
        if len(self.decoder_widths) != len(self.critic_widths):
            raise ValueError("decoder_widths and critic_widths must be equally long")
        return self


class StageConfig(Section):
    steps: NonNegativeInt
    """The paper gives epochs; the released code's epoch is 2,500 steps, or 1,000 in fine-tuning."""
    batch: int = Field(default=4, ge=2)
    """Of all processes together (section 3.2)."""
    optimizer: Literal["sgd", "adam", "muon"] = "sgd"
    """SGD has a momentum of 0.9 (section 3.2). Ours: Muon, which gets further in a short run."""
    learning_rate: PositiveFloat = 1e-3
    schedule: Literal["constant", "trapezoid"] = "constant"
    """Ours: a trapezoid rises over the first twentieth, and falls to 0 over the last half."""


class ViewsConfig(StageConfig):
    """A stage that learns from views."""

    crops: PositiveInt = 100
    """Ours: different crops of each view. With few, each is prepared once and kept in memory."""
    augment: float = Field(default=1, ge=0, le=2)
    """Ours: the strength of the changes of colour, and of the noise and holes in depth."""


class SketchConfig(ViewsConfig):
    loss: Literal["l2", "masked"] | ImportPath = "l2"
    """The paper's L2 on whole maps; as released, L2 on the object and BCE; or your own function."""
    clutter: float = Field(default=0, ge=0, le=3)
    """Ours: at 1, three objects in ten get a second colour, and two a neighbour, as in photos."""


class ShapeConfig(ViewsConfig):
    predicted_share: float = Field(default=0, ge=0, le=1)
    """Ours: the part of each batch whose sketches come from the sketch network."""
    normals: Literal["depth", "true"] = "depth"
    """Where the other sketches get them: from their depth (section 4.1), or from the renderer."""
    balance: float = Field(default=0, ge=0, le=1)
    """0 is the paper's loss, which bulky shapes dominate. Ours: toward 1, thin ones count too."""
    soft_iou: NonNegativeFloat = 0
    """Ours: the weight of a soft IoU loss beside the cross-entropy."""
    loss: ImportPath | None = _left_out_if_empty()
    """Your own voxel loss, in place of binary cross-entropy. Fine-tuning follows `shape.loss`."""


class PriorConfig(StageConfig):
    penalty_weight: NonNegativeFloat = 10
    """The paper's lambda (section 3.2)."""


class FinetuneConfig(ShapeConfig):
    """With 0 steps, the model is the `shape` stage's, and no prior is trained."""

    naturalness_share: NonNegativeFloat = 1
    """Size of the critic's gradient over the voxel loss's. The paper's alpha makes them equal."""
    alpha: NonNegativeFloat | None = None
    """A fixed weight for the naturalness loss, in place of that measured one."""


class DenoiserConfig(ViewsConfig):
    """Half of each batch are photos, and half are depth maps."""

    predicted_share: ClassVar = 0.5
    normals: ClassVar = "depth"


class EvaluateConfig(Section):
    views: PositiveInt = 20
    """The most views of each validation and test shape to score."""
    framing: Literal["box", "mask", "none"] = "box"
    """What picks out the object in a benchmark's photo. Renders get no such help."""


class WarmStartConfig(Section):
    model: str | None = None
    """A model whose weights training starts from: a workspace, a folder or a models:/ address."""
    steps_share: float = Field(default=0.2, gt=0, le=100)
    """The fraction of each stage's steps to take then. Steps that a command gives are kept."""


class Config(Section):
    preset: Preset = "paper"
    meshes: Folder | None = None
    """A folder or zip file of meshes, or views to import. The default is the built-in samples."""
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=80)] | None = None
    """A name for the run and for its model."""
    seed: NonNegativeInt = 0
    """The seed of the training. `render.seed` is that of the views."""
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    """Where the networks run. `auto` is a GPU if torch can use one."""
    hold_out: Names = ()
    """Categories that are tested, but neither trained nor validated on (ShapeHD, section 5)."""
    imagenet: Weights = "timm/resnet18.a1_in1k"
    """ResNet-18's weights: a Hugging Face `NAME[@REVISION]`, a folder, a file, or "" for none."""
    dinov2: Weights = "facebook/dinov2-small"
    """DINOv2's weights likewise. To set `imagenet` and not this picks the ResNet-18 backbone."""
    cached_views: PositiveInt = 24_000
    """With DINOv2, the most views to train on: each shape's first. Their features take 130 kB."""
    workers: int | None = Field(default=None, ge=1, le=1024)
    """Processes that render and voxelize. Without it there is one for each core."""
    cluster: str | None = None
    """The address of a Dask scheduler, whose workers then render and voxelize."""
    host_timeout: float = Field(default=60, ge=1, le=86_400)
    """Seconds of silence after which a host of a work pool or of `torchrun` counts as dead."""
    source: SourceConfig = SourceConfig()
    render: RenderConfig = RenderConfig()
    network: NetworkConfig = NetworkConfig()
    recognition: StageConfig = StageConfig(
        steps=5000, batch=16, optimizer="muon", learning_rate=2e-3, schedule="trapezoid"
    )
    sketch: SketchConfig = SketchConfig(steps=120 * 2500)
    shape: ShapeConfig = ShapeConfig(steps=80 * 2500, learning_rate=0.1)
    prior: PriorConfig = PriorConfig(steps=80 * 2500, optimizer="adam")
    finetune: FinetuneConfig = FinetuneConfig(steps=80 * 1000)
    denoiser: DenoiserConfig = DenoiserConfig(
        steps=5000, optimizer="muon", learning_rate=3e-3, schedule="trapezoid"
    )
    evaluate: EvaluateConfig = EvaluateConfig()
    warm_start: WarmStartConfig = WarmStartConfig()

    @model_validator(mode="before")
    @classmethod
    def _no_backbone_without_weights(cls, settings: Any) -> Any:
        if isinstance(settings, dict) and not str(settings.get("imagenet")).strip():
            network = settings.get("network")
            if not (isinstance(network, dict) and network.get("backbone") == "dinov2"):
                return merge(settings, {"network": {"backbone": False}})
        return settings

    @property
    def stages(self) -> list[StageName]:
        """The stages that this model needs, in order."""
        needed = {"recognition": self.network.uses_dinov2, "sketch": not self.network.direct}
        needed |= dict.fromkeys(["prior", "finetune"], self.finetune.steps > 0)
        needed["denoiser"] = self.network.denoiser_width > 0
        return [name for name in STAGES if needed.get(name, True)]

    @property
    def photo_stages(self) -> list[StageName]:
        """The stages before `shape`, which a model needs in order to read photos."""
        return self.stages[: self.stages.index("shape")]

    def stages_named(self, name: StageName) -> list[StageName]:
        """Return what a command for one stage trains. The paper's four always give a model."""
        if "denoiser" in self.stages and name in ("prior", "finetune"):
            if name not in self.stages:
                return ["denoiser"]
            return ["finetune", "denoiser"] if name == "finetune" else [name]
        return self.photo_stages if name == "sketch" and name in self.stages else [name]

    @property
    def shape_stage(self) -> StageName:
        """The last stage that trains the shape network."""
        return "finetune" if "finetune" in self.stages else "shape"

    @property
    def plugins(self) -> list[str]:
        """The user's own classes and functions that these settings name."""
        network = self.network
        names = [network.sketch_net, network.shape_net, network.prior]
        names += [self.sketch.loss, self.shape.loss, self.finetune.loss]
        return [name for name in names if name and ":" in name]

    def changed(self, changes: Settings) -> "Config":
        """Return a checked copy with `changes`. Lifting gives way to one that rules it out."""
        return _checked(self.model_dump(), changes)

    @model_validator(mode="after")
    def _can_be_trained(self) -> Self:
        if self.imagenet and not (self.network.has_resnet18 or self.network.backbone):
            raise ValueError(
                "ImageNet weights need network.encoder_width = 64 and encoder_blocks = 2; "
                'for another size, set network.backbone = true, or imagenet = ""'
            )
        for name in self.stages:
            if not getattr(self, name).steps:
                raise ValueError(f"{name}.steps is 0, which only finetune.steps may be")
        return self


_SHORT_STAGE: Settings = {"batch": 16, "optimizer": "muon", "schedule": "trapezoid"}
_SHORT_SHAPE: Settings = _SHORT_STAGE | {"predicted_share": 0.5, "balance": 0.6}
_SHORT_RUN: Settings = {
    "network": {"sketch_decoder": "skip", "logit_gain": 4},
    "sketch": _SHORT_STAGE | {"learning_rate": 4e-3, "loss": "masked"},
    "shape": _SHORT_SHAPE | {"learning_rate": 3e-3},
    "prior": {"batch": 8, "schedule": "trapezoid"},
    "finetune": _SHORT_SHAPE
    | {"optimizer": "adam", "learning_rate": 1e-4, "naturalness_share": 0.1},
}
_PHOTO_LIKE: Settings = {
    "rooms": True,
    "elevation": [0, 50],
    "fov": [25, 60],
    "roll": [-3, 3],
    "sphere_share": 0.15,
}
_OUR_DESIGN: Settings = {
    "network": {"backbone": "dinov2", "lift": True},
    "shape": {"soft_iou": 0.1},
    "finetune": {"steps": 0, "soft_iou": 0.1},
}

PRESETS: Mapping[str, Sequence[Settings]] = {
    "paper": [],
    "gpu": [
        _SHORT_RUN,
        _OUR_DESIGN,
        {
            "cached_views": 200_000,
            "render": _PHOTO_LIKE
            | {"elevation": [-4, 55], "fov": [25, 75], "front_share": 0.5, "props_share": 0.8},
            "network": {
                "decoder_widths": [384, 192, 96, 24],
                "critic_widths": [32, 64, 128, 256],
                "denoiser_width": 128,
                "exemplars": 10_000,
            },
            # Muon's rate falls as the networks widen and the run grows, since nothing decays them.
            "recognition": {"steps": 20_000, "batch": 64, "learning_rate": 1e-3},
            "sketch": {"steps": 20_000, "batch": 32, "learning_rate": 1.5e-3},
            "shape": {"steps": 20_000, "batch": 32, "learning_rate": 1e-3},
            "prior": {"steps": 5000},
            "denoiser": {"steps": 15_000, "batch": 8, "learning_rate": 1e-3},
        },
    ],
    "cpu": [
        _SHORT_RUN,
        _OUR_DESIGN,
        {
            "source": {"samples": 300},
            "render": _PHOTO_LIKE,
            "network": {
                "image_size": 128,
                "encoder_width": 24,
                "encoder_blocks": 1,
                "decoder_widths": [96, 64, 32, 8],
                "critic_widths": [8, 16, 32, 64],
                "denoiser_width": 48,
                "exemplars": 5000,
            },
            "sketch": {"steps": 5000},
            "shape": {"steps": 3400},
            "prior": {"steps": 400},
            "evaluate": {"views": 6},
        },
    ],
    "demo": [
        _SHORT_RUN,
        {
            "imagenet": "",
            "source": {"samples": 120},
            "network": {
                "image_size": 64,
                "encoder_width": 16,
                "encoder_blocks": 1,
                "code_size": 64,
                "decoder_widths": [48, 24, 8],
                "critic_widths": [8, 16, 32],
            },
            "sketch": {"steps": 1300, "crops": 1},
            "shape": {"steps": 1400, "crops": 1},
            "prior": {"steps": 100},
            "finetune": {"steps": 50},
            "evaluate": {"views": 3},
        },
    ],
}


_SHORT_FINETUNE_STEPS = 200
_STEPS_FOLLOW = {"recognition": ("sketch", 1), "denoiser": ("shape", 1.5)}
"""Whoever shortens one of the paper's stages also shortens ours, to this multiple of its steps."""


def make_config(settings: Settings) -> Config:
    """Check `settings`, and fill in the rest from the preset that they name."""
    defaults = merge(Config().model_dump(), *PRESETS.get(str(settings.get("preset")), []))
    # Whoever names ResNet-18's weights, or asks for none, may be unable to download others.
    if "imagenet" in settings and "dinov2" not in settings and defaults["network"]["backbone"]:
        defaults["network"]["backbone"] = True
    given = flatten(settings)
    if ("render", "elevation") in given:  # A range that is asked for holds for all.
        defaults["render"]["sphere_share"] = 0
    if {("source", "up"), ("source", "front")} & set(given):
        defaults["source"]["has_axes"] = True
    if any(key[0] in ("prior", "finetune") or key == ("network", "prior") for key in given):
        # Whoever sets up the paper's prior wants it trained, in a preset that leaves it out too.
        defaults["finetune"]["steps"] = defaults["finetune"]["steps"] or _SHORT_FINETUNE_STEPS
    config = _checked(defaults, settings)
    for ours, (papers, ratio) in _STEPS_FOLLOW.items():
        if (papers, "steps") in given and (ours, "steps") not in given:
            most = max(round(ratio * getattr(config, papers).steps), 1)
            defaults[ours]["steps"] = min(defaults[ours]["steps"], most)
    return _checked(defaults, settings)


def _checked(defaults: Settings, settings: Settings) -> Config:
    try:
        # Lifting and the denoiser are defaults only where they are possible. Asked for elsewhere,
        # they are errors.
        def config(default: Settings, forced: Settings) -> Config:
            layers = {"network": default}, settings, {"network": forced}
            return Config.model_validate(merge(defaults, *layers))

        plain = {"denoiser_width": 0}
        lift = {} if config({"lift": False}, plain).network.can_lift else {"lift": False}
        return config(lift if config(lift, plain).network.lift else lift | plain, {})
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            raise ShapeHDError(f"there is no setting named {name}") from error
        reason = fault["msg"].removeprefix("Value error, ")
        given = "" if isinstance(fault["input"], dict) else f" = {fault['input']!r}"
        raise ShapeHDError(f"bad setting {name}{given}".strip() + f": {reason}") from error
