"""The model that an adapter must be loaded on. Imports no torch."""

from pathlib import Path
from typing import NamedTuple

from lpt_fairseq.models.description import Description

ADAPTATION = "lora"  # the one whose factors make an adapter


class RunsBase(NamedTuple):
    """What a run knows of the model that its last unbroken series of lora steps started from."""

    checkpoint: Path  # it may have been deleted
    step: str  # the model is the one after this step
    export_flags: str  # those of `lpt export` that choose it
    is_published: bool  # it is the Hugging Face model that the run began with


def published_name(description: Description, hub_name: str | None) -> str | None:
    """A local folder goes by ./NAME, which can't be taken for a name on the hub."""
    provenance = description.origin.get("provenance", {})
    if "folder" in provenance:
        return f"./{provenance['folder']}"
    return provenance.get("base_model", hub_name)
