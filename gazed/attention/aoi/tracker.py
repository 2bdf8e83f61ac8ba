"""Emit enter, select and leave events for areas of interest, and accumulate anonymous statistics."""

import copy
import math
from collections.abc import Collection

from gazed.attention.aoi.layout import AoiLayout
from gazed.attention.debouncer import MAX_BLINK_S, StateDebouncer, StateTransition
from gazed.messages import Sample
from gazed.protocol.commands import Area
from gazed.protocol.events import AreaEvent, AreaState, AreaTotals, Event, Totals

ENTER_DELAY_S = 0.1
LEAVE_DELAY_S = 0.2
MAX_STATISTICS_AREA_COUNT = 1024


class AoiStatistics:
    """Totals per area name. No data about an individual visitor is retained after the visitor leaves."""

    def __init__(self, area_names: Collection[str] = ()) -> None:
        self.duration_s = 0.0
        self.totals_by_area = {name: AreaTotals() for name in area_names}
        self._visitor_count = 0
        self._evicted_count = 0
        self._entered_areas: set[str] = set()  # by the current visitor

    def register_areas(self, area_names: Collection[str]) -> None:
        """Add `area_names`. Above `MAX_STATISTICS_AREA_COUNT`, evict the least recently declared names."""
        for name in area_names:
            self.totals_by_area[name] = self.totals_by_area.pop(name, AreaTotals())
        while len(self.totals_by_area) > MAX_STATISTICS_AREA_COUNT:
            oldest_name = next(iter(self.totals_by_area))
            self._evicted_count += self.totals_by_area.pop(oldest_name).looks > 0
            self._entered_areas.discard(oldest_name)

    def record_arrival(self) -> None:
        self._visitor_count += 1

    def record_departure(self) -> None:
        self._entered_areas.clear()

    def record_entry(self, area_name: str) -> None:
        area_totals = self.totals_by_area[area_name]
        area_totals.looks += 1
        area_totals.visitors += area_name not in self._entered_areas
        self._entered_areas.add(area_name)

    def copy_totals(self) -> Totals:
        return Totals(
            duration_s=self.duration_s,
            visitors=self._visitor_count,
            areas={name: copy.copy(area_totals) for name, area_totals in self.totals_by_area.items()},
            dropped_areas=self._evicted_count,
        )


class AoiTracker:
    def __init__(self, layout: AoiLayout) -> None:
        self.layout = layout
        self.statistics = AoiStatistics()
        self._debouncer = StateDebouncer(ENTER_DELAY_S, LEAVE_DELAY_S, MAX_BLINK_S)
        self._dwell_s = 0.0
        self._accumulated_s = 0.0  # the part of the time in the active area that is already in the statistics
        self._is_selected = False
        self._is_too_small = False

    def set_layout(self, layout: AoiLayout, time_s: float) -> list[Event]:
        """Replace the layout. Return a leave event for the active area unless `layout` contains an identical area."""
        active_name = self._debouncer.active_value
        events: list[Event] = []
        if active_name is not None and layout.areas_by_name.get(active_name) != self.layout.areas_by_name[active_name]:
            events = self.leave_active_area(time_s)
        self.layout = layout
        self.statistics.register_areas(layout.areas_by_name)
        return events

    def process_sample(self, sample: Sample, has_gaze: bool, elapsed_s: float) -> list[Event]:
        self.statistics.duration_s += elapsed_s
        events: list[Event] = []
        if not self.layout.areas:
            return events
        debouncer = self._debouncer
        area_name = None
        distance_mm = 0.0
        if has_gaze and sample.hit and sample.origin_mm:
            distance_mm = math.dist(sample.hit.point_mm, sample.origin_mm)
            area_name = self.layout.find_area(sample.hit, distance_mm, debouncer.active_value)
        for transition in debouncer.update_value(sample.time_s, elapsed_s, area_name, has_gaze):
            events.append(self._handle_transition(transition, sample.time_s))
        if area_name is not None and area_name == debouncer.active_value:
            error_diameter_mm = 2 * distance_mm * math.radians(sample.uncertainty_deg or 0.0)
            area = self.layout.areas_by_name[area_name]
            if selection := self._advance_dwell(area, error_diameter_mm, sample.time_s, elapsed_s):
                events.append(selection)
        return events

    def leave_active_area(self, time_s: float) -> list[Event]:
        return [self._handle_transition(transition, time_s) for transition in self._debouncer.end_active_value()]

    def read_totals(self, time_s: float, reset: bool) -> Totals:
        """Return the totals, and clear them if `reset`.

        They include the active area's duration up to `time_s`; a later call includes the remainder.
        """
        if self._debouncer.active_value is not None:
            self._accumulate_duration(self._debouncer.active_value, time_s - self._debouncer.start_s)
        area_totals = self.statistics.copy_totals()
        if reset:
            self.statistics = AoiStatistics(self.layout.areas_by_name)
        return area_totals

    def get_state(self) -> AreaState | None:
        if self._debouncer.active_value is None:
            return None
        area = self.layout.areas_by_name[self._debouncer.active_value]
        return AreaState(
            name=area.name,
            start_s=self._debouncer.start_s,
            progress=min(self._dwell_s / area.dwell_s, 1.0) if area.dwell_s else 0.0,
            selected=self._is_selected,
            too_small=self._is_too_small,
        )

    def _advance_dwell(self, area: Area, error_diameter_mm: float, time_s: float, elapsed_s: float) -> AreaEvent | None:
        """Count a sample inside `area`, and return the select event if it completes the dwell.

        The sample does not count if `error_diameter_mm` exceeds the area's shorter side.
        """
        if area.dwell_s is None or self._is_selected:
            return None
        self._is_too_small = error_diameter_mm > self.layout.compute_shorter_side_mm(area)
        if self._is_too_small:
            return None
        self._dwell_s += elapsed_s if self._dwell_s else ENTER_DELAY_S + elapsed_s / 2  # includes the debounce delay
        if self._dwell_s < area.dwell_s:
            return None
        self._is_selected = True
        self.statistics.totals_by_area[area.name].selections += 1
        start_s = self._debouncer.start_s
        return AreaEvent(time_s=time_s, start_s=start_s, duration_s=time_s - start_s, phase="select", area=area.name)

    def _handle_transition(self, transition: StateTransition, time_s: float) -> AreaEvent:
        """Update the dwell state and the statistics, and return the enter or leave event."""
        if transition.is_start:
            self._dwell_s = self._accumulated_s = 0.0
            self._is_selected = self._is_too_small = False
            self.statistics.record_entry(transition.value)
        else:
            self._accumulate_duration(transition.value, transition.duration_s)
        return AreaEvent(
            time_s=time_s,
            start_s=transition.start_s,
            duration_s=transition.duration_s,
            phase="enter" if transition.is_start else "leave",
            area=transition.value,
        )

    def _accumulate_duration(self, area_name: str, duration_s: float) -> None:
        """Add the part of `duration_s` that has not been counted yet to the total of `area_name`."""
        self.statistics.totals_by_area[area_name].total_s += max(duration_s - self._accumulated_s, 0.0)
        self._accumulated_s = max(duration_s, self._accumulated_s)
