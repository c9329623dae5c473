"""Applies a repeated `run` command to its job, so that only what the command itself changes is changed."""

from typing import TypeVar

from katafleet.common.errors import InputError
from katafleet.configs.cfg.loader import with_keys_of
from katafleet.coordinator.jobs.drafts import Draft, same_positions, with_positions
from katafleet.coordinator.matches.specs import BOARD_KEYS
from katafleet.storage import Job
from katafleet.storage.documents import DocumentPart
from katafleet.storage.jobs.snapshot import config_of
from katafleet.storage.records.match_specs import ChildSpec

_KEYS_SET_TOGETHER = (BOARD_KEYS[:3], ("komiAuto", "komiMean"), ("useFP16", "nnPrecision"))
_FIELDS_SET_TOGETHER = (("model", "fixed_net"), ("games", "rows"), ("rows_per_net",))
_Child = TypeVar("_Child", bound=ChildSpec)


def merged(command: Draft, job: Job) -> Draft:
    """Return the job with each setting in which this command differs from the previous one.

    So a change made by `job set` survives, unless the command has since changed that very setting.
    """
    new, last, own = command.spec, job.commanded or job.spec, job.spec
    changes = _differences(new, last, _FIELDS_SET_TOGETHER) | ({} if new.seed is None else {"seed": new.seed})
    changes |= {"gate": _child(new.gate, last.gate, own.gate), "rate": _child(new.rate, last.rate, own.rate)}
    config = config_of(text := _config_text(new.config_text, last.config_text, own.config_text))
    if same_positions(config, config_of(new.config_text)):
        # Unless `job set` has moved them to the nodes' disks, the positions are those that the command has just read.
        is_moved = own.positions is None and last.positions and same_positions(config, config_of(own.config_text))
        spec = own.replace(**changes, config_text=text, positions=None if is_moved else new.positions)
        return Draft(spec, config, position_files=command.position_files)
    if same_positions(config, config_of(own.config_text)):
        return Draft(own.replace(**changes, config_text=text), config)
    on_nodes = own.positions is None and config_of(own.config_text).setup.has_start_positions
    return with_positions(Draft(own.replace(**changes, config_text=text), config), on_nodes=on_nodes)


def _differences(new: DocumentPart, last: DocumentPart, groups: tuple[tuple[str, ...], ...]) -> dict[str, object]:
    differing = (names for names in groups if any(getattr(new, name) != getattr(last, name) for name in names))
    return {name: getattr(new, name) for names in differing for name in names}


def _child(new: _Child | None, last: _Child | None, own: _Child | None) -> _Child | None:
    if new is None or last is None:
        return own if new == last else new
    if own is None:
        return None
    fields = tuple((name,) for name in type(new).model_fields)
    text = _config_text(new.config_text, last.config_text, own.config_text)
    changes = _differences(new, last, fields) | {"config_text": text}
    if not same_positions(config_of(text), config_of(new.config_text)):  # `job set` has named other folders
        changes["positions"] = own.positions if same_positions(config_of(text), config_of(own.config_text)) else None
    return own.replace(**changes)


def _config_text(new: str, last: str, own: str) -> str:
    """Merge configs key by key. They are compared as parsed, since another version may write one differently."""
    now, before = config_of(new).texts(), config_of(last).texts()
    keys = {key for key in now | before if now.get(key) != before.get(key)}
    keys.update(*(group for group in _KEYS_SET_TOGETHER if not keys.isdisjoint(group)))
    try:
        return with_keys_of(config_of(own), config_of(new), keys).to_text() if keys else own
    except InputError as error:
        raise InputError(f"the command conflicts with what `job set` changed, so change that too: {error}") from None
