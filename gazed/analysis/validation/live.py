"""The `validation.*` methods, with which a web page that presents targets validates a running daemon."""

import asyncio
import contextlib
import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated

import msgspec

from gazed.analysis.validation.metrics import compute_validation_metrics
from gazed.analysis.validation.trial import ValidationTrial
from gazed.client.async_client import AsyncClient
from gazed.errors import GazedError
from gazed.fileio.config_loader import StrictStruct, convert_to_struct
from gazed.messages import BoundedVector, Sample
from gazed.rig import Rig

TRIAL_DURATION_S = 1.0
TRIAL_TIMEOUT_S = 10.0
MAX_TRIAL_COUNT = 64  # older trials are evicted

CompletionCallback = Callable[[Rig, Sequence[ValidationTrial]], None]


class ValidationMeasureParams(StrictStruct, frozen=True):
    point_mm: BoundedVector


class ValidationScoreParams(StrictStruct, frozen=True):
    trials: Annotated[tuple[int, ...], msgspec.Meta(min_length=1, max_length=MAX_TRIAL_COUNT)]


class LiveValidator:
    """Collect trials without changing the daemon's state. Trials have ids, so concurrent pages do not interfere.

    `on_completion` is called with the trials of each `validation.score` request.
    """

    def __init__(self, client: AsyncClient, on_completion: CompletionCallback | None = None) -> None:
        self.methods: dict[str, Callable[..., Awaitable[object]]] = {
            "validation.measure": self._measure_trial,
            "validation.score": self._score_trials,
        }
        self._client = client
        self._on_completion = on_completion
        self._trial_ids = itertools.count()
        self._trials_by_id: dict[int, ValidationTrial] = {}

    async def _measure_trial(self, /, **params: object) -> int:
        """Collect samples for `TRIAL_DURATION_S` while the subject looks at `point_mm`, and return the trial's id."""
        point_mm = convert_to_struct(params, ValidationMeasureParams, "validation.measure").point_mm
        try:
            samples = await asyncio.wait_for(self._collect_samples(), TRIAL_TIMEOUT_S)
        except asyncio.TimeoutError:
            raise GazedError(
                f"timed out after {TRIAL_TIMEOUT_S:g} s waiting for gaze samples from the daemon"
            ) from None
        trial = ValidationTrial(await self._fetch_rig(), point_mm, samples)
        trial_id = next(self._trial_ids)
        self._trials_by_id[trial_id] = trial
        self._trials_by_id.pop(trial_id - MAX_TRIAL_COUNT, None)
        return trial_id

    async def _score_trials(self, /, **params: object) -> dict[str, object]:
        """Return the metrics of `trials` and, for plotting, the raw gaze rays of each."""
        trial_ids = convert_to_struct(params, ValidationScoreParams, "validation.score").trials
        if unknown_ids := sorted(set(trial_ids) - self._trials_by_id.keys()):
            raise GazedError(f"trials: unknown or expired ids {unknown_ids}; repeat the validation")
        trials = [self._trials_by_id[trial_id] for trial_id in trial_ids]
        if self._on_completion:
            self._on_completion(await self._fetch_rig(), trials)
        rays = [list(zip(trial.origins_mm.tolist(), trial.raw_directions.tolist(), strict=True)) for trial in trials]
        return {"scores": compute_validation_metrics(trials), "rays": rays}

    async def _collect_samples(self) -> list[Sample]:
        samples: list[Sample] = []
        async with contextlib.aclosing(self._client.iterate_messages(["gaze"])) as messages:
            async for message in messages:
                samples.append(msgspec.json.decode(message.partition(b" ")[2], type=Sample))
                if samples[-1].time_s - samples[0].time_s >= TRIAL_DURATION_S:
                    break
        return samples

    async def _fetch_rig(self) -> Rig:
        return msgspec.convert(await self._client.call("rig"), Rig)
