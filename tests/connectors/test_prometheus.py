import time

import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.openmetrics.exposition import generate_latest
from prometheus_client.openmetrics.parser import text_string_to_metric_families

import aiodata as ad
from aiodata.connectors.prometheus import StreamCollector
from aiodata.testing import MemorySink, MemoryTopic

AWKWARD = 'a"} 1\nforged_metric{b="\\'


class Jobs(ad.MessageSource):
    async def read(self, _):
        for number in range(4):
            yield number, number

    async def ack(self, tokens):
        pass


def scrape(*collectors):
    registry = CollectorRegistry(auto_describe=True)
    for collector in collectors:
        registry.register(collector)
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for family in families
        for sample in family.samples
    }


async def test_a_scrape_has_the_stages_the_consumer_and_the_sources():
    stream = ad.Dataset.from_source(Jobs(), name="jobs").filter(lambda n: n).open()
    await stream.for_each(int)
    samples, label = scrape(StreamCollector(stream)), ("stream", "default")
    assert samples["aiodata_stage_elements_total", ("stage", "filter"), label] == 3
    assert samples["aiodata_stage_elements_total", ("stage", "consumer"), label] == 3
    assert samples["aiodata_source_finished_total", ("source", "jobs"), label] == 4
    assert samples["aiodata_source_commit_seconds", ("source", "jobs"), label] == 0
    assert not any(name == "aiodata_source_lag" for name, *_ in samples)


def test_names_stay_text_and_streams_share_a_registry():
    stream = ad.Dataset.range(2, name=AWKWARD).open()
    list(stream)
    collector = StreamCollector(stream, AWKWARD)
    with pytest.raises(ValueError, match="Duplicated"):
        scrape(collector, StreamCollector(stream, "other"))
    collector.add(stream, "other")
    samples = scrape(collector)
    for name in (AWKWARD, "other"):
        assert samples["aiodata_stage_elements_total", ("stage", AWKWARD), ("stream", name)] == 2
    assert all(name.startswith("aiodata_") for name, *_ in samples)
    collector.remove(AWKWARD)
    assert {labels[-1] for labels in scrape(collector)} == {("stream", "other")}


async def test_a_scrape_has_the_state_the_watermarks_and_the_checkpoint():
    topic = MemoryTopic()
    topic.send([100, 1])
    topic.close()
    counts = ad.Dataset.from_source(topic.source()).reduce_by_window(
        0, max, window=ad.Tumbling(10), time=int, on_late=int, name="counts"
    )
    await (stream := counts.open()).write(MemorySink())
    samples, labels = scrape(StreamCollector(stream)), [("stage", "counts"), ("stream", "default")]
    assert samples["aiodata_state_late_total", *labels] == 1
    assert samples["aiodata_state_keys", *labels] == samples["aiodata_state_bytes", *labels] == 0
    delay = samples["aiodata_watermark_delay_seconds", ("partition", "memory/0"), *labels]
    assert delay == pytest.approx(time.time() - 100, abs=60)
    assert samples["aiodata_checkpoint_age_seconds", labels[1]] >= 0
