"""The service's settings, read from NOISERIDGE_* variables. Each limit applies to one worker."""

import re
from typing import Annotated, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from noiseridge.core.costs import FLOAT_BYTES
from noiseridge.limits import MB, Limits
from noiseridge.system_resources import (
    count_usable_cores,
    get_process_memory_limit,
    get_total_memory_limit,
)

_IDLE_RESIDENT_MB = 250
# `ulimit` also counts thread stacks and the memory that libraries reserve but do not use.
_IDLE_MAPPED_MB = 400
_MB_PER_DEFAULT_WORKER = 1000
_MIN_AVAILABLE_MB = 64
# With no more available memory than this, a worker runs one computation at a time.
_SINGLE_SLOT_MB = 500


class Settings(BaseSettings):
    """The settings of one worker. docs/running.md describes each field."""

    model_config = SettingsConfigDict(env_prefix="NOISERIDGE_")

    max_json_mb: PositiveFloat = 128
    max_upload_mb: PositiveFloat = 4000
    max_unpacked_mb: PositiveFloat = 16_000
    max_memory_mb: PositiveFloat = 3000
    max_features: PositiveInt = 5000
    max_wide_features: PositiveInt = 100_000
    max_sparse_features: PositiveInt = 2_000_000
    max_answer_numbers: PositiveInt = 20_000_000
    max_response_mb: PositiveFloat = 16_000
    max_compute_seconds: PositiveFloat = 120
    compute_slots: PositiveInt = 2
    queue_length: NonNegativeInt = 32
    queue_seconds: PositiveFloat = 60
    buffer_mb: PositiveFloat = 512
    spool_mb: PositiveFloat = 16_000
    stall_seconds: PositiveFloat = 20
    cors_origins: Annotated[list[str], NoDecode] = []
    models: Annotated[list[str], NoDecode] = []

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split_origins(cls, origins: object) -> object:
        """A browser sends its origin in lower case and with no trailing slash."""
        if not isinstance(origins, str):
            return origins
        return [origin.rstrip("/") for origin in origins.lower().replace(",", " ").split()]

    @field_validator("models", mode="before")
    @classmethod
    def _split_models(cls, models: object) -> object:
        """Split only before a NAME=, since a path may contain commas and spaces."""
        if not isinstance(models, str):
            return models
        return list(filter(None, re.split(r"[,\s]+(?=[\w.-]+=|$)", models.strip())))

    def limit_to_memory(self, worker_count: int) -> Self:
        """Return a copy whose defaults fit the memory of one of `worker_count` workers.

        Settings that were given explicitly are kept.
        """
        available_mb = _estimate_available_mb(worker_count)
        if "compute_slots" in self.model_fields_set or available_mb > _SINGLE_SLOT_MB:
            slot_count = self.compute_slots
        else:
            slot_count = 1
        upper_bounds = {
            "compute_slots": slot_count,
            "max_memory_mb": 0.8 * available_mb / slot_count,
            "buffer_mb": 0.15 * available_mb,
            # Decoding a request and encoding a response take a few times the size of the text.
            "max_json_mb": 0.2 * available_mb / slot_count,
            "max_answer_numbers": 0.3 * available_mb / slot_count * MB / FLOAT_BYTES,
        }
        lowered_defaults = {
            name: int(min(getattr(self, name), bound))
            for name, bound in upper_bounds.items()
            if name not in self.model_fields_set
        }
        return self.model_copy(update=lowered_defaults)

    def create_limits(self) -> Limits:
        """Return the limits, and an unused budget, for one request."""
        return Limits(
            seconds=self.max_compute_seconds,
            memory_bytes=self.max_memory_mb * MB,
            max_response_number_count=self.max_answer_numbers,
            max_response_bytes=self.max_response_mb * MB,
            max_feature_count=self.max_features,
            max_wide_feature_count=self.max_wide_features,
            max_sparse_feature_count=self.max_sparse_features,
            max_decompressed_bytes=self.max_unpacked_mb * MB,
        )


def choose_worker_count() -> int:
    """Return the default number of workers: one for each core, as far as memory allows."""
    max_count_by_memory = get_total_memory_limit() / MB / _MB_PER_DEFAULT_WORKER
    return int(max(1, min(count_usable_cores(), max_count_by_memory)))


def _estimate_available_mb(worker_count: int) -> float:
    """Return the memory that one of `worker_count` workers can use for requests."""
    resident_mb = get_total_memory_limit() / worker_count / MB - _IDLE_RESIDENT_MB
    mapped_mb = get_process_memory_limit() / MB - _IDLE_MAPPED_MB
    return max(min(resident_mb, mapped_mb), _MIN_AVAILABLE_MB)
