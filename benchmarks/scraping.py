"""Reads a service's /metrics page."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def read_metric(url: str, name: str, /, **labels: str) -> float:
    """Return the sum of the samples that match `name` and `labels`, or 0 if none does."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as page:
        families = text_string_to_metric_families(page.read().decode())
    samples = (sample for family in families for sample in family.samples)
    return sum(
        sample.value
        for sample in samples
        if sample.name == name and labels.items() <= sample.labels.items()
    )
