"""Options of the commands that train and predict, and their parsing."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from gcpl_med.errors import GcplError

if TYPE_CHECKING:
    from gcpl_med.classifier.decisions import Rule

Bundle = Annotated[
    str,
    typer.Argument(
        help="custom for your own images, a name from `gcpl-med datasets list`, or the "
        "folder of a MONAI bundle."
    ),
]
Backbone = Annotated[
    str | None,
    typer.Option(
        help="The kind of model. features (default) is GCPL on image features, and runs on a "
        "laptop. sd is the paper's Stable Diffusion, and needs a GPU."
    ),
]
Weights = Annotated[
    str | None,
    typer.Option(help="The pretrained network to build on: its Hugging Face name, or its folder."),
]
MovedWeights = Annotated[
    str | None, typer.Option(help="The folder of the run's pretrained network, if it has moved.")
]
Preset = Annotated[
    str | None,
    typer.Option(help="paper: the published recipe, on Stable Diffusion. It needs a GPU."),
]
BundleDevice = Annotated[
    str | None,
    typer.Option(help="Where to compute: auto (default), cpu, or a GPU as cuda or cuda:N."),
]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change a setting, or an entry of the bundle's configuration. May be repeated.",
    ),
]
Prior = Annotated[
    str | None,
    typer.Option(
        help="How common the classes are in your clinic, such as NV=0.7,MEL=0.1. Default: equally."
    ),
]
Threshold = Annotated[
    str | None,
    typer.Option(
        help="Choose a class from this probability up, such as MEL=0.2. It replaces the run's own."
    ),
]
Sensitivity = Annotated[
    str | None,
    typer.Option(
        metavar="CLASS=S",
        help="The sensitivity to aim for in one class, such as MEL=0.95. The run stores "
        "the threshold for it.",
    ),
]

_TEXT_SETTINGS = {"template", "initializer", "weights", "revision"}


def listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def overrides(assignments: list[str] | None, **named: Any) -> dict[str, Any]:
    """The --set pairs, then the named options that were given."""
    import yaml

    values = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not equals:
            raise GcplError(f"--set takes KEY=VALUE, not {assignment!r}.")
        key = "settings::seed" if key == "seed" else key  # --seed is the split's
        try:
            values[key] = text if key in _TEXT_SETTINGS else yaml.safe_load(text)
        except yaml.YAMLError:
            raise GcplError(f"The value in --set {assignment} is not valid YAML.") from None
    return values | {key: value for key, value in named.items() if value is not None}


def rule(prior: str | None, threshold: str | None) -> "Rule":
    from gcpl_med.classifier.decisions import Rule

    return Rule(numbers("--prior", prior), numbers("--threshold", threshold))


def numbers(option: str, text: str | None) -> dict[str, float]:
    pairs = (part.rpartition("=") for part in listed(text or ""))
    try:
        return {name.strip(): float(number) for name, _, number in pairs}
    except ValueError:
        raise GcplError(f"{option} takes CLASS=NUMBER, with commas, not {text!r}.") from None
