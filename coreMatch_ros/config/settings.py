"""Every setting, defined once. ROS parameters, command-line options and the reference in docs/ derive from these."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from coreMatch_ros.errors import InputError

MAX_MATCHES = 8192
MAX_TRACKS = 1000
L_ITERATIONS = 3  # as in the paper
THERMAL_MEMORY = 0.9  # smooths over about ten frames
# VINS keeps 1000 depths with no bounds check. Its 11 frames hold at most 4 (Mono) or 2 (Fusion) generations of tracks.
VINS_MAX_TRACKS = {"mono": 250, "fusion": 500}
Rotation = Literal[0, 90, 180, 270]
SettingsType = TypeVar("SettingsType", bound="Settings")


def setting(default: Any, description: str, low: float | None = None, high: float | None = None, **more: Any) -> Any:
    return Field(default, description=description, ge=low, le=high, **more)


def live(default: Any, description: str, low: float | None = None, high: float | None = None) -> Any:
    """A setting that may change between frames."""
    return setting(default, description, low, high, json_schema_extra={"live": True})


@dataclass(frozen=True)
class SettingInfo:
    name: str
    kind: type
    default: Any
    description: str
    limits: tuple[Any, Any] | None
    choices: tuple[Any, ...]
    live: bool

    @property
    def allowed(self) -> str:
        if self.limits:
            return "{} to {}".format(*self.limits)
        choices = (str(choice).lower() if isinstance(choice, bool) else str(choice) for choice in self.choices)
        return ", ".join(choices) or ("true, false" if self.kind is bool else "text")


def list_choices(annotation: Any) -> tuple[Any, ...]:
    """The values of a Literal, or of its union with bool."""
    options = get_args(annotation)
    return (*get_args(options[0]), True, False) if bool in options else options


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _as_declared(cls, value: Any, info: ValidationInfo) -> Any:
        default = cls.model_fields[str(info.field_name)].default
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("true and false do not fit here")
        return str(value) if isinstance(default, str) and hasattr(value, "__fspath__") else value

    @classmethod
    def describe(cls) -> dict[str, SettingInfo]:
        described = {}
        for name, field in cls.model_fields.items():
            bounds = {key: getattr(rule, key) for rule in field.metadata for key in ("ge", "le") if hasattr(rule, key)}
            kind = type(field.default)
            limits = (kind(bounds["ge"]), kind(bounds["le"])) if bounds else None
            description, choices = str(field.description), list_choices(field.annotation)
            described[name] = SettingInfo(
                name, kind, field.default, description, limits, choices, bool(field.json_schema_extra)
            )
        return described

    @classmethod
    def parse(cls: type[SettingsType], values: Mapping[str, Any]) -> SettingsType:
        """Checked settings. The error names each bad key or value."""
        refuse_unknown(values, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            reasons = (
                f"{problem['loc'][0]} = {problem['input']!r}: {problem['msg']}" if problem["loc"] else problem["msg"]
                for problem in error.errors()
            )
            raise InputError("; ".join(reasons).replace("Value error, ", "")) from None

    def changed(self: SettingsType, changes: Mapping[str, Any]) -> SettingsType:
        """A copy with new values for live settings."""
        if all(name in type(self).model_fields and getattr(self, name) is value for name, value in changes.items()):
            return self
        updated = self.parse({**self.model_dump(), **changes})
        for name in changes:
            if not type(self).model_fields[name].json_schema_extra and getattr(updated, name) != getattr(self, name):
                raise InputError(f"{name} cannot change while running: set it at start-up")
        return updated

    def only(self, group: type["Settings"]) -> dict[str, Any]:
        """The values of the settings that `group` declares."""
        return {name: getattr(self, name) for name in group.model_fields}


def refuse_unknown(names: Iterable[Any], known: Iterable[str]) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            nearest = difflib.get_close_matches(str(name).lower(), known, 1, 0.0)[0]
            raise InputError(f"unknown setting {name!r}: the nearest is {nearest!r}")


def is_ros_own(name: str) -> bool:
    """Whether rclpy declares this parameter itself."""
    return name in ("use_sim_time", "start_type_description_service") or name.startswith("qos_overrides")


class MatcherSettings(Settings):
    variant: Literal["S", "M", "L"] = setting(
        "S", "M and L add DINOv2 for changes of light or band. It runs in torch on any engine."
    )
    weights: str = setting("", "A weight file to use in place of the one in the package.")
    backbone: str = setting("", "For M and L: a folder from `corematch fetch`, in place of the Hugging Face hub.")
    device: str = setting("auto", "auto, cpu, cuda or cuda:N.", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    engine: Literal["auto", "torch", "openvino", "tensorrt"] = setting(
        "auto",
        "What runs the network. auto is openvino on a CPU, if that is installed and agrees, and else torch.",
    )
    precision: Literal["auto", "float32", "float16", "int8"] = setting(
        "auto", "Number format of the layers. auto is the engine's fastest. Coordinates are always float32."
    )
    max_pixels: int = setting(640 * 480, "Larger images are reduced to about this area.", 160 * 128, 2048 * 2048)
    rotation0: Rotation = setting(0, "Degrees clockwise that turn camera 0's image upright.")
    rotation1: Rotation = setting(0, "Degrees clockwise that turn camera 1's image upright.")
    iterations: int = live(
        2, "Update steps, each adding time and accuracy. L defaults to 3. Recovery takes at most 2.", 0, 8
    )
    convergence_px: float = live(0.0, "Stop iterating once a step moves the field less than this. 0 never stops.", 0, 8)
    top_k_ratio: float = live(0.35, "Largest share of the 8x8 cells that is refined into matches.", 0.01, 1)
    max_matches: int = live(512, "Most matches for a pair.", 32, MAX_MATCHES)
    min_confidence: float = live(0.02, "Matches below this confidence are dropped.", 0, 1)
    selection: Literal["top1", "mutual"] = live(
        "top1", "top1 keeps each window's best pixel. mutual also requires that it matches back, which costs more."
    )
    inlier_threshold_px: float = live(1.0, "Largest epipolar error of an inlier, in working pixels.", 0.1, 20)
    cascade: bool = live(
        True, "On a CPU, match an easy pair at low resolution, and refine its matches at the working size."
    )
    max_passes: int = live(20, "Most passes for a pair. Further passes run only after a weak first one.", 1, 32)
    search: Literal["quick", "thorough"] = live(
        "quick", "thorough guesses more zooms and tilts for a pair in which nothing is found: 8, not 2 or 3."
    )
    weak_below: float = live(
        0.2,
        "A first pass of lower coverage gets further passes. Over 0.2, fair pairs get one at half area.",
        0,
        1,
    )
    latency_budget_ms: float = live(
        0.0, "Run fewer iterations and passes where needed to finish a frame in this time. 0 is no limit.", 0, 10000
    )

    @model_validator(mode="before")
    @classmethod
    def _iterations_of_variant(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"iterations": L_ITERATIONS, **values} if values.get("variant") == "L" else values

    def with_iterations(self, iterations: int) -> "MatcherSettings":
        return self if iterations == self.iterations else self.model_copy(update={"iterations": iterations})


class TrackerSettings(Settings):
    max_tracks: int = live(150, "Most tracks at a time.", 8, MAX_TRACKS)
    min_distance_px: float = live(20.0, "Least distance from a new track to any other, in working pixels.", 2, 200)
    track_confidence: float = live(0.1, "A track ends when its confidence falls below this.", 0, 1)
    light_first: Literal["auto"] | bool = live(
        "auto", "Follow tracks by optical flow, and run the network if that loses many. auto is the faster way."
    )
    motion_prior: bool = live(True, "Start from the predicted motion, and match globally only when that fails.")
    max_gap: float = live(1.0, "Seconds without a frame after which tracking restarts.", 0.01, 3600)


class PipelineSettings(MatcherSettings, TrackerSettings):
    mode: Literal["pair", "mono", "mono_track", "stereo_track"] = setting(
        "pair", "pair and mono publish matches; mono_track and stereo_track publish tracks."
    )
    sync_tolerance: float = setting(
        0.005, "Largest difference in seconds between a pair's stamps. Keep it under half a frame period.", 0, 10
    )
    time_offset: float = setting(0.0, "Seconds added to camera 1's stamps before pairing.", -2e9, 2e9)
    sync_queue: int = setting(10, "Frames of each camera that may wait for a partner.", 1, 200)
    stamp_source: Literal["header", "arrival"] = setting(
        "header", "arrival is for drivers that leave their stamps at zero."
    )
    detect_frozen: bool = live(True, "Flag an image that repeats the last one exactly. Turn it off for simulators.")
    thermal_memory: float = live(
        THERMAL_MEMORY, "Share of the last frame's range kept when stretching 16-bit images.", 0, 0.999
    )
    steady_alignment: bool = live(False, "In pair mode, gather matches over frames into one homography for the rig.")
    save_alignment: str = setting("", "A JSON file to keep the rig's homography in. It implies steady_alignment.")
    load_alignment: str = setting(
        "", "A file from save_alignment to warp with. The network does not run, unless save_alignment is set too."
    )
    mask0: str = setting("", "An image of camera 0's size that is black where no point may lie.")
    mask1: str = setting("", "The same for camera 1.")
    calibration: str = setting(
        "", "A file of Kalibr, OpenVINS, VINS, EuRoC, Kimera, Basalt or ROS, in place of CameraInfo."
    )
    calibration1: str = setting("", "A file for camera 1, if each camera has its own.")
    camera0: str = setting("", "Which camera of the file image0 is from, such as cam2. By default its topic decides.")
    camera1: str = setting("", "The same for image1.")
    rectified: bool = setting(False, "The images are rectified, so the calibration's projection matrix applies.")
    rectified_by_name: bool = setting(True, "Take a topic with rect in its name, such as image_rect, as rectified.")
    vins: Literal["none", "mono", "fusion"] = setting("none", "Also publish tracks for VINS-Mono or VINS-Fusion.")
    vins_rate: float = setting(10.0, "Most messages a second for VINS, by the stamps. 0 sends every frame.", 0, 1000)
    warm_up_width: int = setting(640, "Image width to warm up for. Another size warms up at its first frame.", 16, 8192)
    warm_up_height: int = setting(480, "Image height to warm up for.", 16, 8192)

    @model_validator(mode="after")
    def _fits_vins(self) -> "PipelineSettings":
        if self.vins != "none" and not self.tracking:
            raise ValueError(f"vins = {self.vins} needs mode mono_track or stereo_track, not {self.mode}")
        if self.max_tracks > VINS_MAX_TRACKS.get(self.vins, MAX_TRACKS):
            raise ValueError(f"max_tracks over {VINS_MAX_TRACKS[self.vins]} can overrun VINS's array of 1000 depths")
        return self

    @model_validator(mode="after")
    def _check_alignment_mode(self) -> "PipelineSettings":
        if (self.load_alignment or self.save_alignment) and self.mode != "pair":
            raise ValueError(f"load_alignment and save_alignment need mode pair, not {self.mode}")
        return self

    @property
    def cameras(self) -> int:
        return 2 if self.mode in ("pair", "stereo_track") else 1

    @property
    def tracking(self) -> bool:
        return self.mode.endswith("_track")


class NodeSettings(PipelineSettings):
    autostart: bool = setting(True, "Configure and activate at start-up. Otherwise a lifecycle manager must.")
