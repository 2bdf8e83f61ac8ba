"""Warns about the integrity causes of a file, once each."""

import logging

from gazed.messages import IntegrityCause, Sample
from gazed.pipeline.integrity.causes import CAUSE_MESSAGES

logger = logging.getLogger(__name__)


class IntegrityWarnings:
    def __init__(self) -> None:
        self.messages: dict[IntegrityCause, str] = {}

    def check_sample(self, sample: Sample) -> Sample:
        """Log each cause in `sample.integrity` that is not yet in `messages`, and return `sample`."""
        for cause in sample.integrity:
            if cause not in self.messages:
                position_text = f"{sample.time_s:.2f} s" if sample.frame is None else f"frame {sample.frame}"
                self.messages[cause] = f"{cause}, first at {position_text}: {CAUSE_MESSAGES[cause]}"
                logger.warning("%s", self.messages[cause])
        return sample
