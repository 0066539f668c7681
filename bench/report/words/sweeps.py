"""What a sweep over the batch size or the cores recommends."""

from collections.abc import Iterator

from bench.analysis.sweeps import NEARLY_AS_FAST, SweepChoice, SweepPoint
from bench.report import formats
from bench.text import count, listing


class Sweep(SweepChoice):
    @property
    def sentence(self) -> str:
        if chosen := self.chosen:
            sentences = list(self._advice(chosen))
        elif self._limit and not self.timed and any(point.throughput for point in self.points):
            sentences = [f"At no {self.key} are 99% of the calls shown to end within {self._limit:g} ms."]
        elif self.timed:
            sentences = ["Its points ran on unlike devices, so none is recommended."]
        else:
            sentences = [f"No {self.key} has a timed variant that passed its checks."]
        few = [point.value for point in self.points if point.variant and 99 not in point.latencies_ms]
        if few and self._limit:
            sentences.append(f"There were too few calls for a 99th percentile at {listing(few)}.")
        if too_large := [point.value for point in self.points if point.out_of_memory]:
            sentences.append(f"It runs out of memory at {listing(too_large)}.")
        return " ".join(sentences)

    @property
    def _limit(self) -> float | None:
        return self.points[0].workload.entry.max_latency_ms

    def _advice(self, chosen: SweepPoint) -> Iterator[str]:
        verb = "Use" if chosen.is_sound and not self.unresolved else "Try"
        memory = f" in {chosen.memory_mb:,.0f} MB" if chosen.memory_mb else ""
        speed = formats.throughput(chosen.throughput)
        yield f"{verb} {self.key} = {chosen.value}, with {chosen.variant}: {speed} samples a second{memory}."
        if chosen.value != self.fastest:
            yield f"That is within {1 - NEARLY_AS_FAST:.0%} of the speed at {self.fastest}."
        if 99 in chosen.latencies_ms:
            limit = f", and the limit is {self._limit:g} ms" if self._limit else ""
            yield f"99% of its calls end within {formats.milliseconds(chosen.latencies_ms[99], digits=3)}{limit}."
        if self.unresolved:
            yield f"Its lead over {listing(self.unresolved)} is not resolved."
        if not chosen.is_sound:
            yield "It has not passed every check."
        if other := self.learns_more:
            losses = f"{chosen.final_loss:.3g}, against {other.final_loss:.3g} at {other.value}"
            yield f"Its loss ends at {losses}, so tune the learning rate for it."
        least = min(point.samples for point in self.points if point.samples)
        longer = [point.value for point in self.points if point.samples > 1.1 * least]
        if longer and self.key == "batch_size" and not chosen.workload.entry.predicts:
            yield f"To be timed, {listing(longer)} took more than the {count(least, 'sample')} of the others."
