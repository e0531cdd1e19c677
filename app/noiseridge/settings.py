"""The service's settings, read from NOISERIDGE_* variables. Each limit applies to one worker."""

import re
from typing import Annotated, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from noiseridge.core.costs import FLOAT_BYTES
from noiseridge.limits import MB, Limits
from noiseridge.refusals import InvalidInputError
from noiseridge.system_resources import (
    THREAD_COUNT,
    count_usable_cores,
    get_process_memory_limits,
    get_total_memory_limit,
)

_IDLE_RESIDENT_MB = 250
# `ulimit` also counts thread stacks and the memory that libraries reserve but do not use.
_IDLE_MAPPED_MB = {"-d": 330, "-v": 700}
_MAPPED_MB_PER_THREAD = 70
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

    def limit_to_memory(self, available_mb: float) -> Self:
        """Return a copy whose defaults fit `available_mb`. Explicit settings are kept."""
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
            # A thread that reads a file holds up to 50 MB, before the request has an estimate.
            is_serial=self.max_memory_mb < 50 * THREAD_COUNT,
            max_response_number_count=self.max_answer_numbers,
            max_response_bytes=self.max_response_mb * MB,
            max_feature_count=self.max_features,
            max_wide_feature_count=self.max_wide_features,
            max_sparse_feature_count=self.max_sparse_features,
            max_decompressed_bytes=self.max_unpacked_mb * MB,
        )


def choose_worker_count(model_mb: float = 0) -> int:
    """Return the default number of workers: one for each core, as far as memory allows."""
    total_mb = get_total_memory_limit() / MB - model_mb
    return int(max(1, min(count_usable_cores(), total_mb / (_MB_PER_DEFAULT_WORKER + model_mb))))


def estimate_available_mb(worker_count: int, model_mb: float = 0) -> float:
    """Return the memory that one of `worker_count` workers can use for requests.

    Each worker holds served models of `model_mb`, and so does the supervisor of several workers.
    Raise an error if a `ulimit` leaves too little, since native code aborts when it is reached.
    """
    total_mb = get_total_memory_limit() / MB - (model_mb if worker_count > 1 else 0)
    available_mb = total_mb / worker_count - _IDLE_RESIDENT_MB - model_mb
    for flag, limit in get_process_memory_limits().items():
        idle_mb = _IDLE_MAPPED_MB[flag] + _MAPPED_MB_PER_THREAD * THREAD_COUNT + model_mb
        # The allocators of numpy and polars do not reuse each other's freed addresses.
        usable_mb = (limit / MB - idle_mb) / 2
        if usable_mb < _MIN_AVAILABLE_MB:
            message = (
                f"`ulimit {flag}` is {limit / MB:,.0f} MB, but a worker needs at least "
                f"{idle_mb + 2 * _MIN_AVAILABLE_MB:,.0f} MB. Raise it, or use a cgroup instead."
            )
            raise InvalidInputError("invalid_setting", message)
        available_mb = min(available_mb, usable_mb)
    return max(available_mb, _MIN_AVAILABLE_MB)
